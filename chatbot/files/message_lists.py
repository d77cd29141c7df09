"""A plain list of messages, as chat APIs, LangChain, ShareGPT and fine-tuning files write it."""

from collections import Counter
from typing import Any, Literal

from chatbot.errors import ChatError
from chatbot.files.dates import created_of
from chatbot.files.decoding import storable
from chatbot.records import Message, Role

MAX_MESSAGE_CHARS = 2_000_000

# How many of each kind of thing an import could not bring along.
LeftOut = Counter[Literal["tools", "files", "hidden", "other"]]

ROLES: dict[str, Role] = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "chatgpt", "model", "bot"), "assistant"),
}
_SYSTEM_ROLES = ("system", "developer")
_TOOL_ROLES = ("tool", "function", "function_call", "observation")
_TEXT_PARTS = ("text", "input_text", "output_text")
_LIST_KEYS = ("messages", "conversations")


def read_messages(document: object, left_out: LeftOut | None = None) -> tuple[list[Message], str | None]:
    """The user and assistant messages, and the system prompt. `created` is 0 where no sound time is given.

    What is not text is refused by its entry, or counted in `left_out` if that is given.
    """
    messages: list[Message] = []
    system = [given] if isinstance(given := fields_of(document).get("system"), str) and given else []
    for number, entry in enumerate(_entries(document), 1):
        role, fields = _entry(entry, number)
        if role in _SYSTEM_ROLES and not messages:
            system.append(_content(fields, number, left_out))
        elif role in ROLES:
            content = _content(fields, number, left_out)
            if content or not _calls_tools(fields):
                messages.append(Message(ROLES[role], content, created=created_of(fields)))
        elif left_out is not None and role in _SYSTEM_ROLES + _TOOL_ROLES:
            left_out["tools" if role in _TOOL_ROLES else "hidden"] += 1
        else:
            key = "files.late_system" if role in _SYSTEM_ROLES else "files.bad_role"
            raise ChatError(key, entry=number, role="".join(filter(str.isprintable, role[:40])))
    if not messages:
        raise ChatError("files.no_messages")
    return messages, "\n\n".join(system) if system else None


def holds_messages(value: object) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], dict)
    return any(key in fields_of(value) for key in _LIST_KEYS)


def fields_of(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {}
    # Where two spellings of a key meet, the exact one wins.
    return {str(key).strip().lower(): item for key, item in value.items()} | value


def _entries(document: object) -> list[object]:
    fields = fields_of(document)
    if key := next((key for key in _LIST_KEYS if key in fields), None):
        document = fields[key]
    elif fields.keys() & {"role", "type", "from"}:  # JSON Lines with one line
        document = [document]
    if not isinstance(document, list):
        raise ChatError("files.no_list")
    return document


def _entry(entry: object, number: int) -> tuple[str, dict[str, Any]]:
    if not isinstance(entry, dict):
        raise ChatError("files.not_a_message", entry=number)
    fields = fields_of(entry)
    if "content" not in fields:
        fields = fields_of(fields.get("data")) | fields  # LangChain's messages_to_dict
    role = fields.get("role") or fields.get("from") or fields.get("type")
    if not isinstance(role, str) or not role.strip():
        raise ChatError("files.no_role", entry=number)
    return role.strip().lower(), fields


def _calls_tools(fields: dict[str, Any]) -> bool:
    return bool(fields.get("tool_calls") or fields.get("function_call"))


def _content(fields: dict[str, Any], number: int, left_out: LeftOut | None) -> str:
    content = fields.get("content", fields.get("value"))
    if _calls_tools(fields):
        if left_out is None:
            raise ChatError("files.tool_calls", entry=number)
        left_out["tools"] += 1
        content = content or ""
    if isinstance(content, list):
        content = "".join(_part(part, number, left_out) for part in content)
    if not isinstance(content, str):
        raise ChatError("files.no_content", entry=number)
    if len(content) > MAX_MESSAGE_CHARS:
        raise ChatError("files.message_too_long", entry=number, limit=MAX_MESSAGE_CHARS)
    return storable(content)


def _part(part: object, number: int, left_out: LeftOut | None) -> str:
    if isinstance(part, str):
        return part
    fields = fields_of(part)
    text = fields.get("text")
    if isinstance(text, str) and str(fields.get("type", "text")).strip().lower() in _TEXT_PARTS:
        return text
    if left_out is None:
        raise ChatError("files.not_text", entry=number)
    left_out["files"] += 1
    return ""
