"""Find the settings that a SELECT may read, such as a tenant's id.

PostgreSQL can list neither a session's custom settings nor those that a statement has read. So this
searches the text of the SELECT, and of every view, function and policy that it may reach by name.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_NAME = re.compile(r'"((?:[^"]|"")+)"|([\w$]+)')
_CUSTOM_SETTING = re.compile(r"'(\w+(?:\.\w+)+)'")
_SETTING_CALL = re.compile(r"\bcurrent_setting\s*\((?:\s*'([\w.]+)'(?:::text)?\s*[,)])?", re.I)

_DEFINITIONS = """
    SELECT array_to_string(ARRAY(
        SELECT pg_catalog.pg_get_viewdef(oid) FROM pg_catalog.pg_class
        WHERE relname = ANY($1::text[]) AND relkind = 'v'
        UNION
        SELECT pg_catalog.pg_get_expr(polqual, polrelid)
        FROM pg_catalog.pg_policy JOIN pg_catalog.pg_class ON pg_class.oid = polrelid
        WHERE relname = ANY($1::text[]) AND polqual IS NOT NULL
        UNION
        SELECT pg_catalog.pg_get_functiondef(oid) FROM pg_catalog.pg_proc
        WHERE proname = ANY($1::text[]) AND prokind = 'f'
            AND pronamespace <> 'pg_catalog'::regnamespace
    ), ' ')
"""
_VALUES = """
    SELECT ARRAY(
        SELECT name || '=' || value
        FROM unnest($1::text[]) name, pg_catalog.current_setting(name, true) value
        WHERE value <> '' ORDER BY name COLLATE "C"
    )::text
"""


class SelectSettings(NamedTuple):
    """The settings' names and `values` as one text. If not `complete`, it may read others too."""

    values: str
    complete: bool


def read_by(select: str, fetch_row: Callable[..., Sequence[Any]]) -> SelectSettings:
    """Return the settings that a SELECT may read. `fetch_row` runs SQL in its session."""
    text, names = select, set[str]()
    while new := _names_in(text) - names:
        names |= new
        text += "\n" + fetch_row(_DEFINITIONS, sorted(new))[0]
    called = _SETTING_CALL.findall(text)  # "" where the setting's name is computed
    settings = {name.lower() for name in called + _CUSTOM_SETTING.findall(text) if name}
    return SelectSettings(fetch_row(_VALUES, sorted(settings))[0], complete=all(called))


def _names_in(sql: str) -> set[str]:
    return {quoted.replace('""', '"') or plain.lower() for quoted, plain in _NAME.findall(sql)}
