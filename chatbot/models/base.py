"""Every model streams the same way: merged chunks, one finish, and any fault as a ModelError."""

import asyncio
import threading
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field, InstanceOf

from chatbot.models.cancellation import note_sent, start_call
from chatbot.models.dialect import Dialect
from chatbot.models.server_errors import Cause, ErrorReporter, Fault
from chatbot.models.stream_parser import StreamParser
from chatbot.records import ChatMessage, JsonObject

ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}

# A delta, a finish reason and usage, as plain values in OpenAI's form.
Delta = tuple[JsonObject, str | None, Any]


@dataclass(frozen=True)
class CallOptions:
    """What may be bound to a model."""

    max_tokens: int | None = None
    temperature: float | None = None
    thinking_budget: int = 0  # 0 turns thinking off
    tools: list[JsonObject] | None = None
    tool_choice: str | None = None
    stop: list[str] | None = None

    @property
    def most_output(self) -> int | None:
        return self.max_tokens and self.max_tokens + self.thinking_budget

    def fields(self, limit_field: str = "max_tokens", dashscope: bool = False) -> JsonObject:
        """As request fields. Only DashScope bounds thinking apart from the reply."""
        fields: JsonObject = {"temperature": self.temperature, "tools": self.tools or None, "stop": self.stop}
        fields["tool_choice"] = self.tool_choice if self.tools else None
        fields[limit_field] = self.max_tokens if dashscope else self.most_output
        if dashscope:
            fields["enable_thinking"] = self.thinking_budget > 0
            fields["thinking_budget"] = self.thinking_budget or None
        return {name: value for name, value in fields.items() if value is not None}


class StreamingModel(BaseChatModel):
    """LangChain's work per chunk costs far more than reading one, so deltas are merged ahead of it."""

    model_name: str
    pace: Callable[[], float] = Field(exclude=True, repr=False)
    dialect: InstanceOf[Dialect] = Field(default_factory=Dialect, exclude=True, repr=False)
    stall_seconds: float | None = None
    stall_is_set: bool = False  # by the owner, so it holds even where silence is expected
    deadline_seconds: float | None = None
    reporter: InstanceOf[ErrorReporter] = Field(default_factory=ErrorReporter, exclude=True, repr=False)

    @abstractmethod
    async def _call(self, messages: list[BaseMessage], options: CallOptions, parser: StreamParser) -> None:
        """Make one call, and put what arrives in `parser`."""

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        parser = StreamParser()
        note_sent(True)
        call = start_call(self._call(messages, CallOptions(stop=stop, **options), parser))
        call.add_done_callback(lambda _: parser.heard.set())
        error: BaseException | None = None
        try:
            while not call.done():
                if not parser.heard.is_set():
                    async with asyncio.timeout(self.stall_seconds):
                        await parser.heard.wait()
                elif chunk := parser.take():
                    due = time.monotonic() + self.pace()
                    yield ChatGenerationChunk(message=chunk)
                    await asyncio.wait([call], timeout=due - time.monotonic())
            if not call.cancelled():
                error = call.exception() or Fault(Cause.CUT_OFF, "the stream has no finish reason")
        except TimeoutError:
            error = Fault(Cause.STALLED)
        finally:
            if call.cancel():
                await asyncio.wait([call])
        if chunk := parser.take(last=True):
            yield ChatGenerationChunk(message=chunk)
        # After a finish reason the reply is whole, whatever became of the connection.
        if error and not parser.finish:
            raise self.reporter.report(error, self.model_name, self.stall_seconds, parser.answered)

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


def to_openai(message: BaseMessage) -> ChatMessage:
    """A message in OpenAI's form. Calls go verbatim, since they were counted that way."""
    calls = message.additional_kwargs.get("tool_calls")
    if message.type not in ROLES or (not calls and getattr(message, "tool_calls", None)):
        return convert_to_openai_messages([message])[0]
    result: ChatMessage = {"role": ROLES[message.type], "content": message.content}
    if calls:
        result["tool_calls"] = calls
    if isinstance(message, ToolMessage):
        result["tool_call_id"] = message.tool_call_id
    return result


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
