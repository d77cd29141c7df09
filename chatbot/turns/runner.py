"""One turn, from its stored question to its last reply: compact if due, call, run tools, repeat."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import Connection

from chatbot.billing.meter import Account, Meter, ModelRequest
from chatbot.errors import ChatError, ModerationError, ServerTooLongError, StoreError
from chatbot.memory.compaction import Scope, choose_cut, is_worth_it
from chatbot.memory.notes import prompt_notes
from chatbot.memory.planner import Planner, PreparedRequest, is_plain
from chatbot.models.call import CallOutput
from chatbot.models.cancellation import Stopped
from chatbot.models.config import RequestConfig
from chatbot.models.servers import Servers
from chatbot.people.refusals import RefusalLog
from chatbot.records import Message, Purpose, Visitor
from chatbot.settings import Settings
from chatbot.store import leases, messages
from chatbot.store.database import Database
from chatbot.store.leases import Lease
from chatbot.store.retrying import RetryingWriter
from chatbot.turns.background_summary import BackgroundSummaries, Claim
from chatbot.turns.compaction import Compactor, Job
from chatbot.turns.events import TurnState, TurnStream
from chatbot.turns.fit import require_fit
from chatbot.turns.pacing import Pacer
from chatbot.turns.reply import ReplyWriter
from chatbot.turns.tool_round import ToolRunner
from chatbot.turns.window import PromptCutError, wait_for_model

log = logging.getLogger(__name__)

REFITS = 3  # times that one reply is made to fit a window that turns out smaller
MODEST_REPLY_TOKENS = 1_024


class Turn:
    def __init__(
        self,
        lease: Lease,
        request: PreparedRequest,
        *,
        settings: Settings,
        database: Database,
        writer: RetryingWriter,
        provider: Servers,
        planner: Planner,
        meter: Meter,
        compactor: Compactor,
        behind: BackgroundSummaries,
        tools: ToolRunner,
        refusals: RefusalLog,
        pacer: Pacer,
    ) -> None:
        history = request.history
        self.stream = TurnStream(TurnState(request.context, history.totals))
        self._lease = lease
        self._request = request
        self._question = history.question
        self._account = Account(
            lease.session_id,
            Visitor(lease.visitor, lease.address),
            turn=history.tip.turn if history.tip else 0,
            question_id=self._question.id if self._question else 0,
            totals=history.totals,
        )
        self._settings = settings
        self._database = database
        self._writer = writer
        self._provider = provider
        self._planner = planner
        self._meter = meter
        self._compactor = compactor
        self._behind = behind
        self._job = Job(lease, self.stream, self._account)
        self._tools = tools
        self._refusals = refusals
        self._pacer = pacer

    async def run(self, on_end: Callable[[], None], scope: Scope) -> None:
        """`on_end` is called as the session is freed. `scope` is for a compaction on request."""
        error = claim = None
        try:
            await self._wait_for_model()
            with self._refusals.noting(self._lease.visitor):
                if self._question:
                    due = self._request.cut if self._request.behind else None
                    await self._converse()
                    claim = await self._behind.claim(self._job, due) if due else None
                else:
                    await self._compactor.on_request(self._job, self._request, scope)
        except Stopped:
            if self.stream.stop.status == "cut":
                error = ChatError("service.was_shut_down")
        except ChatError as fault:
            error = fault
        except Exception:
            log.exception("A turn failed")
            error = ChatError("service.failed")
        await self._finish(error, on_end, claim)

    async def _wait_for_model(self) -> None:
        await self.stream.stop.interruptible(wait_for_model(self._provider, self._request, self.stream))
        config, question = self._current_config(), self._question
        changed = config != self._request.config or (question and question.counter != config.counter.key)
        if await self._tools.wait_for_servers(self.stream, self._request) or changed:
            await self._reload()
            self.stream.publish(stored=True, context=self._request.context)

    async def _converse(self) -> None:
        rounds = self._settings.max_tool_rounds
        for done in range(rounds + 1):
            if self._request.cut and not self._request.behind:
                await self._compact(self._request.cut)
            if done == rounds:  # with no tools on offer, the model has to answer
                await self._reconfigure(tools_on=False, server_schemas=())
            saved, output = await self._reply("tool" if done else "reply")
            await self._compactor.note_saving(self._request, self.stream.state.call)
            if not saved.results:
                break
            await self._tools.run(self.stream, self._request, saved.reply, output.requested, saved.results)
            await self._reload()
        if not saved.reply.content.strip():
            if done == rounds:
                raise ChatError("service.too_many_rounds", rounds=rounds)
            raise ChatError(
                "service.no_room_to_reply" if output.finish == "length" else "service.empty_reply"
            )

    async def _reply(self, purpose: Purpose) -> tuple[ReplyWriter, CallOutput]:
        for _ in range(REFITS):
            try:
                return await self._call(purpose)
            except ServerTooLongError as error:
                if not (error.rejected or isinstance(error, PromptCutError)):
                    raise
                refused = self._request
                smaller = await self._refit()
                fits = self._request.prompt.tokens <= self._request.config.limit
                if smaller and (fits or not error.rejected):
                    if self._request.cut:
                        await self._compact(self._request.cut)
                    continue
                # A refusal is free, and its figure may be what the reply limit leaves: try a shorter reply.
                self._request = refused
                if not await self._shrink():
                    raise
                break
        return await self._call(purpose)

    async def _refit(self) -> bool:
        """Take up a smaller window that a call has just taught us. Says whether there was one."""
        config = self._current_config()
        if config.window >= self._request.config.window:
            return False
        await self._reconfigure(
            window=config.window, reply_tokens=config.reply_tokens, thinking_budget=config.thinking_budget
        )
        return True

    async def _shrink(self) -> bool:
        """The server's window is smaller than we took it to be. Says whether a smaller request was found."""
        refused = self._request
        cut = choose_cut(refused.history, refused.config, refused.prompt)
        if cut and is_worth_it(refused.history, cut, self._settings):
            await self._compact(cut)
        reply = min(refused.config.reply_tokens, MODEST_REPLY_TOKENS)
        thinking = min(refused.config.thinking_budget, reply)
        compacted = self._request.prompt.tokens < refused.prompt.tokens
        limit = refused.config.limit if compacted else refused.prompt.tokens // 2
        await self._reconfigure(reply_tokens=reply, thinking_budget=thinking, window=limit + reply + thinking)
        # If the question alone is more than half, only the reply can shrink.
        if self._request.prompt.tokens > limit:
            await self._reconfigure(window=self._request.prompt.tokens + reply + thinking)
        return self._request.prompt.tokens + reply < refused.prompt.tokens + refused.config.reply_tokens

    async def _call(self, purpose: Purpose) -> tuple[ReplyWriter, CallOutput]:
        request, prompt = self._request, self._request.prompt
        require_fit(request)
        notes = prompt_notes(prompt, with_passages=purpose == "reply") | {"model": request.config.model}
        if not request.config.vision and (unseen := len(prompt.input.images)):
            self.stream.note(ChatError("files.unseen", model=request.config.model, count=unseen))
        saved = ReplyWriter(self._lease, self.stream, self._account, request, notes)
        recalled = prompt.parts.get("recalled", 0)
        sent = ModelRequest(
            purpose,
            request.config,
            prompt.input,
            prompt.counted,
            prompt.tokens,
            recalled=recalled,
        )
        try:
            return saved, await self._meter.call(sent, self._account, self.stream.stop, saved)
        except PromptCutError as error:
            self.stream.note(error)
            if error.window is None:
                return saved, error.output
            await self._writer.write(saved.withdraw)
            self.stream.publish(stored=True, phase="retrying", reply=None, answer=saved.earlier)
            raise

    async def _compact(self, cut: Message) -> None:
        self._request, _ = await self._compactor.run(self._job, self._request, cut)
        await self._refit()

    def _current_config(self) -> RequestConfig:
        return self._planner.config(self._request.history.session, self._request.history.files)

    async def _reload(self, ended: bool = False) -> None:
        database, plain = self._database, is_plain(self._request.history, self._request.config)
        run = database.run_briefly if plain and ended else database.run
        self._request = await run(self._planner.current, self._lease.session_id)

    async def _reconfigure(self, **changes: object) -> None:
        config = replace(self._request.config, **changes)  # type: ignore[arg-type]
        self._request = await self._database.run(self._planner.prepare, self._request.history, config)

    async def _finish(self, error: ChatError | None, on_end: Callable[[], None], claim: Claim | None) -> None:
        context, totals = self.stream.state.context, self.stream.state.totals
        try:
            await self._pacer.give_way()
            await self._writer.write(self._release, error)
            with suppress(StoreError):
                await self._reload(ended=True)
                # A summary behind an earlier reply may have ended meanwhile.
                context, totals = self._request.context, self._request.history.totals
        except StoreError as fault:
            error = error or fault
        finally:
            on_end()
            if claim:
                await self._behind.write(claim)
                context, totals = self.stream.state.context, self.stream.state.totals
            self.stream.publish(stored=True, phase="done", context=context, totals=totals, error=error)

    def _release(self, connection: Connection, error: ChatError | None) -> None:
        session_id, question = self._lease.session_id, self._question
        if not leases.release(connection, self._lease, self.stream.stop.status or "failed") or not question:
            return
        if isinstance(error, ModerationError):
            # Sent again, the turn would only be blocked again. Unanswered questions before it were part of
            # the same message, and may be the flagged part.
            first = at = question
            while (before := messages.tip(connection, session_id, at.position - 1)) and (
                before.role == "user" or not before.sendable
            ):
                first, at = before if before.sendable else first, before
            messages.mark_failed(connection, session_id, first)
        if notices := self.stream.notices(error):
            messages.add_notices(connection, session_id, notices)
