"""A tenant gets the same from a database in which it is alone as from one that others fill.

Each function that a tenant may run, and each of the client's calls, must be listed here.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import accounts
import blobsql
import paintings
from blobsql import Region, Source
from blobsql.client.collection import Collection
from blobsql.client.database import Database
from blobsql.library.pipeline import Settings

POLICIES = {"meta": "meta ->> 'owner' = 'ann'", "collection": "collection = 'default'"}
ANN, BOB = {"owner": "ann"}, {"owner": "bob"}
HIDDEN = 1000  # the first id of the others' images and blobs, and the key `secret` is theirs too
RESTART = """
    SELECT setval('blobsql.' || name || '_id_seq', {}, false)
    FROM unnest(ARRAY['image', 'blob', 'source']) name
"""

# Arguments for each function, once about Ann's first image and blob, and once about a hidden one.
FUNCTIONS = {
    "query": [
        "'like(b{n})', NULL",
        "'like(i{n}) OR NOT like(center(i{n}))'",
        '\'like(:x)\', bindings => \'{{"x": {{"good": [{n}], "bad": [2]}}}}\'',
        "'like(:{name})'",
        "'label(''{name}'') OR count(b1) >= 2'",
        "'like(b1)', 2, among => '{{{n}, 2}}'",
        "'like(b1)', collection => '{collection}'",
        "'like(b1)', keys => '{{{name}, p1}}'",
    ],
    "delete_unused_annotation_files": [""],
    "most_rows": ["{n}, NULL"],
    "search": ["'{name}', NULL", "'not {name} in 2021', collection => '{collection}'"],
    "interpret": ["'{name}'", "'a', '{collection}'"],
    "images_named": ["'{collection}', '{name}'", "'{collection}', ''"],
    "images_taken": ["'{collection}', '2000..'"],
    "query_groups": ["'like(b1)', '{{2, {n}}}', '{{a, b}}'"],
    "compile": ["'like(b{n})'", "'like(:{name})'", "'label(''{name}'')'"],
    "explain": ["'like(b1)', {n}", "'like(b{n})', 1"],
    "distance": ["2, {n}", "{n}, 2"],
    "similarity": ["2, {n}"],
    "similar_blobs": ["{n}, NULL", "{n}, 2", "1, among => '{{{n}}}', keys => '{{{name}}}'"],
    "similar_pairs": ["0.1, '{collection}'"],
    "classify": ["'{{\"a\": [{n}]}}', 0"],
    "detect": [
        "'b{n} or label(''{name}'')', 0.1",
        "'b1', 0, among => '{{{n}}}', keys => '{{{name}}}'",
    ],
    "shows": ["'{collection}', '{name}', 'b1'", "'default', 'p1', 'b{n} or :{name}'"],
    "row_score": ["'default', '{name}', 'b1', NULL, false"],
    "known_score": ["'default', '{name}', 'b1', NULL, false"],
    "write_stamp": [],
    "statement_stamp": [],  # these three give the time, and the session's own counters
    "rows_written": [],
    "tags": ["{n}"],
    "facets": ["'{collection}', '{{{n}}}'"],
    "audit": ["collection => '{collection}'"],
    "embedding": ["{n}"],
    "save_example": ["'copy', {n}"],
    "teach": ["'taught', good => '{{{n}}}', bad => '{{2}}'"],
    "blob_at": ["{n}, 0.5, 0.5"],
    "show": ["{n}"],
    "mask": ["{n}"],
    "thumbnail": ["{n}"],
    "image_id": ["'{name}'"],
    "ranking": ["'query', '{{\"text\": \"like(b{n})\"}}', NULL"],
    "rows": ["'mask', '{{\"blob\": {n}}}'"],
    "call": ["'mask', '{{\"blob\": {n}}}', NULL"],
    "change": ["'mask', '{{\"blob\": {n}}}'"],
    "fail": ['\'{{"sqlstate": "22023", "message": "no"}}\''],
    "is_rows": ["'[]'"],
    "index_images": ["'{collection}', {n}, true"],
    "read_as_owner": [""],
    "write_as_owner": [""],
    "text_model_parts": ["'x'"],
    "read_text_model_part": ["'x'"],
    "lock_text_model_part": ["'x'"],
    "has_per_image_policy": [""],
    "policy_columns": ["0"],
    "role_policies": [],  # which gives rows of pg_policy, with their oids
    "policies_allow": ["'{{\"collection\": \"{collection}\"}}', 'r'"],
    "tenant": [""],
    "example_image": ["'{collection}', {n}, '{{}}'"],
    "shows_example": ["'{collection}', {n}, NULL, '{{}}'"],
    "may_change_example": ["'{collection}', {n}, '{{}}', NULL"],
    "may_change": ["{n}"],
    "may_change_collection": ["'{collection}'"],
    "shows_collection": ["'{collection}'"],
    "named_collection": ["'{collection}'"],
    "shared_collection": ["'{collection}'"],
    "lock_slots": ["'{{{n}}}'"],
    "split_sources": ["'{{{n}}}', NULL"],
    "part_copies": [""],
    "lock_images": ["'{{{n}}}'"],
    "schema_fingerprint": [""],
    # tests/store/test_following_grants.py tries these where a table is followed.
    "follow": ["'pg_class', 'oid', 'relname', '{collection}'"],
    "start_following": ["'{collection}', 'pg_class', '{{oid, relname}}', 'obir', false"],
    "check_followable": ["'pg_class', '{{oid}}'"],
    "table_obstacle": ["'pg_class'"],
    "partitions_of": ["'{collection}', 'pg_class'"],
    "create_triggers": ["'{collection}', 'pg_class', '{{oid}}'"],
    "create_statement_triggers": ["'{collection}', 'pg_class'"],
    "create_trigger": ["'{collection}', 'pg_class', 'x', 'INSERT', ''"],
    "may_read_source": ["current_user, '{collection}'"],
    "set_retired": ["'{collection}', '{{{name}}}', false"],
    "set_row_meta": ["'{collection}', '{name}', '{{\"owner\": \"ann\"}}'"],
    "change_key": ["'{collection}', '{name}', '{name}', 0, true"],
    "queue_rows": ["'{collection}', '{{}}'"],
    "queue_batch": ["'{collection}', '{{}}'"],
    "invalidate_rows": ["'{collection}', '{{}}'"],
    "check_keys": ["'{{{name}}}'"],
    "key_text": ["{n}"],
    "base_type": ["'text'"],
    "caller_has_role": ["10"],
    **dict.fromkeys(
        [
            "unfollow",
            "stop_following",
            "drop_triggers",
            "is_followed",
            "followed_columns",
            "row_expressions",
            "trigger_prefix",
            "is_restricted",
            "exposed_to",
            "following_problem",
            "sync_table",
            "unpack_batches",
            "invalidate_missing_rows",
            "has_unique_key",
        ],
        ("'{collection}'",),
    ),
    **dict.fromkeys(
        [
            "limited_collections",
            "filtered_collections",
            "filtered_rows",
            "has_user_policies",
            "user_policies_apply",
            "wake_workers",
        ],
        ("",),
    ),
}


def source(seed, key, meta):
    regions = [Region((0, 0, 0.6, 0.7), label=key, key="a"), Region((0.3, 0.2, 1, 1), label="b")]
    return Source(paintings.png(seed), key, meta, regions=regions)


def ingest(target, sources, **options):
    with ThreadPoolExecutor(1) as executor:
        return target.ingest(sources, executor=executor, jobs=1, **options)


def attach_csv(db, x):
    (path := x.folder / "notes.csv").write_text(f"key,note\n{x.name},new\n")
    return db.attach_csv(path)


def export(db, x):
    db.export(f"like(b{x.n})", coco=x.folder / "found.json")
    return (x.folder / "found.json").read_text()


def ingesting(db, x):
    with ThreadPoolExecutor(1) as executor:
        return [*db.ingesting(source(51, "later", ANN), Settings(executor=executor, jobs=1))]


def image(db, x):
    found = db.image(x.name)
    return found.id, found.meta, found.thumbnail, [blob.to_dict() for blob in found.blobs]


# In this order, so that those that write come before those that would show a difference.
CALLS = {
    "ingest": lambda db, x: ingest(
        db, [source(50, x.name, ANN), source(1, "again", ANN)]
    ).to_dict(),
    "ingesting": ingesting,
    "attach": lambda db, x: db.attach({x.name: {"a": 1}, x.n: {"b": 2}}),
    "attach_csv": attach_csv,
    "set_labels": lambda db, x: db.set_labels({x.n: "cow"}),
    "save_example": lambda db, x: db.save_example("kept", x.n),
    "teach": lambda db, x: db.teach("learnt", [x.n], [3]),
    "share_example": lambda db, x: db.share_example(x.name),
    "rename_example": lambda db, x: [  # and back, since later calls use the name
        db.rename_example(x.name, "renamed"),
        db.rename_example("renamed", x.name),
    ],
    "judge": lambda db, x: db.judge("like(b1)", "looks", [2, x.n], [x.n]),
    "compact": lambda db, x: db.compact(),
    "query": lambda db, x: [*db.query(f"like(b{x.n})", None)],
    "search": lambda db, x: [*db.search(x.name, None)],
    "interpret": lambda db, x: db.interpret(x.name),
    "query_groups": lambda db, x: db.query_groups("like(b2)", [(x.n, "a"), (2, "b")]),
    "profile": lambda db, x: [(row["stage"], row["images"]) for row in db.profile("like(b2)", 2)],
    "compile": lambda db, x: db.compile(f"like(:{x.name})"),
    "explain": lambda db, x: db.explain("like(b2)", x.n),
    "distance": lambda db, x: db.distance(2, x.n),
    "similarity": lambda db, x: db.similarity(x.n, 2),
    "similar_blobs": lambda db, x: db.similar_blobs(x.n, None),
    "similar_pairs": lambda db, x: db.similar_pairs(0.1, collection=x.collection),
    "classify": lambda db, x: db.classify({"a": [x.n]}, 0),
    "shows": lambda db, x: db.shows(x.name, "b2"),
    "detect": lambda db, x: db.detect("b2", 0, keys=[x.name, "p1"]),
    "tags": lambda db, x: db.tags(x.n),
    "facets": lambda db, x: db.facets(words=[], collection=x.collection),
    "audit": lambda db, x: db.audit(collection=x.collection),
    "embeddings": lambda db, x: db.embeddings([x.n]),
    "export": export,
    "segment": lambda db, x: db.segment(
        paintings.paint(0), labels=paintings.label_map(0), collection=x.collection
    ).to_dict(),
    "image_id": lambda db, x: db.image_id(x.name),
    "image": image,
    "images": lambda db, x: db.images(),
    "where": lambda db, x: sorted(db.where("true")),
    "blob": lambda db, x: db.blob(x.n).to_dict(),
    "collection_of": lambda db, x: db.collection_of(x.n),
    "mask": lambda db, x: db.mask(x.n),
    "judgements": lambda db, x: db.judgements(),
    "create_collection": lambda db, x: db.create_collection(x.collection).images(),
    "collections": lambda db, x: db.collections(),
    "collection": lambda db, x: db.collection(x.collection).images(),
    "forget_example": lambda db, x: db.forget_example(x.name),
    "remove": lambda db, x: [
        db.remove([blobsql.image(x.n)]),
        db.connection.execute("SELECT name FROM blobsql.examples ORDER BY 1").fetchall(),
    ],
    "drop": lambda db, x: db.collection(x.collection).drop(),
    "follow": lambda db, x: db.follow("pg_class", "oid", "relname", x.collection),
    "unfollow": lambda db, x: db.unfollow(x.collection),
    "work": lambda db, x: db.work(jobs=0).to_dict(),
    "refresh": lambda db, x: db.refresh(x.collection),
    "init": lambda db, x: db.init(),
    "distribute": lambda db, x: db.distribute(),
}
UNLISTED = {"close"}


def outcome(action, *arguments):
    """Return what an action gives, or all that its error says, without times and random ids."""
    try:
        said = repr(action(*arguments))
    except (blobsql.Error, psycopg.Error) as error:
        assert error.sqlstate not in ("42883", "38000"), error  # a wrong call, or a traceback
        said = f"{error.sqlstate} {error}"
    return re.sub(r"[0-9a-f-]{36}|\d{4}-\d\d-\d\d[ T][\d:.+]+|\d+\.\d{10,}", _rounded, said)


def _rounded(found):
    return f"{float(found[0]):.8f}" if re.fullmatch(r"\d+\.\d+", found[0]) else "..."


@contextmanager
def world(new_database, logins, policy, crowded):
    """Yield the owner's and Ann's connections. Her ids are the same, whoever else is there.

    Each tenant has names that were made from images that have since been removed.
    """
    with new_database() as url, ExitStack() as stack:
        name = conninfo_to_dict(url)["dbname"]
        with psycopg.connect(url, autocommit=True) as admin:
            admin.execute(f"GRANT CREATE ON DATABASE {name} TO PUBLIC")
        owner, ann = (
            stack.enter_context(blobsql.connect(make_conninfo(x, dbname=name))) for x in logins
        )
        owner.init()
        sql = owner.connection.execute
        sql("ALTER TABLE blobsql.image ENABLE ROW LEVEL SECURITY")
        sql(f"CREATE POLICY own ON blobsql.image USING ({POLICIES[policy]})")
        ingest(owner, [source(n, key, ANN) for n, key in enumerate(["mine", "p1", "p2"])])
        owner.save_example("mine", 1)
        (removed,) = ingest(owner, [source(3, "removed", ANN)]).ids
        owner.teach("outlives", [1], [owner.image(removed).blobs[0].id])
        owner.remove(removed)
        if crowded:
            sql(RESTART.format(HIDDEN))
            theirs = [source(50, "secret", BOB), *(source(n, f"q{n}", BOB) for n in range(40, 58))]
            theirs += [source(0, "again", BOB), source(1, "later", BOB)]
            # Where tenants can share a collection, one that guesses its name may use it.
            for collection in ["default", "others"] if policy == "meta" else ["bobs"]:
                first = ingest(owner, theirs, collection=collection).ids[0]
                blob = owner.image(first).blobs[0].id
                owner.save_example("secret", blob)
                owner.judge(f"like(b{blob})", "looks", [first], [first], "bob")
                kept, removed = (owner.image(x, collection=collection) for x in ("q40", "q41"))
                owner.save_example("removed", removed.blobs[0].id)
                owner.teach("partly", [kept.blobs[0].id], [removed.blobs[0].id])
                owner.teach("mixed", [1], [removed.blobs[0].id], collection=collection)
                owner.remove(removed.id)
            sql("ANALYZE blobsql.image, blobsql.blob, blobsql.source, blobsql.collection")
        sql(RESTART.format(2 * HIDDEN))
        yield owner, ann


def everything(db, folder):
    """Return all that a role gets from each table, view, function and call."""

    def rows(statement):
        with db.connection.transaction():
            return db.connection.execute(statement).fetchall()

    def relations(when):
        sql = """
            SELECT relname FROM pg_class
            WHERE relnamespace = 'blobsql'::regnamespace AND relkind IN ('r', 'v')
        """
        selects = [f"SELECT t::text FROM blobsql.{name} t ORDER BY 1" for (name,) in rows(sql)]
        selects.append(
            "SELECT * FROM pg_stats WHERE schemaname = 'blobsql' AND tablename <> 'format'"
        )
        return {(when, select): outcome(rows, select) for select in selects}

    runnable = """
        SELECT DISTINCT proname FROM pg_proc
        WHERE pronamespace = 'blobsql'::regnamespace AND provolatile <> 'i'
            AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
            AND has_function_privilege(oid, 'EXECUTE') ORDER BY 1
    """
    functions = [name for (name,) in rows(runnable)]
    assert [name for name in functions if name not in FUNCTIONS] == []
    found = relations("before")
    for names in (
        {"n": HIDDEN, "name": "secret", "collection": "bobs"},
        {"n": 1, "name": "mine", "collection": "default"},
    ):
        for name in functions:
            for arguments in FUNCTIONS[name]:
                select = f"SELECT blobsql.{name}({arguments.format(**names)})::text"
                found[select] = outcome(rows, select)
        for name, call in CALLS.items():
            found[name, names["n"]] = outcome(call, db, SimpleNamespace(folder=folder, **names))
        found |= relations(names["n"])
    return found


def test_every_call_is_listed():
    public = {name for x in (Collection, Database) for name in vars(x) if not name.startswith("_")}
    assert public - UNLISTED == set(CALLS)


@pytest.mark.parametrize(
    ("policy", "managed"), [("meta", False), ("collection", False), ("meta", True)]
)
def test_others_change_nothing_that_a_tenant_gets(new_database, url, policy, managed, tmp_path):
    found = []
    with (
        accounts.login(url, "CREATEROLE") as lesser,
        accounts.login(url, "IN ROLE blobsql_writer") as writer,
    ):
        for crowded in (False, True):
            with world(new_database, (lesser if managed else url, writer), policy, crowded) as (
                _,
                ann,
            ):
                found.append(everything(ann, tmp_path))
    alone, among_others = found
    refused = {name for name in CALLS if re.match(r"\w{5} ", alone[name, 1])}
    assert refused == {"init", "distribute", "share_example", "embeddings", "tags"} | {
        "follow",
        "unfollow",
        "refresh",
    }
    assert "('outlives',)" in alone["remove", 1]  # though both of its images are gone by then
    assert [(x, alone[x], among_others[x]) for x in alone if alone[x] != among_others[x]] == []


def test_a_tenant_gets_no_name_from_others_who_removed_all_their_images(new_database, url):
    names = "SELECT t::text FROM blobsql.examples t ORDER BY 1"
    with (
        accounts.login(url, "IN ROLE blobsql_reader") as reader,
        world(new_database, (url, reader), "meta", crowded=True) as (owner, ann),
    ):
        before = ann.connection.execute(names).fetchall()
        owner.connection.execute("DELETE FROM blobsql.image WHERE meta ->> 'owner' = 'bob'")
        assert len(before) == 2 and ann.connection.execute(names).fetchall() == before


def test_a_session_forgets_what_it_has_read_on_taking_a_tenants_role(new_database, url):
    with (
        accounts.login(url, "IN ROLE blobsql_reader") as reader,
        world(new_database, (url, reader), "meta", crowded=True) as (owner, ann),
    ):
        assert len(owner.query("like(b1)", None)) > 20
        owner.connection.execute(f"SET ROLE {accounts.name_of(reader)}")
        assert owner.query("like(b1)", None) == ann.query("like(b1)", None)
        assert len(ann.query("like(b1)", None)) == 3


def test_a_readers_statistics_do_not_depend_on_what_hidden_images_show(new_database, url):
    counters = """
        SELECT relname, seq_scan, seq_tup_read, idx_scan, idx_tup_fetch
        FROM pg_stat_xact_user_tables WHERE schemaname = 'blobsql' ORDER BY 1
    """
    searches = [
        "query('like(b1)', 1)",
        "query('like(b1)', NULL, min_score => 0.999)",
        f"query('like(b1)', min_score => 0.999, among => '{{{HIDDEN}}}')",
        "detect('b1', 0.999)",
        "shows('default', 'secret', 'b1')",
        "similar_blobs(1, 2)",
        "similar_pairs(0.999)",
        "classify('{\"a\": [1]}', 0.999)",
    ]

    def costs():
        found = []
        for search in searches * 2:  # the first time also fills the cache
            with ann.connection.transaction():
                before = ann.connection.execute(counters).fetchall()
                ann.connection.execute(f"SELECT * FROM blobsql.{search}")
                pairs = zip(before, ann.connection.execute(counters), strict=True)
                found.append(
                    {
                        a[0]: [(y or 0) - (x or 0) for x, y in zip(a[1:], b[1:], strict=True)]
                        for a, b in pairs
                    }
                )
        return found[len(searches) :]

    with (
        accounts.login(url, "IN ROLE blobsql_reader") as reader,
        world(new_database, (url, reader), "meta", crowded=True) as (owner, ann),
    ):
        unlike = costs()
        assert all(any(cost["image"]) for cost in unlike)
        owner.connection.execute(
            f"""
            UPDATE blobsql.blob SET (color, texture) = (
                SELECT color, texture FROM blobsql.blob WHERE id = 1
            ) WHERE id >= {HIDDEN}
            """
        )
        owner.compact()
        assert len(owner.query("like(b1)", None, min_score=0.999)) > 20
        assert costs() == unlike
