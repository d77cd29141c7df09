"""When a compaction is due, and where it cuts."""

from itertools import takewhile
from typing import Literal

from chatbot.memory.history import History, MessageGroup, groups_of, size_of
from chatbot.memory.prompt import Prompt, tail_tokens
from chatbot.models.config import RequestConfig
from chatbot.records import Compaction, Message
from chatbot.settings import Settings

SHORTEST_SUMMARY = 200  # tokens
INSTRUCTION_TOKENS = 200


Scope = Literal[
    "latest",  # at most a window of what is not yet covered; the rest is left to recall
    "unread",  # what was left so
    "all",
]


def due_cut(history: History, config: RequestConfig, prompt: Prompt, settings: Settings) -> Message | None:
    """Where to compact for the next call, if at all."""
    due = history.asking and _is_due(history, config, prompt, settings)
    cut = choose_cut(history, config, prompt) if due else None
    if cut and not history.in_loop and prompt.wanted <= config.limit:
        return cut if is_worth_it(history, cut, settings) else None
    return cut


def can_follow(history: History, config: RequestConfig, prompt: Prompt, settings: Settings) -> bool:
    """Whether a due summary can be written behind the reply. A loop's is for its very next round."""
    fits = prompt.wanted <= config.limit
    return fits and config.parallel and settings.memory == "summary" and not history.in_loop


def only_loop(
    history: History, config: RequestConfig, prompt: Prompt, cut: Message, settings: Settings
) -> int:
    """The question's position, if it is enough to compact the tool rounds after it; else 0."""
    question = history.question
    if not (question and history.in_loop and history.complete and cut.position > question.position):
        return 0
    rounds = size_of(m for m in history.messages if question.position < m.position <= cut.position)
    rest = prompt.wanted - rounds + min(rounds, config.summary_tokens)
    return question.position if rest <= min(config.limit, settings.loop_trigger_tokens - 1) else 0


def has_work(history: History, config: RequestConfig, prompt: Prompt, scope: Scope) -> bool:
    """Whether a compaction on request would do anything."""
    unread = scope != "latest" and history.checkpoint is not None and history.checkpoint.unread_upto > 0
    return unread or (scope != "unread" and choose_cut(history, config, prompt) is not None)


def is_worth_it(history: History, cut: Message, settings: Settings) -> bool:
    """A long paste makes a compaction due even in a new chat, where any summary would be the longer."""
    return tokens_up_to(history, cut) >= min(SHORTEST_SUMMARY, settings.min_new_token_count // 10)


def _is_due(history: History, config: RequestConfig, prompt: Prompt, settings: Settings) -> bool:
    if history.tip is None or _backing_off(history, history.tip):
        return False
    if prompt.wanted > config.limit:
        return True
    if history.summarising:
        return False
    if history.in_loop:
        new = _new_messages(history, loops=True)
        rounds = sum(1 for message in new if message.tool_calls and message.turn == history.tip.turn)
        return rounds >= settings.loop_trigger_tool_rounds or prompt.wanted >= settings.loop_trigger_tokens
    new = _new_messages(history)
    return size_of(new) >= new_tokens_due(config, settings) or (
        len(new) >= settings.min_new_message_count and prompt.wanted >= config.window * settings.trigger_ratio
    )


def new_tokens_due(config: RequestConfig, settings: Settings) -> int:
    return config.verbatim_tokens or settings.min_new_token_count


def next_trigger(history: History, config: RequestConfig, prompt: Prompt, settings: Settings) -> int:
    """The context at which the next compaction falls."""
    new = _new_messages(history)
    points = [config.limit, prompt.tokens + new_tokens_due(config, settings) - size_of(new)]
    ratio_point = round(config.window * settings.trigger_ratio)
    if prompt.tokens < ratio_point or len(new) + 1 >= settings.min_new_message_count:
        points.append(ratio_point)
    return max(1, min(points))


def choose_cut(history: History, config: RequestConfig, prompt: Prompt) -> Message | None:
    """The last message that a compaction would cover, or None when nothing is old enough."""
    groups = groups_of(history.messages)
    question = history.question
    if question and len(groups) > 1 and groups[-1][0].role != "user":
        return groups[-2][-1]  # inside a tool loop, the last round stays
    turns: dict[int, MessageGroup] = {}
    for group in groups:
        turns.setdefault(group[0].turn, []).extend(group)
    asked = size_of(turns.pop(question.turn, [])) if question else 0
    done = list(turns.values())
    fixed = prompt.parts.get("system", 0) + prompt.parts.get("tools", 0) + size_of(history.pins)
    free = config.limit - fixed - asked - config.summary_tokens
    room = min(tail_tokens(config), free, sum(map(size_of, done)) // 2)
    # The last turn is what "it" and "that" refer to, so it stays whenever it reasonably can.
    if done and size_of(done[-1]) <= min(free, config.limit // 3):
        room -= size_of(done.pop())
    while len(done) > 1 and (room := room - size_of(done[-1])) >= 0:
        done.pop()
    return done[-1][-1] if done else history.before


def tokens_up_to(history: History, cut: Message) -> int:
    """About how much a summary would read. Messages that were not loaded are taken to be like the rest."""
    unloaded = history.before.position - history.covered if history.before else 0
    loaded = size_of(message for message in history.messages if message.position <= cut.position)
    return loaded + unloaded * size_of(history.messages) // max(1, len(history.messages))


def to_read(head: list[Message], history: History, config: RequestConfig, limit: int) -> list[Message]:
    """All that a chat has grown by; but of more than a window, the latest turns that one request holds."""
    if head and head[0].position == history.covered + 1 and size_of(head) <= config.window:
        return head
    room = limit - INSTRUCTION_TOKENS - (config.summary_tokens if history.checkpoint else 0)
    start = len(head)
    for index in reversed(range(len(head))):
        if (room := room - head[index].tokens) < 0:
            break
        start = index if head[index].role == "user" else start
    return head[start:]


def checkpoint_at(history: History, cut: Message, summary: str, loop_after: int = 0) -> Compaction:
    assert history.tip is not None
    previous = None if loop_after else history.checkpoint
    ends_turn = not (history.asking and cut.turn == history.tip.turn)
    covers_turn = cut.turn if ends_turn else cut.turn - 1
    looped = (m for m in history.messages if m.turn == cut.turn and m.position <= cut.position)
    return Compaction(
        kind="summary" if summary else "window",
        # With summaries switched off, one that was bought earlier is still worth sending.
        summary=summary or (previous.summary if previous else ""),
        covers_id=cut.id,
        covers_position=cut.position,
        covers_turn=covers_turn,
        at_id=max(history.session.last_id, history.tip.id),
        at_position=history.tip.position,
        next_turn=history.tip.turn + (not history.asking),
        turns=0 if loop_after else covers_turn - (previous.covers_turn if previous else 0),
        rounds=0 if ends_turn else sum(1 for message in looped if message.tool_calls),
        # What grew out of an edit belongs to that edit's branch. Ids rise along a branch.
        branch_id=previous.branch_id if previous and previous.branch_id > cut.id else 0,
        loop_after=loop_after,
        unread_after=previous.unread_after if previous else 0,
        unread_upto=previous.unread_upto if previous else 0,
    )


def _new_messages(history: History, loops: bool = False) -> list[Message]:
    # An undone compaction counts too, or the next turn would only buy it again.
    made = [each for each in (*history.attempts, history.checkpoint) if each and each.kind != "failed"]
    made = [each for each in made if loops or not each.loop_after]
    since = max((each.at_id for each in made), default=0)
    return [message for message in history.messages if message.id > since and message.sendable]


def _backing_off(history: History, tip: Message) -> bool:
    """Each failure in a row doubles the number of messages before the next attempt."""
    paid = (each for each in history.attempts if not each.cause)  # asking a budget again costs nothing
    failures = list(takewhile(lambda each: each.kind == "failed", paid))
    return bool(failures) and tip.id - failures[0].at_id < 2 ** len(failures)
