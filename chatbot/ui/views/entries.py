"""The parts that the Chatbot's messages are made of."""

from html import escape
from typing import Any

Entry = dict[str, Any]


def entry(role: str, pieces: list[str]) -> Entry:
    return {"role": role, "content": [{"type": "text", "text": piece} for piece in pieces]}


def fold(title: str, body: str) -> Entry:
    return entry("assistant", [body]) | {"metadata": {"title": title, "status": "done"}}


def mark(html: str) -> Entry:
    """A quiet line between messages."""
    return entry("assistant", [f'<div class="mc-mark">{html}</div>'])


def link(label: str, action: str, value: int = 0) -> str:
    return f'<button class="mc-link {does(action, value)}">{escape(label)}</button>'


def does(action: str, value: int) -> str:
    """As a class, since the Chatbot strips data attributes."""
    return f"mc-do-{action}-{value}"
