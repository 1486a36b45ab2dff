"""Errors as JSON: the library's message, detail and hint, under a fitting status."""

import psycopg
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import Request

from blobsql import errors
from blobsql.text import printable

KINDS = (errors.Error, psycopg.Error, RequestValidationError, HTTPException)


def failure(
    status: int,
    message: str,
    detail: str | None = None,
    hint: str | None = None,
    span: tuple[int, int] | None = None,
) -> JSONResponse:
    error = {"message": printable(message), "detail": detail, "hint": hint, "span": span}
    return JSONResponse({"error": error}, status)


async def respond(_request: Request, error: Exception) -> JSONResponse:
    """Answer a request that raised one of `KINDS`."""
    match error:
        case errors.Error():
            status = 400 if isinstance(error, ValueError) else 503
            span = error.span if isinstance(error, errors.QueryError) else None
            return failure(status, error.message, error.detail, error.hint, span)
        case RequestValidationError():
            deepest = max(error.errors(), key=lambda problem: len(problem["loc"]))
            return failure(400, f"{'.'.join(map(str, deepest['loc']))}: {deepest['msg']}")
        case HTTPException():
            return failure(error.status_code, error.detail.lower())
        case psycopg.errors.InsufficientPrivilege():
            return failure(403, str(error))
        case psycopg.DataError():
            return failure(400, str(error))
        case psycopg.OperationalError():
            return failure(503, "the database didn't answer", str(error), "Check that it runs.")
    return failure(500, "the database reported an error", str(error))
