"""The calls that search."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from blobsql.blob import Blob
from blobsql.client.results import Result, Results
from blobsql.client.scope import Scoped
from blobsql.errors import UsageError
from blobsql.language import tree

if TYPE_CHECKING:
    from blobsql.store.session import Row

Query: TypeAlias = str | tree.Query
Bindings: TypeAlias = Mapping[str, Any] | None
Weights: TypeAlias = Mapping[str, float] | None


class Searching(Scoped):
    def query(
        self,
        query: Query,
        k: int | None = 20,
        *,
        bindings: Bindings = None,
        skip: int = 0,
        min_score: float = 0,
        among: Iterable[int] | None = None,
        exclude: Iterable[int] | None = None,
        collection: str | None = None,
    ) -> Results:
        """Return the exact top `k` images (all if None), `among` some ids if they are given.

        A binding is a blob id, a Blob or its JSON, `image(42)`, or a Segmentation.
        """
        from blobsql.store import pictures

        request = self._request(query, bindings, collection)
        rows = self.session.call(
            "query",
            _sent(among),
            k=k,
            skip=skip,
            min_score=min_score,
            exclude=None if exclude is None else [*exclude],
            **request,
        )
        return Results(
            (Result(**row) for row in rows),
            request["text"],
            lambda ids: pictures.read(self.session, ids, self._confinement),
        )

    def query_groups(
        self,
        query: Query,
        members: Iterable[tuple[int, str]],
        k: int | None = 1,
        *,
        bindings: Bindings = None,
        min_score: float = 0,
        collection: str | None = None,
    ) -> dict[str, list[Result]]:
        """Return the top `k` of each group, in one pass. `members` are (image id, group) pairs."""
        pairs = list(members)
        found: dict[str, list[Result]] = {}
        for row in self.session.call(
            "query_groups",
            image_ids=[image for image, _ in pairs],
            groups=[group for _, group in pairs],
            k=k,
            min_score=min_score,
            **self._request(query, bindings, collection),
        ):
            group = row.pop("category")
            found.setdefault(group, []).append(Result(**row))
        return found

    def profile(
        self,
        query: Query,
        k: int | None = 20,
        *,
        bindings: Bindings = None,
        among: Iterable[int] | None = None,
        collection: str | None = None,
        **options: Any,
    ) -> "list[Row]":
        """Run `query`, and return each `stage` with the `images` that it kept and its `ms`."""
        request = self._request(query, bindings, collection)
        return self.session.call("profile", _sent(among), k=k, **options, **request)

    def compile(
        self, query: Query, *, bindings: Bindings = None, collection: str | None = None
    ) -> str:
        """Return the SELECT that defines the query's score for every image."""
        sql: str = self.session.call("compile", **self._request(query, bindings, collection))[0]
        return sql

    def explain(
        self,
        query: Query,
        image_id: int,
        *,
        bindings: Bindings = None,
        collection: str | None = None,
    ) -> "list[Row]":
        """Return why an image scores as it does: a row for each feature of each term's blob."""
        request = self._request(query, bindings, collection)
        return self.session.call("explain", image_id=image_id, **request)

    def distance(self, a: int, b: int, **weights: float) -> float:
        """Return the weighted distance between two stored blobs."""
        return float(
            self.session.call("distance", a=a, b=b, weights=weights, **self._scope(None))[0]
        )

    def similarity(self, a: int, b: int, **weights: float) -> float:
        """Return the score between two stored blobs."""
        scope = self._scope(None)
        return float(self.session.call("similarity", a=a, b=b, weights=weights, **scope)[0])

    def similar_blobs(
        self,
        blob: int | Blob,
        k: int | None = 20,
        min_score: float = 0,
        *,
        weights: Weights = None,
        collection: str | None = None,
    ) -> "list[Row]":
        """Rank other blobs, rather than images, by their likeness to a blob."""
        options = {"k": k, "min_score": min_score, "weights": weights} | self._scope(collection)
        return self.session.call("similar_blobs", blob=_stored_or_sent(blob), **options)

    def similar_pairs(
        self,
        min_score: float,
        *,
        weights: Weights = None,
        min_area: float = 0,
        among: Iterable[int] | None = None,
        collection: str | None = None,
    ) -> "list[Row]":
        """Return every pair of blobs in different images that scores `min_score`, best first."""
        options = {"weights": weights, "min_area": min_area, "collection": self._named(collection)}
        return self.session.call("similar_pairs", _sent(among), min_score=min_score, **options)

    def classify(
        self,
        labels: Mapping[str, Any],
        min_score: float | None = None,
        *,
        weights: Weights = None,
        collection: str | None = None,
    ) -> "list[Row]":
        """Give each blob the label of its nearest example, as in `{"tiger": [12, ":cub"]}`."""
        options = {"min_score": min_score, "weights": weights} | self._scope(collection)
        return self.session.call("classify", labels=labels, **options)

    def save_example(self, name: str, blob: int | Blob, *, collection: str | None = None) -> None:
        """Keep a copy of a blob, stored or not, as `:name`."""
        blob_or_id, named = _stored_or_sent(blob), self._named(collection)
        self.session.call("save_example", name=name, blob=blob_or_id, collection=named)

    def _scope(self, collection: str | None) -> dict[str, Any]:
        return {"collection": self._named(collection), "confined": self._confinement is not None}

    def _request(self, query: Query, bindings: Bindings, collection: str | None) -> dict[str, Any]:
        if not isinstance(query, str | tree.Query):
            raise UsageError(f"a query is text or a tree, not a {type(query).__name__}")
        values = dict(bindings or {})
        for node in query.walk() if isinstance(query, tree.Query) else ():
            if isinstance(node, tree.Bound) and node.value is not None:
                values[node.name] = node.value
        sent = {name: _binding(value) for name, value in values.items()}
        return {"text": str(query), "bindings": sent} | self._scope(collection)


def _binding(value: Any) -> Any:
    if isinstance(value, tree.BlobId | tree.ImageId):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.to_dict() if hasattr(value, "to_dict") else value


def _stored_or_sent(blob: int | Blob) -> Any:
    return (blob.id or blob.to_dict()) if isinstance(blob, Blob) else blob


def _sent(among: Iterable[int] | None) -> bytes | None:
    from blobsql.procedures import send_ids

    return None if among is None else send_ids(among)
