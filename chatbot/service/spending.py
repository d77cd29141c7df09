"""Spending and budgets. A subject is a visitor's id, or "app"."""

import asyncio
from collections.abc import Sequence

from chatbot.billing.allowances import APP, Allowance, Allowances
from chatbot.billing.ceiling import DayCeiling, PaidModel, day_ceiling
from chatbot.billing.remaining import RemainingBudget
from chatbot.billing.reports import Days, Grouping, Reports, Spending, UsageRow
from chatbot.errors import ChatError
from chatbot.models.config import ConfigResolver
from chatbot.models.servers import Servers
from chatbot.records import TERMINAL, Amount, Totals, Visitor
from chatbot.service.base import UseCases
from chatbot.store import ledger


class SpendingUseCases(UseCases):
    _reports: Reports
    _allowances: Allowances
    _provider: Servers
    _resolver: ConfigResolver

    async def spending(self, visitor: Visitor, days: Days) -> Spending:
        # Side by side: over a long range each sorts every row, and the two take about as long.
        reports, payers = self._reports, self._payers(visitor)
        spent, chats = await asyncio.gather(
            self._run(reports.spending, payers, days), self._run(reports.dearest_chats, payers, days)
        )
        return spent.with_chats(chats)

    async def usage(
        self, by: Sequence[Grouping], days: Days | None = None, visitor: Visitor | None = None
    ) -> list[UsageRow]:
        """With no visitor, everyone's, for the owner."""
        return await self._run(self._reports.usage, by, days or Days(), visitor and self._payers(visitor))

    async def session_totals(self, session_ids: Sequence[str]) -> dict[str, Totals]:
        return await self._database.read(ledger.totals_by_session, session_ids)

    async def budgets(self, visitor_ids: Sequence[str] = ()) -> dict[str, RemainingBudget]:
        """By subject."""
        return await self._run(self._allowances.remaining, visitor_ids)

    async def allowance(self, subject: str = APP) -> Allowance:
        return await self._run(self._allowances.get, subject)

    async def set_allowance(self, subject: str, allowance: Allowance) -> None:
        await self._run(self._allowances.put, subject, allowance)

    async def set_monthly_budget(self, amount: Amount | None) -> None:
        if not self.is_alone():
            raise ChatError("budget.not_alone")
        await self._run(self._allowances.set_monthly, amount)

    async def top_up(self, subject: str, more: int | Amount) -> None:
        await self._run(self._allowances.top_up, subject, more)

    async def pause(self, subject: str, paused: bool) -> None:
        await self._run(self._allowances.pause, subject, paused)

    def day_ceiling(self) -> DayCeiling:
        """By what is known of the models now. It asks no server."""
        paid = [
            PaidModel(name or "the server's model", profile.price, self._resolver.largest_window(profile))
            for name in self._provider.names
            if not (profile := self._provider.profile(name)).free
        ]
        return day_ceiling(self._settings, self._budget.limits, paid)

    def _payers(self, visitor: Visitor) -> list[str]:
        """Someone alone with the app also owns the calls that name no visitor."""
        return [visitor.id, TERMINAL.id, ""] if self.is_alone() else [visitor.id]
