"""What the owner is told at start-up."""

from chatbot.billing.budget import VISITORS_PER_ADDRESS
from chatbot.service import AppInfo
from chatbot.settings import Settings
from chatbot.ui.views.templates import Site


def limits_text(info: AppInfo, settings: Settings, site: Site) -> str:
    budget = info.limits
    limits = {
        "Tokens a day, per visitor": budget.visitor_daily_tokens,
        "Tokens a day, whole app": budget.daily_tokens,
        "Requests a minute, per visitor": budget.requests_per_minute,
        "Turns at once, per visitor": budget.concurrent_turns,
        "Stored MB, per visitor": budget.visitor_stored_mb,
        "Stored MB, whole app": budget.stored_mb,
    }
    # Which built-in model it will be is known only once the hub has answered.
    model = "the built-in model" if info.free else info.models[0]
    lines = [f"Metered Chat: {model} ({settings.provider})"]
    if budget.public or any(limit is not None for limit in limits.values()):
        lines.append(
            f"Limits (one address gets {VISITORS_PER_ADDRESS} visitors' worth; days end at 00:00 UTC):"
        )
        lines += [f"  {name}: {'none' if limit is None else f'{limit:,}'}" for name, limit in limits.items()]
    if site.temporary:
        lines.append(
            "No bucket is mounted at /data: a restart erases the history and resets the day's count."
        )
    return "\n".join(lines)
