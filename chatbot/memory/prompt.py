"""The one function that builds a prompt. Request, badge, draft, triggers and budgets all use its result."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal

from chatbot.memory.history import History, MessageGroup, groups_of, size_of
from chatbot.memory.passages import Recalled
from chatbot.models.config import RequestConfig
from chatbot.records import Call, Message, PromptInput
from chatbot.tokens.images import image_tokens

Part = Literal["system", "tools", "summary", "history", "recalled"]
# (budget, last position that has left the prompt, ids to skip)
Recall = Callable[[int, int, Collection[int]], Recalled | None]

SUMMARY_HEADER = "Summary of the earlier conversation:\n"
PINS_HEADER = "Messages that the user pinned:"
MOSTLY_FRAMING = 200  # tokens; so short a call says nothing of how dense a vocabulary is


@dataclass(frozen=True, slots=True)
class Prompt:
    input: PromptInput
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


def build_prompt(history: History, config: RequestConfig, recall: Recall, recall_tokens: int) -> Prompt:
    """The next request. It exceeds `config.limit` only if the question cannot fit at all."""
    groups = groups_of(history.messages)
    if not groups and not history.checkpoint:
        return Prompt(PromptInput(), {}, 0, 0)
    question = history.question
    budget = recall_budget(config, recall_tokens) if question else 0

    def recalling(prompt: Prompt, start: int, budget: int) -> Prompt:
        if question is None or budget <= 0:
            return prompt
        left = groups[start][0].position - 1
        found = recall(budget, left, {question.id, *(pin.id for pin in history.pins)})
        return _assemble(history, config, groups[start:], found) if found else prompt

    whole = bare = _assemble(history, config, groups)
    if history.complete and bare.tokens <= config.limit:
        whole = recalling(bare, 0, budget)
        if whole.tokens <= config.limit:
            return whole
    if not groups:
        return whole

    def fitted(room: int, earliest: int) -> tuple[int, Prompt]:
        start = max(earliest, _start_within(groups, room - (bare.tokens - sum(map(size_of, groups)))))
        prompt = _assemble(history, config, groups[start:])
        # Pins and an opener may have moved in. Leaving a pinned message out saves nothing.
        while (over := prompt.tokens - room) > 0 and start < len(groups) - 1:
            while over > 0 and start < len(groups) - 1:
                over -= size_of(message for message in groups[start] if not message.pinned)
                start += 1
            prompt = _assemble(history, config, groups[start:])
        return start, prompt

    # Recall is worth more than old turns, but less than the last few.
    most_start, prompt = fitted(config.limit, 0)
    tail_start = max(most_start, _start_within(groups, size_of(groups[-1]) + tail_tokens(config)))
    start, lean = fitted(config.limit - budget, most_start)
    if start > tail_start:
        start, lean = fitted(config.limit, tail_start)
    # A token or two can appear where recalled text meets the question.
    with_recall = recalling(lean, start, min(budget, config.limit - lean.tokens - 4))
    if (recalled := with_recall.recalled) and with_recall.tokens <= config.limit:
        # What recall left of its budget goes back to the latest turns. Ids rise along a branch.
        newest = max(passage.origin.id or 0 for passage in recalled.passages)
        after = next((index for index, group in enumerate(groups) if group[0].id > newest), start)
        further, _ = fitted(config.limit - with_recall.parts["recalled"], after)
        fuller = _assemble(history, config, groups[further:], recalled)
        start, prompt = (
            (further, fuller) if further < start and fuller.tokens <= config.limit else (start, with_recall)
        )
    else:
        start = most_start
    first = groups[start][0]
    gone = 0 if history.complete and start == 0 else max(1, first.turn - 1 - _turns_covered(history))
    return replace(prompt, wanted=max(whole.tokens, config.limit + 1), left_out=gone)


def tail_tokens(config: RequestConfig) -> int:
    """How much of the latest conversation a compaction leaves verbatim."""
    return min(4_000, config.limit // 5, (config.verbatim_tokens or config.limit) // 5)


def recall_budget(config: RequestConfig, recall_tokens: int) -> int:
    return min(recall_tokens, config.limit // 2, (config.verbatim_tokens or config.limit) // 2)


def bare_prompt(history: History, config: RequestConfig) -> Prompt:
    """All of the history, whether it fits or not, with nothing recalled."""
    return _assemble(history, config, groups_of(history.messages))


def quoted(message: Message) -> str:
    """A message as a line of a transcript."""
    calls = (call["function"] for call in message.tool_calls or ())
    said = [message.text, *(f"[calls {call['name']} {call['arguments']}]" for call in calls)]
    return f"{message.role}: {' '.join(filter(None, said))}"


def _turns_covered(history: History) -> int:
    return history.checkpoint.covers_turn if history.checkpoint else 0


def _start_within(groups: Sequence[MessageGroup], room: int) -> int:
    """The earliest block from which all the rest fit; the last one always stays."""
    start = len(groups) - 1
    room -= size_of(groups[start])
    while start > 0 and (room := room - size_of(groups[start - 1])) >= 0:
        start -= 1
    return start


def _assemble(
    history: History, config: RequestConfig, groups: Sequence[MessageGroup], recalled: Recalled | None = None
) -> Prompt:
    counter = config.counter
    kept = [message for group in groups for message in group]
    if kept and (opener := history.opener(kept[0])):
        kept.insert(0, opener)
    sent = _alternating(kept, config)
    parts: dict[Part, int] = {"system": 0, "tools": 0, "summary": 0, "history": size_of(sent), "recalled": 0}
    last = max((index for index, message in enumerate(sent) if message.role == "user"), default=len(sent))
    question = sent[last] if last < len(sent) else None
    if recalled and question:
        together = counter.message({"role": "user", "content": recalled.text + question.text})
        parts["recalled"] = together + image_tokens(question.images) - question.tokens
    if not config.vision:
        parts["history"] -= sum(image_tokens(message.images) for message in sent)
    if config.reasoning_back:
        parts["history"] += sum(counter.text(m.reasoning) for m in sent[last + 1 :] if m.reasoning)

    # Newer models accept one system message, and only first.
    sections: list[str] = []
    so_far = 0
    for part, text in _system_sections(history, config, {message.id for message in kept}):
        sections.append(text)
        size = counter.message({"role": "system", "content": "\n\n".join(sections)})
        parts[part] += size - so_far
        so_far = size
    bill = _last_bill(history, config)
    given = PromptInput(
        "\n\n".join(sections),
        sent[:last],
        recalled.text if recalled else "",
        question,
        sent[last + 1 :],
        config.vision,
        _unbilled_images(sent, bill, config) if config.vision else 0,
    )

    roles = [*(["system"] if sections else []), *(message.role for message in sent)]
    thinking = bool(config.thinking_budget)
    overhead = counter.overhead(roles, (), thinking)
    parts["tools"] = counter.overhead(roles, config.tools, thinking) - overhead if config.tools else 0
    parts["system" if overhead > 0 else "history"] += overhead
    counted = sum(parts.values())
    correction = _correction(bill, config, counted) if bill else 0
    parts["system" if correction > 0 else "history"] += max(correction, -parts["history"])
    return Prompt(given, parts, counted, sum(parts.values()), recalled=recalled)


def _system_sections(
    history: History, config: RequestConfig, present: Collection[int]
) -> list[tuple[Part, str]]:
    sections: list[tuple[Part, str]] = []
    if config.system_prompt.strip():
        sections.append(("system", config.system_prompt))
    if history.checkpoint and history.checkpoint.summary:
        # Only a window that shrank after the summary was written makes this cut anything.
        sections.append(
            ("summary", SUMMARY_HEADER + config.counter.clip(history.checkpoint.summary, config.limit // 2))
        )
    if pins := [quoted(pin) for pin in history.pins if pin.id not in present]:
        sections.append(("history", "\n".join([PINS_HEADER, *pins])))
    return sections


def _alternating(messages: Sequence[Message], config: RequestConfig) -> list[Message]:
    """Join runs of one role, as DashScope does and as some chat templates demand."""
    runs: list[list[Message]] = []
    for message in messages:
        if runs and message.role == runs[-1][0].role != "tool":
            runs[-1].append(message)
        else:
            runs.append([message])
    joined = [run[-1] for run in runs]
    for index, run in enumerate(runs):
        if len(run) > 1:
            text = "\n".join(message.text for message in run)
            images = [image for message in run for image in message.images or ()]
            joined[index] = replace(run[-1], preface="", content=text, images=images or None)
            config.counter.record(joined[index])
    return joined


def _last_bill(history: History, config: RequestConfig) -> Call | None:
    like = config.model, config.setup
    billed = (call for call in reversed(history.calls) if call.source == "billed" and not call.imported)
    return next((call for call in billed if (call.model, call.setup) == like), None)


def _unbilled_images(sent: Sequence[Message], bill: Call | None, config: RequestConfig) -> int:
    """A bill covers its question and what came before, unless it was for another branch."""
    if bill and _correction(bill, config, bill.counted_input) < bill.input_tokens - bill.counted_input:
        bill = None  # too far out for the count to follow it
    later = takewhile(lambda message: not bill or message.id != bill.question_id, reversed(sent))
    return sum(len(message.images or ()) for message in later)


def _correction(call: Call, config: RequestConfig, counted: int) -> int:
    """How far the last billed call was from its local count.

    More is taken for hidden text of a fixed size, and less for a vocabulary denser than our stand-in.
    Both are bounded, because some servers leave out what they had cached, and one odd figure must not
    block a session.
    """
    gap = call.input_tokens - call.counted_input
    if gap >= 0:
        return min(gap, config.limit // 3)
    denser = not config.exact and -gap <= call.counted_input // 4
    scaled = gap * counted // call.counted_input if denser else 0
    return max(gap, scaled) if call.counted_input < MOSTLY_FRAMING else scaled
