"""What every route checks before its handler runs. The guard has already decided who is let in."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from chatbot.errors import ChatError
from chatbot.locales import Language, preferred_language
from chatbot.records import Visitor
from chatbot.server.guard import refused
from chatbot.server.resource_limits import Work
from chatbot.ui.gradio_internals import is_signed_in
from chatbot.ui.tab import session_id_of

Handler = Callable[[Request, str, Visitor, Language], Awaitable[Response]]


def plain_route(
    path: str, handler: Callable[[Request, Language], Awaitable[Response]], method: str = "POST"
) -> Route:
    """A refusal becomes its sentence, in the caller's language."""

    async def endpoint(request: Request) -> Response:
        if not await is_signed_in(request):
            return JSONResponse({"detail": "Not authenticated"}, 401)
        language = preferred_language(request.headers)
        try:
            return await handler(request, language)
        except ChatError as error:
            return refused(error, language)

    return Route(path, endpoint, methods=[method])


def page_route(name: str, handler: Handler, rate: Work | None = None) -> Route:
    """POST /page/NAME. The handler is given the session id, the visitor and their language."""

    async def endpoint(request: Request, language: Language) -> Response:
        session_id, token = (session_id_of(request.headers.get(each)) for each in ("x-session", "x-visitor"))
        visitor = request.state.caller.visitor(token)
        if rate:
            request.state.resources.count(rate, visitor)
        await request.state.access.require_session(session_id, visitor)
        return await handler(request, session_id, visitor, language)

    return plain_route(f"/page/{name}", endpoint)


async def fields(request: Request, **kinds: Any) -> dict[str, Any]:
    """The JSON body, once each named field is of its kind."""
    with suppress(ValueError, RecursionError):
        given = await request.json()
        if isinstance(given, dict) and all(isinstance(given.get(name), kind) for name, kind in kinds.items()):
            return given
    raise ChatError("service.bad_request")
