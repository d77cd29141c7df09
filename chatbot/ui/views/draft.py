"""The line under the message box, which prices what it would send."""

from typing import Any

from chatbot.billing.pricing import glance
from chatbot.errors import TooLongError
from chatbot.locales import Language
from chatbot.tokens.formatting import format_tokens
from chatbot.turns.draft import Draft
from chatbot.ui.views.templates import sentences, text


def draft_line(draft: Draft, typed: str, language: Language) -> dict[str, Any]:
    tokens = f"{'' if draft.exact else '≈'}{draft.tokens:,}"
    key = "spending.draft_growing" if draft.growing else "spending.draft"
    line = text(language, key, tokens=tokens, price=_price(draft, language))
    warnings = [text(language, name) for name in ("compacts", "dearer_tier") if getattr(draft, name)]
    # With nothing typed, a history that overflows is no refusal: sending makes room.
    refusal = (
        draft.refusal if draft.refusal and (typed or not isinstance(draft.refusal, TooLongError)) else None
    )
    if draft.summary_input:
        key = "summary_input" if draft.compacts else "spending.summary_follows"
        warnings.insert(int(draft.compacts), text(language, key, tokens=format_tokens(draft.summary_input)))
    if draft.growing and not typed:  # the badge follows a running reply, and the tray its compaction
        line, warnings = "", []
    return {
        "tokens": draft.tokens,
        "recalled": draft.parts.get("recalled", 0),
        "counting": draft.counting,
        "growing": draft.growing,
        "line": line if draft.tokens else "",
        "caveats": sentences(language, [text(language, f"prices.{name}") for name in draft.caveats]),
        "warning": refusal.sentence(language) if refusal else sentences(language, warnings),
    }


def _price(draft: Draft, language: Language) -> str:
    if draft.cost is None:
        return text(language, "free" if draft.free else "price_unknown")
    price = glance(draft.cost, draft.currency)
    if draft.cached_cost is not None and (cached := glance(draft.cached_cost, draft.currency)) != price:
        price = text(language, "spending.draft_cached", cached=cached, full=price)
    parts = [price]
    if draft.reply_cost:
        key = "spending.draft_each_reply" if draft.tools else "spending.draft_reply"
        parts.append(text(language, key, most=glance(draft.reply_cost, draft.currency, at_most=True)))
    parts += [text(language, f"spending.price_{name}") for name in draft.caveats]
    return " · ".join(parts)
