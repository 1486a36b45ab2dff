"""Call the functions of `deploy_receiver` inside a server, through a connection."""

import inspect
import json
import pickle
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import psycopg
from psycopg.rows import scalar_row

from blobsql.server import deploy_receiver

Connection = psycopg.Connection[Any]
P = ParamSpec("P")
R = TypeVar("R")

# A DO block creates nothing, so it also runs on a replica. It can't take arguments or return a
# result, so the arguments come through a cursor and the result goes through a SET LOCAL.
_BLOCK = """
DO LANGUAGE plpython3u $$
import json, pickle
source, name, args, kwargs = pickle.loads(plpy.execute("FETCH blobsql_call")[0]["request"])
module = {}
exec(source, module)
reply = plpy.quote_literal(json.dumps(module[name](*args, **kwargs)))
plpy.execute("SET LOCAL blobsql.reply = " + reply)
$$;
CLOSE blobsql_call
"""


def call(connection: Connection, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Run a function of `deploy_receiver` in the server, inside an open transaction."""
    request = pickle.dumps((inspect.getsource(deploy_receiver), function.__name__, args, kwargs), 4)
    execute(connection, "DECLARE blobsql_call CURSOR FOR SELECT %b::bytea AS request", request)
    execute(connection, _BLOCK)
    return cast(R, json.loads(execute(connection, "SHOW blobsql.reply")))


def execute(connection: Connection, statement: str, *parameters: object) -> Any:
    """Run SQL and return its first value, if any, whatever factories the connection has."""
    with psycopg.Cursor(connection, row_factory=scalar_row) as cursor:
        cursor.execute(statement, parameters or None, prepare=False)
        return cursor.fetchone() if cursor.description else None
