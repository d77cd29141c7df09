"""The line under the message box."""

from typing import Any

from chatbot.asking import Draft
from chatbot.locales import Language
from chatbot.tokens.prices import format_cost
from chatbot.ui.views.templates import text


def draft_line(draft: Draft, language: Language) -> dict[str, Any]:
    price = text(language, "price_unknown") if draft.cost is None else format_cost(draft.cost, draft.currency)
    tokens = f"{'' if draft.exact else '≈'}{draft.tokens:,}"
    line = text(language, "draft", tokens=tokens, price=text(language, "free") if draft.free else price)
    warnings = [text(language, name) for name in ("compacts", "dearer_tier") if getattr(draft, name)]
    return {
        "tokens": draft.tokens,
        "line": line if draft.tokens else "",
        "warning": draft.refusal.sentence(language) if draft.refusal else " ".join(warnings),
    }
