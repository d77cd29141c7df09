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

from chatbot.models.faults import Fault, Reporter
from chatbot.models.gathering import Gathered
from chatbot.models.scope import start_call
from chatbot.records import Wire

ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}

# A delta, a finish reason and usage, as plain values in OpenAI's form.
Frame = tuple[Wire, str | None, Any]


@dataclass(frozen=True)
class Options:
    """What may be bound to a model."""

    max_tokens: int | None = None
    temperature: float | None = None
    thinking_budget: int = 0  # 0 turns thinking off
    tools: list[Wire] | None = None
    stop: list[str] | None = None

    @property
    def most_output(self) -> int | None:
        return self.max_tokens and self.max_tokens + self.thinking_budget

    def fields(self, limit_field: str = "max_tokens", dashscope: bool = False) -> Wire:
        """As request fields. Only DashScope bounds thinking apart from the reply."""
        fields: Wire = {"temperature": self.temperature, "tools": self.tools or None, "stop": self.stop}
        fields[limit_field] = self.max_tokens if dashscope else self.most_output
        if dashscope:
            fields["enable_thinking"] = self.thinking_budget > 0
            fields["thinking_budget"] = self.thinking_budget or None
        return {name: value for name, value in fields.items() if value is not None}


class PacedModel(BaseChatModel):
    """LangChain's work per chunk costs far more than reading one, so deltas are merged ahead of it."""

    model_name: str
    pace: Callable[[], float] = Field(exclude=True, repr=False)
    stall_seconds: float | None = None
    reporter: InstanceOf[Reporter] = Field(default_factory=Reporter, exclude=True, repr=False)

    @abstractmethod
    async def _call(self, messages: list[BaseMessage], options: Options, gathered: Gathered) -> None:
        """Make one call, and put what arrives in `gathered`."""

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        gathered = Gathered()
        call = start_call(self._call(messages, Options(stop=stop, **options), gathered))
        call.add_done_callback(lambda _: gathered.heard.set())
        error: BaseException | None = None
        try:
            while not call.done():
                if not gathered.heard.is_set():
                    async with asyncio.timeout(self.stall_seconds):
                        await gathered.heard.wait()
                elif chunk := gathered.take():
                    due = time.monotonic() + self.pace()
                    yield ChatGenerationChunk(message=chunk)
                    await asyncio.wait([call], timeout=due - time.monotonic())
            if not call.cancelled():
                error = call.exception() or Fault("cut_off", "the stream has no finish reason")
        except TimeoutError:
            error = Fault("stalled")
        finally:
            if call.cancel():
                await asyncio.wait([call])
        if chunk := gathered.take(last=True):
            yield ChatGenerationChunk(message=chunk)
        # After a finish reason the reply is whole, whatever became of the connection.
        if error and not gathered.finish:
            raise self.reporter.report(error, self.model_name, self.stall_seconds, gathered.answered)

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


def wire(message: BaseMessage) -> Wire:
    """A message in OpenAI's form. Calls go verbatim, since they were counted that way."""
    calls = message.additional_kwargs.get("tool_calls")
    if message.type not in ROLES or (not calls and getattr(message, "tool_calls", None)):
        return convert_to_openai_messages([message])[0]
    result: Wire = {"role": ROLES[message.type], "content": message.content}
    if calls:
        result["tool_calls"] = calls
    if isinstance(message, ToolMessage):
        result["tool_call_id"] = message.tool_call_id
    return result


async def gather_blocking(frames: Generator[Frame, None, None], gathered: Gathered) -> None:
    """Read a blocking stream on a thread of its own, so that it starves no pool and delays no exit.

    A cancel returns at once; the thread closes the stream when its next frame arrives.
    """
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[Frame | Exception | None] = asyncio.Queue()
    left = threading.Event()

    def post(item: Frame | Exception | None) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(queue.put_nowait, item)

    def read() -> None:
        try:
            with closing(frames):
                for frame in frames:
                    if left.is_set():
                        break
                    post(frame)
        except Exception as error:
            post(error)
        finally:
            post(None)

    threading.Thread(target=read, name="model-stream", daemon=True).start()
    try:
        while item := await queue.get():
            if isinstance(item, Exception):
                raise item
            gathered.add(item[0], item[1])
            gathered.bill(item[2])
    finally:
        left.set()
