"""A person's budget as the owner types it: tokens, or money with its currency."""

from contextlib import suppress
from typing import Any

from chatbot.errors import ChatError
from chatbot.parsing.numbers import read_amount, read_number
from chatbot.records import Amount

FEWEST_TOKENS = 100  # fewer buy next to nothing, so such a number is money that lacks its currency


def tokens_or_money(text: str) -> int | Amount:
    with suppress(ValueError):
        return read_amount(text)
    with suppress(ValueError):
        if (number := read_number(text, whole=True)) >= 0 and number == int(number):
            if 0 < number < FEWEST_TOKENS:
                raise ChatError("people.bare_amount", number=int(number))
            return int(number)
    raise ChatError("people.bad_amount")


def daily_budget(text: str) -> dict[str, Any]:
    """As a field of an `Allowance`. Blank gives none, which leaves the owner's setting."""
    if not text.strip():
        return {}
    limit = tokens_or_money(text)
    return {"daily_tokens" if isinstance(limit, int) else "daily_cost": limit}
