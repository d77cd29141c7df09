"""What the owner is told at start-up."""

from chatbot.billing.budget import VISITORS_PER_ADDRESS
from chatbot.billing.ceiling import DayCeiling
from chatbot.billing.pricing import glance
from chatbot.service import Service
from chatbot.settings import Settings
from chatbot.ui.views.templates import Site


def limits_text(service: Service, settings: Settings, site: Site) -> str:
    info = service.info()
    budget = info.limits
    limits = {
        "Tokens a day, per visitor": budget.visitor_daily_tokens,
        "Tokens a day, whole app": budget.daily_tokens,
        "Requests a minute, per visitor": budget.requests_per_minute,
        "Turns at once, per visitor": budget.concurrent_turns,
        "Stored MB, per visitor": budget.visitor_stored_mb,
        "Stored MB, whole app": budget.stored_mb,
    }
    costs = {
        "Money a day, per visitor": settings.visitor_daily_cost,
        "Money a month, per visitor": settings.visitor_monthly_cost,
        "Money a day, whole app": settings.daily_cost,
        "Money a month, whole app": settings.monthly_cost,
    }
    # Which built-in model it will be is known only once the hub has answered.
    model = "the built-in model" if info.free else info.models[0] or "the server's model"
    lines = [f"Metered Chat: {model} ({settings.provider})"]
    if budget.public or any(limit is not None for limit in (*limits.values(), *costs.values())):
        lines.append(
            f"Limits (one address gets {VISITORS_PER_ADDRESS} visitors' worth; days end at 00:00 UTC):"
        )
        lines += [f"  {name}: {amount}" for name, amount in costs.items() if amount]
        lines += [f"  {name}: {'none' if limit is None else f'{limit:,}'}" for name, limit in limits.items()]
    if budget.public:
        lines.append(f"The most a day can cost: {_most(service.day_ceiling(), budget.daily_tokens)}.")
    if any(costs.values()) and (refused := service.day_ceiling().refused):
        lines.append(
            f"No price in the budget's currency: {', '.join(refused)}. Unless the server or the "
            "CHATBOT_CATALOGUE file gives one, calls to them are refused."
        )
    if site.temporary:
        lines.append(
            "No bucket is mounted at /data: a restart erases the history and resets the day's count."
        )
    return "\n".join(lines)


def _most(ceiling: DayCeiling, tokens: int | None) -> str:
    if ceiling.unbounded:
        return "no limit. Set CHATBOT_DAILY_COST"
    bounds = [f"{glance(cost, unit, at_most=True)} ({unit})" for unit, cost in ceiling.costs.items()]
    if ceiling.unpriced:
        bounds.append(f"{tokens:,} tokens at the price of {', '.join(ceiling.unpriced)}, which is unknown")
    return ", or ".join(bounds) or ("not known yet" if ceiling.refused else "nothing")
