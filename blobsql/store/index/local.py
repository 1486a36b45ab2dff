"""The index of one server, or of one shard. Packs also hold deleted, retired and hidden images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from blobsql.engine.pack import Pack
from blobsql.engine.scoring import Scored
from blobsql.engine.search import Selection, Stages, search
from blobsql.language.plan import Step
from blobsql.model.arrays import Ints
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents, packs
from blobsql.store.index.merging import Keeper
from blobsql.store.index.tables import Tables

_SPARE = 2  # asked for beyond k at first, so that a few deletions cost no second search
_WIDER = 8
_TRIES = 3  # after which it is cheaper to list all that is visible

# OFFSET 0 keeps the planner to the primary key, whatever it believes of the collection's size.
_SHOWN = """
    SELECT string_agg(int8send(id), '') AS ids, array_agg(path) AS paths, array_agg(key) AS keys,
        array_agg(meta::text) AS metas, string_agg(int8send(image_id), '') AS image_ids
    FROM (%s OFFSET 0) found WHERE collection = $2::text AND NOT retired
"""
_IMAGES = _SHOWN % "SELECT id AS image_id, * FROM {image} WHERE id = ANY($1::bigint[])"
_BLOBS = _SHOWN % (
    "SELECT blob.id, image_id, path, image.key, image.meta, collection, retired "
    "FROM {blob} blob JOIN {image} image ON image.id = image_id WHERE blob.id = ANY($1::bigint[])"
)


class Ranking(NamedTuple):
    """The best images or blobs, and for each its image's path, key, metadata as JSON, and id."""

    scored: Scored
    paths: list[str | None]
    keys: list[str | None]
    metas: list[str]
    image_ids: list[int]

    def take(self, places: Ints) -> "Ranking":
        chosen = places.tolist()
        columns: list[Any] = [list(map(column.__getitem__, chosen)) for column in self[1:]]
        return Ranking(self.scored.take(places), *columns)


class LocalIndex(NamedTuple):
    tables: Tables
    collection: Snapshot

    def rank(
        self,
        step: Step,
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

    def whole(self, selection: Selection) -> tuple[list[Pack], Selection]:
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
        return [pack.without(pack.ids[~np.isin(pack.ids, ids)]) for pack in held]

    def _shown(self, scored: Scored, k: int | None, by_blob: bool) -> Ranking:
        """Return the first `k` of some results that the caller may see."""
        sql, name = _BLOBS if by_blob else _IMAGES, self.collection.name
        rows = [self.tables.execute(sql, x, name)[0] for x in contents.chunks(np.sort(scored.ids))]
        ids, images = (
            contents.integers(b"".join(row[column] or b"" for row in rows))
            for column in ("ids", "image_ids")
        )
        paths, keys, metas = (
            [value for row in rows for value in row[column] or ()]
            for column in ("paths", "keys", "metas")
        )
        by_id = scored.ids.argsort()
        places = by_id[scored.ids.searchsorted(ids, sorter=by_id)]  # of each row, in the ranking
        found = Ranking(scored.take(places), paths, keys, metas, images.tolist())
        return found.take(places.argsort()[:k])
