"""Carries out a compaction, for a session or a tool loop alike. It deletes nothing."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from chatbot.billing.meter import Account, Meter, ModelRequest
from chatbot.errors import ChatError, ServerTooLongError, StoreError
from chatbot.memory.compaction import checkpoint_at
from chatbot.memory.planner import Planner, PreparedRequest
from chatbot.memory.summary import Transcript, summary_size
from chatbot.models.call import CallOutput
from chatbot.models.cancellation import Stopped
from chatbot.records import Message
from chatbot.settings import Settings
from chatbot.store import compactions, messages
from chatbot.store.database import Database
from chatbot.store.leases import Lease
from chatbot.turns.events import TurnStream
from chatbot.turns.reply import TurnListener

SHRINKS = 3  # times that a piece is halved when the server finds it too long


@dataclass(slots=True)
class _Progress:
    summary: str = ""
    reaches: Message | None = None


class Compactor:
    def __init__(self, settings: Settings, database: Database, planner: Planner, meter: Meter) -> None:
        self._settings = settings
        self._database = database
        self._planner = planner
        self._meter = meter

    async def run(
        self, lease: Lease, stream: TurnStream, account: Account, request: PreparedRequest, cut: Message
    ) -> tuple[PreparedRequest, ChatError | None]:
        """Gives the request as it is afterwards, and why the summary was rejected, if it was."""
        stream.publish(keep=True, phase="compacting", context=request.context)
        before = account.spent
        progress, fault = _Progress(reaches=cut), None
        if self._settings.memory == "summary":
            progress = _Progress()
            try:
                listener = TurnListener(lease, stream, account)
                call = partial(self._meter.call, account=account, stop=stream.stop, listener=listener)
                await self._summarise(call, request, cut, progress)
            except StoreError:
                raise
            except ChatError as error:
                fault = error
            except Stopped:
                if not progress.reaches:
                    raise

        # Pieces that were paid for are kept, even if a later one failed.
        made = checkpoint_at(request.history, progress.reaches or cut, progress.summary)
        after = request
        if progress.reaches:
            after = await self._database.run(
                self._planner.prepare, request.history.compacted(made), request.config
            )
        else:
            made.kind, made.summary = "failed", ""
        made.tokens_before, made.tokens_after = request.prompt.standing, after.prompt.standing
        made.spent_tokens, made.created = account.spent.tokens - before.tokens, time.time()
        if price := request.config.price:
            made.currency = price.currency
            if (spent := account.spent.costs.get(price.currency)) is not None:
                made.cost = spent - before.costs.get(price.currency, 0)
        await self._database.write(compactions.add, request.history.session.id, [made])
        stream.publish(keep=True, stored=True, phase="waiting", context=after.context)
        return after, fault

    async def _summarise(
        self,
        call: Callable[[ModelRequest], Awaitable[CallOutput]],
        request: PreparedRequest,
        cut: Message,
        progress: _Progress,
    ) -> None:
        history, counter = request.history, request.config.counter
        config = replace(
            request.config,
            reply_tokens=request.config.summary_tokens,
            thinking_budget=0,
            tools_on=False,
            temperature=None,
        )
        head = await self._database.read(messages.branch, history.session.id, history.covered, cut.position)
        if head and (opener := history.opener(head[0])):
            head.insert(0, opener)  # tool results mean little without the question
        transcript = await self._database.run(Transcript, head, counter, config.summary_tokens)
        summary = history.checkpoint.summary if history.checkpoint else ""
        # Leave room for what the server adds, and for a stand-in vocabulary that counts low.
        limit = config.limit - max(0, request.prompt.tokens - request.prompt.counted)
        limit -= 0 if counter.exact else limit // 10
        # A summary must not use up the budget that the waiting question needs for its answer.
        spare = request.prompt.tokens + config.summary_tokens if history.asking else 0
        shrinks = 0
        replaced = summary_size(summary, counter)
        while transcript:
            piece = await self._database.run(transcript.next_request, summary, limit)
            if piece is None:
                raise ChatError("service.summary_no_room")
            try:
                output = await call(
                    ModelRequest("summary", config, piece.prompt, piece.tokens, piece.tokens, spare=spare)
                )
            except ServerTooLongError:
                if shrinks == SHRINKS:
                    raise
                shrinks, limit = shrinks + 1, piece.tokens // 2
                continue
            summary = output.content.strip()
            replaced += piece.covers
            if not summary:
                raise ChatError("service.summary_empty")
            if output.finish == "length":
                raise ChatError("service.summary_cut")
            if summary_size(summary, counter) >= replaced:
                raise ChatError("service.summary_longer")
            transcript.advance(piece)
            if piece.reaches:
                progress.summary, progress.reaches = summary, piece.reaches if transcript else cut
