"""How much of a request the server's prefix cache is likely to hold. No server promises a hit."""

import time
from itertools import pairwise

from chatbot.memory.history import size_of
from chatbot.memory.planner import PreparedRequest

SHORTEST_TOKENS = 256  # that any server caches
KEPT_SECONDS = 600
FRAMING_TOKENS = 8  # by which a template's own text can differ between two requests
MISSES = 2  # in a row, after which the server is taken not to cache


def likely_cached(request: PreparedRequest) -> int:
    """The last request, if this one starts with it."""
    history, config, prompt = request.history, request.config, request.prompt
    calls = [call for call in history.calls if call.purpose in ("reply", "tool") and call.input_tokens]
    if not calls:
        return 0
    last = calls[-1]
    if last.imported or (last.model, last.setup) != (config.model, config.setup):
        return 0
    if time.time() > last.started + (last.seconds or 0) + KEPT_SECONDS:
        return 0
    # A summary, an edit or a new system prompt changes the size of what precedes the last reply.
    sent = [message for message in history.messages if message.sendable]
    replies = [index for index, message in enumerate(sent) if message.role == "assistant"]
    before = (
        prompt.counted - prompt.parts.get("recalled", 0) - size_of(sent[replies[-1] :] if replies else sent)
    )
    if abs(before - (last.counted_input - last.recalled_tokens)) > FRAMING_TOKENS:
        return 0
    could_hit = [
        call
        for earlier, call in pairwise(calls)
        if call.source == "billed" and call.model == earlier.model and earlier.input_tokens >= SHORTEST_TOKENS
    ][-MISSES:]
    if len(could_hit) == MISSES and not any(call.cached_tokens for call in could_hit):
        return 0
    shared = last.input_tokens - last.recalled_tokens
    return min(shared, prompt.tokens) if shared >= SHORTEST_TOKENS else 0
