"""The name by which a SELECT is recognised from one ingest to the next.

It is stored as the `origin` of each source, in the form "select:SCOPE:STATEMENT". Both parts are
hashes. Format 2 stored "select:HASH", of only the text and the database's name. That can stand for
several SELECTs, and a migration can't tell which, so each source is renamed when it is next given.
"""

from collections.abc import Sequence
from typing import NamedTuple

from blobsql.library.inputs import stamp_of


class SelectOrigin(NamedTuple):
    """A SELECT's stored `name`, the `scope` part of it, and the name that format 2 gave it."""

    name: str
    scope: str
    format_2_name: str


def select_origin(
    select: str, database: str, scope: Sequence[object], context: Sequence[object]
) -> SelectOrigin:
    """Name a SELECT, ignoring its spacing.

    `scope` says where in which server its keys come from, and so outlasts an edit of the text.
    `context` is whatever else could make the same text give other rows.
    """
    text = " ".join([database, *select.split()])
    scope_hash = _hash(repr([database, *scope]))
    name = f"select:{scope_hash}:{_hash(repr([text, *context]))}"
    return SelectOrigin(name, scope_hash, f"select:{_hash(text)}")


def scope_of(name: str) -> str:
    """Return the scope in a SELECT's stored name, or "" if the name is from format 2."""
    return name.removeprefix("select:").rpartition(":")[0]


def _hash(text: str) -> str:
    return f"{stamp_of(text) % 2**64:016x}"
