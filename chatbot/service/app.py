"""Builds the parts, hands each what it needs, and starts and closes them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from chatbot.billing.allowances import Allowances
from chatbot.billing.budget import Budget, Limits, forget_old_quotas
from chatbot.billing.reports import Reports
from chatbot.errors import ChatError
from chatbot.memory.planner import Planner
from chatbot.models.catalogue import Catalogue
from chatbot.models.config import ConfigResolver
from chatbot.models.counters import Counters
from chatbot.models.learned_windows import LearnedWindows
from chatbot.models.provider import Status
from chatbot.models.saved_servers import SavedServers
from chatbot.models.servers import Servers
from chatbot.people.identity import Identities
from chatbot.people.refusals import RefusalLog
from chatbot.service.files import FileUseCases
from chatbot.service.memory import MemoryUseCases
from chatbot.service.models import ModelUseCases
from chatbot.service.options import OptionUseCases
from chatbot.service.people import PeopleUseCases
from chatbot.service.sessions import SessionUseCases
from chatbot.service.spending import SpendingUseCases
from chatbot.service.turns import TurnUseCases
from chatbot.sessions.attachments import Attachments
from chatbot.sessions.changes import SessionChanges
from chatbot.sessions.editing import SessionEditor
from chatbot.sessions.erasing import Eraser
from chatbot.sessions.importing import Importer
from chatbot.sessions.options import OptionsEditor
from chatbot.sessions.snapshot import SnapshotReader
from chatbot.sessions.summaries import SummaryEditor
from chatbot.sessions.transfer import Transfer
from chatbot.settings import Settings
from chatbot.store import sessions
from chatbot.store.database import Database
from chatbot.store.retrying import RetryingWriter
from chatbot.tools.mcp.servers import ServerStatus
from chatbot.tools.registry import ToolRegistry
from chatbot.tools.tool import Tool
from chatbot.turns.background_summary import BackgroundSummaries
from chatbot.turns.compaction import Compactor
from chatbot.turns.draft import Drafts
from chatbot.turns.heartbeat import Heartbeat
from chatbot.turns.manager import TurnManager
from chatbot.turns.pacing import Pacer
from chatbot.turns.question import QuestionBuilder
from chatbot.turns.runner import Turn
from chatbot.turns.tool_round import ToolRunner
from chatbot.turns.window import WindowLearningMeter

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

TIDY_SECONDS = 600


@dataclass(frozen=True, slots=True)
class AppInfo:
    """What holds for the whole app just now."""

    models: tuple[str, ...]  # the default first
    free: bool  # the built-in model answers
    status: Status
    limits: Limits
    prices_dated: str
    retention_days: float | None
    on_own_disk: bool  # the database is a local file, which a Space loses when it restarts
    running_turns: int
    tool_servers: tuple[ServerStatus, ...]  # those that visitors may use
    locked: frozenset[str]  # the options that visitors cannot change
    hides_system_prompt: bool
    alone: bool  # nobody but the owner can reach the app
    _find_vision_models: Callable[[], tuple[str, ...]]

    @property
    def vision_models(self) -> tuple[str, ...]:
        """Looked for only when asked, since a server may list thousands."""
        return self._find_vision_models()


class Service(
    TurnUseCases,
    SessionUseCases,
    OptionUseCases,
    MemoryUseCases,
    FileUseCases,
    SpendingUseCases,
    ModelUseCases,
    PeopleUseCases,
):
    """Belongs to the event loop that first uses it."""

    def __init__(
        self, settings: Settings, model: "BaseChatModel | None" = None, tools: Sequence[Tool] = ()
    ) -> None:
        self._settings = settings
        self._catalogue = catalogue = Catalogue(settings.catalogue)
        counters = Counters(catalogue, settings.tokenizer)
        saved = SavedServers(settings)
        self._pacer = pacer = Pacer(lambda: len(self._heartbeat.running))
        provider = Servers(settings, counters, pacer.frame_seconds, model, saved.read())
        self._provider = provider
        self._budget = budget = Budget(
            settings, lambda: all(provider.profile(name).free for name in provider.names)
        )
        self._tools = registry = ToolRegistry(settings, lambda: budget.public, tools)
        self._database = database = Database(settings)
        database.open()
        windows = LearnedWindows(database)
        self._resolver = resolver = ConfigResolver(
            settings, provider, windows, lambda: budget.public, registry.server_schemas
        )
        writer = RetryingWriter(database)
        self._allowances = Allowances(database, budget)
        self._reports = Reports(database)
        self._reports.tally_old_calls(lambda name: provider.profile(name).price, provider.free)
        self._identities = Identities(
            database, settings.invite_only, settings.visitor_monthly_cost is not None
        )
        self._refusals = RefusalLog(database)

        self._planner = planner = Planner(database, resolver, registry.schemas, settings)
        meter = WindowLearningMeter(database, writer, budget, provider, servers=provider, windows=windows)
        questions = QuestionBuilder(database, planner)
        self._saved, self._windows, self._questions, self._meter = saved, windows, questions, meter
        self._heartbeat = Heartbeat(database, writer)
        compactor = Compactor(settings, database, planner, meter)
        new_turn = partial(
            Turn,
            settings=settings,
            database=database,
            writer=writer,
            provider=provider,
            planner=planner,
            meter=meter,
            refusals=self._refusals,
            pacer=pacer,
            compactor=compactor,
            behind=BackgroundSummaries(database, writer, self._heartbeat, planner, compactor),
            tools=ToolRunner(database, writer, planner, registry),
        )
        self._turns = TurnManager(database, planner, questions, budget, self._heartbeat, pacer, new_turn)
        self._drafts = Drafts(database, planner, questions, budget, provider, settings)

        self._changes = changes = SessionChanges(database, budget)
        self._snapshots = SnapshotReader(database, planner, budget, self._turns, pacer)
        self._editor = SessionEditor(database, changes, planner)
        self._options = OptionsEditor(database, changes, resolver, settings.locked_options)
        self._eraser = Eraser(database, planner)
        self._summaries = SummaryEditor(database, changes, planner, settings)
        self._attachments = Attachments(database, changes, planner)
        self._importer = Importer(database, changes, planner, expires=bool(settings.retention_days))
        self._transfer = Transfer(database, settings.hide_system_prompt)

        self._tidying: asyncio.Task[None] | None = None
        self._closing = False
        self._erase_listeners = []

    async def start_tidying(self) -> None:
        """Erase what has expired, now and from time to time. A one-off command leaves that to the app."""
        await self.start()
        self._tidying = self._tidying or asyncio.create_task(self._tidy())
        self._tools.servers.start()
        self._provider.discover()

    async def close(self) -> None:
        """Settle the running turns, then let go of everything."""
        if self._closing:
            return
        self._closing = True
        if self._tidying:
            self._tidying.cancel()
        await self._turns.close()
        self._planner.close()
        await self._tools.servers.close()
        await self._provider.close()
        self._refusals.flush()
        self._database.close()

    def load_models(self) -> None:
        """Load what the first turn would otherwise wait for. Blocks."""
        self._provider.load()

    def set_reachable(self, by_others: bool) -> None:
        self._reachable = by_others
        self._budget.set_reachable(by_others)

    def is_public(self) -> bool:
        return self._budget.public

    def info(self) -> AppInfo:
        return AppInfo(
            self._provider.names,
            self._provider.free,
            self._provider.status(),
            self._budget.limits,
            self._catalogue.prices_dated,
            self._settings.retention_days,
            self._database.on_own_disk,
            len(self._heartbeat.running),
            self._tools.servers.statuses(),
            self._settings.locked_options,
            self._settings.hide_system_prompt,
            self.is_alone(),
            self.vision_models,
        )

    async def is_healthy(self) -> bool:
        return await self._database.is_healthy()

    async def _tidy(self) -> None:
        days = self._settings.retention_days
        while True:
            moment = time.time() - days * 86_400 if days else 0
            with suppress(ChatError):  # the store is away, or a session has just come back to life
                await self._database.write(forget_old_quotas)
                await self._identities.tidy()
                while days and (old := await self._database.read(sessions.idle_since, moment, 100)):
                    await self._erase(old, moment)
            await asyncio.sleep(TIDY_SECONDS)
