"""The Spending panel."""

from dataclasses import dataclass
from typing import Any

from chatbot.billing.allowances import APP
from chatbot.errors import ChatError
from chatbot.parsing.numbers import read_amount
from chatbot.records import Amount
from chatbot.sessions.snapshot import Snapshot
from chatbot.ui.actions.registry import Visit, as_form, as_text, loads, panel_action
from chatbot.ui.views.spending import days_of, figures


@dataclass
class Range:
    first: str = ""
    last: str = ""


@loads("spending")
async def spent(visit: Visit, now: Snapshot) -> dict[str, Any]:
    service, chosen = visit.service, visit.tab.of(Range)
    days = days_of(chosen.first, chosen.last, visit.tab.zone)
    shown = figures(await service.spending(visit.visitor, days), days, visit.tab.language)
    alone = service.is_alone()
    monthly = (await service.allowance()).monthly_cost if alone else None
    budgets = (await service.budgets())[APP].budgets if alone else []
    return shown | {
        "zone": visit.tab.zone,
        "alone": alone,
        "monthly": f"{monthly.value.normalize():f} {monthly.currency}" if monthly else "",
        "budget": min((b for b in budgets if b.period == "month"), key=lambda b: b.left, default=None),
    }


@panel_action
async def spending_range(visit: Visit, form: object) -> None:
    chosen = visit.tab.of(Range)
    first, last = (as_text(as_form(form).get(name)) for name in ("first", "last"))
    days_of(first, last, visit.tab.zone)
    chosen.first, chosen.last = first, last


@panel_action
async def monthly_budget(visit: Visit, form: object) -> None:
    typed = as_text(as_form(form).get("monthly_budget")).strip()
    amount = None
    if typed:
        price = (await visit.service.snapshot(visit.tab.session_id, visit.visitor)).config.price
        amount = _amount(typed) or (_amount(f"{typed} {price.currency}") if price else None)
        if amount is None:
            raise ChatError("spending.bad_amount")
    await visit.service.set_monthly_budget(amount)


def _amount(typed: str) -> Amount | None:
    try:
        return read_amount(typed)
    except ValueError:
        return None
