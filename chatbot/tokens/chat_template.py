"""Framing by a model's own Jinja chat template, which runs in a sandbox."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from chatbot.records import ChatMessage, JsonObject
from chatbot.tokens.framing import TemplateRule, arguments_of, to_json
from chatbot.tokens.measured import MeasuredFraming
from chatbot.tokens.vocabulary import Vocabulary


class TemplateFraming(MeasuredFraming):
    def __init__(self, vocabulary: Vocabulary, rule: TemplateRule, source: str, specials: JsonObject) -> None:
        name = source + to_json(specials)
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = to_json
        helpers = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        # These tags mark text for training and write nothing.
        source = re.sub(r"(\{%-?)\s*(?:end)?generation\s*(-?%\})", r"\1 set _ = none \2", source)
        self._template = sandbox.from_string(source, globals=specials | helpers)
        super().__init__(vocabulary, rule, name)

    def _count(
        self, messages: list[ChatMessage], tools: Sequence[JsonObject] = (), thinking: bool = False
    ) -> int:
        prompt = self._template.render(
            messages=[_with_parsed_calls(each) for each in messages],
            tools=tools or None,
            enable_thinking=thinking,
            add_generation_prompt=True,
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
