"""One request and its streamed answer, through LangChain."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from chatbot.models.cancellation import read_calls
from chatbot.models.dialect import ATTACHED
from chatbot.records import JsonObject, PromptInput
from chatbot.tokens.counter import Counter, RunningCount

if TYPE_CHECKING:
    from langchain_core.messages import UsageMetadata
    from langchain_core.runnables import Runnable

MAX_CALLS_PER_ROUND = 32


@dataclass(slots=True)
class ToolCall:
    """A tool call as the model wrote it."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    attached: JsonObject | None = None


class CallOutput:
    """What a call has produced so far."""

    def __init__(self, counter: Counter) -> None:
        self.content = ""
        self.reasoning = ""
        self.usage: UsageMetadata | None = None
        self.reported_cost: tuple[Decimal, str] | None = None  # with its currency, where the server says
        self.sent = False  # a server has the request, and has not refused it
        self.finish: str | None = None
        self._counter = counter
        self._requested: dict[int, ToolCall] = {}
        self._counts = RunningCount(counter), RunningCount(counter), RunningCount(counter)

    @property
    def content_tokens(self) -> int:
        return self._counts[0].tokens

    @property
    def reasoning_tokens(self) -> int:
        return self._counts[1].tokens

    @property
    def tokens(self) -> int:
        return sum(count.tokens for count in self._counts)

    @property
    def thought(self) -> bool:
        """Some of the output went on reasoning, shown or hidden."""
        billed = self.usage["output_tokens"] if self.usage else 0
        details = self.usage.get("output_token_details", {}) if self.usage else {}
        return bool(self.reasoning or details.get("reasoning")) or billed > 2 * self.tokens + 16

    @property
    def requested(self) -> list[ToolCall]:
        return [each for each in self._requested.values() if each.name][:MAX_CALLS_PER_ROUND]

    def add(self, chunk: Any) -> None:
        if chunk.additional_kwargs.get("revised"):  # it holds all the text and reasoning again
            self.content = self.reasoning = ""
            self._counts = RunningCount(self._counter), RunningCount(self._counter), self._counts[2]
        if text := str(chunk.text):
            self.content += text
            self._counts[0].add(text)
        if thought := chunk.additional_kwargs.get("reasoning_content"):
            self.reasoning += thought
            self._counts[1].add(thought)
        for part in getattr(chunk, "tool_call_chunks", ()):
            requested = self._requested.setdefault(
                len(self._requested) if part["index"] is None else part["index"], ToolCall()
            )
            requested.id, requested.name = (
                requested.id or part["id"] or "",
                requested.name or part["name"] or "",
            )
            requested.arguments += part["args"] or ""
            self._counts[2].add((part["name"] or "") + (part["args"] or ""))
        for index, attached in chunk.additional_kwargs.get(ATTACHED, {}).items():
            self._requested[index].attached = attached
        self.usage = chunk.usage_metadata or self.usage
        if cost := chunk.response_metadata.get("cost"):
            self.reported_cost = Decimal(cost), chunk.response_metadata["currency"]
        self.finish = chunk.response_metadata.get("finish_reason") or self.finish

    def final_tokens(self) -> int:
        calls = [_openai_call(each.id, each.name, each.arguments) for each in self._requested.values()]
        return self._counter.reply(self.content, self.reasoning, calls or None)

    def tool_calls(self, call_id: int) -> list[JsonObject]:
        """The calls in a form that servers take back: distinct ids, and arguments that are JSON."""
        calls: dict[str, JsonObject] = {}
        for index, each in enumerate(self.requested):
            key = each.id if each.id and each.id not in calls else f"call_{call_id}_{index}"
            sound = each.arguments and parse_arguments(each.arguments) is not None
            calls[key] = _openai_call(key, each.name, each.arguments if sound else "{}")
            if each.attached:
                calls[key][ATTACHED] = each.attached
        return list(calls.values())


def _openai_call(key: str, name: str, arguments: str) -> JsonObject:
    return {"id": key, "type": "function", "function": {"name": name, "arguments": arguments}}


def parse_arguments(arguments: str) -> JsonObject | None:
    try:
        given = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return None
    return given if isinstance(given, dict) else None


async def stream_call(
    model: "Runnable[Any, Any]", prompt: PromptInput, output: CallOutput, progress: Callable[[], None]
) -> None:
    from chatbot.models.prompt_template import template_for

    async def read() -> None:
        template, values = template_for(prompt)
        async for chunk in (template | model).astream(values):
            before = output.content, output.reasoning, output.tokens
            output.add(chunk)
            if before != (output.content, output.reasoning, output.tokens):
                progress()

    await read_calls(read(), lambda sent: setattr(output, "sent", sent))
