"""What is left of each budget, and how long a reply that allows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal

from sqlalchemy import Connection

from chatbot.billing.pricing import Need
from chatbot.errors import OverBudgetError, OverCapError
from chatbot.models.config import RequestConfig
from chatbot.models.prices import format_cost
from chatbot.records import Totals
from chatbot.store import quotas, tallies
from chatbot.store.columns import from_units, to_units

WARNING_SHARE = Decimal("0.8")
WORTH_WAITING_TOKENS = 2_000  # a call with less room than this waits for running calls to give theirs back
_ZERO = Decimal(0)


@dataclass(frozen=True, slots=True)
class BudgetUse:
    """One budget, in its currency or else in tokens."""

    scope: str  # visitor, address, app, or cap for a session's own
    period: str  # day, month or session
    currency: str
    limit: Decimal  # with what was topped up
    spent: Decimal = _ZERO
    held: Decimal = _ZERO  # for calls that ended early
    reserved: Decimal = _ZERO  # by running calls
    key: quotas.Key = ("", "")

    @property
    def left(self) -> Decimal:
        return max(_ZERO, self.limit - self.spent - self.held)

    @property
    def share_used(self) -> Decimal:
        return 1 - self.left / self.limit if self.limit else Decimal(1)

    @property
    def low(self) -> bool:
        return self.share_used >= WARNING_SHARE

    def show(self, value: Decimal) -> str:
        return format_cost(value, self.currency) if self.currency else f"{int(value):,}"

    def stored(self, value: Decimal) -> int:
        return to_units(value) if self.currency else int(value)


@dataclass(frozen=True, slots=True)
class RemainingBudget:
    budgets: list[BudgetUse]
    paused: bool = False

    @property
    def tokens(self) -> int | None:
        return min((int(each.left) for each in self.budgets if not each.currency), default=None)

    @property
    def tightest(self) -> list[BudgetUse]:
        """One for each unit and period."""
        least: dict[tuple[str, str], BudgetUse] = {}
        for each in self.budgets:
            if (kind := (each.currency, each.period)) not in least or each.left < least[kind].left:
                least[kind] = each
        return list(least.values())


class ReservedError(OverBudgetError):
    """The budget has enough left, but running calls have set it aside."""

    def __init__(self, budget: BudgetUse) -> None:
        super().__init__("budget.reserved")
        self.budget = budget


def counted(
    connection: Connection, budgets: Sequence[BudgetUse], now: float, start: bool = False
) -> list[BudgetUse]:
    """Fill in what has been used. With `start`, and the lock, start counting any that are new."""
    if not budgets:
        return []
    keys = {each.key for each in budgets}
    used, reserved = quotas.used(connection, keys), quotas.reserved(connection, keys)
    new = {each.key: _so_far(connection, each, now) for each in budgets if each.key not in used}
    if start:
        quotas.start(connection, new)
    filled = []
    for each in budgets:
        use, unit = used.get(each.key) or new[each.key], from_units if each.currency else Decimal
        filled.append(
            replace(
                each,
                limit=each.limit + unit(use.extra),
                spent=unit(use.spent),
                held=unit(use.held),
                reserved=unit(reserved.get(each.key, 0)),
            )
        )
    return filled


def _so_far(connection: Connection, budget: BudgetUse, now: float) -> quotas.Use:
    """Money that was spent before its budget was set counts too. The ledger knows no addresses."""
    if not budget.currency or budget.scope == "address":
        return quotas.Use()
    start = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    start = start.replace(day=1) if budget.period == "month" else start
    whose = None if budget.scope == "app" else [quotas.visitor_of(budget.key)]
    rows = tallies.summed(connection, tallies.Selection(start.timestamp(), None, whose))
    sums = next((row.sums for row in rows if row.currency == budget.currency), tallies.Sums())
    return quotas.Use(to_units(sums.cost), to_units(sums.held_cost))


def caps(config: RequestConfig, ended: Totals, running: Totals) -> list[BudgetUse]:
    """The session's own limits."""
    found = []
    if config.token_cap is not None:
        tokens = (config.token_cap, ended.tokens, ended.held_tokens, running.tokens + running.held_tokens)
        found.append(BudgetUse("cap", "session", "", *map(Decimal, tokens)))  # type: ignore[arg-type]
    if config.cost_cap is not None and config.price:
        currency = config.price.currency
        spent, held, so_far, more = (
            each.get(currency, _ZERO)
            for each in (ended.costs, ended.held_costs, running.costs, running.held_costs)
        )
        found.append(BudgetUse("cap", "session", currency, config.cost_cap, spent, held, so_far + more))
    elif config.cost_cap is not None and not config.free:
        raise OverCapError("budget.cap_unpriced", model=config.model)
    return found


def output_allowed(need: Need, budgets: Sequence[BudgetUse]) -> tuple[int, str]:
    """The longest output that they all leave once running calls have ended, and which of them lowered it."""
    allowed, limited_by = need.most, ""
    for each in budgets:
        price = need.config.price
        if each.currency and (price is None or price.currency != each.currency):
            raise OverBudgetError("budget.unpriced", model=need.config.model, currency=each.currency)
        room = need.output_within(each.currency, each.left)
        if room < need.least:
            raise _refusal(each, need.in_unit(each.currency, need.least, need.spare))
        if room < allowed:
            allowed, limited_by = room, each.scope
    return allowed, limited_by


def output_allowed_now(need: Need, budgets: Sequence[BudgetUse], patient: bool) -> tuple[int, str]:
    """The same, beside the calls that are running."""
    allowed, limited_by = output_allowed(need, budgets)
    enough = max(need.least, min(allowed, WORTH_WAITING_TOKENS) if patient else 0)
    for each in budgets:
        room = need.output_within(each.currency, each.left - each.reserved)
        if room < enough:
            raise ReservedError(each)
        if room < allowed:
            allowed, limited_by = room, each.scope
    return allowed, limited_by


def hours_to_reset() -> int:
    return 24 - datetime.now(UTC).hour


def _refusal(budget: BudgetUse, needed: Decimal) -> OverBudgetError:
    held = "_held" if budget.left + budget.held >= needed else ""
    if budget.scope == "cap":
        return OverCapError(f"budget.cap{held}", cap=budget.show(budget.limit), held=budget.show(budget.held))
    name = f"{budget.scope}_{budget.period}" if budget.currency else budget.scope
    if held:
        name = f"held_{budget.period}" if budget.currency else "held"
    figures = {"needed": needed, "left": budget.left, "held": budget.held}
    shown = {name: budget.show(value) for name, value in figures.items()}
    return OverBudgetError(f"budget.{name}", hours=hours_to_reset(), **shown)
