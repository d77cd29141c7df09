"""What a compaction saved, and what a turn would cost with more or less of the chat kept verbatim."""

from dataclasses import dataclass, replace
from decimal import Decimal

from chatbot.memory.compaction import new_tokens_due
from chatbot.memory.history import History, size_of
from chatbot.memory.prompt import Prompt, tail_tokens
from chatbot.memory.summary import summary_words
from chatbot.models.config import RequestConfig
from chatbot.records import Call, Compaction
from chatbot.settings import Settings

USUAL_TURN = 50, 250  # tokens asked and answered, until the chat has its own


@dataclass(frozen=True, slots=True)
class TurnCost:
    """Of an average turn of a long chat, with its share of the summaries. Recall comes on top."""

    verbatim_tokens: int | None
    input_tokens: int
    cost: Decimal | None


def unmeasured(history: History) -> Compaction | None:
    """The newest compaction in force, if no request has yet shown what it saves."""
    made = next((each for each in history.attempts if each.kind != "failed" and not each.undone), None)
    return made if made and made.kind != "edit" and not made.measured else None


def measured(
    made: Compaction, history: History, config: RequestConfig, prompt: Prompt, call: Call
) -> Compaction:
    """With the sizes of this call's request, as it was and as it would have been without the compaction."""
    removed, after = made.tokens_before - made.tokens_after, call.input_tokens
    passages = prompt.recalled.passages if prompt.recalled else ()
    turns = range(made.covers_turn - made.turns + 1, made.covers_turn + 1)
    lengths = [len(passage.text) for passage in passages if passage.origin.turn in turns]
    # Only what came back from the turns that it replaced counts against it.
    back = prompt.parts["recalled"] * sum(lengths) // max(1, sum(len(each.text) for each in passages))
    before, cost = after + removed - back, None
    if price := config.price:
        # Where the server caches, what was removed would have been a hit. What is recalled never is.
        hits = _caches(history) or bool(call.cached_tokens)
        cost = price.cost(before, 0, before * hits) - price.cost(after, 0, (after - back) * hits)
    return replace(made, tokens_before=before, tokens_after=after, saved_cost=cost, measured=True)


def turn_cost(history: History, config: RequestConfig, prompt: Prompt, settings: Settings) -> TurnCost:
    """The prompt grows from one summary until the next is due, so a turn sends half of that growth."""
    asked, answered = USUAL_TURN
    if turns := len({message.turn for message in history.messages}):
        asked = size_of(message for message in history.messages if message.role != "assistant") // turns
        answered = size_of(history.messages) // turns - asked
    turn = max(1, asked + answered)
    summary = summary_words(config) * 4 // 3 if settings.memory == "summary" else 0
    fixed = prompt.parts.get("system", 0) + prompt.parts.get("tools", 0) + size_of(history.pins) + summary
    start = fixed + tail_tokens(config)
    end = min(start + new_tokens_due(config, settings), round(config.window * settings.trigger_ratio))
    growth = max(turn, min(end, config.limit) - start)
    sent, read = start + growth // 2 + asked, fixed + growth if summary else 0
    cost = None
    if price := config.price:
        hits = _caches(history)
        cost = price.cost(sent, answered, max(0, sent - asked - turn) * hits)
        # Each summary is one more call, and changes the prefix of the request after it.
        missed = price.cost(start, 0) - price.cost(start, 0, start * hits)
        cost += (price.cost(read, summary, read * hits) + missed) * turn / growth
    return TurnCost(config.verbatim_tokens, sent + read * turn // growth, cost)


def _caches(history: History) -> bool:
    return any(call.cached_tokens for call in history.calls)
