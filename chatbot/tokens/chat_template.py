"""Framing by a model's own Jinja chat template, which runs in a sandbox.

A template renders whole conversations, but counts are kept per message. So each part is measured as
the difference that it makes to a tiny conversation.
"""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from chatbot.records import ChatMessage, JsonObject
from chatbot.tokens.framing import (
    RuleFraming,
    TemplateRule,
    arguments_of,
    later_results,
    open_rounds,
    to_json,
)
from chatbot.tokens.vocabulary import Vocabulary

_ID = "call00001"  # some templates insist on nine characters
_CALL = {"id": _ID, "type": "function", "function": {"name": "f", "arguments": {}}}
# The samples end as a sentence does, since a full stop can merge with what the template puts next.
SAMPLES: dict[str, ChatMessage] = {
    "s": {"role": "system", "content": "Yes."},
    "u": {"role": "user", "content": "Yes."},
    "a": {"role": "assistant", "content": "Yes."},
    "c": {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    "t": {"role": "tool", "content": "Yes.", "tool_call_id": _ID},
}


class TemplateFraming(RuleFraming):
    """The rule is left to say how a reply's tool calls are written, which a template does not show."""

    def __init__(self, vocabulary: Vocabulary, rule: TemplateRule, source: str, specials: JsonObject) -> None:
        super().__init__(vocabulary, rule, exact=True)
        self.name = source + to_json(specials)
        self.joins, self.tools_exact = False, True
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = to_json
        helpers = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        # These tags mark text for training and write nothing.
        source = re.sub(r"(\{%-?)\s*(?:end)?generation\s*(-?%\})", r"\1 set _ = none \2", source)
        self._template = sandbox.from_string(source, globals=specials | helpers)
        self._sample = lru_cache(maxsize=128)(self._count_sample)
        # Only the sum of a question and an answer shows; how it is shared out changes no request's count.
        self._question = (self._sample("uau") - self._sample("u")) // 2

    def message(self, message: ChatMessage) -> int:
        sample, user = self._sample, SAMPLES["u"]
        if message["role"] == "assistant":
            return self._count([user, _with_parsed_calls(message), user]) - sample("u") - self._question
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
        prompt = self._template.render(
            messages=messages, tools=tools or None, enable_thinking=thinking, add_generation_prompt=True
        )
        return self.vocabulary.count(prompt)


def read_template(folder: Path) -> tuple[str, JsonObject] | None:
    """A model folder's chat template and the special tokens that it may name, if it has one."""
    config_file, template_file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
    config = json.loads(config_file.read_bytes()) if config_file.is_file() else {}
    source = template_file.read_text("utf-8-sig") if template_file.is_file() else config.get("chat_template")
    if isinstance(source, list):
        source = {each["name"]: each["template"] for each in source}.get("default")
    specials = {
        name: token["content"] if isinstance(token, dict) else token
        for name in ("bos_token", "eos_token", "pad_token", "unk_token")
        if (token := config.get(name))
    }
    return (source, specials) if source else None


def _with_parsed_calls(message: ChatMessage) -> ChatMessage:
    """Templates take a call's arguments as a mapping; a request holds them as JSON text."""
    if not message.get("tool_calls"):
        return message
    calls = [
        call | {"function": call["function"] | {"arguments": arguments_of(call["function"])}}
        for call in message["tool_calls"]
    ]
    return message | {"tool_calls": calls}


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)
