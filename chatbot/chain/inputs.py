"""Reads what LangChain programs hand to the chain: a string, a dict, a prompt value or a list of messages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from langchain_core.messages import convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import RunnableConfig, ensure_config

from chatbot.options import SessionOptions
from chatbot.records import ChatMessage, JsonObject

ChainInput = str | Mapping[str, Any] | PromptValue | Sequence[Any]
MAX_SESSION_ID_CHARS = 128
_ROLES = {"system": "system", "human": "user", "ai": "assistant"}
# What LangChain's models call things. Ignored, they would look as if they applied.
_OTHER_NAMES = {"max_tokens": "max_reply_tokens", "model_name": "model"}


@dataclass(frozen=True, slots=True)
class Question:
    session_id: str
    text: str
    options: JsonObject
    earlier: list[ChatMessage]  # what the caller says came before it


def session_id_in(config: RunnableConfig | None) -> str:
    session_id = ensure_config(config).get("configurable", {}).get("session_id")
    if not (isinstance(session_id, str) and 0 < len(session_id) <= MAX_SESSION_ID_CHARS):
        raise ValueError(
            f'config["configurable"]["session_id"] must have 1 to {MAX_SESSION_ID_CHARS} characters.'
        )
    return session_id


def read_question(given: ChainInput, config: RunnableConfig | None, bound: JsonObject) -> Question:
    *earlier, last = _messages(given)
    # Other keys of `configurable` may be meant for other steps of the caller's chain.
    configurable = ensure_config(config).get("configurable", {})
    known = {*SessionOptions.model_fields, *_OTHER_NAMES}
    options = {name: value for name, value in configurable.items() if name in known} | bound
    if earlier and earlier[0]["role"] == "system":
        options["system_prompt"] = earlier.pop(0)["content"]
    if last["role"] != "user" or any(message["role"] == "system" for message in earlier):
        raise ValueError("The messages must end with the user's, and a system message must come first.")
    options = {_OTHER_NAMES.get(name, name): value for name, value in options.items()}
    return Question(session_id_in(config), last["content"], options, earlier)


def _messages(given: ChainInput) -> list[ChatMessage]:
    """Runs of one role are joined."""
    text = given.get("user_input") if isinstance(given, Mapping) else given
    if isinstance(text, str):
        return [{"role": "user", "content": text}]
    if not (given and isinstance(given, PromptValue | list | tuple)):
        raise ValueError(
            'The input must be a string, a prompt, messages, or a dict with a string under "user_input".'
        )
    messages = convert_to_messages(given)
    for message in messages:
        is_text = all(block["type"] == "text" for block in message.content_blocks)
        if message.type not in _ROLES or not is_text:
            raise ValueError("The chain takes only the text of system, user and assistant messages.")
    return [
        {"role": _ROLES[kind], "content": "\n".join(message.text for message in run)}
        for kind, run in groupby(messages, lambda message: message.type)
    ]
