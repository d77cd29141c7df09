"""Carries out a compaction, for a session or a tool loop alike. It deletes nothing."""

import time
from dataclasses import dataclass, replace

from chatbot.core import Core
from chatbot.errors import ChatError, ModelError, StoreError
from chatbot.events import Feed, Stopped
from chatbot.memory.compaction import checkpoint_at
from chatbot.memory.summary import Transcript, summary_size
from chatbot.metering import Meter, Request
from chatbot.planner import Plan
from chatbot.records import Message
from chatbot.store import compactions, messages

SHRINKS = 3  # times that a piece is halved when the server finds it too long


@dataclass(slots=True)
class _Progress:
    summary: str = ""
    reaches: Message | None = None


async def compact(
    core: Core, meter: Meter, feed: Feed, plan: Plan, cut: Message
) -> tuple[Plan, ChatError | None]:
    """Gives the plan as it is afterwards, and why the summary was rejected, if it was."""
    feed.publish(keep=True, phase="compacting", context=plan.context)
    before = meter.spent
    progress, fault = _Progress(reaches=cut), None
    if core.settings.memory == "summary":
        progress = _Progress()
        try:
            await _summarise(core, meter, plan, cut, progress)
        except StoreError:
            raise
        except ChatError as error:
            fault = error
        except Stopped:
            if not progress.reaches:
                raise

    # Pieces that were paid for are kept, even if a later one failed.
    made = checkpoint_at(plan.thread, progress.reaches or cut, progress.summary)
    after = plan
    if progress.reaches:
        after = await core.database.run(core.planner.plan, plan.thread.compacted(made), plan.shape)
    else:
        made.kind, made.summary = "failed", ""
    made.tokens_before, made.tokens_after = plan.prompt.standing, after.prompt.standing
    made.spent_tokens, made.created = meter.spent.tokens - before.tokens, time.time()
    if price := plan.shape.price:
        made.currency = price.currency
        if (spent := meter.spent.costs.get(price.currency)) is not None:
            made.cost = spent - before.costs.get(price.currency, 0)
    await core.database.write(compactions.add, plan.thread.session.id, [made])
    feed.publish(keep=True, stored=True, phase="waiting", context=after.context)
    return after, fault


async def _summarise(core: Core, meter: Meter, plan: Plan, cut: Message, progress: _Progress) -> None:
    thread, counter = plan.thread, plan.shape.counter
    shape = replace(
        plan.shape,
        reply_tokens=plan.shape.summary_tokens,
        thinking_budget=0,
        tools_on=False,
        temperature=None,
    )
    head = await core.database.read(messages.branch, thread.session.id, thread.covered, cut.position)
    if head and (opener := thread.opener(head[0])):
        head.insert(0, opener)  # tool results mean little without the question
    transcript = await core.database.run(Transcript, head, counter, shape.summary_tokens)
    summary = thread.checkpoint.summary if thread.checkpoint else ""
    # Leave room for what the server adds, and for a stand-in vocabulary that counts low.
    limit = shape.limit - max(0, plan.prompt.tokens - plan.prompt.counted)
    limit -= 0 if counter.exact else limit // 10
    # A summary must not use up the budget that the waiting question needs for its answer.
    spare = plan.prompt.tokens + shape.summary_tokens if thread.asking else 0
    shrinks = 0
    replaced = summary_size(summary, counter)
    while transcript:
        piece = await core.database.run(transcript.piece, summary, limit)
        if piece is None:
            raise ChatError("service.summary_no_room")
        try:
            outcome = await meter.call(
                Request("summary", shape, piece.wire, piece.tokens, piece.tokens, spare=spare)
            )
        except ModelError as error:
            if error.key != "models.too_long" or shrinks == SHRINKS:
                raise
            shrinks, limit = shrinks + 1, piece.tokens // 2
            continue
        summary = outcome.output.content.strip()
        replaced += piece.covers
        if not summary:
            raise ChatError("service.summary_empty")
        if outcome.output.finish == "length":
            raise ChatError("service.summary_cut")
        if summary_size(summary, counter) >= replaced:
            raise ChatError("service.summary_longer")
        transcript.advance(piece)
        if piece.reaches:
            progress.summary, progress.reaches = summary, piece.reaches if transcript else cut
