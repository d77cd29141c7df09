"""A snapshot as the Chatbot's messages. Only our own elements get past `to_safe_markdown`."""

import re
import threading
from collections.abc import Iterator
from html import escape
from typing import Any

from cachetools import LRUCache

from chatbot.locales import Language
from chatbot.models.prices import format_cost
from chatbot.records import Compaction, Message
from chatbot.sessions.snapshot import Snapshot
from chatbot.tokens.formatting import format_tokens
from chatbot.ui.markdown import StreamingMarkdown, to_safe_markdown
from chatbot.ui.markdown.render import plain
from chatbot.ui.views.templates import sentences, text

Entry = dict[str, Any]

CACHE_CHARS = 4_000_000
SLOW_CHARS = 20_000


class PieceCache:
    """Parsed messages, shared by all tabs."""

    def __init__(self) -> None:
        self._held: LRUCache[str, list[str]] = LRUCache(
            CACHE_CHARS, lambda pieces: min(CACHE_CHARS, 200 + sum(map(len, pieces)))
        )
        self._lock = threading.Lock()

    def __contains__(self, source: str) -> bool:
        return source in self._held

    def of(self, source: str, blocks: StreamingMarkdown | None = None) -> list[str]:
        with self._lock:
            pieces = self._held.get(source)
        if pieces is None:
            pieces = (blocks or StreamingMarkdown()).of(source)
            with self._lock:
                self._held[source] = pieces
        return pieces


class ChatView:
    """Draws one event's frames; from one to the next, only the running reply is drawn again."""

    def __init__(self, pieces: PieceCache, language: Language, free: bool = False) -> None:
        self._pieces = pieces
        self._unpriced = "free" if free else "price_unknown"
        self._language = language
        self._drawn: dict[int, tuple[Message, object, list[Entry]]] = {}
        self._growing = {"content": StreamingMarkdown(), "reasoning": StreamingMarkdown()}

    def is_slow(self, now: Snapshot) -> bool:
        texts = (part for m in now.messages if m.id not in self._drawn for part in (m.content, m.reasoning))
        return sum(len(part) for part in texts if part not in self._pieces) > SLOW_CHARS

    def of(self, now: Snapshot) -> list[Entry]:
        shown = now.messages
        entries: list[Entry] = []
        if shown and shown[0].position > 1:
            entries.append(_entry("assistant", [self._link("earlier", "earlier")]))
        last = shown[-1].position if shown else 0
        marks = [made for made in now.compactions if shown and made.at_position >= shown[0].position]
        results = {(m.turn, m.tool_call_id): m for m in shown if m.role == "tool"}
        question = next((m for m in reversed(shown) if m.role == "user"), None)
        for message in shown:
            closes = question if message.position == last and not now.running else None
            entries += self._message(message, now, results, closes)
            here = (made for made in marks if min(made.at_position, last) == message.position)
            entries += [self._marker(made) for made in here]
        if now.running and not (shown and shown[-1].role == "assistant" and shown[-1].content):
            entries.append(_entry("assistant", ['<div class="mc-typing"><i></i><i></i><i></i></div>']))
        if now.undone and not now.running:
            entries.append(_entry("assistant", [self._link("switch", "redo", now.undone)]))
        return entries

    def _message(
        self, message: Message, now: Snapshot, results: dict[Any, Message], closes: Message | None
    ) -> list[Entry]:
        answers = [results.get((message.turn, call["id"])) for call in message.tool_calls or ()]
        key = closes and closes.id, now.versions.get(message.id), answers
        drawn = self._drawn.get(message.id)
        if drawn is None or drawn[:2] != (message, key):
            entries = list(self._entries(message, now, answers, closes))
            drawn = self._drawn[message.id] = message, key, entries
        return drawn[2]

    def _entries(
        self, message: Message, now: Snapshot, answers: list[Message | None], closes: Message | None
    ) -> Iterator[Entry]:
        t, notes = self._text, message.notes or {}
        if message.role == "tool":
            if closes:
                yield _entry("assistant", [self._footer(message, now, closes)])
            return
        if left_out := notes.get("left_out"):
            yield _entry("assistant", [f'<div class="mc-mark">{t("left_out", turns=left_out)}</div>'])
        if recalled := notes.get("recalled"):
            lines = (
                f"{place if isinstance(place, str) else f'#{place}'}: {said}"
                for place, said in recalled["passages"]
            )
            title = t("recalled", tokens=recalled["tokens"])
            yield _fold(title, plain("\n".join(" ".join(line.split()) for line in lines)))
        if message.reasoning:
            thinking = message.status == "running" and not message.content
            yield _fold(
                t("thinking_now" if thinking else "reasoning"),
                "\n\n".join(self._safe(message, "reasoning")),
            )
        pieces = [*self._files(notes), *self._safe(message, "content")]
        if message.status != "running" and not message.tool_calls:
            pieces = [*pieces[:-1], "\n\n".join([*pieces[-1:], self._footer(message, now, closes)])]
        if pieces:
            yield _entry(message.role, pieces)
        for call, answer in zip(message.tool_calls or (), answers, strict=True):
            name = re.sub(r"[^\w.-]", "?", call["function"]["name"][:64])
            result = answer.content if answer and answer.status != "running" else "…"
            yield _fold(t("tool", name=f"`{name}`"), plain(f"{call['function']['arguments']}\n→ {result}"))

    def _safe(self, message: Message, part: str) -> list[str]:
        source = getattr(message, part)
        if message.status == "running":
            return self._growing[part].of(source)
        return self._pieces.of(source, self._growing[part] if message.id in self._drawn else None)

    def _files(self, notes: dict[str, Any]) -> list[str]:
        lines = [
            self._text("file" if inline else "file_indexed", name=name, tokens=int(tokens))
            for name, tokens, inline in notes.get("files", ())
        ]
        return ["".join(f'<div class="mc-file">{plain(line)}</div>' for line in lines)] if lines else []

    def _footer(self, message: Message, now: Snapshot, closes: Message | None) -> str:
        items = []
        if message.status != "done" and message.role != "tool":
            items.append(f'<span class="mc-status">{self._text(f"status_{message.status}")}</span>')
        if versions := now.versions.get(message.id):
            at = versions.index(message.id)
            items.append(self._button("switch", "previous_version", versions[at - 1]) if at else "")
            items.append(f'<span class="mc-version">{at + 1}/{len(versions)}</span>')
            items.append(
                self._button("switch", "next_version", versions[at + 1]) if at + 1 < len(versions) else ""
            )
        if message.content and message.role != "tool":
            items.append(self._button("copy", "copy", message.id))
            if message.sendable:
                pin = "unpin" if message.pinned else "pin"
                items.append(self._button(pin, pin, message.id))
        if message.role == "user":
            items.append(self._button("edit", "edit", message.id))
        if closes:
            items += [self._button("retry", "retry", closes.id), self._button("undo", "undo", closes.id)]
        return f'<div class="mc-actions">{"".join(items)}</div>'

    def _marker(self, made: Compaction) -> Entry:
        t = self._text
        sizes = {"before": format_tokens(made.tokens_before), "after": format_tokens(made.tokens_after)}
        what = "_rounds" if made.rounds else "_one" if made.turns == 1 else ""
        title = t(
            f"mark_{made.kind}{what if made.kind in ('summary', 'window') else ''}", turns=made.turns, **sizes
        )
        lines = []
        if made.spent_tokens:
            cost = t(self._unpriced) if made.cost is None else format_cost(made.cost, made.currency or "")
            lines.append(t("mark_cost", tokens=made.spent_tokens, cost=cost))
        if (saved := made.tokens_before - made.tokens_after) > 0:
            lines.append(t("mark_saves", tokens=saved))
            if made.spent_tokens:
                lines.append(t("mark_pays", turn=made.next_turn - 1 - (-made.spent_tokens // saved)))
        lines.append(t("mark_failed_note" if made.kind == "failed" else "mark_kept"))
        note = f'<div class="mc-note">{plain(sentences(self._language, lines))}</div>'
        return _fold(f'<span class="mc-marker">{title}</span>', f"{note}\n\n{to_safe_markdown(made.summary)}")

    def _button(self, action: str, name: str, value: int) -> str:
        label = escape(self._text(name))
        return f'<button class="mc-icon mc-{name} {_does(action, value)}" title="{label}"></button>'

    def _link(self, action: str, name: str, value: int = 0) -> str:
        button = f'<button class="mc-link {_does(action, value)}">{self._text(name)}</button>'
        return f'<div class="mc-mark">{button}</div>'

    def _text(self, entry: str, /, **values: object) -> str:
        return text(self._language, entry, **values)


def _does(action: str, value: int) -> str:
    """As a class, since the Chatbot strips data attributes."""
    return f"mc-do-{action}-{value}"


def _entry(role: str, pieces: list[str]) -> Entry:
    return {"role": role, "content": [{"type": "text", "text": piece} for piece in pieces]}


def _fold(title: str, body: str) -> Entry:
    return _entry("assistant", [body]) | {"metadata": {"title": title, "status": "done"}}
