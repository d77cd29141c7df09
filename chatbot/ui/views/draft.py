"""The line under the message box, which prices what it would send."""

from typing import Any

from chatbot.errors import TooLongError
from chatbot.locales import Language
from chatbot.models.prices import format_cost
from chatbot.tokens.formatting import format_tokens
from chatbot.turns.draft import Draft
from chatbot.ui.views.templates import sentences, text


def draft_line(draft: Draft, typed: str, language: Language) -> dict[str, Any]:
    price = text(language, "price_unknown") if draft.cost is None else format_cost(draft.cost, draft.currency)
    tokens = f"{'' if draft.exact else '≈'}{draft.tokens:,}"
    line = text(language, "draft", tokens=tokens, price=text(language, "free") if draft.free else price)
    warnings = [text(language, name) for name in ("compacts", "dearer_tier") if getattr(draft, name)]
    # With nothing typed, a history that overflows is no refusal: sending makes room.
    refusal = (
        draft.refusal if draft.refusal and (typed or not isinstance(draft.refusal, TooLongError)) else None
    )
    if draft.summary_input:
        warnings.insert(1, text(language, "summary_input", tokens=format_tokens(draft.summary_input)))
    return {
        "tokens": draft.tokens,
        "line": line if draft.tokens else "",
        "warning": refusal.sentence(language) if refusal else sentences(language, warnings),
    }
