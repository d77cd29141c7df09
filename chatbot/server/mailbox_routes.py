"""The routes at which a call is queued, and its answer collected or given up. They replace Gradio's."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from chatbot.errors import ChatError
from chatbot.locales import Language, say
from chatbot.server.checks import fields, plain_route
from chatbot.server.mailboxes import Mailboxes
from chatbot.service import Service
from chatbot.ui.gradio_internals import (
    CANCEL_PATH,
    JOIN_PATH,
    PLAIN_PATHS,
    STREAM_PATH,
    StreamFormat,
    join_queue,
)

STREAM = "text/event-stream"


def mailbox_routes(service: Service, answers: Mailboxes) -> list[Route]:
    async def join(request: Request, language: Language) -> Response:
        # Another site's page may post any other type without the browser asking us first.
        if not request.headers.get("content-type", "").lower().startswith("application/json"):
            raise ChatError("service.bad_request")
        return await join_queue(request, await fields(request, session_hash=str))

    async def collect(request: Request, language: Language) -> Response:
        call_id = request.path_params.get("event_id")
        framing = StreamFormat(plain=call_id is not None)
        box = answers.find(call_id or request.query_params.get("session_hash", ""))
        # Another replica, or a command, may have deleted a session while its text waited here.
        for session_id in [each for each, stored in box.sessions.items() if stored] if box else ():
            if not await service.exists(session_id):
                answers.forget([session_id])
        if box is None or answers.find(box.key) is not box:
            return Response(framing.missing(say("door.answer_gone", language)), media_type=STREAM)
        return StreamingResponse(
            answers.collect(box, framing.silence(), framing.closing()), media_type=STREAM
        )

    async def cancel(request: Request, language: Language) -> Response:
        answers.cancel((await fields(request, event_id=str))["event_id"])
        return JSONResponse({"success": True})

    collecting = [plain_route(path, collect, "GET") for path in (STREAM_PATH, *PLAIN_PATHS)]
    return [plain_route(JOIN_PATH, join), *collecting, plain_route(CANCEL_PATH, cancel)]
