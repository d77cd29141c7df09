"""A server's bill, in any of its spellings."""

from decimal import Decimal, InvalidOperation
from typing import Any

from langchain_core.messages import UsageMetadata

from chatbot.models.listing import at
from chatbot.records import JsonObject

MAX_TOKENS = 2**31 - 1  # a larger figure is a server's bug, and fits no integer column
MAX_COST = 100_000  # likewise

# A dot leads into an object. The first spelling that holds a figure above 0 wins.
INPUT = ("prompt_tokens", "input_tokens", "promptTokenCount")
OUTPUT = ("completion_tokens", "output_tokens", "candidatesTokenCount")
TOTAL = ("total_tokens", "totalTokenCount")
CACHED = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "input_token_details.cache_read",
    "prompt_cache_hit_tokens",
    "cached_tokens",
    "cache_read_input_tokens",
    "cachedContentTokenCount",
)
WRITTEN = (
    "prompt_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_creation_input_tokens",
    "prompt_tokens_details.cache_creation_tokens",
    "input_tokens_details.cache_write_tokens",
    "input_token_details.cache_creation",
    "cache_write_tokens",
    "cache_creation_input_tokens",
)
REASONING = (
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "output_token_details.reasoning",
    "reasoning_tokens",
    "thoughtsTokenCount",
)
# Each with what one of its units is worth.
COSTS = {
    "cost": Decimal(1),
    "cost.total_cost": Decimal(1),
    "total_cost": Decimal(1),
    "estimated_cost": Decimal(1),
    "cost_in_usd_ticks": Decimal("1e-10"),
}


def figures_in(event: JsonObject, choice: JsonObject) -> Any:
    """The usage of one event of a stream, wherever it is."""
    return (
        event.get("usage")
        or choice.get("usage")
        or event.get("usageMetadata")
        or (event.get("x_groq") or {}).get("usage")
        or (choice.get("delta") or {}).get("usage")
    )


def from_timings(timings: Any) -> JsonObject:
    """llama.cpp's own figures, for when usage was not asked for."""
    cached = _figure(timings, ("cache_n",)) or 0
    into = cached + (_figure(timings, ("prompt_n",)) or 0)
    return {"prompt_tokens": into, "cached_tokens": cached, "completion_tokens": at(timings, "predicted_n")}


def read_usage(figures: JsonObject, answered: bool) -> UsageMetadata | None:
    """None unless it can be true. Output includes reasoning, and input the cache's reads and writes."""
    into, out, total = (_figure(figures, names) for names in (INPUT, OUTPUT, TOTAL))
    cached, written, reasoning = (_figure(figures, names) for names in (CACHED, WRITTEN, REASONING))
    if into is None or (out is None and not total):
        return None
    out, in_cache = out or 0, (cached or 0) + (written or 0)
    # Anthropic's spelling counts the cache beside the input, and some gateways pass that on.
    if _figure(figures, ("cache_read_input_tokens", "cache_creation_input_tokens")) and (
        in_cache > into or total == into + in_cache + out or not (total or "prompt_tokens" in figures)
    ):
        into += in_cache
    if total and total > into + out:  # reasoning that is counted beside the output, or only in the total
        reasoning, out = reasoning or (total - into - out if out else None), total - into
    elif reasoning and (reasoning > out or ("thoughtsTokenCount" in figures and not total)):
        out += reasoning
    if not into or (answered and not out) or into + out > MAX_TOKENS:
        return None
    usage = UsageMetadata(input_tokens=into, output_tokens=out, total_tokens=into + out)
    if cached is not None and cached <= into:
        usage["input_token_details"] = {"cache_read": cached}
    if written and in_cache <= into:
        usage.setdefault("input_token_details", {})["cache_creation"] = written
    if reasoning is not None and reasoning <= out:
        usage["output_token_details"] = {"reasoning": reasoning}
    return usage


def read_cost(figures: JsonObject) -> tuple[Decimal, str] | None:
    """With its currency, which is USD unless the server says."""
    amounts = (
        amount * unit for name, unit in COSTS.items() if (amount := _amount(figures, name)) is not None
    )
    cost = next(amounts, None)
    if cost is None or cost > MAX_COST:
        return None
    if figures.get("is_byok"):  # OpenRouter's cost is then only its fee; the owner's own key pays the rest
        cost += min(_amount(figures, "cost_details.upstream_inference_cost") or 0, MAX_COST)
    currency = str(figures.get("currency") or at(figures, "cost", "currency") or "USD").upper()
    currency = "CNY" if currency == "RMB" else currency
    return (cost, currency) if len(currency) == 3 and currency.isascii() and currency.isalpha() else None


def _amount(figures: Any, name: str) -> Decimal | None:
    if type(value := at(figures, *name.split("."))) not in (int, float, str):
        return None
    try:
        amount = Decimal(str(value))
    except InvalidOperation:
        return None
    return amount if amount.is_finite() and amount >= 0 and amount.adjusted() < 20 else None


def _figure(figures: Any, names: tuple[str, ...]) -> int | None:
    amounts = (_amount(figures, name) for name in names)
    whole = [int(each) for each in amounts if each is not None and each <= MAX_TOKENS and each == int(each)]
    return next(filter(None, whole), 0) if whole else None
