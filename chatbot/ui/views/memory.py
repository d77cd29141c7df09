"""What the chat shows of memory: turns left out, passages recalled, and compactions."""

from collections.abc import Iterator
from functools import partial

from chatbot.locales import Language
from chatbot.models.prices import format_cost
from chatbot.records import Compaction, Message
from chatbot.sessions.snapshot import Snapshot
from chatbot.tokens.formatting import format_tokens
from chatbot.ui.markdown import to_safe_markdown
from chatbot.ui.markdown.render import plain
from chatbot.ui.views.entries import Entry, fold, mark
from chatbot.ui.views.templates import sentences, text


def memory_notes(message: Message, language: Language) -> Iterator[Entry]:
    """Drawn above the message."""
    notes = message.notes or {}
    if left_out := notes.get("left_out"):
        yield mark(text(language, "left_out", turns=left_out))
    if recalled := notes.get("recalled"):
        lines = (
            f"{place if isinstance(place, str) else f'#{place}'}: {said}"
            for place, said in recalled["passages"]
        )
        title = text(language, "recalled", tokens=recalled["tokens"])
        yield fold(title, plain("\n".join(" ".join(line.split()) for line in lines)))


def compaction_marker(made: Compaction, now: Snapshot, language: Language) -> Entry:
    t = partial(text, language)
    sizes = {"before": format_tokens(made.tokens_before), "after": format_tokens(made.tokens_after)}
    what = "_rounds" if made.rounds else "_one" if made.turns == 1 else ""
    title = t(
        f"mark_{made.kind}{what if made.kind in ('summary', 'window') else ''}", turns=made.turns, **sizes
    )
    lines = []
    if made.spent_tokens:
        unpriced = t("free" if now.config.free else "price_unknown")
        cost = unpriced if made.cost is None else format_cost(made.cost, made.currency or "")
        lines.append(t("mark_cost", tokens=made.spent_tokens, cost=cost))
    if (saved := made.tokens_before - made.tokens_after) > 0:
        lines.append(t("mark_saves", tokens=saved))
        if made.spent_tokens:
            lines.append(t("mark_pays", turn=made.next_turn - 1 - (-made.spent_tokens // saved)))
    lines.append(t("mark_failed_note" if made.kind == "failed" else "mark_kept"))
    note = f'<div class="mc-note">{plain(sentences(language, lines))}</div>'
    return fold(f'<span class="mc-marker">{title}</span>', f"{note}\n\n{to_safe_markdown(made.summary)}")
