"""One turn, from its stored question to its last reply: compact if due, call, run tools, repeat."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import Connection

from chatbot.asking import require_fit
from chatbot.compactor import compact
from chatbot.core import Core
from chatbot.desk import SessionDesk
from chatbot.errors import ChatError, ModelError, StoreError
from chatbot.events import Feed, Frame, Stopped
from chatbot.memory.compaction import choose_cut, is_worth_it
from chatbot.metering import Meter, Outcome, Request
from chatbot.planner import Plan
from chatbot.records import Message, Purpose
from chatbot.store import leases, messages, sessions
from chatbot.store.leases import Lease
from chatbot.tools import MAX_RESULT_TOKENS

log = logging.getLogger(__name__)

EXCERPT_CHARS = 100
PROGRESS_SECONDS = 0.3
MODEST_REPLY_TOKENS = 1_024
_FRAMING = 16  # tokens around one tool result


class Turn:
    def __init__(self, core: Core, lease: Lease, plan: Plan) -> None:
        self.feed = Feed(Frame(plan.context, plan.thread.totals))
        self._core = core
        self._lease = lease
        self._plan = plan
        self._question = plan.thread.question
        tip = plan.thread.tip
        question_id = self._question.id if self._question else 0
        self._meter = Meter(core, lease, self.feed, tip.turn if tip else 0, question_id)

    async def run(self) -> None:
        error = None
        try:
            await self._wait_for_model()
            await (self._converse() if self._question else self._compact_on_request())
        except Stopped:
            if self.feed.stopped_as == "cut":
                error = ChatError("service.shutting_down")
        except ChatError as fault:
            error = fault
        except Exception:
            log.exception("A turn failed")
            error = ChatError("service.failed")
        await self._finish(error)

    async def _wait_for_model(self) -> None:
        provider = self._core.provider
        await self.feed.unless_stopped(self._ready())
        shape = self._plan.shape
        if shape.model not in provider.names or provider.counter(shape.model).key != shape.counter.key:
            await self._replan()
            self.feed.publish(stored=True, context=self._plan.context)

    async def _ready(self) -> None:
        provider = self._core.provider
        while provider.status().state in ("loading", "downloading"):
            provider.start()
            self.feed.publish(phase="loading")  # each frame redraws the progress
            await asyncio.sleep(PROGRESS_SECONDS)
        await provider.ready()

    async def _converse(self) -> None:
        rounds = self._core.settings.max_tool_rounds
        for done in range(rounds + 1):
            if self._plan.cut:
                await self._compact(self._plan.cut)
            if done == rounds:  # with no tools on offer, the model has to answer
                await self._reshape(tools_on=False)
            outcome = await self._reply("tool" if done else "reply")
            if not outcome.results:
                break
            await self._run_tools(outcome)
            await self._replan()
        if not outcome.reply.content.strip():
            if done == rounds:
                raise ChatError("service.too_many_rounds", rounds=rounds)
            raise ChatError(
                "service.no_room_to_reply" if outcome.output.finish == "length" else "service.empty_reply"
            )

    async def _reply(self, purpose: Purpose) -> Outcome:
        try:
            return await self._call(purpose)
        except ModelError as error:
            if error.key != "models.too_long" or not error.rejected or not await self._shrink():
                raise
            return await self._call(purpose)

    async def _shrink(self) -> bool:
        """The server's window is smaller than we took it to be. Says whether a smaller request was found."""
        refused = self._plan
        cut = choose_cut(refused.thread, refused.shape, refused.prompt)
        if cut and is_worth_it(refused.thread, cut, self._core.settings):
            await self._compact(cut)
        reply = min(refused.shape.reply_tokens, MODEST_REPLY_TOKENS)
        thinking = min(refused.shape.thinking_budget, reply)
        compacted = self._plan.prompt.tokens < refused.prompt.tokens
        limit = refused.shape.limit if compacted else refused.prompt.tokens // 2
        await self._reshape(reply_tokens=reply, thinking_budget=thinking, window=limit + reply + thinking)
        # If the question alone is more than half, only the reply can shrink.
        if self._plan.prompt.tokens > limit:
            await self._reshape(window=self._plan.prompt.tokens + reply + thinking)
        return self._plan.prompt.tokens + reply < refused.prompt.tokens + refused.shape.reply_tokens

    def _call(self, purpose: Purpose) -> Awaitable[Outcome]:
        plan, prompt = self._plan, self._plan.prompt
        require_fit(plan)
        notes: dict[str, object] = {"left_out": prompt.left_out} if prompt.left_out else {}
        if prompt.recalled and purpose == "reply":
            passages = [[p.file or p.turn, p.text[:EXCERPT_CHARS]] for p in prompt.recalled.passages]
            notes["recalled"] = {"tokens": prompt.parts["recalled"], "passages": passages}
        request = Request(
            purpose, plan.shape, prompt.wire, prompt.counted, prompt.tokens, plan.context, notes or None
        )
        return self._meter.call(request)

    async def _compact(self, cut: Message) -> ChatError | None:
        self._plan, fault = await compact(self._core, self._meter, self.feed, self._plan, cut)
        return fault

    async def _compact_on_request(self) -> None:
        plan = self._plan
        if (cut := choose_cut(plan.thread, plan.shape, plan.prompt)) and (fault := await self._compact(cut)):
            raise fault

    async def _run_tools(self, outcome: Outcome) -> None:
        self.feed.publish(stored=True, phase="tools")
        plan, counter = self._plan, self._plan.shape.counter
        # This round has to fit beside all that is never left out, with room for a summary.
        kept = plan.prompt.tokens - plan.prompt.parts["history"] - plan.prompt.parts["recalled"]
        kept += sum(m.tokens for m in (*plan.thread.pins, self._question, outcome.reply) if m)
        room = min(plan.shape.limit - kept - plan.shape.summary_tokens, plan.shape.limit // 2)
        tokens = max(_FRAMING, min(MAX_RESULT_TOKENS, room // len(outcome.results) - _FRAMING))
        desk = SessionDesk(self._core, plan)

        async def run(name: str, arguments: str, result: Message) -> None:
            result.content = await self._core.toolbox.run(name, arguments, desk, counter, tokens)
            result.status = "done"

        pairs = zip(outcome.output.asked, outcome.results, strict=True)
        try:
            await self.feed.unless_stopped(
                asyncio.gather(*(run(a.name, a.arguments, result) for a, result in pairs))
            )
        finally:
            await self._core.keeper.insist(self._save_results, outcome.results)
            self.feed.publish(stored=True)

    def _save_results(self, connection: Connection, results: list[Message]) -> None:
        session_id = self._lease.session_id
        finished = [result for result in results if result.status == "done"]
        sessions.touch(connection, session_id, sum(map(messages.text_bytes, finished)))
        messages.save(connection, [(session_id, result) for result in finished], "content", "status")

    async def _replan(self) -> None:
        self._plan = await self._core.database.run(self._core.planner.current, self._lease.session_id)

    async def _reshape(self, **changes: int) -> None:
        shape = replace(self._plan.shape, **changes)  # type: ignore[arg-type]
        self._plan = await self._core.database.run(self._core.planner.plan, self._plan.thread, shape)

    async def _finish(self, error: ChatError | None) -> None:
        context = self.feed.frame.context
        try:
            await self._core.keeper.insist(self._release, error)
            with suppress(StoreError):
                await self._replan()
                context = self._plan.context
        except StoreError as fault:
            error = error or fault
        finally:
            running, session_id = self._core.keeper.running, self._lease.session_id
            if running.get(session_id) == (self._lease, self.feed):  # the next turn may have begun already
                del running[session_id]
            self.feed.publish(stored=True, phase="done", context=context, error=error)

    def _release(self, connection: Connection, error: ChatError | None) -> None:
        session_id, question = self._lease.session_id, self._question
        if leases.release(connection, self._lease) and error and question and not self.feed.stopped_as:
            answered = any(
                each.sendable for each in messages.branch(connection, session_id, question.position)
            )
            # Sent again, either turn would only fail again or stand twice in the prompt.
            if error.key == "models.moderation" or not answered:
                first = question
                # Unanswered questions before it were part of the same message, and may be the flagged part.
                while error.key == "models.moderation" and (
                    (before := messages.tip(connection, session_id, first.position - 1))
                    and (before.role == "user" or not before.sendable)
                ):
                    first = before
                messages.mark_failed(connection, session_id, first)
