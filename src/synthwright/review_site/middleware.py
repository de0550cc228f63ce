"""Checks on where a request comes from, and the security headers of every response."""

from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SameOriginMiddleware:
    """Refuses a request for another host than `origin`, or from another origin's page."""

    def __init__(self, app: ASGIApp, origin: str) -> None:
        self._app, self._origin = app, origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _RESPONSE_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._build_refusal(scope["method"], Headers(scope=scope)) or self._app
        await app(scope, receive, send_with_headers)

    def _build_refusal(self, method: str, headers: Headers) -> Response | None:
        if headers.get("host", "").lower() != urlsplit(self._origin).netloc:
            return PlainTextResponse(
                f"The review site answers only at {self._origin}. A reverse proxy must pass the "
                "Host header unchanged.",
                HTTPStatus.MISDIRECTED_REQUEST,
            )
        is_own_page = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        if method in ("GET", "HEAD"):  # A link in a message or in the Prefect UI may open a page.
            is_allowed = is_own_page or headers.get("sec-fetch-dest") == "document"
        else:
            is_allowed = is_own_page and headers.get("origin") == self._origin
        if is_allowed:
            return None
        return PlainTextResponse("A request from another site is refused.", HTTPStatus.FORBIDDEN)
