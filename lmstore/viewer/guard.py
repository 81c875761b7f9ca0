"""Middleware that checks a request's Host and token, and sets the security headers."""

from __future__ import annotations

import re
from secrets import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Other names are refused, against DNS rebinding. Any port is allowed, since a tunnel may change it.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' blob:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses to parse any string as HTML or as a script.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def _refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"problem": "refused", "message": message}, status)


def host_guard(app: ASGIApp) -> ASGIApp:
    """Refuse a foreign Host, and add the security headers to every response."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        is_own = _OWN_HOST.fullmatch(Headers(scope=scope).get("host", ""))
        answer = (
            app if is_own else _refusal(403, "the viewer answers only as 127.0.0.1 or localhost")
        )
        await answer(scope, receive, send_with_headers)

    return guard


def token_guard(app: ASGIApp, token: str) -> ASGIApp:
    """The token comes in a header. A cookie would also go to every other port of this host."""
    expected = f"Bearer {token}".encode()

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get("authorization", "").encode()
        is_right = compare_digest(given, expected)
        answer = app if is_right else _refusal(401, "open the link that `lmstore ui` printed")
        await answer(scope, receive, send)

    return guard
