"""The documented HTTP endpoints. A session's id opens it, unless it is an invited person's."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any

import gradio as gr

from chatbot.errors import ChatError, StoreError
from chatbot.files.reports import iso_time
from chatbot.locales import preferred_language
from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.ui.tab import session_id_of

ALL_CALLS = 10**6  # pages
CALL_BYTES = 1_500  # of memory, for each call in a snapshot


@contextmanager
def _calling(session_id: object, request: gr.Request, message: object = "") -> Iterator[tuple[str, Visitor]]:
    """Checks the arguments, and turns a refusal into the sentence that the page would show."""
    try:
        checked = session_id_of(session_id)
        if not isinstance(message, str):
            raise ChatError("service.bad_request")
        request.state.claim.session_id = checked  # so that an uncollected answer goes with a delete
        yield checked, request.state.caller.visitor(checked)
    except ChatError as error:
        raise gr.Error(error.sentence(preferred_language(request.headers)), print_exception=False) from None


def add_endpoints(service: Service) -> None:
    @asynccontextmanager
    async def opening(
        session_id: object, request: gr.Request, message: object = ""
    ) -> AsyncIterator[tuple[str, Visitor]]:
        """`/chat` saves this query: the transaction that stores a message checks whose session it is."""
        with _calling(session_id, request, message) as caller:
            await service.require_access(*caller)
            yield caller

    async def summary(request: gr.Request, session_id: str, visitor: Visitor) -> dict[str, Any]:
        request.state.claim.grow(CALL_BYTES * await service.count_calls(session_id))
        async with request.state.resources.thread(request):
            now = await service.snapshot(session_id, visitor, ALL_CALLS)
        return {
            "context_tokens": now.context.tokens,
            "total_tokens": now.totals.tokens,
            "window": now.config.window,
            "running": now.running or now.summarising,
            "indexing": now.recall is not None and now.recall.indexing,
            "calls": [call.as_json() for call in now.calls],
        }

    async def chat(message: str, session_id: str, request: gr.Request) -> AsyncIterator[dict]:
        """Send a message. Streams the answer so far, with the turn's tokens, the total and the context."""
        with _calling(session_id, request, message) as (checked, visitor):
            async with aclosing(await service.send(checked, visitor, message)) as states:
                request.state.claim.stored = True  # so that its frames go with a delete made elsewhere
                last = None
                async for state in states:
                    if state.error:
                        raise state.error
                    now = {
                        "answer": state.answer,
                        "input_tokens": state.spent.input_tokens,
                        "output_tokens": state.spent.output_tokens,
                        "total_tokens": state.totals.tokens,
                        "context_tokens": state.context.tokens,
                    }
                    if now != last:
                        yield (last := now)

    async def history(session_id: str, request: gr.Request) -> list:
        """The messages of the current branch, oldest first."""
        async with opening(session_id, request) as (checked, visitor):
            async with request.state.resources.costly("history", request, checked, visitor):
                said = await service.history(checked)
            return [
                {
                    "id": m.id,
                    "role": m.role,
                    "content": m.content,
                    "timestamp": iso_time(m.created),
                    "status": m.status,
                }
                for m in said
            ]

    async def snapshot(session_id: str, request: gr.Request) -> dict:
        """The context, the total and the ledger."""
        async with opening(session_id, request) as caller:
            return await summary(request, *caller)

    async def stop(session_id: str, request: gr.Request) -> dict:
        """Stop the running turn. Gives the snapshot."""
        with _calling(session_id, request) as caller:
            with suppress(StoreError):  # a turn that runs here can be stopped while the store is away
                await service.require_access(*caller)
            await service.stop(caller[0])
            return await summary(request, *caller)

    async def preview(message: str, session_id: str, request: gr.Request) -> dict:
        """The request as it would be sent now. Calls no model and changes nothing."""
        async with opening(session_id, request, message) as (checked, visitor):
            async with request.state.resources.costly("preview", request, checked, visitor):
                shown = await service.preview(checked, message)
            return {"messages": shown.messages, "input_tokens": shown.tokens, "parts": shown.parts}

    async def compact(session_id: str, request: gr.Request) -> dict:
        """Compact now. Gives the snapshot."""
        async with opening(session_id, request) as caller:
            if states := await service.compact(*caller):
                async for state in states:
                    if state.error:
                        raise state.error
            return await summary(request, *caller)

    async def configure(options: dict, session_id: str, request: gr.Request) -> dict:
        """Set some of the session's options; null takes one back to the default. Gives the snapshot."""
        async with opening(session_id, request) as caller:
            if not isinstance(options, dict):
                raise ChatError("service.bad_request")
            await service.set_options(*caller, options)
            return await summary(request, *caller)

    async def import_history(messages: list | dict | str, session_id: str, request: gr.Request) -> dict:
        """Fill an empty session from a list of messages, or from an export. Gives the snapshot."""
        async with opening(session_id, request) as caller:
            await service.admit(*caller)
            await service.import_session(*caller, messages)
            return await summary(request, *caller)

    async def export(session_id: str, request: gr.Request) -> dict:
        """The whole session, in the form that imports back."""
        async with (
            opening(session_id, request) as (checked, visitor),
            request.state.resources.costly("export", request, checked, visitor),
        ):
            return await service.export_document(checked)

    async def delete(session_id: str, request: gr.Request) -> dict:
        """Erase the session. Gives the snapshot, now empty."""
        async with opening(session_id, request) as caller:
            await service.delete(caller[0])
            return await summary(request, *caller)

    async def models() -> list:
        """The models that a session may choose, the default first. Prices are per million tokens."""
        await service.refresh_models()
        return [choice.as_json() for choice in await asyncio.to_thread(service.models)]

    for endpoint in (
        models,
        chat,
        history,
        snapshot,
        stop,
        preview,
        compact,
        configure,
        import_history,
        export,
        delete,
    ):
        gr.api(endpoint, api_name=endpoint.__name__)
