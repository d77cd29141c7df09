"""One method for each use case. The page, the HTTP API, the chain and the commands call only these.

The constructor builds the parts and hands each what it needs. Every check lives in them, never in the UI.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from chatbot.billing.allowances import APP, Allowance, Allowances
from chatbot.billing.budget import Budget, Limits, forget_old_quotas
from chatbot.billing.ceiling import DayCeiling, day_ceiling
from chatbot.billing.remaining import RemainingBudget
from chatbot.billing.reports import Days, Grouping, Reports, Spending, UsageRow
from chatbot.errors import ChatError
from chatbot.files.decoding import storable
from chatbot.files.imports import ChatFile
from chatbot.files.readers.reading import Reading
from chatbot.locales import Language
from chatbot.memory.compaction import Scope
from chatbot.memory.planner import Planner
from chatbot.models.catalogue import Catalogue
from chatbot.models.config import ConfigResolver
from chatbot.models.counters import Counters
from chatbot.models.provider import Status
from chatbot.models.saved import SavedServers
from chatbot.models.servers import Servers
from chatbot.models.windows import LearnedWindows
from chatbot.options import SessionOptions
from chatbot.people.people import People
from chatbot.records import TERMINAL, Amount, Attachment, Call, JsonObject, Message, Session, Totals, Visitor
from chatbot.sessions.attachments import Attachments
from chatbot.sessions.changes import SessionChanges
from chatbot.sessions.editing import SessionEditor
from chatbot.sessions.erasing import Eraser
from chatbot.sessions.importing import Importer, ImportReport
from chatbot.sessions.models import ModelParts, Models
from chatbot.sessions.options import OptionsEditor, hide_system_prompt
from chatbot.sessions.snapshot import Snapshot, SnapshotReader
from chatbot.sessions.summaries import MemoryOffers, SummaryEditor
from chatbot.sessions.transfer import ExportFile, ExportFormat, Transfer
from chatbot.settings import Settings
from chatbot.store import ledger, sessions
from chatbot.store.database import Database
from chatbot.store.retrying import RetryingWriter
from chatbot.tools.mcp.servers import ServerStatus
from chatbot.tools.registry import ToolRegistry
from chatbot.tools.tool import Tool
from chatbot.turns import approval
from chatbot.turns.behind import SummariesBehind
from chatbot.turns.compaction import Compactor
from chatbot.turns.draft import Draft, Drafts, Preview
from chatbot.turns.heartbeat import Heartbeat
from chatbot.turns.manager import TurnManager, TurnStates
from chatbot.turns.question import QuestionBuilder
from chatbot.turns.runner import Turn
from chatbot.turns.tool_round import ToolRunner
from chatbot.turns.window import WatchingMeter

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

T = TypeVar("T")

TIDY_SECONDS = 600
LISTED_SESSIONS = 200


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
    vision_models: tuple[str, ...]  # those that take images


class Service(Models, People):
    """Belongs to the event loop that first uses it."""

    def __init__(
        self, settings: Settings, model: "BaseChatModel | None" = None, tools: Sequence[Tool] = ()
    ) -> None:
        self._settings = settings
        self._catalogue = catalogue = Catalogue(settings.catalogue)
        counters = Counters(catalogue, settings.tokenizer)
        saved = SavedServers(settings)
        provider = Servers(settings, counters, lambda: self._heartbeat.frame_seconds(), model, saved.read())
        self._provider = provider
        self._budget = budget = Budget(settings, lambda: provider.free)
        self._tools = registry = ToolRegistry(settings, lambda: budget.limits.public, tools)
        self._database = database = Database(settings)
        database.open()
        windows = LearnedWindows(database)
        self._resolver = resolver = ConfigResolver(
            settings, provider, windows, lambda: budget.limits.public, registry.server_schemas
        )
        writer = RetryingWriter(database)
        self._allowances = Allowances(database, budget)
        self._reports = Reports(database)
        self._reports.tally_old_calls(lambda name: provider.profile(name).price, provider.free)
        super().__init__(database, settings.invite_only, settings.visitor_monthly_cost is not None)

        self._planner = planner = Planner(database, resolver, registry.schemas, settings)
        meter = WatchingMeter(database, writer, budget, provider, servers=provider, windows=windows)
        questions = QuestionBuilder(database, planner)
        self._models = ModelParts(provider, saved, windows, resolver, planner, questions, meter)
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
            refusals=self.refusals,
            compactor=compactor,
            behind=SummariesBehind(database, writer, self._heartbeat, planner, compactor),
            tools=ToolRunner(database, writer, planner, registry),
        )
        self._turns = TurnManager(database, planner, questions, budget, self._heartbeat, new_turn)
        self._drafts = Drafts(database, provider, planner, questions, budget)

        self._changes = changes = SessionChanges(database, budget)
        self._snapshots = SnapshotReader(database, planner, budget, self._turns)
        self._editor = SessionEditor(database, changes, planner)
        self._options = OptionsEditor(database, changes, resolver, settings.locked_options)
        self._eraser = Eraser(database, planner)
        self._summaries = SummaryEditor(database, changes, planner, settings)
        self._attachments = Attachments(database, changes, planner)
        self._importer = Importer(database, changes, planner, expires=bool(settings.retention_days))
        self._transfer = Transfer(database, settings.hide_system_prompt)

        self._started: asyncio.Future[None] | None = None
        self._tidying: asyncio.Task[None] | None = None
        self._closing = False
        self._erase_listeners: list[Callable[[Sequence[str]], None]] = []
        self._reachable = False

    # The app

    async def start(self) -> None:
        if self._started is None:
            self._started = asyncio.ensure_future(self._heartbeat.start())
        if not self._started.done():
            await asyncio.shield(self._started)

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
        self.refusals.flush()
        self._database.close()

    def load_models(self) -> None:
        """Load what the first turn would otherwise wait for. Blocks."""
        self._provider.load()

    def set_reachable(self, by_others: bool) -> None:
        self._reachable = by_others
        self._budget.set_reachable(by_others)

    def is_alone(self) -> bool:
        """Nobody but the owner can reach the app."""
        return not (self._reachable or self._budget.limits.public)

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
            tuple(name for name in self._provider.names if self._catalogue.spec(name).vision),
        )

    async def is_healthy(self) -> bool:
        return await self._database.is_healthy()

    async def admit(self, session_id: str, visitor: Visitor) -> None:
        """Count a request before costly work, such as reading an upload, that may end without any change."""
        with self.refusals.noting(visitor.id):
            await self._run(self._changes.admit, session_id, visitor)

    # Turns

    async def send(
        self,
        session_id: str,
        visitor: Visitor,
        text: str,
        replaces: int | None = None,
        seen: int | None = None,
        attended: bool = False,
    ) -> TurnStates:
        """Store the message and start its turn, which goes on whether or not anyone follows it.

        `seen` is the `last_question` of the snapshot that the sender was looking at. `attended` says that the
        sender can be asked to allow a tool call.
        """
        await self.start()
        with self.refusals.noting(visitor.id):
            return await self._turns.send(session_id, visitor, text, replaces, seen, attended)

    async def compact(self, session_id: str, visitor: Visitor, scope: Scope = "all") -> TurnStates | None:
        """None when nothing is old enough to compact."""
        await self.start()
        with self.refusals.noting(visitor.id):
            return await self._turns.compact(session_id, visitor, scope)

    async def answer_tool_call(self, session_id: str, result_id: int, allowed: bool) -> None:
        await self._database.write(approval.answer, session_id, result_id, allowed)

    async def stop(self, session_id: str) -> None:
        """Returns once the turn has ended, in whichever process it runs."""
        await self.start()
        await self._turns.stop(session_id)

    async def draft(self, session_id: str, visitor: Visitor, text: str, replaces: int | None = None) -> Draft:
        return await self._run_for_session(self._drafts.price, session_id, visitor, text, replaces)

    async def preview(
        self, session_id: str, text: str, replaces: int | None = None, must_fit: bool = True
    ) -> Preview:
        shown = await self._run_for_session(self._drafts.preview, session_id, text, replaces, must_fit)
        if self._settings.hide_system_prompt:
            for messages in (shown.messages, shown.body["messages"]):
                hide_system_prompt(messages, self._settings.system_prompt)
        return shown

    async def prepare_recall(self, session_id: str) -> None:
        await self._run_for_session(self._planner.warm, session_id)

    # Reading

    async def watch(
        self, session_id: str, visitor: Visitor, pages: int = 0, call_pages: int = 1
    ) -> AsyncGenerator[Snapshot, None]:
        """The session now, then each change until no turn is running."""
        await self.start()
        async with aclosing(self._snapshots.watch(session_id, visitor, pages, call_pages)) as snapshots:
            async for snapshot in snapshots:
                yield snapshot

    async def snapshot(self, session_id: str, visitor: Visitor, call_pages: int = 1) -> Snapshot:
        async with aclosing(self.watch(session_id, visitor, 0, call_pages)) as snapshots:
            return await anext(snapshots)

    async def history(self, session_id: str) -> list[Message]:
        await self.start()
        return await self._snapshots.history(session_id)

    async def ledger(self, session_id: str) -> list[Call]:
        return await self._database.read(ledger.everything, session_id)

    async def count_calls(self, session_id: str) -> int:
        return await self._database.read(sessions.count_calls, session_id)

    async def message(self, session_id: str, message_id: int) -> Message:
        return await self._run(self._editor.message, session_id, message_id)

    async def exists(self, session_id: str) -> bool:
        return bool((await self._database.read(sessions.get, session_id)).revision)

    async def stored_bytes(self, session_id: str) -> int:
        return (await self._database.read(sessions.get, session_id)).stored_bytes

    async def list_sessions(self, visitor: Visitor, search: str = "") -> list[tuple[Session, int]]:
        """The visitor's own, each with its total."""
        owners = self._session_owners(visitor)
        return await self._database.read(sessions.listed, owners, storable(search), LISTED_SESSIONS)

    async def list_all_sessions(self, search: str = "") -> list[tuple[Session, int]]:
        """Everyone's, for the owner."""
        return await self._database.read(sessions.listed, None, storable(search))

    # Options

    async def set_options(self, session_id: str, visitor: Visitor, changes: JsonObject) -> None:
        await self._run(self._options.set, session_id, visitor, changes)

    async def reset_options(self, session_id: str, visitor: Visitor) -> None:
        await self._run(self._options.reset, session_id, visitor)

    async def new_session(self, session_id: str, visitor: Visitor) -> str:
        """The id of an empty session with this one's options."""
        return await self._run(self._options.carry_over, session_id, visitor)

    async def list_presets(self, visitor: Visitor) -> dict[str, JsonObject]:
        return await self._run(self._options.presets, visitor)

    async def save_preset(self, session_id: str, visitor: Visitor, name: str) -> None:
        await self._run(self._options.save_preset, session_id, visitor, name)

    async def use_preset(self, session_id: str, visitor: Visitor, name: str) -> None:
        await self._run(self._options.use_preset, session_id, visitor, name)

    async def delete_preset(self, visitor: Visitor, name: str) -> None:
        await self._run(self._options.delete_preset, visitor, name)

    # Spending. A subject is a visitor's id, or "app".

    async def spending(self, visitor: Visitor, days: Days) -> Spending:
        return await self._run(self._reports.spending, self._payers(visitor), days)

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
        chosen = [SessionOptions.checked({"model": name}) for name in self._provider.names]
        configs = [self._resolver.resolve(options, ()) for options in chosen]
        return day_ceiling(self._settings, self._budget.limits, configs)

    def _payers(self, visitor: Visitor) -> list[str]:
        """Someone alone with the app also owns the calls that name no visitor."""
        return [visitor.id, TERMINAL.id, ""] if self.is_alone() else [visitor.id]

    # Editing

    async def rename(self, session_id: str, visitor: Visitor, title: str) -> None:
        await self._run(self._editor.rename, session_id, visitor, title)

    async def undo(self, session_id: str, visitor: Visitor, question_id: int) -> Message:
        return await self._run(self._editor.undo, session_id, visitor, question_id)

    async def switch_branch(
        self, session_id: str, visitor: Visitor, question_id: int, seen: int | None = None
    ) -> None:
        await self._run(self._editor.switch, session_id, visitor, question_id, seen)

    async def pin(self, session_id: str, visitor: Visitor, message_id: int, pinned: bool) -> None:
        await self._run(self._editor.pin, session_id, visitor, message_id, pinned)

    async def edit_summary(
        self, session_id: str, visitor: Visitor, summary: str, seen: int | None = None
    ) -> None:
        """`seen` is the id of the summary that the visitor was looking at."""
        await self._run(self._summaries.edit, session_id, visitor, summary, seen)

    async def undo_summary(self, session_id: str, visitor: Visitor, seen: int | None = None) -> None:
        await self._run(self._summaries.undo, session_id, visitor, seen)

    async def restore_summary(self, session_id: str, visitor: Visitor, compaction_id: int) -> None:
        await self._run(self._summaries.restore, session_id, visitor, compaction_id)

    async def memory_offers(self, session_id: str) -> MemoryOffers:
        return await self._run(self._summaries.offers, session_id)

    async def delete(self, *session_ids: str) -> None:
        for session_id in session_ids:
            await self.stop(session_id)
        await self._erase(session_ids)

    def on_erase(self, listener: Callable[[Sequence[str]], None]) -> None:
        """It is called on the event loop, with the ids of sessions that were just erased."""
        self._erase_listeners.append(listener)

    # Files

    async def attach(
        self, session_id: str, visitor: Visitor, name: str, content: str | Reading, for_edit: int = 0
    ) -> Attachment:
        with self.refusals.noting(visitor.id):
            return await self._run(self._attachments.attach, session_id, visitor, name, content, for_edit)

    async def waiting_file(self, session_id: str, file_id: int) -> Attachment:
        return await self._run(self._attachments.waiting, session_id, file_id)

    async def revise_file(self, session_id: str, visitor: Visitor, file_id: int, reading: Reading) -> int:
        return await self._run(self._attachments.revise, session_id, visitor, file_id, reading)

    async def image(self, session_id: str, visitor: Visitor, key: str) -> bytes:
        return await self._run(self._attachments.image, session_id, self._session_owners(visitor), key)

    async def detach(self, session_id: str, visitor: Visitor, file_id: int) -> None:
        await self._run(self._attachments.detach, session_id, visitor, file_id)

    async def import_session(self, session_id: str, visitor: Visitor, document: object) -> None:
        """Fill an empty session from one chat, as JSON values or text."""
        with self.refusals.noting(visitor.id):
            await self._run(self._importer.fill, session_id, visitor, document)

    async def import_file(self, visitor: Visitor, file: ChatFile) -> AsyncGenerator[ImportReport, None]:
        """Make a session of each chat in the file."""
        reports = self._importer.import_file(visitor, self._session_owners(visitor), file)
        with self.refusals.noting(visitor.id):
            while report := await self._run(next, reports, None):
                yield report

    async def export_document(self, session_id: str) -> JsonObject:
        return await self._run(self._transfer.document, session_id)

    async def export_file(self, session_id: str, form: ExportFormat, language: Language = "en") -> ExportFile:
        return await self._run(self._transfer.export, session_id, form, language)

    async def export_all(self, visitor: Visitor) -> ExportFile:
        return await self._run(self._transfer.export_all, self._session_owners(visitor))

    def _session_owners(self, visitor: Visitor) -> list[str]:
        """Someone alone with the app also owns what was imported from the terminal."""
        return [visitor.id, TERMINAL.id] if self.is_alone() else [visitor.id]

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        await self.start()
        return await self._database.run(work, *args)

    async def _run_for_session(self, work: Callable[..., T], session_id: str, *args: Any) -> T:
        await self.start()
        return await self._planner.run_for_session(work, session_id, *args)

    async def _erase(self, session_ids: Sequence[str], idle_since: float = math.inf) -> None:
        await self._run(self._eraser.erase, session_ids, idle_since)
        for listener in self._erase_listeners:
            listener(session_ids)

    async def _tidy(self) -> None:
        days = self._settings.retention_days
        while True:
            moment = time.time() - days * 86_400 if days else 0
            with suppress(ChatError):  # the store is away, or a session has just come back to life
                await self._database.write(forget_old_quotas)
                await self.door.tidy()
                while days and (old := await self._database.read(sessions.idle_since, moment, 100)):
                    await self._erase(old, moment)
            await asyncio.sleep(TIDY_SECONDS)
