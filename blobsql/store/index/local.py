"""The index of one server, or of one shard. Packs also hold deleted, retired and hidden images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from blobsql.engine.pack import Pack
from blobsql.engine.scoring import Scored
from blobsql.engine.search import Selection, Stages, search
from blobsql.language.plan import Step
from blobsql.model.arrays import Ints
from blobsql.store.catalog import Snapshot
from blobsql.store.index import contents, merging, packs
from blobsql.store.index.tables import Tables
from blobsql.store.session import Row

_SPARE = 2  # asked for beyond k at first, so that a few deletions cost no second search
_WIDER = 8
_TRIES = 3  # after which it is cheaper to list all that is visible
_CHUNK = 8192

_IMAGES = "SELECT id, path, collection FROM {image} WHERE id = ANY($1::bigint[]) AND NOT retired"
_BLOBS = """
    SELECT blob.id, image_id, path, collection FROM {blob} blob
    JOIN {image} image ON image.id = blob.image_id
    WHERE blob.id = ANY($1::bigint[]) AND NOT retired
"""


class Ranking(NamedTuple):
    """The best images or blobs, and the row of each: its `path`, and a blob's `image_id`."""

    scored: Scored
    rows: list[Row]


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
        held = packs.opened(self.tables, self.collection)
        searched = [x.by_blob() for x in held if x.tables["blob"].size] if by_blob else held
        stages.end("index", sum(map(len, searched)))

        wanted, tries = None if k is None else k + _SPARE + k // 8, 0
        while True:
            scored = search(step, searched, wanted, min_score, selection, pulse, stages)
            rows = self._lookup(scored.ids, by_blob)
            places = np.flatnonzero(np.isin(scored.ids, list(rows)))
            stages.end("visible", len(places))
            if k is None or wanted is None or len(places) >= k or len(scored.ids) < wanted:
                best = scored.take(places[:k])
                return Ranking(best, [rows[x] for x in best.ids.tolist()])
            wanted, tries = wanted * _WIDER, tries + 1
            if tries == _TRIES and not by_blob:
                wanted, selection = k + _SPARE, self._visible(selection)

    def whole(self, selection: Selection) -> tuple[list[Pack], Selection]:
        """Return every pack, and what the caller may see of a selection."""
        return packs.opened(self.tables, self.collection), self._visible(selection)

    def update(self, ids: Sequence[int], settle: bool) -> None:
        merging.extend(self.tables, self.collection, ids, settle)

    def rebuild(self) -> None:
        merging.repack(self.tables, self.collection)

    def _visible(self, selection: Selection) -> Selection:
        ids = contents.all_images(self.tables, self.collection.name)
        among = ids if selection.among is None else ids[np.isin(ids, selection.among)]
        return selection._replace(among=among)

    def _lookup(self, ids: Ints, by_blob: bool) -> dict[int, Row]:
        sql = _BLOBS if by_blob else _IMAGES
        return {
            row["id"]: row
            for start in range(0, len(ids), _CHUNK)
            for row in self.tables.execute(sql, ids[start : start + _CHUNK].tolist())
            if row["collection"] == self.collection.name
        }
