"""The one function that builds a prompt. Request, badge, draft, triggers and budgets all use its result."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from chatbot.memory.recall import Recalled
from chatbot.memory.thread import Block, Thread, blocks_of, size_of
from chatbot.options import Shape
from chatbot.records import Message, Wire

Part = Literal["system", "tools", "summary", "history", "recalled"]
# (question, budget, last position that has left the prompt, ids to skip)
Recall = Callable[[str, int, int, Collection[int]], Recalled | None]

SUMMARY_HEADER = "Summary of the earlier conversation:\n"
PINS_HEADER = "Messages that the user pinned:"


@dataclass(frozen=True, slots=True)
class Prompt:
    wire: list[Wire]
    parts: dict[Part, int]  # they add up to `tokens`
    counted: int  # the local count, before the last billed call corrects it
    wanted: int  # `tokens`, had nothing been left out to make it fit
    left_out: int = 0  # turns that neither the prompt nor the checkpoint holds
    recalled: Recalled | None = None

    @property
    def tokens(self) -> int:
        return sum(self.parts.values())

    @property
    def standing(self) -> int:
        """Without what was recalled, which comes and goes with the question."""
        return self.tokens - self.parts.get("recalled", 0)


def build_prompt(thread: Thread, shape: Shape, recall: Recall, recall_tokens: int) -> Prompt:
    """The next request. It exceeds `shape.limit` only if the question cannot fit at all."""
    blocks = blocks_of(thread.messages)
    if not blocks and not thread.checkpoint:
        return Prompt([], {}, 0, 0)
    question = thread.question
    budget = min(recall_tokens, shape.limit // 2) if question else 0

    def recalling(prompt: Prompt, start: int, budget: int) -> Prompt:
        if question is None or budget <= 0:
            return prompt
        left = blocks[start][0].position - 1
        found = recall(question.content, budget, left, {question.id, *(pin.id for pin in thread.pins)})
        return _assemble(thread, shape, blocks[start:], found) if found else prompt

    whole = bare = _assemble(thread, shape, blocks)
    if thread.complete and bare.tokens <= shape.limit:
        whole = recalling(bare, 0, budget)
        if whole.tokens <= shape.limit:
            return whole
    if not blocks:
        return whole

    def fitted(room: int, earliest: int) -> tuple[int, Prompt]:
        start = max(earliest, _start_within(blocks, room - (bare.tokens - sum(map(size_of, blocks)))))
        prompt = _assemble(thread, shape, blocks[start:])
        # Pins and an opener may have moved in. Leaving a pinned message out saves nothing.
        while (over := prompt.tokens - room) > 0 and start < len(blocks) - 1:
            while over > 0 and start < len(blocks) - 1:
                over -= size_of(message for message in blocks[start] if not message.pinned)
                start += 1
            prompt = _assemble(thread, shape, blocks[start:])
        return start, prompt

    # Recall is worth more than old turns, but less than the last few.
    most_start, prompt = fitted(shape.limit, 0)
    tail_start = max(most_start, _start_within(blocks, size_of(blocks[-1]) + tail_tokens(shape)))
    start, lean = fitted(shape.limit - budget, most_start)
    if start > tail_start:
        start, lean = fitted(shape.limit, tail_start)
    # A token or two can appear where recalled text meets the question.
    with_recall = recalling(lean, start, min(budget, shape.limit - lean.tokens - 4))
    if with_recall.recalled and with_recall.tokens <= shape.limit:
        prompt = with_recall
    else:
        start = most_start
    first = blocks[start][0]
    gone = 0 if thread.complete and start == 0 else max(1, first.turn - 1 - _turns_covered(thread))
    return replace(prompt, wanted=max(whole.tokens, shape.limit + 1), left_out=gone)


def tail_tokens(shape: Shape) -> int:
    """How much of the latest conversation stays verbatim."""
    return min(4_000, shape.limit // 5)


def setup_of(shape: Shape) -> str:
    """Names what a server's hidden additions to a prompt depend on, besides the model."""
    return f"tools={len(shape.tools)},thinking={bool(shape.thinking_budget):d},exact={shape.counter.exact:d}"


def quoted(message: Message) -> str:
    """A message as a line of a transcript."""
    calls = (call["function"] for call in message.tool_calls or ())
    said = [message.text, *(f"[calls {call['name']} {call['arguments']}]" for call in calls)]
    return f"{message.role}: {' '.join(filter(None, said))}"


def _turns_covered(thread: Thread) -> int:
    return thread.checkpoint.covers_turn if thread.checkpoint else 0


def _start_within(blocks: Sequence[Block], room: int) -> int:
    """The earliest block from which all the rest fit; the last one always stays."""
    start = len(blocks) - 1
    room -= size_of(blocks[start])
    while start > 0 and (room := room - size_of(blocks[start - 1])) >= 0:
        start -= 1
    return start


def _assemble(
    thread: Thread, shape: Shape, blocks: Sequence[Block], recalled: Recalled | None = None
) -> Prompt:
    counter = shape.counter
    kept = [message for block in blocks for message in block]
    if kept and (opener := thread.opener(kept[0])):
        kept.insert(0, opener)
    wire, sizes = _alternating(kept, shape)
    parts: dict[Part, int] = {"system": 0, "tools": 0, "summary": 0, "history": sum(sizes), "recalled": 0}
    if recalled:
        last = max(index for index, message in enumerate(wire) if message["role"] == "user")
        wire[last] = {"role": "user", "content": recalled.text + wire[last]["content"]}
        parts["recalled"] = counter.message(wire[last]) - sizes[last]

    # Newer models accept one system message, and only first.
    sections: list[str] = []
    so_far = 0
    for part, text in _system_sections(thread, shape, {message.id for message in kept}):
        sections.append(text)
        size = counter.message({"role": "system", "content": "\n\n".join(sections)})
        parts[part] += size - so_far
        so_far = size
    if sections:
        wire.insert(0, {"role": "system", "content": "\n\n".join(sections)})

    roles = [message["role"] for message in wire]
    thinking = bool(shape.thinking_budget)
    frame = counter.frame(roles, (), thinking)
    parts["tools"] = counter.frame(roles, shape.tools, thinking) - frame if shape.tools else 0
    parts["system" if frame > 0 else "history"] += frame
    counted = sum(parts.values())
    correction = _correction(thread, shape, counted)
    parts["system" if correction > 0 else "history"] += max(correction, -parts["history"])
    return Prompt(wire, parts, counted, sum(parts.values()), recalled=recalled)


def _system_sections(thread: Thread, shape: Shape, present: Collection[int]) -> list[tuple[Part, str]]:
    sections: list[tuple[Part, str]] = []
    if shape.system_prompt.strip():
        sections.append(("system", shape.system_prompt))
    if thread.checkpoint and thread.checkpoint.summary:
        # Only a window that shrank after the summary was written makes this cut anything.
        sections.append(
            ("summary", SUMMARY_HEADER + shape.counter.clip(thread.checkpoint.summary, shape.limit // 2))
        )
    if pins := [quoted(pin) for pin in thread.pins if pin.id not in present]:
        sections.append(("history", "\n".join([PINS_HEADER, *pins])))
    return sections


def _alternating(messages: Sequence[Message], shape: Shape) -> tuple[list[Wire], list[int]]:
    """Join runs of one role, as DashScope does and as some chat templates demand."""
    runs: list[list[Message]] = []
    for message in messages:
        if runs and message.role == runs[-1][0].role != "tool":
            runs[-1].append(message)
        else:
            runs.append([message])
    wire = [run[-1].wire() for run in runs]
    sizes = [run[0].tokens for run in runs]
    for index, run in enumerate(runs):
        if len(run) > 1:
            wire[index]["content"] = "\n".join(message.text for message in run)
            sizes[index] = shape.counter.message(wire[index])
    return wire, sizes


def _correction(thread: Thread, shape: Shape, counted: int) -> int:
    """How far the last billed call was from its local count.

    More is taken for hidden text of a fixed size, and less for a vocabulary denser than our stand-in.
    Both are bounded, because some servers leave out what they had cached, and one odd figure must not
    block a session.
    """
    setup = setup_of(shape)
    for call in reversed(thread.calls):
        if (
            call.source == "billed"
            and not call.imported
            and call.model == shape.model
            and call.setup == setup
        ):
            gap = call.input_tokens - call.counted_input
            if gap >= 0:
                return min(gap, shape.limit // 3)
            denser = not shape.counter.exact and -gap <= call.counted_input // 4
            return gap * counted // call.counted_input if denser else 0
    return 0
