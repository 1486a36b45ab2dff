"""Access control for the web API: a bearer token, and no requests from other web sites."""

from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from blobsql.web.error_responses import error_response

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AccessControl:
    """Middleware that refuses API calls without the token, and cross-site requests but for "/".

    The token is never a cookie, which a browser would send to every other port of this machine.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        refusal = scope["type"] == "http" and self._refusal(scope["path"], Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        if path != "/" and _is_cross_site(headers):
            return error_response(403, "requests from other web sites are refused")
        if path.startswith("/api/") and not self._has_token(headers):
            hint = "Open the link that blobsql serve printed, or send its token as a Bearer."
            refusal = error_response(401, "the secret is missing or wrong", hint=hint)
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        return None

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and compare_digest(given.strip().encode(), self._token)


def _is_cross_site(headers: Headers) -> bool:
    """Return whether a browser sent a request on behalf of another site.

    Browsers set these two headers themselves, and no page can change them. Programs send neither.
    """
    own = f"http://{headers['host']}"
    site = headers.get("sec-fetch-site", "none")
    return site not in ("same-origin", "none") or headers.get("origin", own) != own
