"""Framing by something that can count only whole conversations: a chat template, or a server.

Counts are kept per message, so each part is measured as the difference that it makes to a tiny conversation.
"""

import json
from collections.abc import Sequence
from functools import lru_cache

from chatbot.records import ChatMessage, JsonObject
from chatbot.tokens.framing import RuleFraming, TemplateRule, later_results, open_rounds, to_json
from chatbot.tokens.vocabulary import Vocabulary

_ID = "call00001"  # some templates insist on nine characters
_CALL = {"id": _ID, "type": "function", "function": {"name": "f", "arguments": "{}"}}
# The samples end as a sentence does, since a full stop can merge with what the template puts next.
SAMPLES: dict[str, ChatMessage] = {
    "s": {"role": "system", "content": "Yes."},
    "u": {"role": "user", "content": "Yes."},
    "a": {"role": "assistant", "content": "Yes."},
    "c": {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    "t": {"role": "tool", "content": "Yes.", "tool_call_id": _ID},
}


class MeasuredFraming(RuleFraming):
    """The rule is left to say how a reply's tool calls are written, which no prompt shows."""

    def __init__(self, vocabulary: Vocabulary, rule: TemplateRule, name: str) -> None:
        super().__init__(vocabulary, rule, exact=True)
        self.name = name
        self.joins, self.tools_exact = False, True
        self._sample = lru_cache(maxsize=128)(self._count_sample)
        # Only the sum of a question and an answer shows; how it is shared out changes no request's count.
        self._question = (self._sample("uau") - self._sample("u")) // 2

    def message(self, message: ChatMessage) -> int:
        sample, user = self._sample, SAMPLES["u"]
        if message["role"] == "assistant":
            return self._count([user, message, user]) - sample("u") - self._question
        if message["role"] == "tool":
            # Some templates look a result's call up by its id.
            call = SAMPLES["c"] | {"tool_calls": [_CALL | {"id": message.get("tool_call_id", _ID)}]}
            call_id = self._count([user, call, user]) - sample("ucu")
            return self._count([user, call, message]) - call_id - sample("uct") + self._result()
        if message["role"] == "user":
            return self._count([message]) - sample("u") + self._question
        return self._count([message, user]) - sample("su") + self._question

    def overhead(self, roles: Sequence[str], tools: Sequence[JsonObject], thinking: bool) -> int:
        sample = self._sample
        shape = "su" if roles and roles[0] == "system" else "u"
        tokens = sample(shape, to_json(list(tools)), thinking) - len(shape) * self._question
        if results := later_results(roles):
            tokens += results * (sample("uctt") - sample("uct") - self._result())
        if rounds := open_rounds(roles):
            tokens += rounds * (sample("uct") - sample("ucu") + self._question - self._result())
        return tokens

    def _result(self) -> int:
        answer = self._sample("uau") - self._sample("u") - self._question
        return self._sample("uctau") - self._sample("ucu") - answer

    def _count_sample(self, shape: str, tools: str = "[]", thinking: bool = False) -> int:
        return self._count([SAMPLES[letter] for letter in shape], json.loads(tools), thinking)

    def _count(
        self, messages: list[ChatMessage], tools: Sequence[JsonObject] = (), thinking: bool = False
    ) -> int:
        raise NotImplementedError
