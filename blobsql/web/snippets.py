"""Code for people to paste into their own programs. None of it is run here."""

import json
from typing import Any

from psycopg.sql import quote


def sql(text: str, collection: str | None, bindings: dict[str, Any]) -> str:
    named = {"collection": collection, "bindings": bindings and json.dumps(bindings)}
    arguments = [quote(text), *(f"{name} => {quote(x)}" for name, x in named.items() if x)]
    return f"SELECT * FROM blobsql.query({', '.join(arguments)});"


def python(text: str, collection: str | None, bindings: dict[str, Any]) -> str:
    named = {"collection": collection, "bindings": bindings}
    arguments = [repr(text), *(f"{name}={x!r}" for name, x in named.items() if x)]
    return (
        "import blobsql\n\n"
        "with blobsql.connect() as db:\n"
        f"    results = db.query({', '.join(arguments)})\n"
    )
