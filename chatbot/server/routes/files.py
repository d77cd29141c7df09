"""Upload, import and export. No file has a name on the disk, so no URL ever serves one."""

import asyncio
import json
import os
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager
from typing import IO, get_args
from urllib.parse import quote
from weakref import WeakValueDictionary

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from chatbot.errors import ChatError
from chatbot.files.attachments import MAX_UPLOAD_BYTES, read_again, read_attachment
from chatbot.files.imports import MAX_FILE_BYTES, ChatFile
from chatbot.locales import Language, say
from chatbot.records import Visitor
from chatbot.server.bodies import PART_BYTES
from chatbot.server.checks import fields, page_route
from chatbot.service import Service
from chatbot.sessions.importing import ImportReport
from chatbot.sessions.transfer import ExportFormat
from chatbot.ui.actions.registry import as_number
from chatbot.ui.views.files import file_text

UPLOADS = 3  # at once, which bounds the memory that they take
UPLOAD_SECONDS = 300  # for each `MAX_UPLOAD_BYTES`
DOWNLOAD_BYTES = 4_000_000  # of memory, however long the file
# The most memory that reading takes, for each byte that is read.
ATTACH_WEIGHT = 6
IMPORT_WEIGHT = 30
IMPORT_BYTES = 400_000_000  # for the largest chat, since a file is read a chat at a time
PRIVATE = {"Cache-Control": "no-store"}


def routes(service: Service) -> list[Route]:
    uploads = asyncio.Semaphore(UPLOADS)
    parties: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def uploading(request: Request, session_id: str, visitor: Visitor) -> AsyncIterator[None]:
        """One to a party, so that a slow sender cannot take every place."""
        await service.admit(session_id, visitor)
        async with parties.setdefault(request.state.caller.party, asyncio.Lock()), uploads:
            yield

    async def attach(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        name, edit = request.query_params.get("name", ""), as_number(request.query_params.get("edit") or 0)
        async with uploading(request, session_id, visitor), _received(request) as file:
            request.state.claim.grow(ATTACH_WEIGHT * file.tell())
            file.seek(0)
            reading = await asyncio.to_thread(lambda: read_attachment(name, file.read()))
            await service.attach(session_id, visitor, name, reading, edit)
        return JSONResponse({})

    async def reread(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        given = await fields(request, id=int, choice=str)
        async with uploading(request, session_id, visitor):
            file = await service.waiting_file(session_id, given["id"])
            request.state.claim.grow(ATTACH_WEIGHT * (len(file.source) or len(file.text)))
            reading = await asyncio.to_thread(read_again, file, given["choice"])
            file_id = await service.revise_file(session_id, visitor, file.id, reading)
        return JSONResponse({"id": file_id})

    async def text(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        file_id = (await fields(request, id=int))["id"]
        request.state.claim.grow(DOWNLOAD_BYTES)
        async with request.state.resources.thread(request):
            return HTMLResponse(
                file_text(await service.waiting_file(session_id, file_id), language), 200, PRIVATE
            )

    async def image(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        key = (await fields(request, key=str))["key"]
        async with request.state.resources.thread(request):
            data = await service.image(session_id, visitor, key)
        request.state.claim.grow(len(data))
        return Response(data, 200, PRIVATE, "image/png" if data.startswith(b"\x89PNG") else "image/jpeg")

    async def import_(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        """A line of JSON for each report. A refusal of the whole file comes before any."""

        async def lines() -> AsyncGenerator[str, None]:
            most = MAX_UPLOAD_BYTES if service.is_public() else MAX_FILE_BYTES
            async with uploading(request, session_id, visitor), _received(request) as file:
                source = await asyncio.to_thread(ChatFile, file, most)
                request.state.claim.grow(min(IMPORT_WEIGHT * source.size, IMPORT_BYTES))
                async for report in service.import_file(visitor, source, session_id):
                    yield _line(report, language)

        async def resumed(first: str, rest: AsyncGenerator[str, None]) -> AsyncIterator[str]:
            async with aclosing(rest):
                yield first
                async for line in rest:
                    yield line

        reports = lines()
        return StreamingResponse(resumed(await anext(reports), reports), 200, PRIVATE, "application/x-ndjson")

    async def export(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        form = (await fields(request, form=str))["form"]
        if form not in (*get_args(ExportFormat), "all"):
            raise ChatError("service.bad_request")
        request.state.claim.grow(DOWNLOAD_BYTES)
        async with request.state.resources.thread(request):
            made = await (
                service.export_all(visitor)
                if form == "all"
                else service.export_file(session_id, form, language)
            )
        if service.is_public():  # so that stalled downloads cannot fill the disk either
            request.state.claim.grow(os.fstat(made.file.fileno()).st_size // 2)
        named = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(made.name, safe='')}"}
        return StreamingResponse(_in_parts(made.file), 200, PRIVATE | named, "application/octet-stream")

    return [
        page_route("attach", attach),
        page_route("reread", reread),
        page_route("file", text, rate="preview"),
        page_route("image", image, rate="draft"),
        page_route("import", import_),
        page_route("export", export, rate="export"),
    ]


def _line(report: ImportReport, language: Language) -> str:
    count = report.imported + report.present + report.refused
    progress = say("imports.progress", language, share=report.share_read, count=count)
    said = "\n".join(report.lines(language)) if report.done else progress
    return json.dumps({"session": report.session_id, "done": report.done, "said": said}) + "\n"


def _in_parts(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while part := file.read(PART_BYTES):
            yield part


@asynccontextmanager
async def _received(request: Request) -> AsyncIterator[IO[bytes]]:
    """The request's body, on the disk once it is more than a part. The file stands at its end."""
    with tempfile.SpooledTemporaryFile(PART_BYTES) as file:
        try:
            async with asyncio.timeout(UPLOAD_SECONDS) as limit:
                first = limit.when() or 0
                async for part in request.stream():
                    file.write(part)
                    limit.reschedule(first + UPLOAD_SECONDS * (file.tell() // MAX_UPLOAD_BYTES))
            file.flush()
        except TimeoutError:
            raise ChatError("service.slow_upload") from None
        except OSError:
            raise ChatError("files.no_disk") from None
        yield file
