"""Lets through to the UI only requests that have its token, and none that a page from another origin makes."""

import hmac
import html
from collections.abc import Awaitable, Callable
from urllib.parse import urlencode, urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from file_etl.defs.metrics_page import MetricsPage

_COOKIE_SECONDS = 30 * 86_400
_LOGIN_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>file_etl</title>
<body style="font: 16px/1.5 sans-serif; max-width: 40em; margin: 4em auto; padding: 0 1em">
<h1>file_etl needs its token</h1>
<p>{problem}The token is {place}, on the machine that runs <code>file-etl up</code>.</p>
<form method="get"><label>Token <input type="password" name="token" size="45" autofocus></label>
<button>Open the UI</button></form>
</body></html>
"""
_PAGE_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Frame-Options": "DENY"}


class TokenGuard:
    """ASGI middleware that requires the UI's token. `place` says where a person finds the token."""

    def __init__(self, app: ASGIApp, token: str, port: int, place: str) -> None:
        self._app = app
        self._token = token
        self._place = place
        self._metrics = MetricsPage()
        # A browser sends a cookie to every port of its host. So it is not the token itself, and its name has the port.
        self._cookie_name = f"file_etl_{port}"
        self._cookie = hmac.new(token.encode(), self._cookie_name.encode(), "sha256").hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer: Callable[[Scope, Receive, Send], Awaitable[None]] = self._app
        if scope["type"] == "http" and scope["path"] == "/metrics":  # which holds no values, and so needs no token
            answer = await self._metrics.response()
        elif scope["type"] != "lifespan" and (refusal := self._own_answer(HTTPConnection(scope))):
            answer = WebSocketClose(1008) if scope["type"] == "websocket" else refusal
        await answer(scope, receive, send)

    def _own_answer(self, request: HTTPConnection) -> Response | None:
        """Returns a refusal, the login page or a login redirect, or None if the request may go on to the UI."""
        if _is_from_another_origin(request):
            return PlainTextResponse("file_etl answers no page from another origin.", 403)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if _is_same(request.query_params.get("token", "").strip(), self._token):
            return self._log_in(request)
        if scheme.lower() == "bearer" and _is_same(bearer.strip(), self._token):
            return None
        # Dagster also runs a mutation that comes in an address, which any link could hold.
        if _is_same(request.cookies.get(self._cookie_name, ""), self._cookie) and not _has_query_in_address(request):
            return None
        problem = "That is not the token. " if "token" in request.query_params else ""
        page = _LOGIN_PAGE.format(problem=problem, place=html.escape(self._place))
        return HTMLResponse(page, 401, _PAGE_HEADERS | {"WWW-Authenticate": "Bearer"})

    def _log_in(self, request: HTTPConnection) -> Response:
        """Sets the cookie, and takes the token out of the address."""
        query = urlencode([(key, value) for key, value in request.query_params.multi_items() if key != "token"])
        path = "/" + request.scope["raw_path"].decode("latin-1").lstrip("/\\")
        response = RedirectResponse(f"{path}?{query}" if query else path, 303, _PAGE_HEADERS)
        response.set_cookie(self._cookie_name, self._cookie, _COOKIE_SECONDS, httponly=True, samesite="lax")
        return response


def _is_same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode(errors="replace"))


def _has_query_in_address(request: HTTPConnection) -> bool:
    return request.scope["path"].rstrip("/").endswith("/graphql") and "query" in request.query_params


def _is_from_another_origin(request: HTTPConnection) -> bool:
    """Whether a page from another origin made the request.

    A link that a person follows does not count, as the linking page gets nothing back.
    """
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_link = headers.get("sec-fetch-dest") == "document" and request.scope.get("method") == "GET"
        return site not in ("same-origin", "none") and not (is_link and not _has_query_in_address(request))
    origin = headers.get("origin")
    return origin is not None and urlsplit(origin).netloc not in (headers.get("host"), headers.get("x-forwarded-host"))
