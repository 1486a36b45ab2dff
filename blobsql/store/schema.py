"""Assemble the scripts that create and upgrade the schema, from the templates in sql/."""

import re
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from itertools import pairwise
from pathlib import Path

from blobsql.engine.pack import VERSION as PACK_VERSION
from blobsql.model.distances import Embedding
from blobsql.model.meta_json import FILE_FIELDS
from blobsql.model.recipe import SCOPES
from blobsql.store import catalog, citus, following
from blobsql.store.session import Session
from blobsql.vision import features, plugins, recipes

SQL = Path(__file__).parents[1] / "sql"
_TABLES = {"blob": "blob", "image": "scene"}

# The folder is relative to the server's data directory, so no role can point it elsewhere.
_PRELUDE = """\
import site, sys
"blobsql" in sys.modules or site.addsitedir("blobsql/python")
from blobsql.server import plpython"""


@cache
def extension_script() -> str:
    """Return the script that creates or replaces the PL/Python entry points."""
    distances = [
        _render(
            SQL / "distance.sql",
            prelude=_PRELUDE,
            function=features.distance_function(name, scope),
            feature=repr(name),
            scope=repr(scope),
            comment=_literal(f"Between two descriptors: {features.find(name, scope).summary}"),
        )
        for scope in SCOPES
        for name in features.every(scope)
    ]
    return "\n".join([*_render_folder("extension", prelude=_PRELUDE), *distances])


def public_functions() -> list[str]:
    """Name the public functions that need PL/Python, except the features' distance functions."""
    comments = r"COMMENT ON FUNCTION blobsql\.(\w+)[^']*'(?!Internal)"
    return list(dict.fromkeys(re.findall(comments, "".join(_render_folder("extension")))))


def upgrade_scripts(session: Session) -> list[str]:
    """Return the scripts that upgrade this database's schema to this program's version."""
    from blobsql.store.index.contents import NUMERIC_COLUMNS
    from blobsql.vision.pixels import bins, color_names

    found = catalog.version(session)
    scripts = [] if found else [_CREATE_SCHEMA]
    for version in range(found + 1, catalog.FORMAT + 1):
        scripts += [
            x for text in _render_folder(f"migrations/{version}") for x in _statements(text)
        ]
        scripts.append(f"UPDATE blobsql.format SET version = {version}")

    columns = session.execute(
        """
        SELECT relname::text, attname::text
        FROM pg_attribute JOIN pg_class ON attrelid = pg_class.oid
        WHERE relnamespace = to_regnamespace('blobsql')
        """
    )
    present = {(row["relname"], row["attname"]) for row in columns}
    scripts += [
        f'ALTER TABLE blobsql.{_TABLES[scope]} ADD IF NOT EXISTS "{name}" bytea'
        for scope in SCOPES
        for name in features.every(scope)
        if (_TABLES[scope], name) not in present
    ]
    constants = {
        "bins": ", ".join(str((n, *x)) for n, x in enumerate(bins.CENTERS.tolist(), 1)),
        "names": ", ".join(map(_literal, color_names.NAMES)),
        "file_fields": ", ".join(map(_literal, FILE_FIELDS)),
        "learned": ", ".join(
            f'blob."{x}"' for x in features.every() if isinstance(features.find(x).space, Embedding)
        ),
        "blob_columns": _columns([*NUMERIC_COLUMNS["blob"], "borders", *features.every("blob")]),
        "image_columns": _columns(features.every("image")),
        "recipes": ", ".join(map(_literal, plugins.names(recipes.__name__))),
        "key_settings": " ".join(f"SET {x} = '{y}'" for x, y in following.KEY_SETTINGS.items()),
        "bulk_rows": str(following.BULK_ROWS),
        "serving_lock": str(following.SERVING_LOCK),
    }
    scripts += _render_folder("objects", **constants)
    if citus.is_distributed(session):
        scripts.append(citus_script())
    return [*scripts, _RECORD_FINGERPRINT.format(fingerprint=fingerprint())]


def distribute_script(shards: int | None) -> str:
    """Return the script that distributes the tables. None means Citus's default shard count."""
    count = "current_setting('citus.shard_count')::integer" if shards is None else f"{shards:d}"
    return _render(SQL / "distribute.sql", shards=count, shard_of=_shard_of())


def citus_script() -> str:
    """Return the script of the objects that only a distributed database has."""
    return _render(SQL / "citus.sql", prelude=_PRELUDE, shard_of=_shard_of())


def _shard_of() -> str:
    return _render(SQL / "shard_of.sql")


def roles_script() -> str:
    """Return the script that creates the two roles and grants their privileges."""
    return _render(SQL / "roles.sql")


@cache
def fingerprint() -> str:
    """Return a hash of all that `init` installs: the SQL, the features and the pack version."""
    digest = sha256(f"{PACK_VERSION} {plugins.names(features.__name__)}".encode())
    for path in sorted(SQL.glob("**/*.sql")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def is_current(session: Session) -> bool:
    """Return whether `init` was last run by a program with the same SQL as this one."""
    return catalog.version(session) == catalog.FORMAT and bool(
        session.execute("SELECT true FROM blobsql.format WHERE scripts = $1::text", fingerprint())
    )


def blocking_pids(session: Session) -> list[int]:
    """Return the other server processes that hold a lock on one of the tables or views."""
    rows = session.execute(
        """
        SELECT DISTINCT pid FROM pg_locks JOIN pg_class ON oid = relation
        WHERE relnamespace = to_regnamespace('blobsql') AND pid <> pg_backend_pid()
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        ORDER BY pid
        """
    )
    return [row["pid"] for row in rows]


_CREATE_SCHEMA = """
    DO $$ BEGIN
        -- CREATE SCHEMA IF NOT EXISTS needs a privilege that the schema's owner may not have.
        IF to_regnamespace('blobsql') IS NULL THEN CREATE SCHEMA blobsql; END IF;
    END $$;
    CREATE TABLE blobsql.format (version integer NOT NULL, scripts text NOT NULL);
    INSERT INTO blobsql.format VALUES (0, '');
"""

# server/startup.py reads the function's body, to import the Python package that fits this schema.
# Unlike the table, it can be read by any role, and Citus copies it to the workers.
_RECORD_FINGERPRINT = """
    UPDATE blobsql.format SET scripts = '{fingerprint}';
    CREATE OR REPLACE FUNCTION blobsql.schema_fingerprint() RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
    AS $$SELECT '{fingerprint}'$$;
    COMMENT ON FUNCTION blobsql.schema_fingerprint IS 'Internal: a hash of what init installed';
"""


def _render_folder(name: str, **values: str) -> list[str]:
    return [_render(path, **values) for path in sorted((SQL / name).glob("*.sql"))]


def _statements(script: str) -> list[str]:
    """Split a script into statements, or Citus would send all of it with each ALTER TABLE."""
    from sqlglot import TokenType, tokenize

    ends = [x.end + 1 for x in tokenize(script, "postgres") if x.token_type == TokenType.SEMICOLON]
    return [script[start:end] for start, end in pairwise([0, *ends, None])]


def _render(path: Path, **values: str) -> str:
    text = path.read_text("utf-8")
    for name, value in values.items():
        text = text.replace(f"{{{name}}}", value)
    return text


def _columns(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
