"""The built-in model, run in this process by mistralrs."""

import atexit
import json
import os
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import Field

from chatbot.errors import ChatError
from chatbot.models.base import Delta, StreamingModel, read_blocking
from chatbot.models.request_body import CallOptions, to_openai
from chatbot.models.server_errors import Cause, Fault, refusal
from chatbot.models.stream_parser import StreamParser
from chatbot.records import ChatMessage, JsonObject

# Under the engine's own sampling, a small model writes nonsense.
TEMPERATURE, TOP_K, TOP_P = 0.6, 20, 0.8
CALL_TAG = "<tool_call>"


def engine() -> Any:
    os.environ.setdefault("RUST_LOG", "error")  # it would print a dozen lines at start, and more per call
    try:
        import mistralrs
    except ImportError:
        raise ChatError("models.no_engine") from None
    return mistralrs


@contextmanager
def _in_engine() -> Iterator[threading.Event]:
    """Exit waits for this block, since a thread that leaves the engine as Python ends aborts the process."""
    exiting, left = threading.Event(), threading.Event()

    def wait() -> None:
        exiting.set()
        left.wait()

    atexit.register(wait)
    try:
        yield exiting
    finally:
        atexit.unregister(wait)
        left.set()


def load_runner(folder: Path) -> Any:
    # Each cached prefix holds a whole conversation's attention state, so few are kept.
    which = engine().Which.Plain(model_id=str(folder))
    with _in_engine():
        return engine().Runner(which, max_seqs=1, prefix_cache_n=2, token_source="none")


def plain(message: ChatMessage) -> dict[str, str]:
    """The engine drops a message's calls, so they are written out as Qwen writes them."""
    functions = [call["function"] for call in message.get("tool_calls", ())]
    calls = [
        f'<tool_call>\n{{"name": "{function["name"]}", "arguments": {function["arguments"]}}}\n</tool_call>'
        for function in functions
    ]
    content = "\n".join(filter(None, [message["content"], *calls]))
    return {"role": message["role"], "content": content.encode(errors="replace").decode()}


class MistralrsModel(StreamingModel):
    runner: Any = Field(exclude=True, repr=False)

    @property
    def _llm_type(self) -> str:
        return "mistralrs"

    def body(self, messages: list[BaseMessage], options: CallOptions) -> JsonObject:
        body = {"model": self.model_name, **_fields(messages, options), "tools": options.tools or None}
        return {name: value for name, value in body.items() if value is not None}

    async def _call(self, messages: list[BaseMessage], options: CallOptions, parser: StreamParser) -> None:
        deltas = self._deltas(messages, options)
        await read_blocking(_without_tags(deltas) if options.tools else deltas, parser)

    def _deltas(self, messages: list[BaseMessage], options: CallOptions) -> Generator[Delta, None, None]:
        choice = engine().ToolChoice.NoTools if options.tool_choice == "none" else engine().ToolChoice.Auto
        request = engine().ChatCompletionRequest(
            model="default",
            **_fields(messages, options),
            tool_schemas=[json.dumps(tool) for tool in options.tools] if options.tools else None,
            tool_choice=choice if options.tools else None,
        )
        try:
            with _in_engine() as exiting:
                # Dropping this iterator is what stops the engine.
                for chunk in self.runner.send_chat_completion_request(request):
                    if exiting.is_set():
                        break
                    yield _delta(chunk)
        except ValueError as error:
            fault = refusal(400, str(error))
            raise fault if fault.cause == Cause.TOO_LONG else Fault(Cause.FAILED, error) from None


def _fields(messages: list[BaseMessage], options: CallOptions) -> JsonObject:
    return {
        "messages": [plain(to_openai(message)) for message in messages],
        "stream": True,
        "max_tokens": options.most_output,
        "temperature": TEMPERATURE if options.temperature is None else options.temperature,
        "top_k": TOP_K,
        "top_p": TOP_P,
        "stop_seqs": options.stop,
        "enable_thinking": options.thinking_budget > 0,
    }


def _without_tags(deltas: Generator[Delta, None, None]) -> Generator[Delta, None, None]:
    """The engine lets a call's opening tag out as text. It is held back, and dropped if a call follows."""
    held = ""
    with closing(deltas):
        for delta, finish, usage in deltas:
            text, held = held + (delta["content"] or ""), ""
            start = text.find(CALL_TAG)
            if start < 0 and CALL_TAG.startswith(text[text.rfind("<") :]):
                start = text.rfind("<")
            if start >= 0 and (delta["tool_calls"] or not finish):
                text, held = text[:start], "" if delta["tool_calls"] else text[start:]
            yield {**delta, "content": text}, finish, usage


def _delta(chunk: Any) -> Delta:
    choice, usage = chunk.choices[0], chunk.usage
    calls = [
        {
            "index": c.index,
            "id": c.id,
            "function": {"name": c.function.name, "arguments": c.function.arguments},
        }
        for c in choice.delta.tool_calls or ()
    ]
    delta = {
        "content": choice.delta.content,
        "reasoning": choice.delta.reasoning_content,
        "tool_calls": calls,
    }
    figures = usage and {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
    return delta, choice.finish_reason, figures
