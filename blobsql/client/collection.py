"""`Collection`: the Python methods that search, add, read and remove images."""

import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from datetime import datetime, time, timedelta
from operator import index
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias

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
from blobsql.library.outcomes import Outcome
from blobsql.model import result_pages
from blobsql.model.blob import Blob
from blobsql.model.result import Result
from blobsql.store import catalog, inventory
from blobsql.store.judgements import Round
from blobsql.store.session import Row
from blobsql.text import quoted
from blobsql.vision.words import normalization

if TYPE_CHECKING:
    from distributed import Client

    from blobsql.library import inputs
    from blobsql.library.export import Exported
    from blobsql.library.refresh import Refreshed
    from blobsql.model.arrays import Array
    from blobsql.model.image import StoredImage
    from blobsql.model.region import Region
    from blobsql.pictures.decoding import Readable
    from blobsql.store.descriptor_arrays import Embeddings
    from blobsql.vision.segmentation import Segmentation


Query: TypeAlias = str | tree.Operand
Bindings: TypeAlias = Mapping[str, Any] | None
Keys: TypeAlias = Iterable[object] | None
Limit: TypeAlias = int | EllipsisType | None  # None means all, and ... means the default
Weights: TypeAlias = Mapping[str, float] | None


class Collection:
    """A handle on one collection. Ids from any other collection are unknown to it.

    `Database` makes handles that are not `confined` for its own methods. Their examples may come
    from any collection. With no `name` they reach every collection, and ingest into the default
    one.
    """

    def __init__(self, session: ClientSession, name: str | None, confined: bool = True) -> None:
        self.session, self._given_name, self._confined = session, name, confined
        self.name = catalog.DEFAULT if name is None else catalog.check_name(name)

    def search(self, /, text: str, k: Limit = ..., **options: Any) -> Results:
        """Return the top `k` images for any typed words, such as "two dogs on a beach, no people".

        It takes the options of `query`. The results' `text` is the query that the words became.
        """
        return self.query(self.interpret(text), k, **options)

    def interpret(self, text: str) -> str:
        """Return the query that some typed words most likely mean. No text is a syntax error."""
        if isinstance(text, str):
            text = normalization.cleaned(text)  # since JSON can't carry a NUL into PostgreSQL
        query: str = self.session.call("interpret", text=text, collection=self._given_name)[0]
        return query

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
        keys: Keys = None,
        exclude: Iterable[int] | None = None,
    ) -> Results:
        """Return the exact top `k` images (all if None), only `among` some ids or `keys` if given.

        Without `k` it gives 20, or all that reach `min_score` if that is given. `after` is the
        `cursor` of a result, to go on from. A binding is a blob id, a Blob or its JSON,
        `image(42)`, a Segmentation, or marks: {"good": [...], "bad": [...], "words": "..."}.
        """
        from blobsql.store import pictures

        request = self._request(query, bindings)
        rows = self._call_among(
            "query",
            among,
            keys,
            **_k_argument(k),
            skip=skip,
            after=after,
            min_score=min_score,
            exclude=None if exclude is None else [*exclude],
            **request,
        )
        return Results(
            Result.from_columns(result_pages.read(rows)),
            request["text"],
            lambda ids: pictures.read(
                self.session, ids, self._checked_name if self._confined else None
            ),
        )

    def query_groups(
        self,
        query: Query,
        members: Iterable[tuple[int, str]],
        k: int | None = 1,
        *,
        bindings: Bindings = None,
        min_score: float = 0,
        keys: Keys = None,
    ) -> dict[str, list[Result]]:
        """Return the top `k` of each group. `members` are (image id, group) pairs."""
        pairs = list(members)
        found: dict[str, list[Result]] = {}
        ids, groups = [image or 0 for image, _ in pairs], [group for _, group in pairs]
        request = self._request(query, bindings) | {"k": k, "min_score": min_score}
        rows = self._call_among("query_groups", ids, keys, groups=groups, **request)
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
        keys: Keys = None,
        **options: Any,
    ) -> list[Row]:
        """Run a query, and return each `stage` with the `images` that it kept and its `ms`."""
        request = self._request(query, bindings)
        return self._call_among("profile", among, keys, **_k_argument(k), **options, **request)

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
        among: Iterable[int] | None = None,
        keys: Keys = None,
    ) -> list[Row]:
        """Return the `k` blobs that are most like a given blob, or best match a blob expression."""
        if isinstance(blob, str | tree.Operand):
            request = self._request(blob, bindings)
            request["blob"] = request.pop("text")
        else:
            request = {"blob": _id_or_dict(blob)} | self._scope
        request |= {"min_score": min_score, "weights": weights} | _k_argument(k)
        return result_pages.rows(self._call_among("similar_blobs", among, keys, **request))

    def similar_pairs(
        self,
        min_score: float,
        *,
        weights: Weights = None,
        min_area: float = 0,
        among: Iterable[int] | None = None,
        keys: Keys = None,
    ) -> list[Row]:
        """Return each pair of blobs in different images that reaches `min_score`, best first."""
        options = {"weights": weights, "min_area": min_area, "collection": self._checked_name}
        return self._call_among("similar_pairs", among, keys, min_score=min_score, **options)

    def classify(
        self,
        labels: Mapping[str, Any],
        min_score: float | None = None,
        *,
        weights: Weights = None,
        write: bool = False,
        among: Iterable[int] | None = None,
        keys: Keys = None,
    ) -> list[Row]:
        """Return each blob with the label of its nearest example.

        `labels` lists each label's examples, as in `{"tiger": [12, ":cub"]}`. With `write`, the
        labels are stored for the blobs that have none yet.
        """
        from blobsql.store import blobs

        options = {"labels": labels, "min_score": min_score, "weights": weights}
        rows = self._call_among("classify", among, keys, **options, **self._scope)
        if write:
            found = {row["blob_id"]: row["label"] for row in rows}
            blobs.set_labels(self.session, found, self._checked_name, replace=False)
        return rows

    def shows(self, key: object, query: Query, *, bindings: Bindings = None) -> float | None:
        """Return the score of one row, by its key. None if it is unknown, waiting or failed."""
        request = self._request(query, bindings)
        score: float | None = self.session.call("shows", key=self._key_text(key), **request)[0]
        return score

    def detect(
        self,
        query: Query,
        min_score: float = 0.5,
        *,
        k: int | None = None,
        bindings: Bindings = None,
        among: Iterable[int] | None = None,
        keys: Keys = None,
    ) -> list[Row]:
        """Return each different thing that matches a query, with its label, score and box.

        It looks in the images that reach `min_score`, or in the best `k` of those.
        """
        request = self._request(query, bindings)
        return self._call_among("detect", among, keys, min_score=min_score, k=k, **request)

    def tags(
        self,
        image: int | str,
        k: int | None = 10,
        *,
        min_score: float = 0.5,
        words: Iterable[str] | None = None,
    ) -> list[Row]:
        """Return what an image shows, best first: each `word`, with its `score` and `blob_id`.

        `image` is an id or a name. Without `words`, they come from the built-in vocabulary.
        """
        number = self.image_id(image) if isinstance(image, str) else index(image)
        options = {"k": k, "min_score": min_score, "words": _listed("words", words)}
        return self.session.call("tags", image_id=number, collection=self._checked_name, **options)

    def facets(
        self,
        k: int | None = 20,
        *,
        among: Iterable[int] | None = None,
        keys: Keys = None,
        words: Iterable[str] | None = None,
    ) -> list[Row]:
        """Return what some images show, commonest first: each `word`, and its number of `images`.

        Without `words`, they come from the built-in vocabulary.
        """
        options = {"k": k, "words": _listed("words", words), "collection": self._checked_name}
        return self._call_among("facets", among, keys, **options)

    def set_labels(self, labels: Mapping[int, str | None]) -> None:
        """Set blobs' labels by blob id, or clear them with None. It is all or nothing."""
        from blobsql.store import blobs

        blobs.set_labels(self.session, labels, self._checked_name)

    def audit(self, k: int | None = None) -> list[Row]:
        """Return the blobs whose label disagrees with their nearest neighbours', worst first."""
        return self.session.call("audit", k=k, collection=self._checked_name)

    def embeddings(self, blob_ids: Iterable[int] | None = None) -> "Embeddings":
        """Return the `ids` and learned `vectors` of some blobs, or of all, as arrays."""
        from blobsql.store import descriptor_arrays

        return descriptor_arrays.embeddings(self.session, self._checked_name, blob_ids)

    def export(
        self,
        query: Query | None = None,
        k: int | None = None,
        *,
        coco: "str | os.PathLike[str] | None" = None,
        yolo: "str | os.PathLike[str] | None" = None,
        crops: "str | os.PathLike[str] | None" = None,
        names: Mapping[str, str] | None = None,
        shape: str | None = None,
        verbatim: bool = False,
        roots: "Iterable[str | os.PathLike[str]]" = (),
        min_score: float | None = None,
        all_blobs: bool = False,
        bindings: Bindings = None,
        among: Iterable[int] | None = None,
        keys: Keys = None,
    ) -> "Exported":
        """Write the blobs that match a query, or else all, as a COCO file, a YOLO set or crops.

        `k` is 20 images, or with `min_score` all of them. `all_blobs` adds their other blobs.
        `names` renames categories. `shape` is "box", "polygon" or "rotated". With `verbatim`, a
        COCO file's annotations are neither made upright nor repaired. A followed table's paths and
        URLs are read only under `roots`.
        """
        from blobsql.library import export
        from blobsql.library.roots import Roots
        from blobsql.procedures import arguments

        if query is None:
            name = catalog.find(self.session, self._checked_name or self.name).name
            ids = None if among is None else arguments.ids("among", [*map(index, among)])
            ids = arguments.among(self.session, name, ids, self._key_texts(keys))
            chosen = inventory.page(self.session, name, 0, k, ids)
            found: Row = {"names": [], "images": [(image.id, ()) for image in chosen]}
        else:
            options = {"k": 20 if k is None and min_score is None else k, "min_score": min_score}
            request = self._request(query, bindings)
            (found,) = self._call_among("matched_blobs", among, keys, **options, **request)
        all_blobs = all_blobs or query is None
        how = export.Options(
            coco, yolo, crops, names or {}, shape, verbatim, all_blobs, Roots(roots)
        )
        return export.export(self.session, dict(found["images"]), found["names"], how)

    def save_example(self, name: str, blob: int | Blob) -> None:
        """Save a copy of a blob, stored or not, for queries to use as `:name`."""
        blob_or_id, named = _id_or_dict(blob), self._checked_name
        self.session.call("save_example", name=name, blob=blob_or_id, collection=named)

    def teach(
        self,
        name: str,
        good: Any = (),
        bad: Any = (),
        words: str | None = None,
        *,
        base: str | None = None,
    ) -> None:
        """Learn `:name` from positive examples (`good`), negative ones (`bad`) and `words`.

        Each blob is given as in a binding. Another call adds examples, and if a blob is marked
        twice the later mark counts. With `base`, they are added to that name's marks instead.
        """
        marks = {"good": _encode_examples(good), "bad": _encode_examples(bad)}
        self.session.call("teach", name=name, words=words, base=base, **marks, **self._scope)

    def share_example(self, name: str, shared: bool = True) -> None:
        """Share a saved or taught name with all collections of the same recipe, or stop sharing.

        A collection's own name comes before a shared one.
        """
        from blobsql.store import saved_names

        with self.session.transaction():
            saved_names.share(self.session, self._checked_name, name, shared)

    def rename_example(self, name: str, new_name: str) -> None:
        """Rename a saved or taught name. The new name must be free."""
        from blobsql.store import saved_names

        with self.session.transaction():
            saved_names.rename(self.session, self._checked_name, name, new_name)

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
        """Segment and store pictures, and return a report. Those already stored are skipped.

        `pictures` is a path, an fsspec URL such as s3://photos, bytes, a PIL image, an array, a
        Source, or a list or dict of those. One that fails is reported, and the rest go on.
        `options` replace the recipe's parameters, and `executor` may be a Dask client. On an
        application's own connection, nothing is committed.

        `prune` also removes what a folder or SELECT no longer gives. `force` lets it do so even
        where an unplugged disk or a failed row could be the cause.
        """
        settings = pipeline.Settings(
            self.name, recipe, options or {}, gps, jobs, executor, prune=prune, force=force
        )
        return Report.of(self.ingesting(pictures, settings))

    def ingesting(
        self,
        pictures: "inputs.Ingestible | Iterable[inputs.Ingestible]",
        settings: pipeline.Settings,
    ) -> Generator[Outcome]:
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

        recipe = catalog.full_recipe(self.session, self._checked_name or self.name)
        return segment(picture, recipe, labels=labels, regions=regions)

    def image_id(self, name: str) -> int:
        """Return the id of the image with this key, or whose path ends so."""
        return inventory.image_id(self.session, self._checked_name, name)

    def image(self, image: int | str) -> "StoredImage":
        """Return an image, by id or by name, with its thumbnail, label map and blobs."""
        from blobsql.store import pictures

        number = self.image_id(image) if isinstance(image, str) else index(image)
        return pictures.painted(*pictures.read(self.session, [number], self._checked_name))

    def images(self, after: int = 0, limit: int | None = None) -> list[inventory.Listed]:
        """List up to `limit` images whose ids are above `after`, in the order of their ids."""
        return inventory.page(self.session, self._checked_name, after, limit)

    def where(self, condition: str) -> list[int]:
        """Return the ids of the images that meet a condition, which is your own SQL on `images`."""
        return inventory.where(self.session, self._checked_name, condition)

    def blob(self, blob_id: int) -> Blob:
        """Return a stored blob."""
        from blobsql.store import blobs

        row = blobs.require(self.session, index(blob_id), self._checked_name)
        return blobs.to_blob(row, catalog.find(self.session, row["collection"]).recipe)

    def collection_of(self, blob_id: int) -> str:
        """Return the name of a stored blob's collection."""
        from blobsql.store import blobs

        return str(blobs.require(self.session, index(blob_id), self._checked_name)["collection"])

    def mask(self, blob_id: int) -> bytes:
        """Return a PNG file, the size of the thumbnail, that is white on a blob."""
        return bytes.fromhex(
            self.session.call("mask", blob=blob_id, collection=self._checked_name)[0]
        )

    def attach(
        self, meta: Mapping[Any, Mapping[str, Any]], *, skip_unknown: bool = False
    ) -> Attached:
        """Merge metadata into that of images, given by id or by name. It is all or nothing."""
        return attach_metadata.attach(self.session, self._checked_name, meta, skip_unknown)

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
        images: removal.IdOrName | Iterable[removal.IdOrName] = (),
        *,
        missing: bool = False,
        retired: bool = False,
        dry_run: bool = False,
        force: bool = False,
    ) -> removal.Removals:
        """Remove images, by id or by name, and return them. Their files are never touched.

        If a named image has other sources, only the named source is removed. `missing` also removes
        the images whose files are all absent, and `retired` those that an edit replaced. Files on a
        disk that seems unplugged count as missing only with `force`.
        """
        return removal.remove(
            self.session, self._checked_name, images, missing, retired, dry_run, force
        )

    def forget_example(self, name: str) -> None:
        """Delete a name that `save_example` or `teach` made."""
        from blobsql.store import saved_names

        saved_names.forget(self.session, self._checked_name, name)

    def judge(
        self,
        query_text: Query,
        criterion: str,
        shown: Iterable[int],
        ticked: Iterable[int],
        judge: str = "",
        *,
        bindings: Bindings = None,
        only: str = "",
    ) -> None:
        """Record one round: the image ids `shown`, in rank order, and those that were `ticked`.

        `criterion` is "meaning" or "looks". `only` describes any filter on the search. The round
        replaces any that has the same query, bindings, filter, criterion and judge.
        """
        request, ids = self._request(query_text, bindings), [*map(index, shown)]
        judged = Round(
            request["text"], criterion, judge, ids, [*map(index, ticked)], self._checked_name
        )
        judgement_rounds.record(self.session, judged, request["bindings"], only)

    def judgements(self) -> list[Round]:
        """Return every round, oldest first, without the images that have since been removed."""
        return judgement_rounds.read(self.session, self._checked_name)

    def refresh(
        self, *, jobs: int | None = None, roots: Sequence["str | os.PathLike[str]"] = ()
    ) -> "Refreshed":
        """Describe the stored regions again, by this release's version of the recipe.

        Ids, labels, metadata and names stay. It needs the rights of the schema's owner. If it is
        stopped, the next call goes on from there. A followed table's paths need `roots`.
        """
        from blobsql.library import refresh

        return refresh.run(self.session, self._checked_name or self.name, self.teach, jobs, roots)

    def drop(self) -> None:
        """Remove the collection, with its images and saved examples."""
        collection_lifecycle.drop(self.session, self._checked_name or self.name)

    @property
    def _checked_name(self) -> str | None:
        """The collection's name, or None for all. Raises if the database is not set up."""
        _ = self.session.has_extension  # refuses a database that is not set up
        return self._given_name

    @property
    def _scope(self) -> dict[str, Any]:
        return {"collection": self._checked_name, "confined": self._confined}

    def _call_among(
        self, procedure: str, among: Iterable[int] | None, keys: Keys, /, **arguments: Any
    ) -> list[Any]:
        """Run a procedure on all images, or on those that `among` and `keys` limit it to."""
        from blobsql.procedures import send_ids

        ids = None if among is None else send_ids(among)
        return self.session.call(procedure, ids, keys=self._key_texts(keys), **arguments)

    def _key_text(self, key: object) -> str:
        """Return a key of any type as the text that is stored for it."""
        if isinstance(key, datetime | time | timedelta | float | bytes | bool):  # str() differs
            key = self.session.execute("SELECT blobsql.key_text($1) AS text", key)[0]["text"]
        return str(key)

    def _key_texts(self, keys: Keys) -> list[str] | None:
        given = _listed("keys", keys)
        return None if given is None else [self._key_text(key) for key in given if key is not None]

    def _request(self, query: Query, bindings: Bindings) -> dict[str, Any]:
        """Return the arguments that every procedure with a query takes."""
        if not isinstance(query, str | tree.Operand):
            raise UsageError(f"a query is text or a tree, not a {type(query).__name__}")
        if not isinstance(bindings, Mapping | None):
            raise UsageError("bindings must be a dict", hint='For example: {"tiger": 12}')
        values = dict(bindings or {})
        for node in query.walk() if isinstance(query, tree.Operand) else ():
            if isinstance(node, tree.Bound) and node.value is not None:
                values[node.name] = node.value
        sent = {name: _encode_binding(value) for name, value in values.items()}
        return {"text": str(query), "bindings": sent} | self._scope


def _listed(name: str, values: Iterable[Any] | None) -> list[Any] | None:
    """Return an argument as a list. One text is refused, or it would be read letter by letter."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable | None):
        raise UsageError(f"{name} must be a list", hint=f"For example: [{values!r}]")
    return None if values is None else list(values)


def _k_argument(k: Limit) -> dict[str, Any]:
    return {} if k is ... else {"k": k}


def _encode_binding(value: Any) -> Any:
    if isinstance(value, tree.BlobId | tree.ImageId):
        return str(value)
    if isinstance(value, Mapping) and not value.keys().isdisjoint(("good", "bad")):
        return {
            x: [*map(_encode_binding, v)] if isinstance(v, list | tuple | set) else v
            for x, v in value.items()
        }
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.to_dict() if hasattr(value, "to_dict") else value


def _encode_examples(given: Any) -> list[Any]:
    """Return one of `teach`'s examples, or several, as a list of JSON values."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    return [_encode_binding(_id_or_dict(x)) for x in (given if several else [given])]


def _id_or_dict(blob: int | Blob) -> Any:
    return (blob.id or blob.to_dict()) if isinstance(blob, Blob) else blob
