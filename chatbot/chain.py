"""The chat as a LangChain Runnable. It runs the same turn as the page and the HTTP API."""

import asyncio
import atexit
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from chatbot.errors import ChatError
from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.settings import load_settings
from chatbot.tools.tool import from_langchain
from chatbot.turns.events import TurnState

T = TypeVar("T")
Question = Mapping[str, Any] | str
MAX_SESSION_ID_CHARS = 128


def build_chain(model: str | BaseChatModel | None = None, tools: Sequence[Any] | None = None) -> "ChatChain":
    """A chain that remembers by session id and meters every call, set up from the settings.

    `model` is a model's name or any LangChain chat model. `tools` adds LangChain tools and turns tools on.
    """
    name, given = (model, None) if isinstance(model, str) else (None, model)
    settings = load_settings(model=name, tools=True if tools is not None else None)
    return ChatChain(Service(settings, given, [from_langchain(tool) for tool in tools or ()]))


class ChatChain(Runnable[Question, str]):
    """Turns run on a loop of the chain's own, so that any thread or event loop can call it."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="chat-chain", daemon=True).start()
        threading.Thread(target=service.load_models, name="load-models", daemon=True).start()
        self._submit(service.start_tidying())
        atexit.register(self._abandon)

    def invoke(self, input: Question, config: RunnableConfig | None = None, **kwargs: Any) -> str:
        return "".join(self.stream(input, config))

    async def ainvoke(self, input: Question, config: RunnableConfig | None = None, **kwargs: Any) -> str:
        return "".join([piece async for piece in self.astream(input, config)])

    def stream(self, input: Question, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[str]:
        def pieces(_: Iterator[Question]) -> Iterator[str]:
            reading = _Reading(self._service, input, config)
            try:
                while (piece := self._submit(reading.next()).result()) is not None:
                    yield piece
            finally:
                self._submit(reading.close()).result()

        return self._transform_stream_with_config(iter([input]), pieces, config)

    def astream(
        self, input: Question, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[str]:
        async def given() -> AsyncIterator[Question]:
            yield input

        async def pieces(_: AsyncIterator[Question]) -> AsyncIterator[str]:
            reading = _Reading(self._service, input, config)
            try:
                while (piece := await asyncio.wrap_future(self._submit(reading.next()))) is not None:
                    yield piece
            finally:
                await asyncio.wrap_future(self._submit(reading.close()))

        return self._atransform_stream_with_config(given(), pieces, config)

    def close(self) -> None:
        """Settle running turns and close the database."""
        atexit.unregister(self._abandon)
        if self._loop.is_running():
            self._submit(self._service.close()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _abandon(self) -> None:
        # Worker threads are gone by now, so a turn that still runs is left for the next start to settle.
        if not self._service.info().running_turns:
            with suppress(RuntimeError):
                self.close()

    def _submit(self, work: Coroutine[Any, Any, T]) -> "Future[T]":
        return asyncio.run_coroutine_threadsafe(work, self._loop)


class _Reading:
    """One turn, read as the pieces that its answer grows by. Leaving early stops the turn."""

    def __init__(self, service: Service, question: Question, config: RunnableConfig | None) -> None:
        self._text = question if isinstance(question, str) else question.get("user_input")
        self._session_id = ensure_config(config).get("configurable", {}).get("session_id")
        if not isinstance(self._text, str):
            raise ValueError('The input needs a string under "user_input".')
        if not (isinstance(self._session_id, str) and 0 < len(self._session_id) <= MAX_SESSION_ID_CHARS):
            raise ValueError(
                f'config["configurable"]["session_id"] must have 1 to {MAX_SESSION_ID_CHARS} characters.'
            )
        self._service = service
        self._started: asyncio.Future[AsyncGenerator[TurnState, None]] | None = None
        self._read = 0
        self._done = False

    async def next(self) -> str | None:
        if self._started is None:
            sending = self._service.send(
                str(self._session_id), Visitor.of(str(self._session_id)), str(self._text)
            )
            self._started = asyncio.ensure_future(sending)
        async for state in await asyncio.shield(self._started):
            if state.error:
                self._done = True
                raise state.error
            piece, self._read = state.answer[self._read :], len(state.answer)
            self._done = state.phase == "done"
            if piece:
                return piece
        return None

    async def close(self) -> None:
        if self._started and not self._done:
            with suppress(ChatError):  # a refused turn never began, and another may be running
                await self._started
                await self._service.stop(str(self._session_id))
