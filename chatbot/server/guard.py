"""In front of every request: a known host, a needed route, a caller who is let in, and bounded bodies."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from chatbot.errors import ChatError, OverloadError, StoreError
from chatbot.locales import Language, preferred_language
from chatbot.server.access_policy import AccessPolicy, NotLetInError
from chatbot.server.addresses import Proxies
from chatbot.server.bodies import Incoming, Outgoing, StalledError, TooLargeError
from chatbot.server.hosts import Hosts, came_from_outside
from chatbot.server.memory_limit import MemoryClaim
from chatbot.server.resource_limits import ResourceLimits
from chatbot.ui.gradio_internals import CALLED_ROUTES, STATIC_ROUTES

# The empty page is for anyone: it cannot send a pass until its script has loaded.
_STATIC = re.compile(rf"/(favicon\.ico|health)|{STATIC_ROUTES.pattern}")
_DOOR = re.compile(r"/(login/?|logout|door/\w+|owner(/\w+)?)")
_INSIDE = re.compile(rf"/page/\w+|{CALLED_ROUTES.pattern}")
_STATUSES = {NotLetInError: 401, TooLargeError: 413, OverloadError: 429}
# Gradio needs inline and evaluated scripts. There is no frame-ancestors, so the Hub can embed the page.
_POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; font-src 'self' data:; media-src 'none'; object-src 'none'; frame-src 'none'; "
    "form-action 'none'; base-uri 'self'"
)


@dataclass(frozen=True, slots=True)
class Guard:
    """Gives a route `request.state.caller`, `.claim`, `.resources`, `.access` and `.address`."""

    app: ASGIApp
    hosts: Hosts
    proxies: Proxies
    access: AccessPolicy
    resources: ResourceLimits
    on_refusal: Callable[[str, ChatError], None]
    on_proxied: Callable[[], None]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = HTTPConnection(scope)
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        send = partial(_with_policy, send, path)
        if (stranger := self.hosts.stranger(request.headers)) is not None:
            error = ChatError("door.unknown_host", host=re.sub(r"[^\w.:\[\]-]", "?", stranger[:100]))
            self.on_refusal("", error)
            return await refused(error, preferred_language(request.headers), 403)(scope, receive, send)
        if came_from_outside(request.headers):
            self.on_proxied()
        if _STATIC.fullmatch(path):
            await self.app(scope, receive, send)
        elif _DOOR.fullmatch(path) or _INSIDE.fullmatch(path):
            await self._admit(request, path, receive, send)
        else:
            await JSONResponse({"detail": "Not Found"}, 404)(scope, receive, send)

    async def _admit(self, request: HTTPConnection, path: str, receive: Receive, send: Send) -> None:
        state, headers, language = request.state, request.headers, preferred_language(request.headers)
        peer = request.client.host if request.client else ""
        state.address = self.proxies.address(peer, headers.getlist("x-forwarded-for"))
        state.access, state.resources = self.access, self.resources
        try:
            caller = state.caller = await self.access.identify(request, state.address)
        except StoreError as error:
            return await refused(error, language, 503)(request.scope, receive, send)
        claim = state.claim = MemoryClaim(self.resources.memory, caller)
        incoming = Incoming.of(path, receive, claim, self.resources.is_public())

        async def checked() -> Message:
            try:
                return await incoming()
            except ChatError as error:  # FastAPI would call any other error a fault in the body
                raise HTTPException(_STATUSES.get(type(error), 400), error.sentence(language)) from None

        try:
            if _INSIDE.fullmatch(path) and (refusal := self.access.refusal(caller)):
                raise refusal
            if (declared := headers.get("content-length", "")).isdigit():
                incoming.require(int(declared))
            with suppress(StalledError, ClientDisconnect):  # the connection is then closed
                await self.app(request.scope, checked, Outgoing(send, claim))
        except (NotLetInError, TooLargeError, OverloadError) as error:
            # To be asked for the password is no refusal: every visit starts that way.
            if isinstance(error, NotLetInError) and not self.access.asks_password(caller):
                self.on_refusal("", error)
            await refused(error, language)(request.scope, receive, send)
        finally:
            claim.release()


def refused(error: ChatError, language: Language, status: int = 400) -> Response:
    wait = {"Retry-After": str(error.values.get("seconds", 5))} if isinstance(error, OverloadError) else None
    return JSONResponse({"detail": error.sentence(language)}, _STATUSES.get(type(error), status), wait)


async def _with_policy(send: Send, path: str, message: Message) -> None:
    if message["type"] == "http.response.start":
        added = MutableHeaders(scope=message)
        added["Content-Security-Policy"] = _POLICY
        added["X-Content-Type-Options"] = "nosniff"
        if path.startswith("/assets/") and message["status"] == 200:  # their names change with their content
            added["Cache-Control"] = "public, max-age=31536000, immutable"
    await send(message)
