"""The page's plain HTTP routes. Files pass through memory only, so no URL ever serves one."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, get_args
from weakref import WeakValueDictionary

from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from chatbot.errors import ChatError, StoreError
from chatbot.files.attachments import read_attachment
from chatbot.files.message_lists import parse_json
from chatbot.locales import Language, preferred_language
from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.sessions.transfer import ExportFormat
from chatbot.ui.gradio_internals import is_signed_in
from chatbot.ui.head import static
from chatbot.ui.tab import new_id, session_id_of
from chatbot.ui.views.draft import draft_line

UPLOADS = 3  # at once, which bounds the memory that they take
UPLOAD_SECONDS = 300
PART_BYTES = 250_000

Handler = Callable[[Request, str, Visitor, Language], Awaitable[Response]]


def page_routes(service: Service) -> list[Route]:
    uploads, exports = asyncio.Semaphore(UPLOADS), asyncio.Semaphore(1)
    addresses: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def uploading(session_id: str, visitor: Visitor) -> AsyncIterator[None]:
        """One to an address, so that a slow sender cannot take every place."""
        await service.admit(session_id, visitor)
        async with addresses.setdefault(visitor.address or visitor.id, asyncio.Lock()), uploads:
            yield

    async def draft(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        given = await _fields(request, text=str, replaces=int | None)
        priced = await service.draft(session_id, visitor, given["text"], given.get("replaces"))
        # An empty box comes first, which leaves time to index old turns before the question is typed.
        prepare = None if given["text"] else BackgroundTask(warm, session_id)
        return JSONResponse(draft_line(priced, given["text"], language), background=prepare)

    async def exact(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        given = await _fields(request, text=str, replaces=int | None)
        shown = await service.preview(session_id, given["text"], given.get("replaces"), must_fit=False)
        return JSONResponse({"text": json.dumps(shown.body, ensure_ascii=False, indent=2)})

    async def warm(session_id: str) -> None:
        with suppress(StoreError):
            await service.prepare_recall(session_id)

    async def message(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        given = await _fields(request, id=int)
        return JSONResponse({"text": (await service.message(session_id, given["id"])).content})

    async def attach(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        name = request.query_params.get("name", "")
        async with uploading(session_id, visitor):
            text = await asyncio.to_thread(read_attachment, name, await _body(request))
            await service.attach(session_id, visitor, name, text)
        return JSONResponse({})

    async def import_(request: Request, _: str, visitor: Visitor, language: Language) -> Response:
        session_id = new_id()
        async with uploading(session_id, visitor):
            document = await asyncio.to_thread(parse_json, await _body(request))
            await service.import_session(session_id, visitor, document)
        return JSONResponse({"session": session_id})

    async def export(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        form = (await _fields(request, form=str))["form"]
        if form not in get_args(ExportFormat):
            raise ChatError("service.bad_request")
        async with exports:
            data = await service.export_file(session_id, form, language)
        return StreamingResponse(
            _in_parts(data), 200, {"Cache-Control": "no-store"}, "application/octet-stream"
        )

    async def health(request: Request) -> Response:
        if not await service.is_healthy():
            return JSONResponse({"status": "database unavailable"}, 503)
        return JSONResponse({"status": "ok", "running_turns": service.info().running_turns})

    async def favicon(request: Request) -> Response:
        return Response(static("favicon.svg"), media_type="image/svg+xml")

    handlers = {
        "draft": draft,
        "request": exact,
        "message": message,
        "attach": attach,
        "import": import_,
        "export": export,
    }
    routes = [
        Route(f"/page/{name}", _checked(handler), methods=["POST"]) for name, handler in handlers.items()
    ]
    return [*routes, Route("/health", health), Route("/favicon.ico", favicon)]


def _checked(handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        if not await is_signed_in(request):
            return JSONResponse({"detail": "Not authenticated"}, 401)
        language = preferred_language(request.headers)
        try:
            session_id, token = (
                session_id_of(request.headers.get(name)) for name in ("x-session", "x-visitor")
            )
            return await handler(request, session_id, Visitor.of(token, request.state.address), language)
        except ChatError as error:
            return JSONResponse({"detail": error.sentence(language)}, 400)

    return endpoint


async def _in_parts(data: bytes) -> AsyncIterator[bytes]:
    """Responses are compressed on the event loop, where a whole export would hold up every stream."""
    for start in range(0, len(data), PART_BYTES):
        yield data[start : start + PART_BYTES]
        await asyncio.sleep(0)


async def _body(request: Request) -> bytes:
    try:
        return await asyncio.wait_for(request.body(), UPLOAD_SECONDS)
    except TimeoutError:
        raise ChatError("service.slow_upload") from None


async def _fields(request: Request, **kinds: Any) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        given = await request.json()
        if isinstance(given, dict) and all(isinstance(given.get(name), kind) for name, kind in kinds.items()):
            return given
    raise ChatError("service.bad_request")
