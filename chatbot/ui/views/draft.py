"""What the text in the message box would send: the line under it, and the exact request."""

import json
from typing import Any

from chatbot.asking import Draft, as_sent
from chatbot.core import Core
from chatbot.locales import Language
from chatbot.tokens.compact import format_tokens
from chatbot.tokens.prices import format_cost
from chatbot.ui.views.templates import sentences, text


def draft_line(draft: Draft, typed: str, language: Language) -> dict[str, Any]:
    price = text(language, "price_unknown") if draft.cost is None else format_cost(draft.cost, draft.currency)
    tokens = f"{'' if draft.exact else '≈'}{draft.tokens:,}"
    line = text(language, "draft", tokens=tokens, price=text(language, "free") if draft.free else price)
    warnings = [text(language, name) for name in ("compacts", "dearer_tier") if getattr(draft, name)]
    # With nothing typed, a history that overflows is no refusal: sending makes room.
    refusal = draft.refusal if draft.refusal and (typed or draft.refusal.key != "service.too_large") else None
    if draft.summary_input:
        warnings.insert(1, text(language, "summary_input", tokens=format_tokens(draft.summary_input)))
    return {
        "tokens": draft.tokens,
        "line": line if draft.tokens else "",
        "warning": refusal.sentence(language) if refusal else sentences(language, warnings),
    }


def exact_request(core: Core, session_id: str, typed: str, replaces: int | None) -> str:
    """Blocks."""
    plan = as_sent(core, session_id, typed, replaces)
    tools = {"tools": plan.shape.tools} if plan.shape.tools else {}
    body = {"model": plan.shape.model, "messages": plan.prompt.wire} | tools
    return json.dumps(body, ensure_ascii=False, indent=2)
