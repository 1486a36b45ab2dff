"""Search and index on a Citus cluster, where each shard does for itself what one server does.

The coordinator selects a function of each row of `blobsql.shard`, and Citus runs those calls on the
workers, side by side. The functions whose names end in `_here` are what a worker then does.
"""

import json
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from blobsql.engine.scoring import Scored
from blobsql.engine.search import Leaders, Selection, Stages
from blobsql.errors import Error, SetupError
from blobsql.language import wire
from blobsql.language.plan import Step, terms
from blobsql.store.catalog import Snapshot, parsed_recipe
from blobsql.store.index import cache, packs, ranking
from blobsql.store.session import Row, Session

SEARCH = "SELECT blobsql.search_shard(shard, $1::text, $2::bytea) AS reply FROM blobsql.shard"
_INDEX = "SELECT blobsql.index_shard(shard, $1::text) FROM blobsql.shard"
# A new backend takes far longer to import numpy than to search, so use only those that Citus keeps.
_KEPT_CONNECTIONS = """
    SELECT set_config('citus.max_adaptive_executor_pool_size',
        greatest(current_setting('citus.max_cached_conns_per_worker')::integer, 1)::text, true)
"""

_TABLES = ["image", "blob", "scene", "pack", "pack_part"]
_VIEWS = {
    "images": "SELECT * FROM blobsql.image WHERE NOT retired",
    "descriptors": "SELECT collection FROM blobsql.blob JOIN blobsql.image ON image.id = image_id",
}
_MENTION = re.compile(r"\b(FROM|JOIN|INTO) blobsql\.(\w+)")


def rank(
    session: Session,
    step: Step,
    collection: Snapshot,
    k: int | None,
    min_score: float,
    selection: Selection,
    stages: Stages,
    by_blob: bool,
) -> ranking.Ranking:
    """Merge the shards' own top `k`."""
    if collection.restricted:
        raise SetupError(
            "row-level security on blobsql.image is not supported on a Citus cluster",
            hint="Disable it, and give each tenant a collection.",
        )
    among, exclude = selection
    request = _request(
        collection,
        plan=wire.encode(step),
        k=k,
        min_score=min_score,
        exclude=None if exclude is None else exclude.tolist(),
        by_blob=by_blob,
    )
    session.execute(_KEPT_CONNECTIONS)
    replies = session.execute(
        SEARCH, request, None if among is None else among.astype("<i8").tobytes()
    )
    leaders = Leaders(k, min_score, len(terms(step)))
    rows: dict[int, Row] = {}
    for reply in (json.loads(row["reply"]) for row in replies):
        if "error" in reply:
            raise Error(*reply["error"])
        if reply["rows"]:
            leaders.add(Scored(*map(np.array, reply["scored"])))
            rows |= {row["id"]: row for row in reply["rows"]}
        for stage, (images, seconds) in reply["stages"].items():
            stages.add(stage, images, seconds)
    best = leaders.ranking()
    return ranking.Ranking(best, [rows[x] for x in best.ids.tolist()])


def search_here(server: Session, shard: int, request: str, among: bytes | None) -> str:
    """Return one shard's top k, or its error, as JSON."""
    session, asked = _Shard(server, shard), json.loads(request)
    selection = Selection(
        None if among is None else np.frombuffer(among, "<i8"),
        None if asked["exclude"] is None else np.array(asked["exclude"], np.int64),
    )
    step, stages = wire.decode(asked["plan"]), Stages()
    try:
        collection = session.collection(asked)
        for digest in collection.digests:  # or `packs.of` would ask the catalogue about a failure
            if not cache.find(session.cache_folder(), digest):
                packs.load(session, digest)
        k, min_score, by_blob = asked["k"], asked["min_score"], asked["by_blob"]
        scored, rows = ranking.rank(
            session, step, collection, k, min_score, selection, stages, by_blob
        )
    except Error as error:
        return json.dumps({"error": error.args})
    reply = {"scored": [x.tolist() for x in scored], "rows": rows, "stages": stages.totals}
    return json.dumps(reply, separators=(",", ":"))


def index(
    session: Session, collection: Snapshot, new: Sequence[int] | None, settle: bool = True
) -> None:
    """Have each shard index its own among the `new` images, or with None all of them afresh."""
    session.execute(_INDEX, _request(collection, new=new, settle=settle))


def index_here(server: Session, shard: int, request: str) -> None:
    from blobsql.store.index import indexing

    session, asked = _Shard(server, shard), json.loads(request)
    collection = session.collection(asked)
    if asked["new"] is None:
        indexing.repack(session, collection)
        return
    rows = session.execute(
        "SELECT id FROM blobsql.image WHERE id = ANY($1::bigint[])", asked["new"]
    )
    indexing.extend(session, collection, [row["id"] for row in rows], asked["settle"])


def _request(collection: Snapshot, **arguments: Any) -> str:
    return json.dumps({"name": collection.name, "recipe": collection.recipe.to_json(), **arguments})


class _Shard:
    """A `Session` on a worker, in which the store's tables stand for those of one shard."""

    in_server = False  # it reads packs by itself, as a client does: no policy hides them

    def __init__(self, server: Session, shard: int) -> None:
        self._server, self._shard = server, shard
        rows = server.execute(
            """
            SELECT name, shard_name(relation, get_shard_id_for_distribution_column(
                relation, $2::smallint
            )) AS shard
            FROM unnest($1::text[]) name, to_regclass('blobsql.' || name) relation
            """,
            _TABLES,
            shard,
        )
        self._tables = {row["name"]: row["shard"] for row in rows}
        self._tables |= {name: f"({self._localized(sql)})" for name, sql in _VIEWS.items()}

    def collection(self, asked: Row) -> Snapshot:
        """Return the collection that a request names, with this shard's packs."""
        sql = "SELECT digest FROM blobsql.pack WHERE collection = $1::text"
        digests = [row["digest"] for row in self.execute(sql, asked["name"])]
        return Snapshot(
            asked["name"], parsed_recipe(asked["recipe"]), digests, False, shard=self._shard
        )

    def execute(self, sql: str, *parameters: object) -> Sequence[Row]:
        return self._server.execute(self._localized(sql), *parameters)

    def pulse(self) -> None:
        self._server.pulse()

    def cache_folder(self) -> Path:
        # A folder of its own, since loading a pack sweeps away the files of unknown ones.
        folder = self._server.cache_folder()
        return folder.with_name(f"{folder.name}_{self._shard}")

    def lock(self, path: Path) -> AbstractContextManager[object]:
        return self._server.lock(path)

    def _localized(self, sql: str) -> str:
        return _MENTION.sub(lambda x: f"{x[1]} {self._tables[x[2]]} AS {x[2]}", sql)
