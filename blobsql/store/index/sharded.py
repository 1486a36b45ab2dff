"""The index of a Citus cluster, where each shard has a local index of its own.

The coordinator selects a function of each row of `blobsql.shard`, and Citus runs those calls on the
workers, in parallel. There they reach `search_shard` and `index_shard`, below.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from blobsql.engine.pack import Pack
from blobsql.engine.scoring import Scored
from blobsql.engine.search import Selection, Stages
from blobsql.engine.word_table import WordList
from blobsql.errors import Error, SetupError
from blobsql.language import plan_json
from blobsql.language.plan import Plan
from blobsql.model.arrays import Ints
from blobsql.store import vocabularies
from blobsql.store.catalog import Snapshot, parsed_recipe
from blobsql.store.index import contents
from blobsql.store.index.compaction import Compactor, Limits
from blobsql.store.index.local import LocalIndex, Ranking
from blobsql.store.index.tables import NAMES, Tables
from blobsql.store.session import Row, Session

SEARCH = "SELECT blobsql.search_shard(shard, $1::text, $2::bytea) AS reply FROM blobsql.shard"
_INDEX = "SELECT blobsql.index_shard(shard, $1::text) FROM blobsql.shard"
# A new backend takes far longer to import numpy than to search, so use only those that Citus keeps.
_USE_CACHED_CONNECTIONS = """
    SELECT set_config('citus.max_adaptive_executor_pool_size',
        greatest(current_setting('citus.max_cached_conns_per_worker')::integer, 1)::text, true)
"""


class ShardedIndex(NamedTuple):
    """A collection's index as the coordinator sees it. It has the methods of `LocalIndex`."""

    session: Session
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
        """Ask each shard for its top `k`, and merge them."""
        if self.collection.restricted:
            raise SetupError(
                "row-level security on blobsql.image is not supported on a Citus cluster",
                hint="Disable it, and give each tenant a collection.",
            )
        stages, (among, exclude, after) = stages or Stages(), selection
        request = self._request(
            plan=plan_json.encode(step),
            k=k,
            min_score=min_score,
            exclude=None if exclude is None else exclude.tolist(),
            after=after,
            by_blob=by_blob,
        )
        self.session.execute(_USE_CACHED_CONNECTIONS)
        replies = self.session.execute(
            SEARCH, request, None if among is None else among.astype("<i8").tobytes()
        )
        parts, columns = [Scored.empty(step)], [list[Any]() for _ in Ranking._fields[1:]]
        for reply in (json.loads(row["reply"]) for row in replies):
            if "error" in reply:
                raise Error(*reply["error"])
            if any(reply["columns"]):
                parts.append(Scored(*map(np.array, reply["scored"])))
            for column, more in zip(columns, reply["columns"], strict=True):
                column += more
            for stage, (images, seconds) in reply["stages"].items():
                stages.add(stage, images, seconds)
        scored = Scored(*map(np.concatenate, zip(*parts, strict=True)))
        images, *texts = columns
        found = Ranking(scored, np.array(images, np.int64), *np.array(texts, object))
        return found.take(np.lexsort((scored.ids, -scored.scores))[:k])

    def visible_packs(self, selection: Selection) -> tuple[list[Pack], Selection]:
        raise Error(
            "this function is not available on a Citus cluster",
            "It needs the whole index in one place.",
        )

    def packs_of(self, ids: Ints) -> Iterator[tuple[Pack, Ints]]:
        """Build packs of these images from their rows, since the shards keep the stored ones."""
        return contents.batches_from_rows(Tables(self.session), self.collection.recipe, ids)

    def update(self, written: int, last_batch: bool) -> None:
        # The words are too large to send with every upload. A pack without them only starts slower.
        words = self._words() if written >= Limits().min_images else None
        request = self._request(rebuild=False, written=written, last_batch=last_batch, words=words)
        self.session.execute(_INDEX, request)

    def rebuild(self) -> None:
        self.session.execute(_INDEX, self._request(rebuild=True, words=self._words()))

    def _words(self) -> list[Any] | None:
        """Return the words for packs' tables as JSON, since a worker can't read the collection."""
        words = vocabularies.word_list(self.session, self.collection)
        return words.to_json() if words else None

    def _request(self, **arguments: Any) -> str:
        name, recipe = self.collection.name, self.collection.recipe.to_json()
        return json.dumps({"name": name, "recipe": recipe, **arguments})


def search_shard(session: Session, shard: int, request: str, among: bytes | None) -> str:
    """Return one shard's top k, or its error, as JSON. This runs on a worker."""
    asked, stages = json.loads(request), Stages()
    selection = Selection(
        None if among is None else np.frombuffer(among, "<i8"),
        None if asked["exclude"] is None else np.array(asked["exclude"], np.int64),
        asked["after"],
    )
    try:
        scored, *columns = LocalIndex(*_open_shard(session, shard, asked)).rank(
            plan_json.decode(asked["plan"]),
            *(asked["k"], asked["min_score"], selection, stages, asked["by_blob"]),
        )
    except Error as error:
        return json.dumps({"error": error.args})
    reply = {"scored": scored, "columns": columns, "stages": stages.totals}
    return json.dumps(reply, separators=(",", ":"), default=np.ndarray.tolist)


def index_shard(session: Session, shard: int, request: str) -> None:
    """Update or rebuild one shard's packs. This runs on a worker."""
    asked = json.loads(request)
    words = WordList.from_json(asked["words"]) if asked.get("words") else None
    compactor = Compactor(*_open_shard(session, shard, asked), words=lambda: words)
    if asked["rebuild"]:
        compactor.rebuild()
    else:
        compactor.update(asked["written"], asked["last_batch"])


def _open_shard(session: Session, shard: int, asked: Row) -> tuple[Tables, Snapshot]:
    """Return a shard's own tables, and the collection that the request names."""
    rows = session.execute(
        """
        SELECT name, shard_name(relation, get_shard_id_for_distribution_column(
            relation, $2::smallint
        )) AS shard
        FROM unnest($1::text[]) name, to_regclass('blobsql.' || name) relation
        """,
        NAMES,
        shard,
    )
    tables = Tables(session, shard, {row["name"]: row["shard"] for row in rows})
    return tables, Snapshot(asked["name"], parsed_recipe(asked["recipe"]), restricted=False)
