"""Insert or update many rows in one statement."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from blobsql.store.session import Session, Writer
from blobsql.text import plain


def insert(
    session: Writer, table: str, columns: Mapping[str, str], values: Sequence[Sequence[Any]]
) -> None:
    """Insert rows. `columns` maps each name to its type. Give a jsonb value as JSON text."""
    target = f"blobsql.{table}"
    if not values:
        return
    # PostgreSQL refuses COPY under a policy, and most tables have one for all but their owner.
    restricted = "SELECT true WHERE row_security_active($1::text)"
    if len(values) > 1 and session.can_copy and not session.execute(restricted, target):
        jsonb_columns = [place for place, kind in enumerate(columns.values()) if kind == "jsonb"]
        kinds = {name: "text" if kind == "jsonb" else kind for name, kind in columns.items()}
        session.copy(target, kinds, (_with_jsonb_version(row, jsonb_columns) for row in values))
    else:
        sql = f"INSERT INTO {target} ({_names(columns)}) SELECT * FROM {_unnested(columns)}"
        session.execute(sql, *_arrays(columns, values))


def update(
    session: Session,
    table: str,
    columns: Mapping[str, str],
    values: Sequence[Sequence[Any]],
    formulas: Mapping[str, str] | None = None,
) -> None:
    """Update rows by their first column, a bigint id, setting the other columns to `values`.

    `formulas` maps a column to SQL to set it to instead, in which `new` is the row of values.
    """
    first, *others = columns
    settings = {name: f'new."{name}"' for name in others} | dict(formulas or {})
    sql = f"""
        UPDATE blobsql.{table} SET {", ".join(f'"{name}" = {x}' for name, x in settings.items())}
        FROM {_unnested(columns)} new ({_names(columns)})
        WHERE {table}.{first} = new.{first} AND {table}.{first} = ANY($1::bigint[])
    """
    if values:
        session.execute(sql, *_arrays(columns, values))


def literal(numbers: Sequence[float | None]) -> str:
    """Return numbers as a PostgreSQL array literal. This is many times faster than psycopg."""
    return "{" + json.dumps(numbers, default=plain)[1:-1] + "}"


def _names(columns: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)


def _unnested(columns: Mapping[str, str]) -> str:
    return f"unnest({', '.join(f'${n}::{kind}[]' for n, kind in enumerate(columns.values(), 1))})"


def _arrays(columns: Mapping[str, str], values: Sequence[Sequence[Any]]) -> Iterator[object]:
    """Yield each column as an array parameter, as a literal where psycopg would be slower."""
    for kind, column in zip(columns.values(), zip(*values, strict=True), strict=True):
        if kind == "bytea":
            yield "{" + ",".join("NULL" if x is None else r"\\x" + x.hex() for x in column) + "}"
        else:
            yield list(column) if kind in ("text", "jsonb") else literal(column)


def _with_jsonb_version(row: Sequence[Any], jsonb_columns: Sequence[int]) -> list[Any]:
    """Put the version byte that binary COPY expects before each jsonb value of a row."""
    values = list(row)
    for place in jsonb_columns:
        values[place] = values[place] and "\1" + values[place]
    return values
