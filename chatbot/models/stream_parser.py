"""Deltas, however a server cuts or spells them, add up to clean text, reasoning, tool calls and usage."""

import asyncio
import json
import re
import secrets
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from langchain_core.messages import AIMessageChunk, ToolCallChunk, UsageMetadata
from langchain_core.messages.tool import tool_call_chunk

from chatbot.models.dialect import ATTACHED
from chatbot.models.server_errors import Cause, Fault
from chatbot.models.think_tags import Text, ThinkSplitter
from chatbot.models.usage import read_cost, read_usage
from chatbot.records import JsonObject

# Finish reasons, lower-cased. Any other means that the model had said all that it meant to.
BLOCKED = re.compile(
    r"filter|sensitive|safety|refus|recitation|block|prohibit|moderat|guardrail|toxic|spii|policy|censor|violat"
)
AT_LIMIT = re.compile(r"length|max.*tokens|limit|context|truncat|continuation|pause")
BROKEN = re.compile(
    r"error|abort|insufficient|resource|time.?out|cancel|interrupt|fail|malformed|unexpected|incomplete"
    r"|overload|repetition|missing|too_many|^other$"
)
# Fields of a message that must go back with its tool calls. On a call itself, every unknown field does.
SIGNED = re.compile(r"reasoning_(details|opaque|items)|thinking_blocks|extra_content|signature|encrypted")
PLAIN = frozenset({"role", "content", "reasoning_content", "reasoning", "refusal", "tool_calls"})
CALL_FIELDS, FUNCTION_FIELDS = ("index", "id", "type", "function"), ("name", "arguments")
BLOCK_TEXTS = ("text", "summary", "thinking")


@dataclass
class _Call:
    index: int
    id: str = ""
    name: str = ""
    arguments: Text = field(default_factory=Text)
    sent: int = 0  # characters of the arguments
    attached: JsonObject = field(default_factory=dict)


class StreamParser:
    """What has arrived since the last chunk. `add` runs per delta, so it does as little as it can."""

    def __init__(self, splitter: ThinkSplitter | None = None) -> None:
        self.heard = asyncio.Event()  # any sign of life
        self.answered = False
        self.finish: str | None = None
        self.fault: Fault | None = None  # named by the finish reason; it waits, since the bill may follow
        self.usage: UsageMetadata | None = None
        self.cost: tuple[Decimal, str] | None = None
        self.model_name: str | None = None  # LangChain's usage callback books usage under it
        self._splitter = splitter or ThinkSplitter()
        self._figures: JsonObject = {}
        self._signed: JsonObject = {}
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._ids: set[str] = set()

    def add(self, delta: JsonObject, finish: str | None = None) -> None:
        reasoning = delta.get("reasoning_content") or delta.get("reasoning")
        text = delta.get("content") or delta.get("refusal")
        calls = delta.get("tool_calls")
        if not PLAIN.issuperset(delta):
            thought = self._keep_signed(delta)
            reasoning = reasoning or thought
        if reasoning and isinstance(reasoning, str):
            self._splitter.add_reasoning(reasoning)
        if text:
            self._add_content(text)
        for call in calls or ():
            self._add_call(call)
        if reasoning or text or calls:
            self.answered = True
            self.usage = None  # figures from before this output do not cover it
            self.heard.set()
        if finish and finish != "null":
            self._end(str(finish).lower())

    def bill(self, figures: Any) -> None:
        """Keep the server's usage and cost, if they can be true. Some send them in parts."""
        if not isinstance(figures, dict):
            return
        self.cost = read_cost(figures) or self.cost
        self._figures |= {name: value for name, value in figures.items() if value}
        if usage := read_usage(figures | self._figures, self.answered):
            self.usage = usage

    def take(self, last: bool = False) -> AIMessageChunk | None:
        """One chunk of all that waits. Only the last has the bill and the finish reason."""
        self.heard.clear()
        splitter = self._splitter
        if last:
            splitter.end(whole=self.finish not in (None, "length"))
        extra: JsonObject = {"reasoning_content": splitter.reasoning.take(last), "revised": splitter.revised}
        splitter.revised = False
        fields: JsonObject = {
            "content": splitter.text.take(last),
            "tool_call_chunks": [chunk for call in self._calls if (chunk := self._take_call(call, last))],
        }
        if last:
            extra[ATTACHED] = self._attached()
            about = {"finish_reason": self.finish, "model_name": self.usage and self.model_name}
            if self.cost:
                about |= {"cost": f"{self.cost[0]:f}", "currency": self.cost[1]}
            fields |= {"usage_metadata": self.usage, "response_metadata": _filled(about)}
            fields["chunk_position"] = "last" if self.finish else None
        fields = _filled(fields | {"additional_kwargs": _filled(extra)})
        return AIMessageChunk(content=fields.pop("content", ""), **fields) if fields else None

    def _end(self, reason: str) -> None:
        if BLOCKED.search(reason):
            self.fault = Fault(Cause.MODERATION, reason)
        elif AT_LIMIT.search(reason):
            self.finish = "length"
        elif BROKEN.search(reason):
            self.fault = Fault(Cause.SERVER, reason)
        elif self.finish != "length":
            self.finish = reason
        if self.fault:
            self.answered, self.finish = True, None
        self.heard.set()

    def _add_content(self, content: Any, as_reasoning: bool = False) -> None:
        if isinstance(content, str):
            if content:
                (self._splitter.add_reasoning if as_reasoning else self._splitter.add)(content)
        elif isinstance(content, list):
            for part in content:
                self._add_content(part, as_reasoning)
        elif isinstance(content, dict):
            thought = content.get("thinking") or content.get("reasoning")
            is_thought = thought or content.get("type") in ("thinking", "reasoning") or content.get("thought")
            said = thought or content.get("text") or content.get("refusal") or ""
            self._add_content(said, as_reasoning or bool(is_thought))
        else:
            raise Fault(Cause.NOT_A_STREAM, content)

    def _keep_signed(self, delta: JsonObject) -> str:
        """Gives any reasoning that these fields hold."""
        thought = delta.get("thinking") or delta.get("reasoning_text") or ""
        for name, value in delta.items():
            if value and SIGNED.search(name):
                if isinstance(value, list) and isinstance(self._signed.setdefault(name, []), list):
                    for block in value:
                        thought = thought or _text_of(block)
                        _add_block(self._signed[name], block)
                else:
                    self._signed[name] = value
        return thought

    def _attached(self) -> dict[int, JsonObject]:
        named = [call for call in self._calls if call.name]
        if named and self._signed:
            named[0].attached["message"] = self._signed
        return {call.index: call.attached for call in named if call.attached}

    def _add_call(self, part: dict[str, Any]) -> None:
        function = part.get("function") or {}
        call_id, name = str(part.get("id") or ""), str(function.get("name") or "")
        call = self._by_index.get(part.get("index"))
        # Some servers give every call the same index, or none: there a name with a new id starts a call.
        if call is None or (name and call_id and call.id and call_id != call.id):
            call = self._by_index[part.get("index")] = _Call(len(self._calls))
            self._calls.append(call)
        call.id = call.id or call_id
        for place, given, known in (("call", part, CALL_FIELDS), ("function", function, FUNCTION_FIELDS)):
            if more := {key: value for key, value in given.items() if key not in known and value is not None}:
                call.attached[place] = call.attached.get(place, {}) | more
        if name != call.name:
            call.name += name
        if arguments := function.get("arguments"):
            is_text = isinstance(arguments, str)
            call.arguments.append(arguments if is_text else json.dumps(arguments, ensure_ascii=False))

    def _take_call(self, call: _Call, last: bool) -> ToolCallChunk | None:
        # A chain adds its chunks up, and parses all the arguments again at each. Long ones therefore go on
        # in growing steps, which keeps that work linear.
        waiting = sum(map(len, call.arguments))
        if not last and (not call.name or (call.sent > 1000 and waiting * 4 < call.sent)):
            return None
        arguments = call.arguments.take(last) or ("{}" if last and not call.sent else "")
        if not arguments:
            return None
        name = call_id = None
        if not call.sent:
            name, call_id = Text([call.name]).take(True), call.id
            if not call_id or not call_id.isascii() or call_id in self._ids:
                call_id = f"call_{secrets.token_hex(12)}"
            self._ids.add(call_id)
        call.sent += len(arguments)
        return tool_call_chunk(name=name, args=arguments, id=call_id, index=call.index)


def _filled(fields: JsonObject) -> JsonObject:
    return {name: value for name, value in fields.items() if value}


def _text_of(block: Any) -> str:
    texts = map(block.get, BLOCK_TEXTS) if isinstance(block, dict) else ()
    return next((text for text in texts if isinstance(text, str)), "")


def _add_block(blocks: list[Any], block: Any) -> None:
    """A block of reasoning streams in pieces, and its signature holds only for the whole."""
    last = blocks[-1] if blocks else None
    if (
        isinstance(last, dict)
        and isinstance(block, dict)
        and all(last.get(key) == block.get(key) for key in ("type", "index"))
        and not (last.get("signature") or last.get("data"))
    ):
        joined = {key: _text_of(last) + _text_of(block) for key in BLOCK_TEXTS if key in last}
        last |= _filled(block) | joined
    else:
        blocks.append(block)
