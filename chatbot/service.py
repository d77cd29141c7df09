"""The use cases that page, HTTP API and chain share. Every check lives here or below, never in the UI."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from chatbot import asking, editing
from chatbot.budget import forget_old_meters
from chatbot.core import Core
from chatbot.errors import ChatError
from chatbot.events import Feed, Frame
from chatbot.files.decoding import storable
from chatbot.memory.prompt import Prompt
from chatbot.planner import Plan
from chatbot.records import Message, Session, Visitor
from chatbot.settings import Settings
from chatbot.snapshot import Snapshot, read_snapshot
from chatbot.store import leases, messages, sessions
from chatbot.store.leases import Lease
from chatbot.tools import Tool
from chatbot.turn import Turn

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

T = TypeVar("T")

GRACE_SECONDS = 1  # a reply is on screen a moment before its turn has ended
POLL_SECONDS = 0.3  # for a turn that runs in another process
TIDY_SECONDS = 600
LISTED_SESSIONS = 200


class Service:
    """Belongs to the event loop that first uses it."""

    def __init__(
        self, settings: Settings, model: "BaseChatModel | None" = None, tools: Sequence[Tool] = ()
    ) -> None:
        self.core = Core(settings, model, tools)
        self._started: asyncio.Future[None] | None = None
        self._tidying: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._foreseeing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._closing = False

    async def start(self) -> None:
        if self._started is None:
            self._started = asyncio.ensure_future(self.core.keeper.start())
            self._tidying = asyncio.create_task(self._tidy())
        if not self._started.done():
            await asyncio.shield(self._started)

    async def close(self) -> None:
        """Settle the running turns, then let go of everything."""
        if self._closing:
            return
        self._closing = True
        if self._tidying:
            self._tidying.cancel()
        await self.core.keeper.close()
        await self.core.provider.close()
        self.core.database.close()

    async def run(self, work: Callable[..., T], *args: Any) -> T:
        """Run a blocking use case, such as those in `editing` and `transfer`, off the event loop."""
        await self.start()
        return await self.core.database.run(work, self.core, *args)

    async def foresee(self, work: Callable[..., T], session_id: str, *args: Any) -> T:
        """As `run`, for work that may wait while a session is indexed. One session takes one thread."""
        async with self._foreseeing.setdefault(session_id, asyncio.Lock()):
            return await self.run(work, session_id, *args)

    async def send(
        self, session_id: str, visitor: Visitor, text: str, replaces: int | None = None
    ) -> AsyncGenerator[Frame, None]:
        """Store the message and start its turn, which goes on whether or not anyone follows it."""
        return await asyncio.shield(self._begin(session_id, visitor, text, replaces))

    async def compact(self, session_id: str, visitor: Visitor) -> AsyncGenerator[Frame, None] | None:
        """None when nothing is old enough to compact."""
        if not await self.run(editing.can_compact, session_id):
            return None
        return await asyncio.shield(self._begin(session_id, visitor, None, None))

    async def stop(self, session_id: str) -> None:
        """Returns once the turn has ended, in whichever process it runs."""
        await self.start()
        database = self.core.database
        if feed := self._feed(session_id):
            feed.stop()
            await feed.ended.wait()
        elif await database.read(leases.get, session_id):
            await database.write(leases.ask_to_stop, session_id)
            for _ in range(round(2 * leases.SECONDS / POLL_SECONDS)):
                await asyncio.sleep(POLL_SECONDS)
                if not ((lease := await database.read(leases.get, session_id)) and lease.stop):
                    break

    async def preview(self, session_id: str, text: str) -> Prompt:
        plan = await self.foresee(asking.as_sent, session_id, text)
        asking.require_fit(plan)
        return plan.prompt

    async def history(self, session_id: str) -> list[Message]:
        """What the user and the assistant said on the current branch."""
        await self.start()
        said = await self.core.database.read(messages.branch, session_id)
        if (feed := self._feed(session_id)) and (reply := feed.frame.reply):
            said = [reply if message.id == reply.id else message for message in said]
        return [m for m in said if m.role == "user" or (m.role == "assistant" and m.content)]

    async def watch(
        self, session_id: str, visitor: Visitor, pages: int = 0, call_pages: int = 1
    ) -> AsyncGenerator[Snapshot, None]:
        """The session now, then each change until no turn is running."""
        await self.start()
        while True:
            if feed := self._feed(session_id):
                stored, edition = None, -1
                async with aclosing(feed.follow()) as frames:
                    async for frame in frames:
                        if frame.phase == "done":
                            break
                        if stored is None or frame.edition > edition:
                            edition = frame.edition
                            stored = await self.run(
                                read_snapshot, session_id, visitor, pages, call_pages, frame
                            )
                        # One that is already out of date would only delay the next.
                        if frame is feed.frame or frame.phase == "compacting" or feed.ended.is_set():
                            yield stored.live(frame)
            snapshot = await self.run(read_snapshot, session_id, visitor, pages, call_pages)
            yield replace(snapshot, error=feed.frame.error) if feed else snapshot
            if not snapshot.running:
                return
            if not self._feed(session_id):
                await asyncio.sleep(POLL_SECONDS)

    async def snapshot(self, session_id: str, visitor: Visitor, call_pages: int = 1) -> Snapshot:
        async with aclosing(self.watch(session_id, visitor, 0, call_pages)) as snapshots:
            return await anext(snapshots)

    async def sessions(self, visitor: Visitor, search: str) -> list[tuple[Session, int]]:
        """The visitor's own, each with its total."""
        return await self.core.database.read(sessions.listed, visitor.id, storable(search), LISTED_SESSIONS)

    async def delete(self, session_id: str) -> None:
        await self.stop(session_id)
        await self.run(editing.erase, [session_id])

    def _feed(self, session_id: str) -> Feed | None:
        running = self.core.keeper.running.get(session_id)
        return running[1] if running else None

    async def _begin(
        self, session_id: str, visitor: Visitor, text: str | None, replaces: int | None
    ) -> AsyncGenerator[Frame, None]:
        if feed := self._feed(session_id):
            with suppress(TimeoutError):
                await asyncio.wait_for(feed.ended.wait(), GRACE_SECONDS)
        while True:
            if self._closing:
                raise ChatError("service.shutting_down")
            with suppress(asking.Changed):
                plan, sent = await self.foresee(_plans, session_id, text, replaces)
                who = asking.payer(plan.thread.session, visitor)
                lease = Lease(
                    session_id,
                    uuid.uuid4().hex,
                    self.core.keeper.holder,
                    who.id,
                    who.address,
                    text is not None,
                )
                await self.core.database.write(asking.accept, self.core, plan, sent, lease, visitor)
                break
        turn = Turn(self.core, lease, plan)
        self.core.keeper.running[session_id] = lease, turn.feed
        task = asyncio.create_task(turn.run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return turn.feed.follow()

    async def _tidy(self) -> None:
        days = self.core.settings.retention_days
        while True:
            moment = time.time() - days * 86_400 if days else 0
            with suppress(ChatError):  # the store is away, or a session has just come back to life
                await self.core.database.write(forget_old_meters)
                while days and (old := await self.core.database.read(sessions.idle_since, moment, 100)):
                    await self.run(editing.erase, old, moment)
            await asyncio.sleep(TIDY_SECONDS)


def _plans(core: Core, session_id: str, text: str | None, replaces: int | None) -> tuple[Plan, Plan]:
    plan = (
        core.planner.current(session_id) if text is None else asking.prepare(core, session_id, text, replaces)
    )
    if plan.thread.leased:
        raise ChatError("service.busy")
    if text is not None and not plan.thread.asking:
        raise ChatError("service.empty_message")
    return plan, asking.foreseen(core, plan)
