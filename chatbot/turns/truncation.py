"""Tells from a bill that a server has read less than it was sent. Some drop old turns without a word."""

import random
from dataclasses import dataclass, replace

from chatbot.billing.meter import ModelRequest
from chatbot.records import Message
from chatbot.settings import MIN_WINDOW
from chatbot.tokens.images import image_tokens

NOTICEABLE = 200  # tokens
DENSEST = 0.75  # a server's tokens to one of ours, until it shows a denser vocabulary
DENSEST_PASSAGE = 1 / 3  # then, of one new passage: digits go three to a token there, and one here
SPARSEST = 3  # a higher bill is an oddity
FULL = 0.97  # of the server's window
CACHE_BLOCK = 256  # caches hold whole blocks, of up to this many tokens
ALL_CACHED = 32  # the most that is billed for a prompt that a hidden cache has whole
PADDING_TOKENS = 410  # in any vocabulary
CHECK_REPLY_TOKENS = 16  # some servers refuse a smaller limit
USUAL_WINDOWS = [2**power for power in range(9, 22)]


@dataclass(slots=True)
class Habits:
    """What has explained one model's short bills."""

    density: float = DENSEST  # of a whole prompt
    growth: float = DENSEST  # the same, of what a prompt adds to an earlier one
    hides_cache: bool = False  # it leaves out what it had cached, and does not say so


@dataclass(frozen=True, slots=True)
class Bill:
    """One call of a session, against our own count of it."""

    counted: int  # without the parts whose count is a guess
    billed: int
    cached: int  # counted in `billed` or not: servers differ
    output: int
    settled: int  # of `counted`, what comes before the question and its recalled text
    recalled: int
    surplus: float = 0  # the most that this prompt, or one that it extends, was billed above the least likely

    @classmethod
    def of(cls, request: ModelRequest, billed: int, cached: int, output: int) -> "Bill":
        guessed = image_tokens(request.prompt.images if request.prompt.vision else None)
        question = request.prompt.question
        counted = request.counted - guessed - request.config.tool_tokens
        settled = counted - request.recalled - (question.tokens if question else 0)
        return cls(counted, billed, cached, output, settled, request.recalled)

    def after(self, before: "Bill | None", habits: Habits) -> "Bill":
        earlier = before.surplus if before and before.counted <= self.counted else 0
        believed = min(self.billed, self.counted * SPARSEST)
        return replace(self, surplus=max(earlier, believed - self.counted * habits.growth))

    def shortfall(self, habits: Habits) -> float:
        return max(self.counted * habits.density, self.counted * habits.growth + self.surplus) - self.billed

    def follows_cache(self, before: "Bill | None") -> bool:
        """What is missing is just what it shares with the call before."""
        if before is None:  # as for a summary, which is asked as the chat's next message
            return abs(self.counted - self.billed - self.settled) <= CACHE_BLOCK
        # Recalled text is not sent again, and an edit replaces the question.
        least = min(before.settled if before.recalled else before.counted, self.settled)
        slack = CACHE_BLOCK + before.output
        return least - slack <= self.counted - self.billed <= before.counted + slack


def is_short(request: ModelRequest, bill: Bill, before: Bill | None, habits: Habits) -> bool:
    """By more than caching or a stand-in vocabulary explains."""
    # Recalled text is swapped at each turn, so what earlier bills showed does not hold for it.
    swapped = request.recalled * (1 - habits.growth)
    if bill.shortfall(habits) - swapped < NOTICEABLE:
        return False
    unexplained = abs(bill.counted - bill.billed - bill.cached)
    if unexplained <= min(bill.cached, bill.counted * (1 - habits.density)):
        return False
    if habits.hides_cache and bill.follows_cache(before):
        return False
    # No server keeps less than the question, so a tiny figure below that is no count at all.
    return bill.billed >= min(MIN_WINDOW, least_prompt(request) * habits.density)


def padded(request: ModelRequest) -> ModelRequest:
    """The same prompt behind one more old turn. A server that cuts bills no more for it; any other does."""
    filler = f"{random.randrange(1000, 10_000)}{' the' * 396}"  # new each time, so that no cache has it
    padding = [Message("user", filler), Message("assistant", "Yes.")]
    return replace(
        request,
        purpose="check",
        config=replace(request.config, reply_tokens=CHECK_REPLY_TOKENS, thinking_budget=0),
        prompt=replace(request.prompt, history=[*padding, *request.prompt.history]),
        counted=request.counted + PADDING_TOKENS,
        predicted=request.predicted + PADDING_TOKENS,
    )


def explain(bill: Bill, before: Bill | None, padded_bill: int, habits: Habits) -> bool:
    """Whether the padded call shows that nothing was cut. If so, the reason is remembered."""
    if padded_bill < bill.billed + PADDING_TOKENS // 2:
        # A far smaller bill: the padding was cut and the rest was cached, or else its bills mean little.
        all_cached = habits.hides_cache or (padded_bill <= ALL_CACHED and bill.billed >= USUAL_WINDOWS[0])
        return padded_bill < bill.billed // 2 and not all_cached
    whole = padded_bill - PADDING_TOKENS
    habits.density = max(0.1, min(habits.density, 0.9 * whole / bill.counted))
    if whole > bill.billed + NOTICEABLE:
        habits.hides_cache |= bill.follows_cache(before)
    else:  # the bill was right
        habits.growth = min(habits.growth, DENSEST_PASSAGE)
    habits.growth = min(habits.growth, habits.density)
    return True


def likely_window(request: ModelRequest, billed: int) -> int:
    """What was read, unless that is little: servers drop whole messages, and the last may have been long."""
    if billed >= max(USUAL_WINDOWS[0], least_prompt(request) * 3 // 2):
        return billed
    usual = [size for size in USUAL_WINDOWS if billed <= size < min(request.counted, request.config.window)]
    return (usual[0 if billed >= USUAL_WINDOWS[0] else -1]) if usual else max(billed, MIN_WINDOW)


def least_prompt(request: ModelRequest) -> int:
    question = request.prompt.question
    return (question.tokens if question else 0) + len(request.prompt.system) // 5
