"""Errors as JSON: the library's message, detail and hint, under a fitting status."""

import psycopg
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import Request

from blobsql import errors
from blobsql.text import printable

HANDLED_ERRORS = (errors.Error, psycopg.Error, RequestValidationError, HTTPException)


def error_response(
    status: int,
    message: str,
    detail: str | None = None,
    hint: str | None = None,
    span: tuple[int, int] | None = None,
) -> JSONResponse:
    """Return an error as JSON. `span` is the range of a query's characters at fault."""
    error = {"message": printable(message), "detail": detail, "hint": hint, "span": span}
    return JSONResponse({"error": error}, status)


async def respond(_request: Request, error: Exception) -> JSONResponse:
    """Answer a request that raised one of `HANDLED_ERRORS`."""
    match error:
        case errors.Error():
            status = 400 if isinstance(error, ValueError) else 503
            span = error.span if isinstance(error, errors.QueryError) else None
            return error_response(status, error.message, error.detail, error.hint, span)
        case RequestValidationError():
            deepest = max(error.errors(), key=lambda problem: len(problem["loc"]))
            return error_response(400, f"{'.'.join(map(str, deepest['loc']))}: {deepest['msg']}")
        case HTTPException():
            return error_response(error.status_code, error.detail.lower())
        case psycopg.errors.InsufficientPrivilege():
            return error_response(403, str(error))
        case psycopg.DataError():
            return error_response(400, str(error))
        case psycopg.OperationalError():
            return error_response(
                503, "the database didn't answer", str(error), "Check that it runs."
            )
    return error_response(500, "the database reported an error", str(error))
