"""What a call cost, and the most that it can cost."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_HALF_UP, Decimal

from chatbot.models.config import RequestConfig
from chatbot.models.prices import SYMBOLS, Price
from chatbot.records import Call, PromptInput
from chatbot.store.tallies import REPORTED
from chatbot.tokens.images import image_margin

__all__ = ["REPORTED", "Need", "book", "glance", "is_exact", "itemise", "need_of"]

HIDDEN_TOKENS = 32  # what an unknown template may put around even the shortest prompt
_SMALLEST_SHOWN = Decimal("0.001")


@dataclass(frozen=True, slots=True)
class Need:
    """What a call has to set aside."""

    config: RequestConfig
    input_tokens: int
    least: int  # output tokens
    most: int
    spare: int = 0  # tokens that it must leave for another call

    def in_unit(self, currency: str, output_tokens: int, spare: int = 0) -> Decimal:
        """The most that it can come to, in this currency or else in tokens."""
        tokens, price = self.input_tokens + spare, self.config.price
        if not currency:
            return Decimal(tokens + output_tokens)
        if price is None:
            return Decimal(0)
        # A server may write all the input to its cache, and a model with no switch may think unasked.
        thinking = bool(self.config.thinking_budget) or not self.config.can_think
        return max(price.cost(tokens, output_tokens, 0, thinking, written) for written in (0, tokens))

    def output_within(self, currency: str, left: Decimal) -> int:
        """Below zero if not even the input fits."""
        base = self.in_unit(currency, 0, self.spare)
        if left < base:
            return -1
        rate = self.in_unit(currency, 1, self.spare) - base
        return min(self.most, int((left - base) // rate)) if rate else self.most


def need_of(config: RequestConfig, prompt: PromptInput, counted: int, predicted: int) -> Need:
    """For a reply. A guessed count can be low, and a budget must hold all the same."""
    margin = 0
    if not is_exact(config, prompt):
        margin = HIDDEN_TOKENS + counted // 5 + config.tool_tokens // 2
    tokens = max(predicted, counted + margin) + image_margin(config.model, prompt.unbilled_images)
    return Need(config, tokens, 1, config.reply_tokens + config.thinking_budget)


def is_exact(config: RequestConfig, prompt: PromptInput) -> bool:
    return config.exact and not (prompt.images and config.vision)


def book(call: Call, config: RequestConfig, reported: tuple[Decimal, str] | None = None) -> None:
    """Price a call from its token counts. The server's own figure wins."""
    if price := config.price:
        _at_list_price(call, price, bool(config.thinking_budget))
    elif config.free:
        call.cost = Decimal(0)
    if reported:
        _scale(call, *reported)
        call.priced_by = REPORTED


def itemise(calls: Call, count: int, price: Price) -> None:
    """Split the cost of calls that were stored with no such split, in the proportions of today's price."""
    cost, currency, priced_by = calls.cost or Decimal(0), calls.currency or "", calls.priced_by
    tier = price.tiers[price.tier(calls.input_tokens // count)].model_copy(update={"up_to": None})
    _at_list_price(calls, price.model_copy(update={"tiers": (tier,)}), False)
    _scale(calls, cost, currency)
    calls.priced_by = priced_by


def _at_list_price(call: Call, price: Price, thinking: bool) -> None:
    thinking = thinking or bool(call.reasoning_tokens)
    tokens = call.input_tokens, call.output_tokens
    cost = price.cost(*tokens, call.cached_tokens or 0, thinking, call.written_tokens or 0)
    call.cost, call.currency, call.priced_by = _stored(cost), price.currency, ",".join(price.caveats)
    call.output_cost = _stored(call.output_tokens * price.output_rate(call.input_tokens, thinking))
    call.cache_saving = _stored(price.cost(*tokens, 0, thinking) - cost)


def _scale(call: Call, cost: Decimal, currency: str) -> None:
    """Change a call's cost, and its parts in proportion."""
    if call.cost and call.output_cost is not None and call.cache_saving is not None:
        ratio = cost / call.cost
        call.output_cost, call.cache_saving = (
            _stored(call.output_cost * ratio),
            _stored(call.cache_saving * ratio),
        )
    else:
        call.output_cost = call.cache_saving = None
    call.cost, call.currency = _stored(cost), currency


def _stored(cost: Decimal) -> Decimal:
    """As the ledger keeps it, so that sums in memory and in the store agree."""
    rounded = round(cost, 12)
    return cost if rounded == cost else rounded


def glance(cost: Decimal, currency: str, at_most: bool = False) -> str:
    """`¥1.20`, `¥0.016` or `<¥0.001`. A figure that is `at_most` is never rounded down."""
    symbol = SYMBOLS.get(currency, f"{currency} ")
    if not cost:
        return f"{symbol}0"
    if cost < _SMALLEST_SHOWN and not at_most:
        return f"<{symbol}{_SMALLEST_SHOWN}"
    step = _SMALLEST_SHOWN if cost < Decimal("0.1") else Decimal("0.01")
    return f"{symbol}{cost.quantize(step, ROUND_CEILING if at_most else ROUND_HALF_UP):,f}"
