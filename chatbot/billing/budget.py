"""The most that visitors can spend, ask and store. Every check runs inside the transaction that it guards."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection

from chatbot.errors import LimitError, OverBudgetError
from chatbot.models.config import RequestConfig
from chatbot.models.prices import format_cost
from chatbot.records import Session, Totals, Visitor
from chatbot.settings import Limit, Settings
from chatbot.store import leases, quotas, sessions

VISITORS_PER_ADDRESS = 5  # a classroom shares one
MB = 1_000_000


@dataclass(frozen=True, slots=True)
class RemainingBudget:
    tokens: int
    scope: str  # the tightest one: visitor, address or app


@dataclass(frozen=True, slots=True)
class Limits:
    """None means no limit."""

    public: bool
    visitor_daily_tokens: int | None
    daily_tokens: int | None
    requests_per_minute: int | None
    concurrent_turns: int | None
    visitor_stored_mb: int | None
    stored_mb: int | None

    @classmethod
    def of(cls, settings: Settings, reachable: bool, free: bool) -> "Limits":
        public = reachable if settings.public is None else settings.public

        def limit(given: Limit, default: int, applies: bool = public) -> int | None:
            if given is None:
                return default if applies else None
            return None if given == "none" else given

        return cls(
            public,
            limit(settings.visitor_daily_tokens, 200_000, public and not free),
            limit(settings.daily_tokens, 2_000_000, public and not free),
            limit(settings.visitor_requests_per_minute, 30),
            limit(settings.visitor_concurrent_turns, 4),
            limit(settings.visitor_stored_mb, 100),
            limit(settings.stored_mb, 5_000),
        )


class Budget:
    def __init__(self, settings: Settings, free: bool) -> None:
        self._settings = settings
        self._free = free
        self.set_reachable(False)

    def set_reachable(self, by_others: bool) -> None:
        self.limits = Limits.of(self._settings, by_others, self._free)

    def left(self, connection: Connection, visitor: Visitor) -> RemainingBudget | None:
        limits = _scopes(visitor, self.limits.visitor_daily_tokens, self.limits.daily_tokens)
        return _tightest(connection, _today(), limits) if limits else None

    def require(self, connection: Connection, visitor: Visitor, needed: int) -> RemainingBudget | None:
        left = self.left(connection, visitor)
        if left and left.tokens < needed:
            raise OverBudgetError(
                f"budget.{left.scope}", needed=needed, left=left.tokens, hours=hours_to_reset()
            )
        return left

    def reserve(
        self, connection: Connection, visitor: Visitor, least: int, most: int
    ) -> quotas.Charge | None:
        """As much of `most` as is left, but never less than `least`. The ledger books the result."""
        scopes = _scopes(visitor, self.limits.visitor_daily_tokens, self.limits.daily_tokens)
        if not scopes:
            return None
        quotas.lock(connection)
        left = self.require(connection, visitor, least)
        return {
            "period": _today(),
            "scopes": list(scopes),
            "amount": min(most, left.tokens if left else most),
        }

    def admit_request(self, connection: Connection, visitor: Visitor) -> None:
        if limits := _scopes(visitor, self.limits.requests_per_minute):
            minute = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M")
            quotas.lock(connection)
            if _tightest(connection, minute, limits).tokens < 1:
                raise LimitError("budget.rate")
            quotas.add(connection, minute, list(limits), 1)

    def admit_bytes(self, connection: Connection, visitor: Visitor, stores: int) -> None:
        if limits := _scopes(visitor, self.limits.visitor_stored_mb, self.limits.stored_mb):
            quotas.lock(connection)
            held = dict(
                zip(("visitor", "address", "app"), sessions.stored_bytes(connection, visitor), strict=True)
            )
            for scope, megabytes in limits.items():
                if held[_kind(scope)] + stores > megabytes * MB:
                    raise LimitError(f"budget.storage_{_kind(scope)}", megabytes=megabytes)

    def admit_turn(self, connection: Connection, visitor: Visitor) -> None:
        if limits := _scopes(visitor, self.limits.concurrent_turns):
            quotas.lock(connection)
            running = [
                _scopes(Visitor(each.visitor, each.address), 1) for each in leases.everything(connection)
            ]
            for scope, most in limits.items():
                if sum(scope in scopes for scopes in running) >= most:
                    raise LimitError("budget.concurrent")


def output_within_cap(config: RequestConfig, totals: Totals, input_tokens: int, least: int, most: int) -> int:
    """How many output tokens the session's own cap leaves for a call."""
    if config.token_cap is not None:
        most = min(most, config.token_cap - totals.tokens - input_tokens)
        if most < least:
            raise OverBudgetError("budget.cap", cap=f"{config.token_cap:,}")
    if config.cost_cap is not None and (price := config.price):
        money = config.cost_cap - totals.costs.get(price.currency, 0) - price.cost(input_tokens, 0)
        rate = price.output_rate(input_tokens, bool(config.thinking_budget))
        most = min(most, int(money // rate)) if rate else most
        if money < 0 or most < least:
            raise OverBudgetError("budget.cap", cap=format_cost(config.cost_cap, price.currency))
    return most


def payer(session: Session, visitor: Visitor) -> Visitor:
    """A session spends its owner's budget, however it is reached."""
    return Visitor(session.owner or visitor.id, visitor.address)


def hours_to_reset() -> int:
    return 24 - datetime.now(UTC).hour


def forget_old_quotas(connection: Connection) -> None:
    quotas.forget_before(connection, (datetime.now(UTC).date() - timedelta(days=1)).isoformat())


def _today() -> str:
    return datetime.now(UTC).date().isoformat()


def _scopes(visitor: Visitor, each: int | None, whole: int | None = None) -> dict[str, int]:
    scopes = {}
    if each is not None:
        scopes[f"visitor:{visitor.id}"] = each
        if visitor.address:
            scopes[f"address:{visitor.address}"] = each * VISITORS_PER_ADDRESS
    if whole is not None:
        scopes["app"] = whole
    return scopes


def _kind(scope: str) -> str:
    return scope.partition(":")[0]


def _tightest(connection: Connection, period: str, limits: dict[str, int]) -> RemainingBudget:
    used = quotas.used(connection, period, list(limits))
    scope = min(limits, key=lambda scope: limits[scope] - used.get(scope, 0))
    return RemainingBudget(max(0, limits[scope] - used.get(scope, 0)), _kind(scope))
