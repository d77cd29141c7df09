"""What every route of the page checks before its handler runs."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from chatbot.errors import ChatError
from chatbot.locales import Language, preferred_language
from chatbot.records import Visitor
from chatbot.ui.gradio_internals import is_signed_in
from chatbot.ui.tab import session_id_of

Handler = Callable[[Request, str, Visitor, Language], Awaitable[Response]]


def page_route(name: str, handler: Handler) -> Route:
    """POST /page/NAME. The handler is given the session id, the visitor and their language."""

    async def endpoint(request: Request) -> Response:
        if not await is_signed_in(request):
            return JSONResponse({"detail": "Not authenticated"}, 401)
        language = preferred_language(request.headers)
        try:
            session_id, token = (
                session_id_of(request.headers.get(header)) for header in ("x-session", "x-visitor")
            )
            return await handler(request, session_id, Visitor.of(token, request.state.address), language)
        except ChatError as error:
            return JSONResponse({"detail": error.sentence(language)}, 400)

    return Route(f"/page/{name}", endpoint, methods=["POST"])


async def fields(request: Request, **kinds: Any) -> dict[str, Any]:
    """The JSON body, once each named field is of its kind."""
    with suppress(ValueError, RecursionError):
        given = await request.json()
        if isinstance(given, dict) and all(isinstance(given.get(name), kind) for name, kind in kinds.items()):
            return given
    raise ChatError("service.bad_request")
