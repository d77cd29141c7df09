"""Budgets that were set on a page, for one visitor or for the app, and pauses."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select, update

from chatbot.records import Amount
from chatbot.store.tables import allowances


@dataclass(frozen=True, slots=True)
class Allowance:
    """None takes the owner's setting. Both costs are in one currency."""

    daily_tokens: int | None = None
    daily_cost: Amount | None = None
    monthly_cost: Amount | None = None


_c = allowances.c
_GET = select(allowances).where(_c.subject.in_(bindparam("subjects", expanding=True)))


def get(connection: Connection, subjects: Collection[str]) -> tuple[dict[str, Allowance], set[str]]:
    """The allowances that these subjects have, and those among them that are paused."""
    rows = connection.execute(_GET, {"subjects": list(subjects)}).all()
    found = {}
    for row in rows:
        costs = (None if v is None else Amount(v, row.currency) for v in (row.daily_cost, row.monthly_cost))
        found[row.subject] = Allowance(row.daily_tokens, *costs)
    return found, {row.subject for row in rows if row.paused}


def put(connection: Connection, subject: str, allowance: Allowance) -> None:
    daily, monthly = allowance.daily_cost, allowance.monthly_cost
    _change(
        connection,
        subject,
        daily_tokens=allowance.daily_tokens,
        daily_cost=daily and daily.value,
        monthly_cost=monthly and monthly.value,
        currency=next((each.currency for each in (daily, monthly) if each), None),
    )


def pause(connection: Connection, subject: str, paused: bool) -> None:
    _change(connection, subject, paused=paused)


def _change(connection: Connection, subject: str, **values: Any) -> None:
    if not connection.execute(update(allowances).where(_c.subject == subject), values).rowcount:
        connection.execute(insert(allowances), {"subject": subject, "paused": False} | values)
