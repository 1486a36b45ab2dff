"""A handle on a collection: every call that searches, adds, shows or removes images."""

import os
from collections.abc import Generator, Iterable, Mapping
from concurrent.futures import Executor
from operator import index
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias
from uuid import UUID

from blobsql.client.connection import ClientSession
from blobsql.client.results import Report, Results
from blobsql.errors import UsageError
from blobsql.language import tree
from blobsql.language.tree import ImageId
from blobsql.library import (
    attach_metadata,
    collection_lifecycle,
    judgement_rounds,
    metadata_csv,
    pipeline,
    removal,
)
from blobsql.library.attach_metadata import Attached
from blobsql.model import result_pages
from blobsql.model.blob import Blob
from blobsql.model.result import Result
from blobsql.store import catalog, inventory
from blobsql.store.judgements import Round
from blobsql.store.session import Row
from blobsql.text import quoted

if TYPE_CHECKING:
    from distributed import Client

    from blobsql.library import inputs
    from blobsql.library.export import Exported
    from blobsql.model.arrays import Array
    from blobsql.model.image import StoredImage
    from blobsql.model.region import Region
    from blobsql.pictures.decoding import Readable
    from blobsql.store.descriptor_arrays import Embeddings
    from blobsql.vision.segmentation import Segmentation


Query: TypeAlias = str | tree.Operand
Bindings: TypeAlias = Mapping[str, Any] | None
Limit: TypeAlias = int | EllipsisType | None  # None is all, and ... that none was given
Weights: TypeAlias = Mapping[str, float] | None


class Collection:
    """One collection. Examples, results and writes stay inside it: another's id is just unknown.

    `Database` makes handles that are not `confined` for its own calls. Their examples may come from
    anywhere, and with no `name` they reach every collection, and ingest into the default one.
    """

    def __init__(self, session: ClientSession, name: str | None, confined: bool = True) -> None:
        self.session, self._given, self._confined = session, name, confined
        self.name = catalog.DEFAULT if name is None else catalog.check_name(name)

    def query(
        self,
        query: Query,
        k: Limit = ...,
        *,
        bindings: Bindings = None,
        skip: int = 0,
        min_score: float | None = None,
        after: str | None = None,
        among: Iterable[int] | None = None,
        exclude: Iterable[int] | None = None,
    ) -> Results:
        """Return the exact top `k` images (all if None), `among` some ids if they are given.

        Without `k` it gives 20, or all that reach `min_score` if that is given. `after` is the
        `cursor` of a result, to go on from. A binding is a blob id, a Blob or its JSON,
        `image(42)`, a Segmentation, or marks: {"good": [...], "bad": [...], "words": "..."}.
        """
        from blobsql.store import pictures

        request = self._request(query, bindings)
        rows = self.session.call(
            "query",
            _sent(among),
            **_limit(k),
            skip=skip,
            after=after,
            min_score=min_score,
            exclude=None if exclude is None else [*exclude],
            **request,
        )
        return Results(
            Result.from_columns(result_pages.read(rows)),
            request["text"],
            lambda ids: pictures.read(self.session, ids, self._within if self._confined else None),
        )

    def query_groups(
        self,
        query: Query,
        members: Iterable[tuple[int, str]],
        k: int | None = 1,
        *,
        bindings: Bindings = None,
        min_score: float = 0,
    ) -> dict[str, list[Result]]:
        """Return the top `k` of each group, in one pass. `members` are (image id, group) pairs."""
        pairs = list(members)
        found: dict[str, list[Result]] = {}
        rows = self.session.call(
            "query_groups",
            image_ids=[image for image, _ in pairs],
            groups=[group for _, group in pairs],
            k=k,
            min_score=min_score,
            **self._request(query, bindings),
        )
        columns = result_pages.read(rows)
        for group, row in zip(
            columns.get("category", ()), Result.from_columns(columns), strict=True
        ):
            found.setdefault(group, []).append(row)
        return found

    def profile(
        self,
        /,
        query: Query,
        k: Limit = ...,
        *,
        bindings: Bindings = None,
        among: Iterable[int] | None = None,
        **options: Any,
    ) -> list[Row]:
        """Run `query`, and return each `stage` with the `images` that it kept and its `ms`."""
        request = self._request(query, bindings)
        return self.session.call("profile", _sent(among), **_limit(k), **options, **request)

    def compile(self, query: Query, *, bindings: Bindings = None) -> str:
        """Return the SELECT that defines the query's score for every image."""
        sql: str = self.session.call("compile", **self._request(query, bindings))[0]
        return sql

    def explain(self, query: Query, image_id: int, *, bindings: Bindings = None) -> list[Row]:
        """Return why an image scores as it does: a row for each feature of each term's blob."""
        request = self._request(query, bindings)
        return self.session.call("explain", image_id=image_id, **request)

    def distance(self, /, a: int, b: int, **weights: float) -> float:
        """Return the weighted distance between two stored blobs."""
        return float(self.session.call("distance", a=a, b=b, weights=weights, **self._scope)[0])

    def similarity(self, /, a: int, b: int, **weights: float) -> float:
        """Return the score between two stored blobs."""
        scope = self._scope
        return float(self.session.call("similarity", a=a, b=b, weights=weights, **scope)[0])

    def similar_blobs(
        self,
        blob: int | Blob | Query,
        k: Limit = ...,
        min_score: float | None = None,
        *,
        weights: Weights = None,
        bindings: Bindings = None,
    ) -> list[Row]:
        """Rank blobs, rather than images: by a blob expression, or by likeness to another blob."""
        if isinstance(blob, str | tree.Operand):
            request = self._request(blob, bindings)
            request["blob"] = request.pop("text")
        else:
            request = {"blob": _stored_or_sent(blob)} | self._scope
        options = {"min_score": min_score, "weights": weights} | _limit(k)
        return result_pages.rows(self.session.call("similar_blobs", **request, **options))

    def similar_pairs(
        self,
        min_score: float,
        *,
        weights: Weights = None,
        min_area: float = 0,
        among: Iterable[int] | None = None,
    ) -> list[Row]:
        """Return every pair of blobs in different images that scores `min_score`, best first."""
        options = {"weights": weights, "min_area": min_area, "collection": self._within}
        return self.session.call("similar_pairs", _sent(among), min_score=min_score, **options)

    def classify(
        self,
        labels: Mapping[str, Any],
        min_score: float | None = None,
        *,
        weights: Weights = None,
        write: bool = False,
    ) -> list[Row]:
        """Give each blob the label of its nearest example, as in `{"tiger": [12, ":cub"]}`.

        With `write`, blobs that have no label yet keep the one that they are given.
        """
        from blobsql.store import blobs

        options = {"min_score": min_score, "weights": weights} | self._scope
        rows = self.session.call("classify", labels=labels, **options)
        if write:
            found = {row["blob_id"]: row["label"] for row in rows}
            blobs.set_labels(self.session, found, self._within, replace=False)
        return rows

    def set_labels(self, labels: Mapping[int, str | None]) -> None:
        """Set blobs' labels by blob id, or clear them with None. It is all or nothing."""
        from blobsql.store import blobs

        blobs.set_labels(self.session, labels, self._within)

    def audit(self, k: int | None = None) -> list[Row]:
        """Return the blobs whose label disagrees with their nearest neighbours', worst first."""
        return self.session.call("audit", k=k, collection=self._within)

    def embeddings(self, blob_ids: Iterable[int] | None = None) -> "Embeddings":
        """Return the `ids` and learned `vectors` of some blobs, or of all, as arrays."""
        from blobsql.store import descriptor_arrays

        return descriptor_arrays.embeddings(self.session, self._within, blob_ids)

    def export(
        self,
        query: Query | None = None,
        k: int | None = None,
        *,
        coco: "str | os.PathLike[str] | None" = None,
        crops: "str | os.PathLike[str] | None" = None,
        min_score: float | None = None,
        all_blobs: bool = False,
        bindings: Bindings = None,
        among: Iterable[int] | None = None,
    ) -> "Exported":
        """Write the blobs that match a query, or else all, to a COCO file or a folder of crops.

        `k` is 20 images, or with `min_score` all of them. `all_blobs` adds their other blobs.
        """
        from blobsql.library import export

        if query is None:
            name = catalog.find(self.session, self._within or self.name).name
            chosen = inventory.page(self.session, name, 0, k, among)
            matched: dict[int, Any] = dict.fromkeys(image.id for image in chosen)
        else:
            options = {"k": 20 if k is None and min_score is None else k, "min_score": min_score}
            request = self._request(query, bindings)
            rows = self.session.call("matched_blobs", _sent(among), **options, **request)
            matched = {row["image_id"]: None if all_blobs else row["blobs"] for row in rows}
        return export.export(self.session, matched, coco, crops)

    def save_example(self, name: str, blob: int | Blob) -> None:
        """Keep a copy of a blob, stored or not, as `:name`."""
        blob_or_id, named = _stored_or_sent(blob), self._within
        self.session.call("save_example", name=name, blob=blob_or_id, collection=named)

    def teach(self, name: str, good: Any = (), bad: Any = (), words: str | None = None) -> None:
        """Learn `:name` from blobs that are it, blobs that are not, and `words`.

        A blob is given as in a binding. Another call adds marks; the later on one blob stays.
        """
        marks = {"good": _marks(good), "bad": _marks(bad)}
        self.session.call("teach", name=name, words=words, **marks, **self._scope)

    def share_example(self, name: str, shared: bool = True) -> None:
        """Let every collection of the same recipe use a saved or taught name that it lacks."""
        from blobsql.store import saved_names

        with self.session.transaction():
            saved_names.share(self.session, self._within, name, shared)

    def ingest(
        self,
        pictures: "inputs.Ingestible | Iterable[inputs.Ingestible]",
        *,
        recipe: str | None = None,
        options: Mapping[str, Any] | None = None,
        gps: bool = False,
        jobs: int | None = None,
        executor: "Executor | Client | None" = None,
        prune: bool = False,
        force: bool = False,
    ) -> Report:
        """Store pictures: a path, bytes, a PIL image, an array, a Source, or a list or dict.

        A picture that fails is reported, and stops nothing. `options` replace the recipe's
        parameters. `executor` may be a Dask client, and a path an fsspec URL such as s3://photos.
        On an application's own connection, nothing is committed.
        `prune` also removes what a folder or SELECT no longer gives; all of it only by `force`.
        """
        settings = pipeline.Settings(
            self.name, recipe, options or {}, gps, jobs, executor, prune=prune, force=force
        )
        return Report.of(self.ingesting(pictures, settings))

    def ingesting(
        self,
        pictures: "inputs.Ingestible | Iterable[inputs.Ingestible]",
        settings: pipeline.Settings,
    ) -> Generator[pipeline.Outcome]:
        """Ingest as the result is iterated, in constant memory, yielding each picture's outcome."""
        if self._confined and settings.collection != self.name:
            raise UsageError(f"this handle reaches only collection {quoted(self.name)}")
        return pipeline.run(self.session, pictures, settings)

    def segment(
        self,
        picture: "Readable",
        *,
        labels: "Array | None" = None,
        regions: "Iterable[Region] | None" = None,
    ) -> "Segmentation":
        """Segment a picture with a collection's stored parameters, without storing it."""
        from blobsql.vision.segmentation import segment

        if (recipe := catalog.stored_recipe(self.session, self._within or self.name)) is None:
            raise catalog.unknown(self.name)
        return segment(picture, recipe, labels=labels, regions=regions)

    def image_id(self, name: str) -> int:
        """Return the id of the image with this key, or whose path ends so."""
        return inventory.image_id(self.session, self._within, name)

    def image(self, image: int | str) -> "StoredImage":
        """Return an image, by id or by name, with its thumbnail, label map and blobs."""
        from blobsql.store import pictures

        number = self.image_id(image) if isinstance(image, str) else index(image)
        return pictures.painted(*pictures.read(self.session, [number], self._within))

    def images(self, after: int = 0, limit: int | None = None) -> list[inventory.Listed]:
        """List images by rising id, from the one `after` an id."""
        return inventory.page(self.session, self._within, after, limit)

    def where(self, condition: str) -> list[int]:
        """Return the ids of the images that meet a condition, which is your own SQL on `images`."""
        return inventory.where(self.session, self._within, condition)

    def blob(self, blob_id: int) -> Blob:
        """Return a stored blob."""
        from blobsql.store import blobs

        row = blobs.one(self.session, index(blob_id), self._within)
        return blobs.to_blob(row, catalog.find(self.session, row["collection"]).recipe)

    def collection_of(self, blob_id: int) -> str:
        """Return the name of a stored blob's collection."""
        from blobsql.store import blobs

        return str(blobs.one(self.session, index(blob_id), self._within)["collection"])

    def mask(self, blob_id: int) -> bytes:
        """Return a PNG file, the size of the thumbnail, that is white on a blob."""
        return bytes.fromhex(self.session.call("mask", blob=blob_id, collection=self._within)[0])

    def attach(
        self, meta: Mapping[Any, Mapping[str, Any]], *, skip_unknown: bool = False
    ) -> Attached:
        """Merge metadata into that of images, given by id or by name. It is all or nothing."""
        return attach_metadata.attach(self.session, self._within, meta, skip_unknown)

    def attach_csv(
        self,
        path: "str | os.PathLike[str]",
        *,
        key: str | None = None,
        encoding: str = "utf-8",
        skip_unknown: bool = False,
    ) -> Attached:
        """Attach each row of a CSV file, as text, to the image that its column `key` names."""
        rows = metadata_csv.read(path, key, encoding)
        meta = {ImageId(x) if isinstance(x, int) else x: row for x, row in rows.items()}
        return self.attach(meta, skip_unknown=skip_unknown)

    def remove(
        self,
        images: removal.Naming | Iterable[removal.Naming] = (),
        *,
        missing: bool = False,
        retired: bool = False,
        dry_run: bool = False,
        force: bool = False,
    ) -> removal.Removals:
        """Remove images, by id or by name, and return them. Their files are never touched.

        A name takes only its own source from an image that has others.
        `missing` adds those whose files are all absent, and `retired` those replaced by an edit.
        Files on a disk that seems unplugged are missing only by `force`.
        """
        return removal.remove(self.session, self._within, images, missing, retired, dry_run, force)

    def forget_example(self, name: str) -> None:
        """Delete what `save_example` or `teach` kept."""
        from blobsql.store import saved_names

        saved_names.forget(self.session, self._within, name)

    def judge(
        self,
        query_text: Query,
        criterion: str,
        shown: Iterable[int],
        ticked: Iterable[int],
        judge: str = "",
        *,
        round_id: UUID | None = None,
    ) -> None:
        """Record one round: the image ids `shown`, in rank order, and those that were `ticked`.

        `criterion` is "meaning" or "looks". Another call with one `round_id` corrects the ticks.
        """
        judged = Round(
            str(query_text), criterion, judge, [*map(index, shown)], [*map(index, ticked)]
        )
        judgement_rounds.record(self.session, self._within, judged, round_id)

    def judgements(self) -> list[Round]:
        """Return every round, oldest first, without the images that have since been removed."""
        return judgement_rounds.read(self.session, self._within)

    def drop(self) -> None:
        """Remove the collection, with its images and saved examples."""
        collection_lifecycle.drop(self.session, self._within or self.name)

    @property
    def _within(self) -> str | None:
        """The collection that calls are about, or None for any."""
        _ = self.session.has_extension  # refuses a database that is not set up
        return self._given

    @property
    def _scope(self) -> dict[str, Any]:
        return {"collection": self._within, "confined": self._confined}

    def _request(self, query: Query, bindings: Bindings) -> dict[str, Any]:
        if not isinstance(query, str | tree.Operand):
            raise UsageError(f"a query is text or a tree, not a {type(query).__name__}")
        if not isinstance(bindings, Mapping | None):
            raise UsageError("bindings must be a dict", hint='For example: {"tiger": 12}')
        values = dict(bindings or {})
        for node in query.walk() if isinstance(query, tree.Operand) else ():
            if isinstance(node, tree.Bound) and node.value is not None:
                values[node.name] = node.value
        sent = {name: _binding(value) for name, value in values.items()}
        return {"text": str(query), "bindings": sent} | self._scope


def _limit(k: Limit) -> dict[str, Any]:
    return {} if k is ... else {"k": k}


def _binding(value: Any) -> Any:
    if isinstance(value, tree.BlobId | tree.ImageId):
        return str(value)
    if isinstance(value, Mapping) and not value.keys().isdisjoint(("good", "bad")):
        return {
            x: [*map(_binding, v)] if isinstance(v, list | tuple | set) else v
            for x, v in value.items()
        }
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.to_dict() if hasattr(value, "to_dict") else value


def _marks(given: Any) -> list[Any]:
    """Return one mark, or several, as a list to send."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    return [_binding(_stored_or_sent(x)) for x in (given if several else [given])]


def _stored_or_sent(blob: int | Blob) -> Any:
    return (blob.id or blob.to_dict()) if isinstance(blob, Blob) else blob


def _sent(among: Iterable[int] | None) -> bytes | None:
    from blobsql.procedures import send_ids

    return None if among is None else send_ids(among)
