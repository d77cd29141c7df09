"""One request and its streamed answer, through LangChain."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from chatbot.models.scope import read_calls
from chatbot.records import Wire
from chatbot.tokens.counting import Counter, Tally
from chatbot.tools import MAX_CALLS_PER_ROUND, parse_arguments

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage, UsageMetadata
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.runnables import Runnable


@dataclass(slots=True)
class Asked:
    """A tool call as the model wrote it."""

    id: str = ""
    name: str = ""
    arguments: str = ""


class Output:
    """What a call has produced so far."""

    def __init__(self, counter: Counter) -> None:
        self.content = ""
        self.reasoning = ""
        self.usage: UsageMetadata | None = None
        self.finish: str | None = None
        self._counter = counter
        self._asked: dict[int, Asked] = {}
        self._tallies = Tally(counter), Tally(counter), Tally(counter)

    @property
    def content_tokens(self) -> int:
        return self._tallies[0].tokens

    @property
    def reasoning_tokens(self) -> int:
        return self._tallies[1].tokens

    @property
    def tokens(self) -> int:
        return sum(tally.tokens for tally in self._tallies)

    @property
    def asked(self) -> list[Asked]:
        return [each for each in self._asked.values() if each.name][:MAX_CALLS_PER_ROUND]

    def add(self, chunk: Any) -> None:
        if text := str(chunk.text):
            self.content += text
            self._tallies[0].add(text)
        if thought := chunk.additional_kwargs.get("reasoning_content"):
            self.reasoning += thought
            self._tallies[1].add(thought)
        for part in getattr(chunk, "tool_call_chunks", ()):
            asked = self._asked.setdefault(
                len(self._asked) if part["index"] is None else part["index"], Asked()
            )
            asked.id, asked.name = asked.id or part["id"] or "", asked.name or part["name"] or ""
            asked.arguments += part["args"] or ""
            self._tallies[2].add((part["name"] or "") + (part["args"] or ""))
        self.usage = chunk.usage_metadata or self.usage
        self.finish = chunk.response_metadata.get("finish_reason") or self.finish

    def final_tokens(self) -> int:
        calls = [_wire_call(each.id, each.name, each.arguments) for each in self._asked.values()]
        return self._counter.reply(self.content, self.reasoning, calls or None)

    def tool_calls(self, call_id: int) -> list[Wire]:
        """The calls in a form that servers take back: distinct ids, and arguments that are JSON."""
        calls: dict[str, Wire] = {}
        for index, each in enumerate(self.asked):
            key = each.id if each.id and each.id not in calls else f"call_{call_id}_{index}"
            sound = each.arguments and parse_arguments(each.arguments) is not None
            calls[key] = _wire_call(key, each.name, each.arguments if sound else "{}")
        return list(calls.values())


def _wire_call(key: str, name: str, arguments: str) -> Wire:
    return {"id": key, "type": "function", "function": {"name": name, "arguments": arguments}}


@cache
def _template() -> "ChatPromptTemplate":
    from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder

    return ChatPromptTemplate([MessagesPlaceholder(slot) for slot in ("system", "history", "latest")])


def _slots(wire: list[Wire]) -> dict[str, list["BaseMessage"]]:
    from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

    def convert(message: Wire) -> "BaseMessage":
        role, content = message["role"], message["content"]
        if role == "tool":
            return ToolMessage(content, tool_call_id=message["tool_call_id"])
        if calls := message.get("tool_calls"):
            return AIMessage(content, additional_kwargs={"tool_calls": calls})
        return {"system": SystemMessage, "user": HumanMessage, "assistant": AIMessage}[role](content)

    converted = [convert(message) for message in wire]
    start = int(wire[0]["role"] == "system")
    return {"system": converted[:start], "history": converted[start:-1], "latest": converted[-1:]}


async def exchange(
    model: "Runnable[Any, Any]", wire: list[Wire], output: Output, progress: Callable[[], None]
) -> None:
    async def read() -> None:
        async for chunk in (_template() | model).astream(_slots(wire)):
            before = output.content, output.reasoning, output.tokens
            output.add(chunk)
            if before != (output.content, output.reasoning, output.tokens):
                progress()

    await read_calls(read())
