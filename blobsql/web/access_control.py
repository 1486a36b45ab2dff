"""Keep the API from other accounts on the machine, and from other web sites."""

from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from blobsql.web.error_responses import failure

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Refuse the API without the secret, and all but a link to the page from another site.

    The secret is never a cookie, which a browser would send to every other port of this machine.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = scope["type"] == "http" and self._refusal(scope["path"], Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send_guarded)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        if path != "/" and _is_foreign(headers):
            return failure(403, "requests from other web sites are refused")
        if path.startswith("/api/") and not self._has_secret(headers):
            hint = "Open the link that blobsql serve printed, or send its token as a Bearer."
            refusal = failure(401, "the secret is missing or wrong", hint=hint)
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        return None

    def _has_secret(self, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and compare_digest(given.strip().encode(), self._token)


def _is_foreign(headers: Headers) -> bool:
    """Programs send neither header. A browser sets them itself, and no page can change them."""
    own = f"http://{headers['host']}"
    site = headers.get("sec-fetch-site", "none")
    return site not in ("same-origin", "none") or headers.get("origin", own) != own
