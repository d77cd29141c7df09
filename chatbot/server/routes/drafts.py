"""What the page asks while someone types: the draft's price, the exact request, and a message's text."""

import json
from contextlib import suppress

from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from chatbot.errors import StoreError
from chatbot.locales import Language
from chatbot.records import Visitor
from chatbot.server.checks import fields, page_route
from chatbot.service import Service
from chatbot.ui.views.draft import draft_line


def routes(service: Service) -> list[Route]:
    async def draft(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        given = await fields(request, text=str, replaces=int | None)
        async with request.state.resources.costly("draft", request, session_id, visitor):
            priced = await service.draft(session_id, visitor, given["text"], given.get("replaces"))
        # An empty box comes first, which leaves time to index old turns before the question is typed.
        prepare = None if given["text"] else BackgroundTask(warm, request, session_id)
        return JSONResponse(draft_line(priced, given["text"], language), background=prepare)

    async def warm(request: Request, session_id: str) -> None:
        with suppress(StoreError):
            async with request.state.resources.thread(request):
                await service.prepare_recall(session_id)

    async def exact(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        given = await fields(request, text=str, replaces=int | None)
        async with request.state.resources.costly("draft", request, session_id, visitor):
            body = await service.exact_request(session_id, visitor, given["text"], given.get("replaces"))
        return JSONResponse({"text": json.dumps(body, ensure_ascii=False, indent=2)})

    async def message(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        given = await fields(request, id=int)
        return JSONResponse({"text": (await service.message(session_id, given["id"])).content})

    return [page_route("draft", draft), page_route("request", exact), page_route("message", message)]
