"""What the chat shows of tool calls."""

import re
from collections.abc import Iterator

from chatbot.locales import Language
from chatbot.records import Message
from chatbot.ui.markdown.render import plain
from chatbot.ui.views.entries import Entry, fold
from chatbot.ui.views.templates import text


def tool_results(message: Message, shown: list[Message]) -> list[Message | None]:
    """One for each of the message's calls. The folds are drawn again when these change."""
    if not message.tool_calls:
        return []
    results = {m.tool_call_id: m for m in shown if m.role == "tool" and m.turn == message.turn}
    return [results.get(call["id"]) for call in message.tool_calls]


def tool_folds(message: Message, results: list[Message | None], language: Language) -> Iterator[Entry]:
    for call, answer in zip(message.tool_calls or (), results, strict=True):
        name = re.sub(r"[^\w.-]", "?", call["function"]["name"][:64])
        result = answer.content if answer and answer.status != "running" else "…"
        title = text(language, "tool", name=f"`{name}`")
        yield fold(title, plain(f"{call['function']['arguments']}\n→ {result}"))
