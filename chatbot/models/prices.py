"""What a call costs. Money is Decimal throughout, and a real cost is never shown as zero."""

from decimal import ROUND_HALF_UP, Decimal
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

MILLION = 1_000_000
SYMBOLS = {"CNY": "¥", "USD": "$"}

Rate = Annotated[Decimal, Field(ge=0, le=MILLION)]
# Why a bill may differ from a price. Each has a sentence of the same name in locales/prices.toml.
Caveat = Literal["currency", "region", "maker", "reseller", "peak"]


class Tier(BaseModel, frozen=True, extra="forbid"):
    """Prices per million tokens, for requests whose input is at most `up_to` tokens."""

    up_to: int | None = Field(None, gt=0, strict=True)  # None: no upper end
    input: Rate
    output: Rate
    cached: Rate | None = None  # None: as other input
    written: Rate | None = None  # input written to the cache; None: as other input
    thinking: Rate | None = None  # all the output of a call with thinking on; None: as other output


class Price(BaseModel, frozen=True, extra="forbid"):
    currency: Literal["CNY", "USD"]
    tiers: tuple[Tier, ...]
    caveats: tuple[Caveat, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _one_tier(cls, given: Any) -> Any:
        """A price without tiers gives its rates beside the currency."""
        if not isinstance(given, dict) or "tiers" in given:
            return given
        rates = dict(given)
        return {
            "currency": rates.pop("currency", None),
            "caveats": rates.pop("caveats", ()),
            "tiers": [rates],
        }

    @field_validator("currency", mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> Any:
        return given.strip().upper() if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_tiers(self) -> Self:
        ends = [tier.up_to or float("inf") for tier in self.tiers]
        if not ends or self.tiers[-1].up_to or any(low >= high for low, high in pairwise(ends)):
            raise ValueError("tiers need a rising up_to on each but the last, which has none")
        return self

    def with_caveats(self, *caveats: Caveat | None) -> Self:
        return self.model_copy(update={"caveats": (*self.caveats, *filter(None, caveats))})

    def tier(self, input_tokens: int) -> int:
        """The index of the tier that prices the whole of a request of this size."""
        return sum(tier.up_to is not None and input_tokens > tier.up_to for tier in self.tiers)

    def output_rate(self, input_tokens: int, thinking: bool = False) -> Decimal:
        """The price of one output token."""
        tier = self.tiers[self.tier(input_tokens)]
        return (tier.thinking if thinking and tier.thinking is not None else tier.output) / MILLION

    def cost(
        self,
        input_tokens: int,
        output_tokens: int,
        cached_tokens: int = 0,
        thinking: bool = False,
        written_tokens: int = 0,
    ) -> Decimal:
        """Cache reads and writes are part of the input, and reasoning is part of the output."""
        tier = self.tiers[self.tier(input_tokens)]
        cached = max(0, min(cached_tokens, input_tokens))
        written = max(0, min(written_tokens, input_tokens - cached))
        parts = ((input_tokens - cached - written, None), (cached, tier.cached), (written, tier.written))
        prompt = sum((tokens * (tier.input if rate is None else rate) for tokens, rate in parts), Decimal(0))
        return prompt / MILLION + output_tokens * self.output_rate(input_tokens, thinking)


def format_cost(cost: Decimal, currency: str) -> str:
    """`¥12.35`, `¥0.052` or `$0.000013`: at least two significant digits."""
    symbol = SYMBOLS.get(currency, f"{currency} ")
    if not cost:
        return f"{symbol}0"
    places = 2 if abs(cost) >= 1 else max(3, 1 - cost.adjusted())
    shown = abs(cost).quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP)
    return f"{'-' if cost < 0 else ''}{symbol}{shown:,f}"
