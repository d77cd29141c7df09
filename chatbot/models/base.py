"""Every model streams the same way: merged chunks, one finish, and any fault as a ModelError."""

import asyncio
import threading
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Generator, Sequence
from contextlib import closing, suppress
from math import inf
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field, InstanceOf

from chatbot.models.cancellation import note_sent, start_call
from chatbot.models.dialect import Dialect
from chatbot.models.request_body import CallOptions, request_body
from chatbot.models.server_errors import AT_WORK_SECONDS, Cause, ErrorReporter, Fault
from chatbot.models.stream_parser import StreamParser
from chatbot.models.think_tags import ThinkSplitter
from chatbot.records import JsonObject

PACE_SECONDS = 1  # between two looks at the pace
BILL_SECONDS = 15  # the longest wait for usage, once a reply has finished

# A delta, a finish reason and usage, as plain values in OpenAI's form.
Delta = tuple[JsonObject, str | None, Any]


class StreamingModel(BaseChatModel):
    """LangChain's work per chunk costs far more than reading one, so deltas are merged ahead of it."""

    model_name: str
    pace: Callable[[], float] = Field(exclude=True, repr=False)
    dialect: InstanceOf[Dialect] = Field(default_factory=Dialect, exclude=True, repr=False)
    stall_seconds: float | None = None
    stall_is_set: bool = True  # by the owner, so it holds even where silence is expected
    deadline_seconds: float | None = None
    reporter: InstanceOf[ErrorReporter] = Field(default_factory=ErrorReporter, exclude=True, repr=False)

    @abstractmethod
    async def _call(self, messages: list[BaseMessage], options: CallOptions, parser: StreamParser) -> None:
        """Make one call, and put what arrives in `parser`."""

    def body(self, messages: list[BaseMessage], options: CallOptions) -> JsonObject:
        """The request as it would be sent now, in OpenAI's form."""
        return request_body(self.model_name, messages, options, self.dialect)

    def _works_in_silence(self, options: CallOptions, parser: StreamParser) -> bool:
        """Whether a long silence is to be expected at this point."""
        return False

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **given: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        options = CallOptions(stop=stop, **given)
        asked = next((each for each in reversed(messages) if each.type == "human"), None)
        splitter = ThinkSplitter(self.dialect.opens_think, bool(asked and "think>" in asked.text))
        parser = StreamParser(splitter)
        parser.model_name = self.model_name
        began = time.monotonic()
        deadline = began + (self.deadline_seconds or inf)
        call = start_call(self._send(messages, options, parser))
        call.add_done_callback(lambda _: parser.heard.set())
        error: BaseException | None = None
        try:
            while not call.done():
                await self._hear(options, parser, deadline)
                if not call.done() and (chunk := parser.take()):
                    taken = time.monotonic()
                    yield ChatGenerationChunk(message=chunk)
                    await self._next_frame(call, taken)
            if not call.cancelled():
                error = call.exception() or Fault(Cause.CUT_OFF, "the stream has no finish reason")
        except Fault as fault:
            error = fault
        finally:
            if call.cancel():
                await asyncio.wait([call])
        chunk = parser.take(last=True)
        if splitter.was_open is not None:
            self.dialect.opens_think = splitter.was_open
        if chunk:
            yield ChatGenerationChunk(message=chunk)
        # After a finish reason the reply is whole, whatever became of the connection.
        if error and not parser.finish:
            billed = parser.answered or parser.usage is not None
            was_silent = not billed and time.monotonic() - began > AT_WORK_SECONDS
            if was_silent and isinstance(error, Fault) and error.cause in (Cause.SERVER, Cause.UNREACHABLE):
                error = Fault(Cause.GAVE_UP, error.words)  # gateways time out in many ways
            if isinstance(error, Fault) and error.cause == Cause.GAVE_UP:
                note_sent(True)  # it came as a refusal, but the model behind had the request
            raise self.reporter.report(parser.fault or error, self.model_name, billed)

    async def _send(self, messages: list[BaseMessage], options: CallOptions, parser: StreamParser) -> None:
        note_sent(True)
        await self._call(messages, options, parser)

    async def _next_frame(self, call: asyncio.Task[None], last: float) -> None:
        """A long wait is cut short if the pace quickens meanwhile."""
        while not call.done() and (left := last + self.pace() - time.monotonic()) > 0:
            await asyncio.wait([call], timeout=min(left, PACE_SECONDS))
            if left <= PACE_SECONDS:
                return

    async def _hear(self, options: CallOptions, parser: StreamParser, deadline: float) -> None:
        """Wait for a sign of life."""
        stall, left = self.stall_seconds or inf, deadline - time.monotonic()
        if parser.finish or parser.fault:
            stall = min(stall, BILL_SECONDS)
        elif not self.stall_is_set and self._works_in_silence(options, parser):
            stall = inf
        if left > 0 and not parser.heard.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(None if min(stall, left) == inf else min(stall, left)):
                    await parser.heard.wait()
        if left <= 0 or not parser.heard.is_set():
            if stall < left:
                raise Fault(Cause.STALLED, seconds=stall)
            raise Fault(Cause.DEADLINE, seconds=self.deadline_seconds)

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        return await agenerate_from_stream(self._astream(messages, stop, **options))

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        return asyncio.run(self._agenerate(messages, stop, **options))

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **options)


async def read_blocking(deltas: Generator[Delta, None, None], parser: StreamParser) -> None:
    """Read a blocking stream on a thread of its own, so that it starves no pool and delays no exit.

    A cancel returns at once; the thread closes the stream when its next frame arrives.
    """
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[Delta | Exception | None] = asyncio.Queue()
    left = threading.Event()

    def post(item: Delta | Exception | None) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(queue.put_nowait, item)

    def read() -> None:
        try:
            with closing(deltas):
                for delta in deltas:
                    if left.is_set():
                        break
                    post(delta)
        except Exception as error:
            post(error)
        finally:
            post(None)

    threading.Thread(target=read, name="model-stream", daemon=True).start()
    try:
        while item := await queue.get():
            if isinstance(item, Exception):
                raise item
            parser.add(item[0], item[1])
            parser.bill(item[2])
    finally:
        left.set()
