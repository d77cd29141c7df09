"""What the page shows of tool calls."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from chatbot.locales import Language
from chatbot.models.call import parse_arguments
from chatbot.records import JsonObject, Message
from chatbot.sessions.snapshot import Snapshot
from chatbot.turns.approval import is_asking, outcome
from chatbot.ui.markdown.render import plain
from chatbot.ui.views.entries import Entry, fold
from chatbot.ui.views.templates import text


@dataclass(frozen=True, slots=True)
class AskedCall:
    result_id: int
    name: str
    server: str
    arguments: str
    outcome: str | None


def tool_results(message: Message, shown: list[Message]) -> list[Message | None]:
    """One for each of the message's calls. The folds are drawn again when these change."""
    if not message.tool_calls:
        return []
    # An id is unique only within its round, whose results come straight after it.
    last = message.position + len(message.tool_calls)
    results = {m.tool_call_id: m for m in shown if message.position < m.position <= last}
    return [results.get(call["id"]) for call in message.tool_calls]


def tool_folds(message: Message, results: list[Message | None], language: Language) -> Iterator[Entry]:
    for call, result in zip(message.tool_calls or (), results, strict=True):
        title = text(language, "tools.call", name=f"`{_name(call)}`")
        if state := result and _state(result):
            title += f' <span class="mc-call-{state}">· {text(language, f"tools.{state}")}</span>'
        said = result.content if result and result.status != "running" else "…"
        yield fold(title, plain(f"{call['function']['arguments']}\n→ {said}"))


def asked_calls(now: Snapshot) -> list[AskedCall]:
    """Answered ones stay until all are, so that no button moves under a second click."""
    if not (now.running and now.messages and now.messages[-1].role == "tool"):
        return []
    reply = next((m for m in reversed(now.messages) if m.tool_calls), None)
    results = tool_results(reply, now.messages) if reply else []
    if reply is None or not any(result and is_asking(result) for result in results):
        return []
    return [
        AskedCall(result.id, _name(call), result.notes["server"], _arguments(call), outcome(result))
        for call, result in zip(reply.tool_calls or (), results, strict=True)
        if result and result.notes and outcome(result) not in (None, "failed")
    ]


def _name(call: JsonObject) -> str:
    return re.sub(r"[^\w.-]", "?", call["function"]["name"][:64])


def _state(result: Message) -> str | None:
    if result.status == "running":
        return "asking" if is_asking(result) else None
    if result.status == "cut":
        return "stopped"
    return outcome(result) if outcome(result) in ("declined", "failed") else None


def _arguments(call: JsonObject) -> str:
    """All that the tool will get, with the characters that hide or reorder text spelled out."""
    shown = json.dumps(parse_arguments(call["function"]["arguments"]), ensure_ascii=False, indent=2)
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in shown)
