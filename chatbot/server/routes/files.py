"""Upload, import and export. Files pass through memory only, so no URL ever serves one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import get_args
from weakref import WeakValueDictionary

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from chatbot.errors import ChatError
from chatbot.files.attachments import read_attachment
from chatbot.files.message_lists import parse_json
from chatbot.locales import Language
from chatbot.records import Visitor
from chatbot.server.checks import fields, page_route
from chatbot.service import Service
from chatbot.sessions.transfer import ExportFormat
from chatbot.ui.tab import new_id

UPLOADS = 3  # at once, which bounds the memory that they take
UPLOAD_SECONDS = 300
PART_BYTES = 250_000


def routes(service: Service) -> list[Route]:
    uploads, exports = asyncio.Semaphore(UPLOADS), asyncio.Semaphore(1)
    addresses: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def uploading(session_id: str, visitor: Visitor) -> AsyncIterator[None]:
        """One to an address, so that a slow sender cannot take every place."""
        await service.admit(session_id, visitor)
        async with addresses.setdefault(visitor.address or visitor.id, asyncio.Lock()), uploads:
            yield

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
        form = (await fields(request, form=str))["form"]
        if form not in get_args(ExportFormat):
            raise ChatError("service.bad_request")
        async with exports:
            data = await service.export_file(session_id, form, language)
        return StreamingResponse(
            _in_parts(data), 200, {"Cache-Control": "no-store"}, "application/octet-stream"
        )

    return [page_route("attach", attach), page_route("import", import_), page_route("export", export)]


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
