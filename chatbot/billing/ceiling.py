"""The most that a day can cost, given the budgets and the models on offer."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from chatbot.billing.budget import Limits
from chatbot.models.config import DEFAULT_WINDOW
from chatbot.models.prices import MILLION, Price
from chatbot.settings import Settings


@dataclass(frozen=True, slots=True)
class PaidModel:
    name: str
    price: Price | None
    window: int | None  # the largest that a visitor can have, if it is known yet


@dataclass(frozen=True, slots=True)
class DayCeiling:
    costs: dict[str, Decimal]  # by currency. They share one token budget, so a day never costs them all
    unbounded: list[str]  # models whose cost nothing bounds
    unpriced: list[str]  # models that only the token budget bounds
    refused: list[str]  # models that have no price in a budget's currency


def day_ceiling(settings: Settings, limits: Limits, models: Sequence[PaidModel]) -> DayCeiling:
    whole = [each for each in (settings.daily_cost, settings.monthly_cost) if each]
    each_visitor = [each for each in (settings.visitor_daily_cost, settings.visitor_monthly_cost) if each]
    ceiling = DayCeiling({}, [], [], [])
    for model in models:
        price = model.price
        if any(price is None or price.currency != each.currency for each in (*whole, *each_visitor)):
            ceiling.refused.append(model.name)
        elif not whole and limits.daily_tokens is None:
            ceiling.unbounded.append(model.name)
        elif price is None:
            ceiling.unpriced.append(model.name)
        else:
            bounds = [each.value for each in whole]
            if limits.daily_tokens is not None:
                tiers = price.tiers[: price.tier(model.window or DEFAULT_WINDOW) + 1]
                rate = max(rate or 0 for t in tiers for rate in (t.input, t.written, t.output, t.thinking))
                bounds.append(Decimal(rate) * limits.daily_tokens / MILLION)
            ceiling.costs[price.currency] = max(min(bounds), ceiling.costs.get(price.currency, Decimal(0)))
    return ceiling
