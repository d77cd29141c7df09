"""What a session is told when its model has gone, or soon will."""

from dataclasses import dataclass
from datetime import date

from chatbot.models.prices import SYMBOLS, Price

WARNING_DAYS = 90


@dataclass(frozen=True, slots=True)
class ModelNotice:
    gone: bool  # its server has said so
    retires: date | None
    successor: str | None  # offered, and never taken unasked
    price: Price | None  # the successor's

    @property
    def rates(self) -> dict[str, str]:
        return rates_shown(self.price) if self.price else {}


def rates_shown(price: Price) -> dict[str, str]:
    """A million tokens of input and of output, in the first tier: `¥0.8` and `¥2`."""
    symbol, tier = SYMBOLS[price.currency], price.tiers[0]
    return {rate: f"{symbol}{round(getattr(tier, rate), 6).normalize():f}" for rate in ("input", "output")}
