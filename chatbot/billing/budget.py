"""The most that visitors can spend, ask and store. Every check runs inside the transaction that it guards."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from sqlalchemy import Connection

from chatbot.billing.pricing import Need
from chatbot.billing.remaining import (
    BudgetUse,
    RemainingBudget,
    caps,
    counted,
    output_allowed,
    output_allowed_now,
)
from chatbot.errors import LimitError, PausedError
from chatbot.models.config import RequestConfig
from chatbot.records import Amount, Call, Session, Totals, Visitor
from chatbot.settings import Limit, Settings
from chatbot.store import allowances, leases, ledger, quotas, sessions
from chatbot.store.allowances import Allowance
from chatbot.store.quotas import APP

VISITORS_PER_ADDRESS = 5  # a classroom shares one
MB = 1_000_000
ABANDONED_SECONDS = 6 * 3_600  # longer than any call runs

_Size = int | Amount | None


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
    def __init__(self, settings: Settings, is_free: Callable[[], bool]) -> None:
        self._settings = settings
        self._is_free = is_free  # every model on offer
        self.set_reachable(False)

    def set_reachable(self, by_others: bool) -> None:
        self._limits = {free: Limits.of(self._settings, by_others, free) for free in (False, True)}

    @property
    def public(self) -> bool:
        return self._limits[False].public

    @property
    def limits(self) -> Limits:
        return self._limits[self._is_free()]

    def left(self, connection: Connection, visitor: Visitor, config: RequestConfig) -> RemainingBudget | None:
        given, paused = allowances.get(connection, (APP, visitor.id))
        now = time.time()
        budgets = counted(connection, self._for_model(visitor, given, config, now), now)
        return RemainingBudget(budgets, bool(paused)) if budgets or paused else None

    def of_subject(self, subject: str, given: Mapping[str, Allowance], now: float) -> list[BudgetUse]:
        """The budgets of one visitor, or of the app, with nothing counted yet."""
        scope = "app" if subject == APP else "visitor"
        budgets = self._all(Visitor(subject), given, self.limits, now)
        return [each for each in budgets if each.scope == scope]

    def require(self, connection: Connection, visitor: Visitor, need: Need, totals: Totals) -> int:
        """Refuse a call that the session's cap or a budget cannot take. Gives the output that they leave."""
        need.config.require_chosen_model()
        now = time.time()
        budgets = counted(connection, self._unpaused(connection, visitor, need.config, now), now)
        return output_allowed(need, [*caps(need.config, totals, Totals()), *budgets])[0]

    def reserve(
        self, connection: Connection, session_id: str, visitor: Visitor, need: Need, call: Call, patient: bool
    ) -> tuple[int, dict[quotas.Key, int]]:
        """The output allowed, and what to set aside for it. The caller holds the session's row."""
        config, own = need.config, []
        config.require_chosen_model()
        if config.token_cap is not None or config.cost_cap is not None:
            # Read afresh: a summary and a reply can run side by side.
            own = caps(
                config, *(read(connection, session_id) for read in (ledger.totals, ledger.running_totals))
            )
        if budgets := self._unpaused(connection, visitor, config, call.started):
            quotas.lock(connection)
            budgets = counted(connection, budgets, call.started, start=True)
        allowed, call.limited_by = output_allowed_now(need, [*own, *budgets], patient)
        return allowed, {each.key: each.stored(need.in_unit(each.currency, allowed)) for each in budgets}

    def admit_request(self, connection: Connection, visitor: Visitor) -> None:
        if limits := _scopes(visitor, self.limits.requests_per_minute):
            now = time.time()
            most = {quotas.key("minute", now, scope): limit for scope, limit in limits.items()}
            quotas.lock(connection)
            used = quotas.used(connection, most)
            if any(used.get(key, quotas.Use()).spent >= limit for key, limit in most.items()):
                raise LimitError("budget.rate")
            quotas.add(connection, {key: quotas.Use(1) for key in used})
            quotas.start(connection, {key: quotas.Use(1) for key in most if key not in used})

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
            turns = (each for each in leases.everything(connection) if not each.summary)
            running = [_scopes(Visitor(each.visitor, each.address), 1) for each in turns]
            for scope, most in limits.items():
                if sum(scope in scopes for scopes in running) >= most:
                    raise LimitError("budget.concurrent")

    def _unpaused(
        self, connection: Connection, visitor: Visitor, config: RequestConfig, now: float
    ) -> list[BudgetUse]:
        given, paused = allowances.get(connection, (APP, visitor.id))
        if paused:
            raise PausedError("budget.paused_app" if APP in paused else "budget.paused_visitor")
        return self._for_model(visitor, given, config, now)

    def _for_model(
        self, visitor: Visitor, given: Mapping[str, Allowance], config: RequestConfig, now: float
    ) -> list[BudgetUse]:
        budgets = self._all(visitor, given, self._limits[config.free], now)
        return [each for each in budgets if not (each.currency and config.free)]

    def _all(
        self, visitor: Visitor, given: Mapping[str, Allowance], limits: Limits, now: float
    ) -> list[BudgetUse]:
        settings, own, app = self._settings, given.get(visitor.id, Allowance()), given.get(APP, Allowance())
        # A visitor's allowance replaces a setting. The app's only adds a bound to the owner's.
        kinds: Sequence[tuple[quotas.Period, _Size, _Size, _Size, _Size]] = (
            ("day", own.daily_tokens, limits.visitor_daily_tokens, app.daily_tokens, limits.daily_tokens),
            ("day", own.daily_cost, settings.visitor_daily_cost, app.daily_cost, settings.daily_cost),
            (
                "month",
                own.monthly_cost,
                settings.visitor_monthly_cost,
                app.monthly_cost,
                settings.monthly_cost,
            ),
        )
        budgets = []
        for period, mine, usual, *whole in kinds:
            scopes = [(quotas.visitor_scope(visitor.id), usual if mine is None else mine, 1)]
            if visitor.address:
                scopes.append((_address_scope(visitor), usual, VISITORS_PER_ADDRESS))
            for scope, limit, times in (*scopes, *((APP, each, 1) for each in whole)):
                if limit is not None:
                    value, currency = (
                        (Decimal(limit), "") if isinstance(limit, int) else (limit.value, limit.currency)
                    )
                    key = quotas.key(period, now, scope, currency)
                    budgets.append(BudgetUse(_kind(scope), period, currency, value * times, key=key))
        return budgets


def payer(session: Session, visitor: Visitor) -> Visitor:
    """A session spends its owner's budget, however it is reached."""
    return Visitor(session.owner or visitor.id, visitor.address)


def forget_old_quotas(connection: Connection) -> None:
    now = time.time()
    ledger.cut_abandoned(connection, now - ABANDONED_SECONDS)
    quotas.forget_ended(connection, now)


def _scopes(visitor: Visitor, each: int | None, whole: int | None = None) -> dict[str, int]:
    scopes = {}
    if each is not None:
        scopes[quotas.visitor_scope(visitor.id)] = each
        if visitor.address:
            scopes[_address_scope(visitor)] = each * VISITORS_PER_ADDRESS
    if whole is not None:
        scopes[APP] = whole
    return scopes


def _address_scope(visitor: Visitor) -> str:
    return f"address:{visitor.address}"


def _kind(scope: str) -> str:
    return scope.partition(":")[0]
