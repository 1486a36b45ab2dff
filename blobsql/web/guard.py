"""Keep other web sites from using the API through the user's browser."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from blobsql.web.failures import failure

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SameOrigin:
    """Refuse what a browser sends for another site, except a link to the page itself."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refused = (
            scope["type"] == "http" and scope["path"] != "/" and _is_foreign(Headers(scope=scope))
        )
        app = failure(403, "requests from other web sites are refused") if refused else self.app
        await app(scope, receive, send_guarded)


def _is_foreign(headers: Headers) -> bool:
    """Programs send neither header. A browser sets them itself, and no page can change them."""
    own = f"http://{headers['host']}"
    site = headers.get("sec-fetch-site", "none")
    return site not in ("same-origin", "none") or headers.get("origin", own) != own
