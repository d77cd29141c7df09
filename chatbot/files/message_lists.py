"""A plain list of messages is read whole, or refused with the entry at fault."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from chatbot.errors import ChatError
from chatbot.files.attachments import MAX_UPLOAD_BYTES
from chatbot.files.decoding import decode, storable
from chatbot.records import Message, Role

MAX_IMPORT_MESSAGES = 200_000
MAX_MESSAGE_CHARS = 2_000_000

_MAX_VALUES = 8_000_000  # a file of nothing but `[],` would take twenty times its size in memory
_ROLES: dict[str, Role] = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant"}
_TEXT_PARTS = ("text", "input_text", "output_text")
_TIME_KEYS = ("timestamp", "created", "created_at")
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC).timestamp()
_DAY = 86_400
_VALUE_START = re.compile(r"[^\s\ufeff]")  # files joined together keep their byte-order marks


def parse_json(data: bytes) -> object:
    """One JSON value, or the lines of a JSON Lines file as a list."""
    if len(data) > MAX_UPLOAD_BYTES:
        raise ChatError("files.import_too_large", megabytes=MAX_UPLOAD_BYTES // 2**20)
    text = decode(data)
    if text is None:
        raise ChatError("files.import_binary")
    if sum(map(text.count, "[{,")) > _MAX_VALUES:
        raise ChatError("files.too_many_values")
    decoder = json.JSONDecoder()
    values: list[object] = []
    end = 0
    while (start := _next_value(text, end)) is not None:
        if len(values) == MAX_IMPORT_MESSAGES:
            raise ChatError("files.too_many", limit=MAX_IMPORT_MESSAGES)
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise ChatError("files.too_deep", line=_line_at(text, start)) from None
        except ValueError as error:  # without a position for a number of thousands of digits
            at = min(getattr(error, "pos", start), len(text.rstrip()))
            # A line of JSON Lines that was cut short is only found out on the next one.
            at = min(at, f"{text}\n".index("\n", start)) if values else at
            column = at - text.rfind("\n", 0, at)
            raise ChatError("files.bad_json", line=_line_at(text, at), column=column) from None
        values.append(value)
    if not values:
        raise ChatError("files.no_messages")
    return values[0] if len(values) == 1 else values


def read_messages(document: object) -> list[Message]:
    """The user and assistant messages. `created` is 0 where the entry gives no sound time."""
    entries = _entries(document)
    messages = []
    latest = datetime.now(UTC).timestamp() + _DAY
    for number, entry in enumerate(entries, 1):
        role, fields = _entry(entry, number)
        if role == "system" and number == 1:
            continue
        if role not in _ROLES:
            key = "files.late_system" if role == "system" else "files.bad_role"
            raise ChatError(key, entry=number, role=_quoted(role))
        messages.append(Message(_ROLES[role], _content(fields, number), created=_created(fields, latest)))
    if not messages:
        raise ChatError("files.no_messages")
    return messages


def read_system_prompt(document: object) -> str | None:
    """The text of a leading system entry."""
    role, fields = _entry(_entries(document)[0], 1)
    return _content(fields, 1) if role == "system" else None


def _next_value(text: str, at: int) -> int | None:
    found = _VALUE_START.search(text, at)
    return found.start() if found else None


def _line_at(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1


def _quoted(word: str) -> str:
    return "".join(filter(str.isprintable, word[:40]))


def _fields(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {}
    # Where two spellings of a key meet, the exact one wins.
    return {str(key).strip().lower(): item for key, item in value.items()} | value


def _entries(document: object) -> list[object]:
    if isinstance(document, list) and document and "messages" in _fields(document[0]):
        if len(document) > 1:
            raise ChatError("files.several", count=len(document))
        document = document[0]
    fields = _fields(document)
    if "messages" in fields:
        document = fields["messages"]
    elif "role" in fields or "type" in fields:  # JSON Lines with one line
        document = [document]
    if not isinstance(document, list):
        raise ChatError("files.no_list")
    if not document:
        raise ChatError("files.no_messages")
    if len(document) > MAX_IMPORT_MESSAGES:
        raise ChatError("files.too_many", limit=MAX_IMPORT_MESSAGES)
    return document


def _entry(entry: object, number: int) -> tuple[str, dict[str, Any]]:
    if not isinstance(entry, dict):
        raise ChatError("files.not_a_message", entry=number)
    fields = _fields(entry)
    if "content" not in fields:
        fields = _fields(fields.get("data")) | fields  # LangChain's messages_to_dict
    role = fields.get("role") or fields.get("type")
    if not isinstance(role, str) or not role.strip():
        raise ChatError("files.no_role", entry=number)
    return role.strip().lower(), fields


def _content(fields: dict[str, Any], number: int) -> str:
    if fields.get("tool_calls"):
        raise ChatError("files.tool_calls", entry=number)
    content = fields.get("content")
    if isinstance(content, list):
        content = "".join(_part(part, number) for part in content)
    if not isinstance(content, str):
        raise ChatError("files.no_content", entry=number)
    if len(content) > MAX_MESSAGE_CHARS:
        raise ChatError("files.message_too_long", entry=number, limit=MAX_MESSAGE_CHARS)
    return storable(content)


def _part(part: object, number: int) -> str:
    if isinstance(part, str):
        return part
    fields = _fields(part)
    text = fields.get("text")
    if not isinstance(text, str) or str(fields.get("type", "text")).strip().lower() not in _TEXT_PARTS:
        raise ChatError("files.not_text", entry=number)
    return text


def _created(fields: dict[str, Any], latest: float) -> float:
    for value in map(fields.get, _TIME_KEYS):
        with suppress(ValueError, OverflowError):
            if isinstance(value, str) and "-" in value:
                moment = datetime.fromisoformat(value.strip())
                value = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            if isinstance(value, str | int | float):
                for seconds in (float(value), float(value) / 1000):
                    if _EARLIEST <= seconds <= latest:
                        return seconds
    return 0.0
