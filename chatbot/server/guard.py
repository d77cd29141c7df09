"""In front of every request: only needed routes, bounded bodies, and a page that loads nothing remote."""

import re
from collections.abc import Callable

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from chatbot.files.attachments import MAX_UPLOAD_BYTES
from chatbot.locales import preferred_language, say
from chatbot.server.addresses import Proxies
from chatbot.ui.gradio_internals import NEEDED_ROUTES

MAX_JSON_BYTES = 20_000_000
MAX_JSON_VALUES = 2_000_000  # parsed, a body of tiny values takes many times its size
MAX_FORM_BYTES = 10_000

_OUR_ROUTES = re.compile(r"/(favicon\.ico|health|page/\w+)")
_LOCAL_HOST = re.compile(r"([\w.-]+\.)?localhost|127(\.\d+){3}|\[::1\]|0\.0\.0\.0")
_PROXY_HEADERS = ("x-forwarded-for", "x-forwarded-host", "x-real-ip", "forwarded")
# Gradio needs inline and evaluated scripts. There is no frame-ancestors, so the Hub can embed the page.
_POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; font-src 'self' data:; media-src 'none'; object-src 'none'; frame-src 'none'; "
    "form-action 'none'; base-uri 'self'"
)


class Guard:
    def __init__(self, app: ASGIApp, proxies: Proxies, on_proxied: Callable[[], None]) -> None:
        self._app = app
        self._proxies = proxies
        self._on_proxied = on_proxied

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        if not (_OUR_ROUTES.fullmatch(path) or NEEDED_ROUTES.fullmatch(path)):
            return await JSONResponse({"detail": "Not Found"}, 404)(scope, receive, send)
        host = re.sub(r":\d+$", "", headers.get("host", "localhost"))
        if any(name in headers for name in _PROXY_HEADERS) or not _LOCAL_HOST.fullmatch(host):
            self._on_proxied()
        peer = scope["client"][0] if scope.get("client") else ""
        scope.setdefault("state", {})["address"] = self._proxies.address(
            peer, headers.getlist("x-forwarded-for")
        )

        upload = path in ("/page/attach", "/page/import")
        most = MAX_UPLOAD_BYTES if upload else MAX_FORM_BYTES if path.startswith("/login") else MAX_JSON_BYTES
        size = values = 0

        def refusal() -> str:
            megabytes = MAX_UPLOAD_BYTES // 2**20 if upload else MAX_JSON_BYTES // 10**6
            key = "service.body_too_large" if size > most else "service.too_many_values"
            return say(key, preferred_language(headers), megabytes=megabytes)

        async def counted() -> Message:
            nonlocal size, values
            message = await receive()
            body = message.get("body", b"")
            size += len(body)
            values += 0 if upload else sum(map(body.count, (b"[", b"{", b",")))
            if size > most or values > MAX_JSON_VALUES:
                raise HTTPException(413, refusal())
            return message

        async def with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                added = MutableHeaders(scope=message)
                added["Content-Security-Policy"] = _POLICY
                added["X-Content-Type-Options"] = "nosniff"
                if (
                    path.startswith("/assets/") and message["status"] == 200
                ):  # their names change with their content
                    added["Cache-Control"] = "public, max-age=31536000, immutable"
            await send(message)

        if (declared := headers.get("content-length", "")).isdigit() and int(declared) > most:
            size = int(declared)
            return await JSONResponse({"detail": refusal()}, 413)(scope, receive, send)
        await self._app(scope, counted, with_policy)
