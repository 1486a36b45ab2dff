"""The index of one server, or of one shard. Packs also hold deleted, retired and hidden images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from blobsql.engine.pack import Pack
from blobsql.engine.scoring import Scored
from blobsql.engine.search import Selection, Stages, search
from blobsql.language.plan import Plan
from blobsql.model.arrays import Array, Ints, listed
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents, packs
from blobsql.store.index.compaction import Keeper
from blobsql.store.index.tables import Tables

_SPARE = 2  # asked for beyond k at first, so that a few deletions cost no second search
_WIDER = 8
_TRIES = 3  # after which it is cheaper to list all that is visible

# OFFSET 0 keeps the planner to the primary key, whatever it believes of the collection's size.
_SHOWN = """
    SELECT string_agg(%s, '') AS ids, array_agg(path) AS paths, array_agg(key) AS keys,
        string_agg(meta::text, E'\\n') AS metas
    FROM (%s OFFSET 0) found WHERE collection = $2::text AND NOT retired
"""
_IMAGES = _SHOWN % ("int8send(id)", "SELECT * FROM {image} WHERE id = ANY($1::bigint[])")
_BLOBS = _SHOWN % (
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

    def take(self, places: "Ints | slice") -> "Ranking":
        return Ranking(self.scored.take(places), *(column[places] for column in self[1:]))


class LocalIndex(NamedTuple):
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
        stages, pulse = stages or Stages(), self.tables.session.pulse
        # Under a policy, no statement and no count may depend on how a hidden image scores.
        restricted = self.collection.restricted
        held = self._visible() if restricted else packs.opened(self.tables, self.collection)
        stages.end("index", 0)

        wanted, tries = None if k is None else k + _SPARE + k // 8, 0
        while True:
            searched = [x.by_blob() for x in held if x.tables["blob"].size] if by_blob else held
            inner = Stages() if restricted else stages
            scored = search(step, searched, wanted, min_score, selection, pulse, inner)
            if restricted:
                stages.end("scored", len(scored.ids))
            shown = self._shown(scored, k, by_blob)
            stages.end("visible", len(shown.paths))
            if wanted is None or len(shown.paths) == k or len(scored.ids) < wanted:
                return shown
            wanted, tries = wanted * _WIDER, tries + 1
            if tries == _TRIES:
                held, wanted = self._visible(), wanted // _WIDER**_TRIES

    def visible_packs(self, selection: Selection) -> tuple[list[Pack], Selection]:
        """Return every pack, and what the caller may see of a selection."""
        return self._visible(), selection

    def update(self, ids: Sequence[int], settle: bool, count: int) -> None:
        """Triggers have listed the `ids` already, so no caller can name another's images."""
        session, keeper = self.tables.session, Keeper(self.tables, self.collection)
        sql = "SELECT true FROM {image} WHERE collection = $1::text LIMIT 1"
        if not self.collection.restricted or (
            session.in_server and self.tables.execute(sql, self.collection.name)
        ):
            session.as_owner(lambda: keeper.update(count, settle), writing=True)

    def rebuild(self) -> None:
        Keeper(self.tables, self.collection).rebuild()

    def _visible(self) -> list[Pack]:
        """Return packs in which only the images that the caller may see are ever selected."""
        tables, collection = self.tables, self.collection
        sql = """
            SELECT string_agg(int8send(id), '') AS ids FROM {image}
            WHERE collection = $1::text AND NOT retired
        """
        ids = contents.integers(tables.execute(sql, collection.name)[0]["ids"])
        if not collection.restricted:
            held = packs.opened(tables, collection)
        elif len(ids) and tables.session.in_server:
            held = tables.session.as_owner(lambda: packs.opened(tables, collection))
        else:  # Nothing here may read the index, so the rows that the policy shows are read.
            return contents.unstored(tables, collection.recipe, ids)
        return [pack.without(pack.ids[~listed(pack.ids, ids)]) for pack in held]

    def _shown(self, scored: Scored, k: int | None, by_blob: bool) -> Ranking:
        """Return the first `k` of some results that the caller may see."""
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
        ids = contents.integers(bytes(data)).reshape(-1, 1 + by_blob)
        places = by_id.take(asked.searchsorted(ids[:, 0]))  # of each row, in the ranking
        order = places.argsort()[:k]
        texts = (np.fromiter(x, object, len(x)).take(order) for x in (paths, keys, metas))
        return Ranking(scored.take(places.take(order)), ids[order, -1], *texts)
