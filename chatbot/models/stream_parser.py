"""Deltas, however a server cuts or spells them, add up to clean text, reasoning, tool calls and usage."""

import asyncio
import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessageChunk, ToolCallChunk, UsageMetadata
from langchain_core.messages.tool import tool_call_chunk

from chatbot.models.server_errors import Cause, Fault

THINK, END_THINK = "<think>", "</think>"
MAX_TOKENS = 2**31 - 1  # a larger figure is a server's bug, and fits no integer column


class Text(list[str]):
    """Pieces that wait to be sent on."""

    def take(self, last: bool) -> str:
        text = "".join(self)
        self.clear()
        if text.isascii():
            return text
        if not last and "\ud800" <= text[-1] <= "\udbff":  # half of an emoji; the rest may follow
            self.append(text[-1])
            text = text[:-1]
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@dataclass
class _Call:
    index: int
    id: str = ""
    name: str = ""
    arguments: Text = field(default_factory=Text)
    sent: int = 0  # characters of the arguments


class StreamParser:
    """What has arrived since the last chunk. `add` runs per delta, so it does as little as it can."""

    def __init__(self) -> None:
        self.heard = asyncio.Event()
        self.answered = False
        self.finish: str | None = None
        self.usage: UsageMetadata | None = None
        self._text, self._reasoning = Text(), Text()
        self._phase = "opening"  # then "thinking" and "closing" if there are tags, then "text"
        self._held = ""  # may be the start of a tag
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._ids: set[str] = set()

    def add(self, delta: dict[str, Any], finish: str | None = None) -> None:
        reasoning = delta.get("reasoning_content") or delta.get("reasoning")
        text = delta.get("content") or delta.get("refusal")
        calls = delta.get("tool_calls")
        if reasoning and isinstance(reasoning, str):
            self._reasoning.append(reasoning)
        if text:
            if isinstance(text, list):
                text = "".join(part.get("text", "") for part in text)
            if not isinstance(text, str):
                raise Fault(Cause.NOT_A_STREAM, delta)
            if self._phase == "text":
                self._text.append(text)
            else:
                self._split(self._held + text)
        for call in calls or ():
            self._add_call(call)
        if reasoning or text or calls:
            self.answered = True
            self.usage = None  # figures from before this output do not cover it
            self.heard.set()
        if finish and finish != "null":
            if finish in ("content_filter", "error", "abort"):
                self.answered = True
                raise Fault(Cause.MODERATION if finish == "content_filter" else Cause.SERVER, finish)
            self.finish = str(finish)

    def bill(self, figures: Any) -> None:
        """Keep the server's usage, in either protocol's spelling, if it can be true."""
        if not isinstance(figures, dict):
            return
        into = _figure(figures, "prompt_tokens", "input_tokens")
        out = _figure(figures, "completion_tokens", "output_tokens")
        if not into or out is None or (self.answered and not out):
            return
        inputs = figures.get("prompt_tokens_details") or figures.get("input_token_details")
        outputs = (
            figures.get("completion_tokens_details")
            or figures.get("output_tokens_details")
            or figures.get("output_token_details")
        )
        cached = _figure(inputs, "cached_tokens", "cache_read")
        reasoning = _figure(outputs, "reasoning_tokens", "reasoning")
        if reasoning and figures.get("total_tokens") == into + out + reasoning:
            out += reasoning  # this server counts reasoning beside the output, not in it
        self.usage = UsageMetadata(input_tokens=into, output_tokens=out, total_tokens=into + out)
        if cached is not None and cached <= into:
            self.usage["input_token_details"] = {"cache_read": cached}
        if reasoning is not None and reasoning <= out:
            self.usage["output_token_details"] = {"reasoning": reasoning}

    def take(self, last: bool = False) -> AIMessageChunk | None:
        """One chunk of all that waits. Only the last has usage and the finish reason."""
        self.heard.clear()
        if last:
            (self._reasoning if self._phase == "thinking" else self._text).append(self._held)
        fields: dict[str, Any] = {}
        if reasoning := self._reasoning.take(last):
            fields["additional_kwargs"] = {"reasoning_content": reasoning}
        if calls := [chunk for call in self._calls if (chunk := self._take_call(call, last))]:
            fields["tool_call_chunks"] = calls
        if last and self.usage:
            fields["usage_metadata"] = self.usage
        if last and self.finish:
            fields.update(response_metadata={"finish_reason": self.finish}, chunk_position="last")
        text = self._text.take(last)
        return AIMessageChunk(content=text, **fields) if text or fields else None

    def _split(self, text: str) -> None:
        """Move a leading <think> block to the reasoning."""
        self._held = ""
        if self._phase == "opening":
            start = text.lstrip()
            if start.startswith(THINK):
                self._phase, text = "thinking", start.removeprefix(THINK)
            elif THINK.startswith(start) and len(text) < 64:
                self._held = text
            else:
                self._phase = "text"
                self._text.append(text)
        if self._phase == "thinking":
            thought, tag, text = text.partition(END_THINK)
            if tag:
                self._phase = "closing"
            elif (cut := thought.rfind("<")) >= 0 and END_THINK.startswith(thought[cut:]):
                thought, self._held = thought[:cut], thought[cut:]
            self._reasoning.append(thought)
        if self._phase == "closing" and (text := text.lstrip("\n")):
            self._phase = "text"
            self._text.append(text)

    def _add_call(self, part: dict[str, Any]) -> None:
        function = part.get("function") or {}
        call_id, name = str(part.get("id") or ""), str(function.get("name") or "")
        call = self._by_index.get(part.get("index"))
        # Some servers give every call the same index, or none: there a name with a new id starts a call.
        if call is None or (name and call_id and call.id and call_id != call.id):
            call = self._by_index[part.get("index")] = _Call(len(self._calls))
            self._calls.append(call)
        call.id = call.id or call_id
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


def _figure(figures: Any, *names: str) -> int | None:
    values = (figures.get(name) for name in names) if isinstance(figures, dict) else ()
    return next((value for value in values if type(value) is int and 0 <= value <= MAX_TOKENS), None)
