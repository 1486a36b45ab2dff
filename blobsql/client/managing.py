"""The calls that add, show and remove images."""

import os
from collections.abc import Generator, Iterable, Mapping
from concurrent.futures import Executor
from operator import index
from typing import TYPE_CHECKING, Any

from blobsql.client import attaching, removing
from blobsql.client.attaching import Attached
from blobsql.client.results import Report
from blobsql.client.scope import Scoped
from blobsql.ingest import pipeline, sources, spreadsheets
from blobsql.language.tree import ImageId
from blobsql.store import catalog, library

if TYPE_CHECKING:
    from distributed import Client

    from blobsql.arrays import Array
    from blobsql.blob import Blob
    from blobsql.pictures.decoding import Readable
    from blobsql.segmentation import Segmentation
    from blobsql.store.pictures import StoredImage


class Managing(Scoped):
    def ingest(
        self,
        pictures: "sources.Ingestible | Iterable[sources.Ingestible]",
        *,
        collection: str | None = None,
        recipe: str | None = None,
        options: Mapping[str, Any] | None = None,
        gps: bool = False,
        jobs: int | None = None,
        executor: "Executor | Client | None" = None,
    ) -> Report:
        """Store pictures: a path, bytes, a PIL image, an array, a Source, or a list or dict.

        A picture that fails is reported, and stops nothing. `options` replace the recipe's
        parameters. `executor` may be a Dask client, and a path an fsspec URL such as s3://photos.
        On an application's own connection, nothing is committed.
        """
        settings = pipeline.Settings(
            self._target(collection), recipe, options or {}, gps, jobs, executor
        )
        return Report.of(self.ingesting(pictures, settings))

    def ingesting(
        self,
        pictures: "sources.Ingestible | Iterable[sources.Ingestible]",
        settings: pipeline.Settings,
    ) -> Generator[pipeline.Outcome]:
        """Ingest as the result is iterated, in constant memory, yielding each picture's outcome."""
        self._target(settings.collection)
        return pipeline.run(self.session, sources.items(pictures), settings)

    def segment(
        self, picture: "Readable", *, labels: "Array | None" = None, collection: str | None = None
    ) -> "Segmentation":
        """Segment a picture with a collection's stored parameters, without storing it."""
        from blobsql.segmenting import segment

        name = self._target(collection)
        if (recipe := catalog.stored_recipe(self.session, name)) is None:
            raise catalog.unknown(name)
        return segment(picture, recipe, labels=labels)

    def image_id(self, name: str, *, collection: str | None = None) -> int:
        """Return the id of the image with this key, or whose path ends so."""
        return library.image_id(self.session, self._named(collection), name)

    def image(self, image: int | str, *, collection: str | None = None) -> "StoredImage":
        """Return an image, by id or by name, with its thumbnail, label map and blobs."""
        from blobsql.store import pictures

        number = self._id(image, collection)
        return pictures.read(self.session, [number], self._named(collection))[0]

    def images(
        self, after: int = 0, limit: int | None = None, *, collection: str | None = None
    ) -> list[library.Listed]:
        """List images by rising id, from the one `after` an id."""
        return library.page(self.session, self._named(collection), after, limit)

    def where(self, condition: str, *, collection: str | None = None) -> list[int]:
        """Return the ids of the images that meet a condition, which is your own SQL on `images`."""
        return library.where(self.session, self._named(collection), condition)

    def blob(self, blob_id: int) -> "Blob":
        """Return a stored blob."""
        from blobsql.store import blobs

        row = blobs.one(self.session, index(blob_id), self._named(None))
        return blobs.to_blob(row, catalog.find(self.session, row["collection"]).recipe)

    def collection_of(self, blob_id: int) -> str:
        """Return the name of a stored blob's collection."""
        from blobsql.store import blobs

        return str(blobs.one(self.session, index(blob_id), self._named(None))["collection"])

    def mask(self, blob_id: int) -> bytes:
        """Return a PNG file, the size of the thumbnail, that is white on a blob."""
        return bytes.fromhex(
            self.session.call("mask", blob=blob_id, collection=self._named(None))[0]
        )

    def attach(
        self,
        meta: Mapping[Any, Mapping[str, Any]],
        *,
        skip_unknown: bool = False,
        collection: str | None = None,
    ) -> Attached:
        """Merge metadata into that of images, given by id or by name. It is all or nothing."""
        return attaching.attach(self.session, self._named(collection), meta, skip_unknown)

    def attach_csv(
        self,
        path: "str | os.PathLike[str]",
        *,
        key: str | None = None,
        encoding: str = "utf-8",
        skip_unknown: bool = False,
        collection: str | None = None,
    ) -> Attached:
        """Attach each row of a CSV file, as text, to the image that its column `key` names."""
        rows = spreadsheets.read(path, key, encoding)
        meta = {ImageId(x) if isinstance(x, int) else x: row for x, row in rows.items()}
        return self.attach(meta, skip_unknown=skip_unknown, collection=collection)

    def remove(
        self,
        images: removing.Naming | Iterable[removing.Naming] = (),
        *,
        missing: bool = False,
        retired: bool = False,
        dry_run: bool = False,
        collection: str | None = None,
    ) -> list[removing.Removed]:
        """Remove images, by id or by name, and return them. Their files are never touched.

        A name takes only its own source from an image that has others.
        `missing` adds those whose files are all absent, and `retired` those replaced by an edit.
        """
        return removing.remove(
            self.session, self._named(collection), images, missing, retired, dry_run
        )

    def forget_example(self, name: str, *, collection: str | None = None) -> None:
        """Delete what `save_example` kept."""
        library.forget_example(self.session, self._named(collection), name)

    def _id(self, image: int | str, collection: str | None) -> int:
        return (
            self.image_id(image, collection=collection) if isinstance(image, str) else index(image)
        )
