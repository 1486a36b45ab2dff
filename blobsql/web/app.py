"""The FastAPI application: static files, the API's routes, and access control around both."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Response
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from blobsql.library.roots import Roots
from blobsql.web import (
    collection_routes,
    error_responses,
    image_routes,
    judgement_routes,
    search_routes,
    vocabulary_routes,
)
from blobsql.web.access_control import AccessControl
from blobsql.web.pool import DatabasePool

LARGEST_BODY = 32 * 2**20
_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def create(address: str | None, token: str, roots: Sequence[str] = ()) -> FastAPI:
    """Return the ASGI application for a libpq connection string, or else the embedded server.

    Its API answers only those who have the secret `token`. It reads the paths and URLs of a
    followed table only under `roots`.
    """
    checked_roots = Roots(roots)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[dict[str, Any]]:
        with DatabasePool(address) as databases:
            yield {"databases": databases, "roots": checked_roots}

    app = FastAPI(
        title="blobsql",
        version=version("blobsql"),
        lifespan=lifespan,
        openapi_url="/api/openapi.json",
        docs_url=None,  # both viewers load scripts from the internet
        redoc_url=None,
    )
    routes = (collection_routes, vocabulary_routes, image_routes, search_routes, judgement_routes)
    for module in routes:
        app.include_router(module.router, prefix="/api")
    for kind in error_responses.HANDLED_ERRORS:
        app.add_exception_handler(kind, error_responses.respond)

    # Read in advance, so that no path from a request ever reaches the file system.
    files = {
        x.name: (x.read_bytes(), _TYPES[x.suffix]) for x in _STATIC.iterdir() if x.suffix in _TYPES
    }

    @app.get("/", include_in_schema=False)
    @app.get("/{name}", include_in_schema=False)
    async def page(name: str = "index.html") -> Response:
        if name not in files:
            raise HTTPException(404)
        content, kind = files[name]
        return Response(content, media_type=kind, headers={"Cache-Control": "no-cache"})

    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=LARGEST_BODY)
    app.add_middleware(AccessControl, token=token)
    # Another site could point its own name at this machine, and so become the same origin.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return app
