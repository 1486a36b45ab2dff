"""SQL and Python snippets that repeat a search, for users to copy. None of them is run here."""

import json
from collections.abc import Mapping
from typing import Any

from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.sql import quote

_SECRETS = ("password", "secret", "scram_")  # in the names of libpq's parameters


def sql(text: str, options: Mapping[str, Any]) -> str:
    """Return a SELECT that calls `blobsql.query` with a query's text and options."""
    literals = {
        name: quote(json.dumps(value) if isinstance(value, dict) else value)
        for name, value in _non_empty(options).items()
    }
    if "among" in literals:
        literals["among"] = f"ARRAY{options['among']}::bigint[]"
    arguments = [quote(text), *(f"{name} => {value}" for name, value in literals.items())]
    return f"SELECT * FROM blobsql.query({', '.join(arguments)});"


def python(text: str, options: Mapping[str, Any], address: str | None) -> str:
    """Return a Python program that runs a query. Any password in `address` is left out."""
    arguments = [repr(text), *(f"{name}={value!r}" for name, value in _non_empty(options).items())]
    return (
        "import blobsql\n\n"
        f"with blobsql.connect({repr(_without_secrets(address)) if address else ''}) as db:\n"
        f"    results = db.query({', '.join(arguments)})\n"
        "for row in results:\n"
        '    print(row.rank, f"i{row.image_id}", f"{row.score:.3f}", row.path or row.key)\n'
    )


def _non_empty(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value != {}}


def _without_secrets(address: str) -> str:
    parameters = conninfo_to_dict(address)
    return make_conninfo(
        "", **{name: x for name, x in parameters.items() if not any(y in name for y in _SECRETS)}
    )
