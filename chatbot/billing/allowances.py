"""Budgets that are set while the app runs: someone's own, a top-up, a pause. Each call blocks."""

import time
from collections.abc import Collection
from dataclasses import replace
from decimal import Decimal

from chatbot.billing.budget import Budget
from chatbot.billing.remaining import RemainingBudget, counted
from chatbot.errors import ChatError
from chatbot.parsing.numbers import MAX_AMOUNT
from chatbot.records import Amount
from chatbot.store import allowances, quotas
from chatbot.store.allowances import Allowance
from chatbot.store.database import Database
from chatbot.store.quotas import APP

__all__ = ["APP", "Allowance", "Allowances"]

MOST_TOKENS = 10**12


class Allowances:
    """A subject is a visitor's id, or `APP`."""

    def __init__(self, database: Database, budget: Budget) -> None:
        self._database = database
        self._budget = budget

    def get(self, subject: str) -> Allowance:
        with self._database.reading() as connection:
            return allowances.get(connection, [subject])[0].get(subject, Allowance())

    def put(self, subject: str, allowance: Allowance) -> None:
        """Refused if it would leave budgets in two currencies, since no call could meet both."""
        for limit in (allowance.daily_tokens, allowance.daily_cost, allowance.monthly_cost):
            if limit is not None:
                _checked(limit)
        with self._database.writing() as connection:
            quotas.lock(connection)
            given = allowances.get(connection, [APP])[0] | {subject: allowance}
            budgets = (
                b for each in {APP, subject} for b in self._budget.of_subject(each, given, time.time())
            )
            currencies = sorted({each.currency for each in budgets} - {""})
            if len(currencies) > 1 and (allowance.daily_cost or allowance.monthly_cost):
                raise ChatError("budget.two_currencies", first=currencies[0], second=currencies[1])
            allowances.put(connection, subject, allowance)

    def set_monthly(self, amount: Amount | None) -> None:
        self.put(APP, replace(self.get(APP), monthly_cost=amount))

    def top_up(self, subject: str, more: int | Amount) -> None:
        """It lasts until each budget's day or month ends."""
        value, currency = _checked(more)
        now = time.time()
        with self._database.writing() as connection:
            quotas.lock(connection)
            budgets = self._budget.of_subject(subject, allowances.get(connection, [subject])[0], now)
            budgets = counted(connection, [b for b in budgets if b.currency == currency], now, start=True)
            if not budgets:
                raise ChatError("budget.no_budget_in", unit=currency or "tokens")
            for each in budgets:
                _checked(Amount(each.limit + value, currency) if currency else int(each.limit + value))
            quotas.add(connection, {each.key: quotas.Use(extra=each.stored(value)) for each in budgets})

    def pause(self, subject: str, paused: bool) -> None:
        with self._database.writing() as connection:
            quotas.lock(connection)
            allowances.pause(connection, subject, paused)

    def remaining(self, visitor_ids: Collection[str]) -> dict[str, RemainingBudget]:
        """Of each of these visitors, and of the app."""
        subjects, now = [APP, *visitor_ids], time.time()
        with self._database.reading() as connection:
            given, paused = allowances.get(connection, subjects)
            return {
                each: RemainingBudget(
                    counted(connection, self._budget.of_subject(each, given, now), now), each in paused
                )
                for each in subjects
            }


def _checked(limit: int | Amount) -> tuple[Decimal, str]:
    value, currency = (Decimal(limit), "") if isinstance(limit, int) else (limit.value, limit.currency)
    most = MAX_AMOUNT if currency else MOST_TOKENS
    if not 0 <= value <= most:
        raise ChatError("budget.out_of_range", most=most)
    return value, currency
