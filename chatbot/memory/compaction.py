"""When a compaction is due, and where it cuts."""

from itertools import takewhile

from chatbot.memory.prompt import Prompt, tail_tokens
from chatbot.memory.thread import Block, Thread, blocks_of, size_of
from chatbot.options import Shape
from chatbot.records import Compaction, Message
from chatbot.settings import Settings

SHORTEST_SUMMARY = 200  # tokens


def due_cut(thread: Thread, shape: Shape, prompt: Prompt, settings: Settings) -> Message | None:
    """Where to compact before the next call, if at all."""
    cut = (
        choose_cut(thread, shape, prompt)
        if thread.asking and _is_due(thread, shape, prompt, settings)
        else None
    )
    if cut and thread.tip and thread.tip.role != "tool" and prompt.wanted <= shape.limit:
        return cut if is_worth_it(thread, cut, settings) else None
    return cut


def is_worth_it(thread: Thread, cut: Message, settings: Settings) -> bool:
    """A long paste makes a compaction due even in a new chat, where any summary would be the longer."""
    return tokens_up_to(thread, cut) >= min(SHORTEST_SUMMARY, settings.min_new_token_count // 10)


def _is_due(thread: Thread, shape: Shape, prompt: Prompt, settings: Settings) -> bool:
    if thread.tip is None or _backing_off(thread, thread.tip):
        return False
    if prompt.wanted > shape.limit:
        return True
    new = _new_messages(thread)
    if thread.tip.role == "tool":
        rounds = sum(1 for message in new if message.tool_calls and message.turn == thread.tip.turn)
        return rounds >= settings.loop_trigger_tool_rounds or prompt.wanted >= settings.loop_trigger_tokens
    return size_of(new) >= settings.min_new_token_count or (
        len(new) >= settings.min_new_message_count and prompt.wanted >= shape.window * settings.trigger_ratio
    )


def next_trigger(thread: Thread, shape: Shape, prompt: Prompt, settings: Settings) -> int:
    """The context at which the next compaction falls."""
    new = _new_messages(thread)
    points = [shape.limit, prompt.tokens + settings.min_new_token_count - size_of(new)]
    ratio_point = round(shape.window * settings.trigger_ratio)
    if prompt.tokens < ratio_point or len(new) + 1 >= settings.min_new_message_count:
        points.append(ratio_point)
    return max(1, min(points))


def choose_cut(thread: Thread, shape: Shape, prompt: Prompt) -> Message | None:
    """The last message that a compaction would cover, or None when nothing is old enough."""
    blocks = blocks_of(thread.messages)
    question = thread.question
    if question and len(blocks) > 1 and blocks[-1][0].role != "user":
        return blocks[-2][-1]  # inside a tool loop, the last round stays
    turns: dict[int, Block] = {}
    for block in blocks:
        turns.setdefault(block[0].turn, []).extend(block)
    asked = size_of(turns.pop(question.turn, [])) if question else 0
    done = list(turns.values())
    fixed = prompt.parts.get("system", 0) + prompt.parts.get("tools", 0) + size_of(thread.pins)
    free = shape.limit - fixed - asked - shape.summary_tokens
    room = min(tail_tokens(shape), free, sum(map(size_of, done)) // 2)
    # The last turn is what "it" and "that" refer to, so it stays whenever it reasonably can.
    if done and size_of(done[-1]) <= min(free, shape.limit // 3):
        room -= size_of(done.pop())
    while len(done) > 1 and (room := room - size_of(done[-1])) >= 0:
        done.pop()
    return done[-1][-1] if done else thread.before


def tokens_up_to(thread: Thread, cut: Message) -> int:
    """About how much a summary would read. Messages that were not loaded are taken to be like the rest."""
    unloaded = thread.before.position - thread.covered if thread.before else 0
    loaded = size_of(message for message in thread.messages if message.position <= cut.position)
    return loaded + unloaded * size_of(thread.messages) // max(1, len(thread.messages))


def checkpoint_at(thread: Thread, cut: Message, summary: str) -> Compaction:
    assert thread.tip is not None
    previous = thread.checkpoint
    ends_turn = not (thread.asking and cut.turn == thread.tip.turn)
    covers_turn = cut.turn if ends_turn else cut.turn - 1
    looped = (m for m in thread.messages if m.turn == cut.turn and m.position <= cut.position)
    return Compaction(
        kind="summary" if summary else "window",
        # With summaries switched off, one that was bought earlier is still worth sending.
        summary=summary or (previous.summary if previous else ""),
        covers_id=cut.id,
        covers_position=cut.position,
        covers_turn=covers_turn,
        at_id=max(thread.session.last_id, thread.tip.id),
        at_position=thread.tip.position,
        next_turn=thread.tip.turn + (not thread.asking),
        turns=covers_turn - (previous.covers_turn if previous else 0),
        rounds=0 if ends_turn else sum(1 for message in looped if message.tool_calls),
    )


def _new_messages(thread: Thread) -> list[Message]:
    # An undone compaction counts too, or the next turn would only buy it again.
    made = [each for each in (*thread.attempts, thread.checkpoint) if each and each.kind != "failed"]
    since = max((each.at_id for each in made), default=0)
    return [message for message in thread.messages if message.id > since and message.sendable]


def _backing_off(thread: Thread, tip: Message) -> bool:
    """Each failure in a row doubles the number of messages before the next attempt."""
    failures = list(takewhile(lambda each: each.kind == "failed", thread.attempts))
    return bool(failures) and tip.id - failures[0].at_id < 2 ** len(failures)
