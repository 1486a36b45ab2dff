"""Search the packs of one server, or of one shard.

Packs also hold images that are deleted, retired or hidden by a policy. So each result is checked
against its row, and the search is repeated with a larger k if too few remain.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from blobsql.engine.pack import Pack
from blobsql.engine.scoring import Scored
from blobsql.engine.search import Selection, Stages, search
from blobsql.language.plan import Plan, matches
from blobsql.model.arrays import Array, Ints, is_in
from blobsql.store import cache_scope, vocabularies
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents, packs
from blobsql.store.index.bounds_cache import BoundsCache
from blobsql.store.index.compaction import Compactor
from blobsql.store.index.tables import Tables

_EXTRA_RESULTS = 2  # results asked for beyond k, so that a few deletions cost no second search
_GROWTH = 8  # k is multiplied by this for each further search
_MAX_SEARCHES = 3  # after so many searches it is cheaper to list every visible image first
_FEW_IMAGES = 16  # so few are read from their rows, which takes no longer in a large collection

# OFFSET 0 makes the planner use the primary key, however small it estimates the collection to be.
_VISIBLE_ROWS = """
    SELECT string_agg(%s, '') AS ids, array_agg(path) AS paths, array_agg(key) AS keys,
        string_agg(meta::text, E'\\n') AS metas
    FROM (%s OFFSET 0) found WHERE collection = $2::text AND NOT retired
"""
_IMAGES = _VISIBLE_ROWS % ("int8send(id)", "SELECT * FROM {image} WHERE id = ANY($1::bigint[])")
_BLOBS = _VISIBLE_ROWS % (
    "int8send(id) || int8send(image_id)",
    "SELECT blob.id, image_id, path, image.key, image.meta, collection, retired "
    "FROM {blob} blob JOIN {image} image ON image.id = image_id WHERE blob.id = ANY($1::bigint[])",
)


class Ranking(NamedTuple):
    """The best images or blobs, and for each its image's id, path, key and metadata as JSON."""

    scored: Scored
    image_ids: Ints
    paths: Array  # of objects, as are the others
    keys: Array
    metas: Array

    @classmethod
    def concatenate(cls, parts: Sequence["Ranking"]) -> "Ranking":
        """Join several rankings for one plan end to end."""
        scored, *columns = zip(*parts, strict=True)
        joined = Scored._make(map(np.concatenate, zip(*scored, strict=True)))
        return cls(joined, *map(np.concatenate, columns))

    def take(self, places: "Ints | slice") -> "Ranking":
        return Ranking(self.scored.take(places), *(column[places] for column in self[1:]))


class LocalIndex(NamedTuple):
    """A collection's index in the tables of one server, or of one shard."""

    tables: Tables
    collection: Snapshot

    def rank(
        self,
        step: Plan,
        k: int | None,
        min_score: float = 0,
        selection: Selection = Selection(),  # noqa: B008 (immutable)
        stages: Stages | None = None,
        by_blob: bool = False,
    ) -> Ranking:
        """Return the top `k` images, or blobs, widening the search until `k` are visible."""
        stages, check_cancel = stages or Stages(), self.tables.session.check_cancel
        # Under a policy, no statement and no count may depend on how a hidden image scores.
        restricted = self.collection.restricted
        loaded = (
            self._masked_packs() if restricted else packs.open_packs(self.tables, self.collection)
        )
        cache = self._bounds_cache(step)
        stages.end("index", 0)

        wanted, tries = None if k is None else k + _EXTRA_RESULTS + k // 8, 0
        while True:
            searched = [x.by_blob() for x in loaded if x.tables["blob"].size] if by_blob else loaded
            inner = Stages() if restricted else stages
            scored = search(
                step, searched, wanted, min_score, selection, check_cancel, inner, cache=cache
            )
            if restricted:
                stages.end("scored", len(scored.ids))
            visible = self._visible_results(scored, k, by_blob)
            stages.end("visible", len(visible.paths))
            if wanted is None or len(visible.paths) == k or len(scored.ids) < wanted:
                return visible
            wanted, tries = wanted * _GROWTH, tries + 1
            if tries == _MAX_SEARCHES:
                loaded, wanted = self._masked_packs(), wanted // _GROWTH**_MAX_SEARCHES

    def visible_packs(self, selection: Selection) -> tuple[list[Pack], Selection]:
        """Return every pack, without the images that the caller may not see, and the selection."""
        return self._masked_packs(), selection

    def packs_of(self, ids: Ints) -> Iterator[tuple[Pack, Ints]]:
        """Yield packs that hold these images, each with their places in it.

        The caller must have checked that it may see the images.
        """
        tables, collection = self.tables, self.collection
        if len(ids) <= _FEW_IMAGES or (collection.restricted and not tables.session.in_server):
            yield from contents.batches_from_rows(tables, collection.recipe, ids)
            return
        restricted = collection.restricted
        for pack in self._masked_packs() if restricted else packs.open_packs(tables, collection):
            yield pack, Selection(ids).mask(pack).nonzero()[0]

    def update(self, written: int, last_batch: bool) -> None:
        """Pack the pending images and merge packs, as the index's owner.

        A role under a policy may only do that in the server, for a collection that it can see.
        """
        session, compactor = self.tables.session, self._compactor()
        sql = "SELECT true FROM {image} WHERE collection = $1::text LIMIT 1"
        if not self.collection.restricted or (
            session.in_server and self.tables.execute(sql, self.collection.name)
        ):
            session.as_owner(lambda: compactor.update(written, last_batch), writing=True)

    def rebuild(self) -> None:
        self._compactor().rebuild()

    def _compactor(self) -> Compactor:
        words = partial(vocabularies.word_list, self.tables.session, self.collection)
        return Compactor(self.tables, self.collection, words=words)

    def _bounds_cache(self, plan: Plan) -> BoundsCache | None:
        """Return the caller's part of the cache, or None if it has none or the plan needs none."""
        session = self.tables.session
        has_embeddings = any(x.embedding for x in matches(plan))
        scope = has_embeddings and cache_scope.of(session, self.collection)
        return BoundsCache(session.cache_folder(), scope) if scope else None

    def _masked_packs(self) -> list[Pack]:
        """Return the packs, with every image that the caller may not see masked out."""
        tables, collection = self.tables, self.collection
        sql = """
            SELECT string_agg(int8send(id), '') AS ids FROM {image}
            WHERE collection = $1::text AND NOT retired
        """
        ids = contents.decode_ids(tables.execute(sql, collection.name)[0]["ids"])
        if not collection.restricted:
            loaded = packs.open_packs(tables, collection)
        elif len(ids) and tables.session.in_server:
            loaded = tables.session.as_owner(lambda: packs.open_packs(tables, collection))
        else:  # A client under a policy can't read the packs, so build some from the visible rows.
            return contents.packs_from_rows(tables, collection.recipe, ids)
        return [pack.without(pack.ids[~is_in(pack.ids, ids)]) for pack in loaded]

    def _visible_results(self, scored: Scored, k: int | None, by_blob: bool) -> Ranking:
        """Look the results' rows up, and return the first `k` that the caller may see."""
        sql, name = _BLOBS if by_blob else _IMAGES, self.collection.name
        by_id = scored.ids.argsort()
        asked = scored.ids.take(by_id)
        data, paths, keys, metas = bytearray(), list[Any](), list[Any](), list[Any]()
        for some in contents.chunks(asked):
            if (row := self.tables.execute(sql, some, name)[0])["ids"]:
                data += row["ids"]
                paths += row["paths"]
                keys += row["keys"]
                metas += row["metas"].split("\n")
        ids = contents.decode_ids(bytes(data)).reshape(-1, 1 + by_blob)
        places = by_id.take(asked.searchsorted(ids[:, 0]))  # of each row, in the ranking
        order = places.argsort()[:k]
        texts = (np.fromiter(x, object, len(x)).take(order) for x in (paths, keys, metas))
        return Ranking(scored.take(places.take(order)), ids[order, -1], *texts)
