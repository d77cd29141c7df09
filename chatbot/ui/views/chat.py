"""A snapshot as the Chatbot's messages. Only our own elements get past `to_safe_markdown`."""

import threading
from collections.abc import Iterator
from html import escape
from itertools import groupby

from cachetools import LRUCache

from chatbot.locales import Language, say_notice
from chatbot.records import Message
from chatbot.sessions.snapshot import Snapshot
from chatbot.ui.markdown import StreamingMarkdown
from chatbot.ui.markdown.render import plain
from chatbot.ui.views.entries import Entry, does, entry, fold, link, mark
from chatbot.ui.views.files import file_pieces
from chatbot.ui.views.memory import markers, memory_notes
from chatbot.ui.views.templates import text, without_maker
from chatbot.ui.views.tools import tool_folds, tool_results

CACHE_CHARS = 8_000_000  # what some 800 pages show
SLOW_CHARS = 20_000


class PieceCache:
    """Parsed messages, shared by all tabs."""

    def __init__(self) -> None:
        self._held: LRUCache[tuple[str, bool], list[str]] = LRUCache(
            CACHE_CHARS, lambda pieces: min(CACHE_CHARS, 200 + sum(map(len, pieces)))
        )
        self._lock = threading.Lock()

    def __contains__(self, key: tuple[str, bool]) -> bool:
        return key in self._held

    def of(self, source: str, typed: bool, blocks: StreamingMarkdown | None = None) -> list[str]:
        with self._lock:
            pieces = self._held.get((source, typed))
        if pieces is None:
            pieces = (blocks or StreamingMarkdown(typed)).finished(source)
            with self._lock:
                self._held[source, typed] = pieces
        return pieces


class ChatView:
    """Draws one event's frames; from one to the next, only the running reply is drawn again."""

    def __init__(self, pieces: PieceCache, language: Language) -> None:
        self._pieces = pieces
        self._language = language
        self._drawn: dict[int, tuple[Message, object, list[Entry]]] = {}
        self._growing = {"content": StreamingMarkdown(), "reasoning": StreamingMarkdown()}

    def is_slow(self, now: Snapshot) -> bool:
        new = (m for m in now.messages if m.id not in self._drawn)
        keys = ((part, m.role == "user") for m in new for part in (m.content, m.reasoning))
        return sum(len(key[0]) for key in keys if key not in self._pieces) > SLOW_CHARS

    def of(self, now: Snapshot) -> list[Entry]:
        shown = now.messages
        entries: list[Entry] = []
        if shown and shown[0].position > 1:
            entries.append(mark(link(self._text("earlier"), "earlier")))
        last = shown[-1].position if shown else 0
        placed = markers(now, self._language)
        question = next((m for m in reversed(shown) if m.role == "user"), None)
        for _, group in groupby(shown, lambda message: message.turn):
            turn = list(group)
            closes = question if turn[-1].position == last and not now.running else None
            for message in turn:
                entries += self._message(message, now, closes if message is turn[-1] else None)
                if message is turn[-1] and (closes or message.position != last):
                    entries += self._ending(turn, closes)
                entries += placed.get(message.position, ())
        if now.running and not (shown and shown[-1].role == "assistant" and shown[-1].content):
            entries.append(entry("assistant", ['<div class="mc-typing"><i></i><i></i><i></i></div>']))
        if now.undone and not now.running:
            entries.append(mark(link(self._text("redo"), "switch", now.undone)))
        return entries

    def _message(self, message: Message, now: Snapshot, closes: Message | None) -> list[Entry]:
        answers = tool_results(message, now.messages)
        key = closes and closes.id, now.versions.get(message.id), answers
        drawn = self._drawn.get(message.id)
        if drawn is None or drawn[:2] != (message, key):
            entries = list(self._entries(message, now, answers, closes))
            drawn = self._drawn[message.id] = message, key, entries
        return drawn[2]

    def _entries(
        self, message: Message, now: Snapshot, answers: list[Message | None], closes: Message | None
    ) -> Iterator[Entry]:
        if message.role == "tool":
            return
        yield from memory_notes(message, self._language)
        if message.reasoning:
            thinking = message.status == "running" and not message.content
            yield fold(
                self._text("thinking_now" if thinking else "reasoning"),
                "\n\n".join(self._safe(message, "reasoning")),
            )
        pieces = [*file_pieces(message, self._language), *self._safe(message, "content")]
        if message.status != "running" and not message.tool_calls:
            pieces = [*pieces[:-1], "\n\n".join([*pieces[-1:], self._footer(message, now, closes)])]
        if pieces:
            yield entry(message.role, pieces)
        yield from tool_folds(message, answers, self._language)

    def _ending(self, turn: list[Message], closes: Message | None) -> Iterator[Entry]:
        """What there is to say below a turn. Only the latest turn's notices stand out."""
        last = turn[-1]
        stored = (notice for message in turn for notice in (message.notes or {}).get("notices", ()))
        said = dict.fromkeys(filter(None, (say_notice(notice, self._language) for notice in stored)))
        kind = "mc-notice" if closes else "mc-note"
        parts = [f'<div class="{kind}">{plain(sentence)}</div>' for sentence in said]
        if said and closes and last.status in ("failed", "cut"):
            parts.append(f"<div>{link(self._text('try_again'), 'retry', closes.id)}</div>")
        if last.role == "tool" or last.tool_calls:
            status = f'<span class="mc-status">{self._text("status_unanswered")}</span>'
            parts.append(f'<div class="mc-actions">{status}{self._closing(closes)}</div>')
        if parts:
            yield entry("assistant", [f'<div class="mc-ending">{"".join(parts)}</div>'])

    def _safe(self, message: Message, part: str) -> list[str]:
        source = getattr(message, part)
        if message.status == "running":
            return self._growing[part].of(source)
        typed = message.role == "user"
        grew = message.id in self._drawn and not typed
        return self._pieces.of(source, typed, self._growing[part] if grew else None)

    def _footer(self, message: Message, now: Snapshot, closes: Message | None) -> str:
        items = []
        if message.status != "done":
            # A notice may name another cause than the reply limit.
            explained = message.status == "length" and (message.notes or {}).get("notices")
            status = self._text("status_short" if explained else f"status_{message.status}")
            items.append(f'<span class="mc-status">{status}</span>')
        if versions := now.versions.get(message.id):
            at = versions.index(message.id)
            items.append(self._button("switch", "previous_version", versions[at - 1]) if at else "")
            items.append(f'<span class="mc-version">{at + 1}/{len(versions)}</span>')
            items.append(
                self._button("switch", "next_version", versions[at + 1]) if at + 1 < len(versions) else ""
            )
        if message.content:
            items.append(self._button("copy", "copy", message.id))
            if message.sendable:
                pin = "unpin" if message.pinned else "pin"
                items.append(self._button(pin, pin, message.id))
        if message.role == "user":
            items.append(self._button("edit", "edit", message.id))
        turn = f" mc-turn-{message.turn}" if message.role == "user" else ""  # for the script to scroll by
        items.append(self._closing(closes))
        if model := (message.notes or {}).get("model"):
            items.append(f'<span class="mc-reply-model">{plain(without_maker(model))}</span>')
        return f'<div class="mc-actions{turn}">{"".join(items)}</div>'

    def _closing(self, question: Message | None) -> str:
        return (
            "".join(self._button(name, name, question.id) for name in ("retry", "undo")) if question else ""
        )

    def _button(self, action: str, name: str, value: int) -> str:
        label = escape(self._text(name))
        return f'<button class="mc-icon mc-{name} {does(action, value)}" title="{label}"></button>'

    def _text(self, name: str, /, **values: object) -> str:
        return text(self._language, name, **values)
