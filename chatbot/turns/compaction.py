"""Carries out a compaction, for a session or a tool loop alike. It deletes nothing."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from chatbot.billing.meter import Account, Meter
from chatbot.errors import ChatError, OverBudgetError, OverCapError, StoreError
from chatbot.memory import savings
from chatbot.memory.compaction import Scope, checkpoint_at, choose_cut, only_loop, to_read
from chatbot.memory.planner import Planner, PreparedRequest
from chatbot.models.cancellation import Stopped
from chatbot.records import Call, Compaction, Message, Totals
from chatbot.settings import Settings
from chatbot.store import compactions, leases, sessions
from chatbot.store.database import Database
from chatbot.store.leases import Lease
from chatbot.turns.events import TurnStream
from chatbot.turns.reply import TurnListener
from chatbot.turns.summariser import Summariser

POLL_SECONDS = 0.1

Outcome = tuple[PreparedRequest, ChatError | None]  # the request afterwards, and why a summary was rejected


@dataclass(frozen=True, slots=True)
class Job:
    """Under which lease a compaction runs, whom it tells, and who pays."""

    lease: Lease
    stream: TurnStream
    account: Account


class Compactor:
    def __init__(self, settings: Settings, database: Database, planner: Planner, meter: Meter) -> None:
        self._settings = settings
        self._database = database
        self._planner = planner
        self._meter = meter

    async def run(self, job: Job, request: PreparedRequest, cut: Message, whole: bool = False) -> Outcome:
        """Unless `whole`, the summary reads at most a window of the latest turns."""
        job.stream.publish(keep=True, phase="compacting", context=request.context)
        if request.history.summarising and not job.lease.summary:
            request = await self._after_other_summary(job, request)
            return await self.run(job, request, request.cut, whole) if request.cut else (request, None)
        history, spent = request.history, job.account.spent
        loop_after = only_loop(history, request.config, request.prompt, cut, self._settings)
        if self._settings.memory == "window":
            return await self._store(job, request, checkpoint_at(history, cut, "", loop_after), spent), None

        writer = self._summariser(job, request)
        previous = history.checkpoint.summary if history.checkpoint and not loop_after else ""
        if loop_after:
            head = [m for m in history.messages if loop_after < m.position <= cut.position]
        else:
            head = await self._database.run(
                self._planner.stretch, history, request.config, history.covered, cut.position, whole
            )
            if not whole:
                head = to_read(head, history, request.config, writer.limit)
        start = head[0].position if head else cut.position + 1
        unread = not loop_after and start > history.covered + 1

        async def write() -> None:
            if not head:  # even the last turn is more than a window
                writer.reaches = cut
            elif loop_after or unread or not await writer.continue_chat(cut, previous):
                # Tool results mean little without the question.
                await writer.read([*filter(None, [history.opener(head[0])]), *head], cut, previous)

        fault = await _fault_of(write(), writer)
        made = checkpoint_at(history, writer.reaches or cut, writer.summary, loop_after)
        if unread:
            made.unread_after = made.unread_after if made.unread_upto else history.covered
            made.unread_upto = start - 1
            made.turns = made.covers_turn - head[0].turn + 1 if head else made.turns
        return await self._store(job, request, made, spent, None if writer.reaches else fault), fault

    async def on_request(self, job: Job, request: PreparedRequest, scope: Scope) -> None:
        fault = None
        if request.history.summarising:
            request = await self._after_other_summary(job, request)
        if scope != "latest" and (checkpoint := request.history.checkpoint) and checkpoint.unread_upto:
            request, fault = await self._read_unread(job, request, checkpoint)
        cut = choose_cut(request.history, request.config, request.prompt)
        if cut and scope != "unread" and not fault:
            _, fault = await self.run(job, request, cut, whole=scope == "all")
        if fault:
            raise fault

    async def note_saving(self, request: PreparedRequest, call: Call | None) -> None:
        """The first request after a compaction shows what it really saves."""
        history = request.history
        if call and (made := savings.unmeasured(history)):
            made = savings.measured(made, history, request.config, request.prompt, call)
            names = "tokens_before", "tokens_after", "saved_cost", "measured"
            with suppress(StoreError):  # the reply stands, and a later request is measured instead
                await self._database.write(compactions.save, history.session.id, made, *names)

    async def _read_unread(self, job: Job, request: PreparedRequest, checkpoint: Compaction) -> Outcome:
        job.stream.publish(keep=True, phase="compacting", context=request.context)
        history, spent, writer = request.history, job.account.spent, self._summariser(job, request)
        stretch = checkpoint.unread_after, checkpoint.unread_upto
        older = await self._database.run(self._planner.stretch, history, request.config, *stretch, True)
        fault = await _fault_of(writer.read(older, older[-1], checkpoint.summary, older=True), writer)
        reaches = writer.reaches or older[-1]
        left = (0, 0) if reaches is older[-1] else (reaches.position, checkpoint.unread_upto)
        assert history.tip is not None
        made = replace(
            checkpoint,
            kind="summary",
            summary=writer.summary or checkpoint.summary,
            at_id=max(checkpoint.at_id, history.tip.id),
            at_position=history.tip.position,
            turns=reaches.turn - older[0].turn + 1,
            rounds=0,
            unread_after=left[0],
            unread_upto=left[1],
            measured=True,  # it makes the summary fuller, and saves nothing
            saved_cost=None,
        )
        return await self._store(job, request, made, spent, None if writer.reaches else fault), fault

    def _summariser(self, job: Job, request: PreparedRequest) -> Summariser:
        listener = TurnListener(job.lease, job.stream, job.account)
        call = partial(self._meter.call, account=job.account, stop=job.stream.stop, listener=listener)
        return Summariser(self._database, call, request)

    async def _after_other_summary(self, job: Job, request: PreparedRequest) -> PreparedRequest:
        """One is being written behind an earlier reply, here or in another process, and may be enough."""
        session_id = job.lease.session_id
        job.stream.publish(phase="compacting")
        while await self._database.read(leases.get, session_id, True):
            await job.stream.stop.interruptible(asyncio.sleep(POLL_SECONDS))
        history, _ = await self._database.run(self._planner.load, session_id)
        request = await self._database.run(self._planner.prepare, history, request.config)
        job.account.totals = history.totals
        job.stream.publish(keep=True, stored=True, phase="waiting", context=request.context)
        return request

    async def _store(
        self,
        job: Job,
        request: PreparedRequest,
        made: Compaction,
        since: Totals,
        fault: ChatError | None = None,
    ) -> PreparedRequest:
        history, config, spent = request.history, request.config, job.account.spent
        if fault:
            assert history.tip is not None
            made.kind, made.summary, made.branch_id = "failed", "", history.tip.id
            if isinstance(fault, OverBudgetError):
                made.cause = "cap" if isinstance(fault, OverCapError) else "budget"
        after = request if fault else await self._database.run(self._planner.compacted, request, made)
        made.tokens_before, made.tokens_after = request.prompt.standing, after.prompt.standing
        made.spent_tokens, made.created = spent.tokens - since.tokens, time.time()
        made.cost, made.currency = None, config.price.currency if config.price else None
        if made.currency in spent.costs:
            made.cost = spent.costs[made.currency] - since.costs.get(made.currency, 0)
        said_already = made.cause and history.attempts and history.attempts[0].cause == made.cause
        if not said_already:
            await self._database.write(_add, job.lease, made)
        job.stream.publish(keep=True, stored=True, phase="waiting", context=after.context)
        return after


async def _fault_of(writing: Awaitable[None], writer: Summariser) -> ChatError | None:
    try:
        await writing
    except StoreError:
        raise
    except ChatError as error:
        return error
    except Stopped:
        if not writer.reaches:  # pieces that were paid for are kept
            raise
    return None


def _add(connection: Connection, lease: Lease, made: Compaction) -> None:
    sessions.touch(connection, lease.session_id)
    if not leases.holds(connection, lease):
        raise Stopped
    compactions.add_one(connection, lease.session_id, made)
