"""Starts and stops turns. Each runs as a task of its own, whether or not anyone follows it."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

from chatbot.billing.budget import Budget, payer
from chatbot.errors import BusyError, ChatError, ClosingError
from chatbot.memory.compaction import Scope, has_work
from chatbot.memory.planner import Loaded, Planner, PreparedRequest
from chatbot.people.fair_queue import FairQueue
from chatbot.records import Visitor
from chatbot.store import leases
from chatbot.store.database import Database
from chatbot.store.leases import Lease
from chatbot.turns.events import TurnState, TurnStream
from chatbot.turns.heartbeat import Heartbeat
from chatbot.turns.pacing import Pacer
from chatbot.turns.question import QuestionBuilder
from chatbot.turns.runner import Turn
from chatbot.turns.submit import SessionChanged, accept

GRACE_SECONDS = 1  # a reply is on screen a moment before its turn has ended
BRIEF_CHARS = 5_000  # of a message that is counted and stored without a thread
POLL_SECONDS = 0.3  # for a turn that runs in another process

TurnStates = AsyncGenerator[TurnState, None]


class TurnManager:
    def __init__(
        self,
        database: Database,
        planner: Planner,
        questions: QuestionBuilder,
        budget: Budget,
        heartbeat: Heartbeat,
        pacer: Pacer,
        new_turn: Callable[[Lease, PreparedRequest], Turn],
    ) -> None:
        self._database = database
        self._planner = planner
        self._questions = questions
        self._budget = budget
        self._heartbeat = heartbeat
        self._pacer = pacer
        self._new_turn = new_turn
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False
        self._fair_queue = FairQueue(
            each=2, in_all=6
        )  # so that sends on huge sessions leave threads for others

    def stream_of(self, session_id: str) -> TurnStream | None:
        """None unless the session has a turn running in this process."""
        running = self._heartbeat.running.get(session_id)
        return running[1] if running else None

    async def send(
        self,
        session_id: str,
        visitor: Visitor,
        text: str | None,
        replaces: int | None,
        seen: int | None,
        attended: bool,
    ) -> TurnStates:
        return await asyncio.shield(self._begin(session_id, visitor, text, replaces, seen, attended))

    async def compact(self, session_id: str, visitor: Visitor, scope: Scope) -> TurnStates | None:
        request = await self._database.run(self._planner.current, session_id)
        if not has_work(request.history, request.config, request.prompt, scope):
            return None
        return await asyncio.shield(self._begin(session_id, visitor, None, None, None, False, scope))

    async def stop(self, session_id: str) -> None:
        streams = [stream for lease, stream in self._heartbeat.held() if lease.session_id == session_id]
        for stream in streams:
            stream.stop.request()
        await asyncio.gather(*(stream.ended.wait() for stream in streams))
        held = await self._database.read(leases.of_session, session_id)
        # After a turn here, a turn's lease is the next one's; a summary may still run in another process.
        if any(lease.summary or not streams for lease in held):
            await self._database.write(leases.ask_to_stop, session_id)
            for _ in range(round(2 * leases.SECONDS / POLL_SECONDS)):
                await asyncio.sleep(POLL_SECONDS)
                if not any(lease.stop for lease in await self._database.read(leases.of_session, session_id)):
                    break

    async def close(self) -> None:
        """Refuse new turns, and settle the running ones."""
        self._closed = True
        await self._heartbeat.close()

    async def _begin(
        self,
        session_id: str,
        visitor: Visitor,
        text: str | None,
        replaces: int | None,
        seen: int | None,
        attended: bool,
        scope: Scope = "latest",
    ) -> TurnStates:
        if stream := self.stream_of(session_id):
            with suppress(TimeoutError):
                await asyncio.wait_for(stream.freed.wait(), GRACE_SECONDS)
        async with self._pacer.sending():
            lease, request = await self._accept(session_id, visitor, text, replaces, seen)
        turn, running = self._new_turn(lease, request), self._heartbeat.running
        turn.stream.attended = attended
        running[session_id] = lease, turn.stream

        def on_end() -> None:
            if running.get(session_id) == (lease, turn.stream):  # the next turn may have begun already
                del running[session_id]

        task = asyncio.create_task(turn.run(on_end, scope))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return turn.stream.follow()

    async def _accept(
        self, session_id: str, visitor: Visitor, text: str | None, replaces: int | None, seen: int | None
    ) -> tuple[Lease, PreparedRequest]:
        while not self._closed:
            brief = replaces is None and len(text or "") <= BRIEF_CHARS
            if brief and text and (loaded := await self._planner.at_hand(session_id, text)):
                request, sent = self._prepare(session_id, text, replaces, loaded)
            else:
                async with self._fair_queue.taken(visitor.address or visitor.id):
                    request, sent = await self._planner.run_for_session(
                        self._prepare, session_id, text, replaces, as_drafted=True
                    )
            who = payer(request.history.session, visitor)
            token, holder = uuid.uuid4().hex, self._heartbeat.holder
            lease = Lease(
                session_id, token, holder, who.id, who.address, asking=(text, replaces) != (None, None)
            )
            write = self._database.write_briefly if brief else self._database.write
            with suppress(SessionChanged):
                await write(accept, self._budget, sent, lease, visitor, seen)
                return lease, request
        raise ClosingError()

    def _prepare(
        self, session_id: str, text: str | None, replaces: int | None, loaded: Loaded | None = None
    ) -> tuple[PreparedRequest, PreparedRequest]:
        compacting = text is None and replaces is None  # no text with a question to replace is a Retry
        if compacting:
            request = self._planner.current(session_id)
        else:
            request = self._questions.prepare(session_id, text, replaces, loaded)
        if request.history.leased:
            raise BusyError()
        if not (compacting or request.history.asking):
            raise ChatError("service.empty_message")
        return request, self._planner.after_window_trim(request)
