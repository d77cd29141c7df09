"""What the chat shows of memory: turns left out, passages recalled, and compactions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from chatbot.locales import Language
from chatbot.models.prices import format_cost
from chatbot.records import Compaction, Message
from chatbot.sessions.snapshot import Snapshot
from chatbot.tokens.formatting import format_tokens
from chatbot.ui.markdown import to_safe_markdown
from chatbot.ui.markdown.render import plain
from chatbot.ui.views.entries import Entry, fold, link, mark
from chatbot.ui.views.templates import sentences, text


def memory_notes(message: Message, language: Language) -> Iterator[Entry]:
    """Drawn above the message."""
    notes = message.notes or {}
    if left_out := notes.get("left_out"):
        yield mark(text(language, "left_out", turns=left_out))
    if recalled := notes.get("recalled"):
        passages = "".join(_passage(language, *passage) for passage in recalled["passages"])
        yield fold(text(language, "recalled", tokens=recalled["tokens"]), passages)


def markers(now: Snapshot, language: Language) -> dict[int, list[Entry]]:
    """By the position of the message that each is drawn after."""
    ids = {message.position: message.id for message in now.messages}
    placed: dict[int, list[Entry]] = defaultdict(list)
    for made in now.compactions:
        # One that was made further along another branch serves this one from where its cover ends.
        made_here = made.branch_id or ids.get(made.at_position, 0) <= made.at_id
        made_here = made_here and made.at_position <= max(ids, default=0)
        if (position := made.at_position if made_here else made.covers_position) in ids:
            placed[position].append(_marker(made, now, language))
    return placed


def _passage(
    language: Language,
    place: int | str,
    said: str,
    _message_id: int | None = None,
    day: str = "",
    matches: Sequence[Sequence[int]] = (),
) -> str:
    source = (
        _inline(place)
        if isinstance(place, str)
        else link(text(language, "memory.show_turn", turn=place), "reveal", place)
    )
    pieces, done = [], 0
    for start, end in matches:
        if done <= start < end:
            pieces += [_inline(said[done:start]), f"<mark>{_inline(said[start:end])}</mark>"]
            done = end
    body = "".join([*pieces, _inline(said[done:])])
    return f'<div class="mc-passage"><div class="mc-source">{source} {_inline(day)}</div><p>{body}</p></div>'


def _inline(said: str) -> str:
    """As text within a paragraph. The full stops keep the spaces at its ends."""
    return plain(f".{said}.").removeprefix("<p>.").removesuffix(".</p>")


def _marker(made: Compaction, now: Snapshot, language: Language) -> Entry:
    t = partial(text, language)
    sizes = {"before": format_tokens(made.tokens_before), "after": format_tokens(made.tokens_after)}
    what = "_rounds" if made.rounds else "_one" if made.turns == 1 else ""
    title = f"mark_{made.kind}{what if made.kind in ('summary', 'window') else ''}"
    lines = []
    if made.spent_tokens:
        unpriced = t("free" if now.config.free else "price_unknown")
        cost = unpriced if made.cost is None else format_cost(made.cost, made.currency or "")
        lines.append(t("mark_cost", tokens=made.spent_tokens, cost=cost))
    if made.cause:
        title = f"memory.mark_skipped_{made.cause}"
        lines.append(t("memory.mark_skipped_note"))
    elif made.kind == "failed":
        lines.append(t("mark_failed_note"))
    else:
        lines += [*_saving(made, now, language), t("mark_kept")]
        lines += [t("memory.mark_unread")] if made.unread_upto else []
    note = f'<div class="mc-note">{plain(sentences(language, lines))}</div>'
    heading = t(title, turns=made.turns)
    # Sizes that grew would read as a fault without the note that explains them.
    if made.kind != "failed" and not (made.measured and made.tokens_after >= made.tokens_before):
        heading = t("mark_sizes", title=heading, **sizes)
    return fold(f'<span class="mc-marker">{heading}</span>', f"{note}\n\n{to_safe_markdown(made.summary)}")


def _saving(made: Compaction, now: Snapshot, language: Language) -> Iterator[str]:
    t = partial(text, language)
    saved = made.tokens_before - made.tokens_after
    if not made.measured:
        if made.kind != "edit" and made == now.checkpoint:
            yield t("memory.mark_unmeasured")
    elif saved <= 0:
        yield t("memory.mark_saved_nothing")
    else:
        yield t("memory.mark_saved", before=made.tokens_before, after=made.tokens_after, tokens=saved)
        if made.saved_cost is not None and made.saved_cost > 0:
            yield t("memory.mark_saved_cost", cost=format_cost(made.saved_cost, made.currency or ""))
        elif made.saved_cost:
            yield t("memory.mark_saved_no_cost")
        if made.spent_tokens and not made.loop_after:
            yield t("memory.mark_pays", turn=made.next_turn - 1 - (-made.spent_tokens // saved))
