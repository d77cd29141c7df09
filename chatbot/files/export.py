"""Our own export format: a whole session as versioned JSON. A file that comes back is checked in full."""

import json
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, StrictInt, TypeAdapter, ValidationError

from chatbot.errors import ChatError
from chatbot.files.decoding import storable
from chatbot.files.message_lists import MAX_IMPORT_MESSAGES, MAX_MESSAGE_CHARS
from chatbot.options import SessionOptions
from chatbot.records import Attachment, Call, Compaction, Message

FORMAT = "metered-chat"
VERSION = 1
_LARGEST = 10**9  # of any id or count, so that it fits every database's integer
_DEAREST = 10**6  # of a session, so that the store can sum its costs
_LATEST = 253_370_764_800  # the year 9999


@dataclass(slots=True)
class SessionExport:
    title: str
    options: dict[str, Any]
    messages: list[Message]  # of every branch
    compactions: list[Compaction]
    calls: list[Call]
    files: list[Attachment]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Function(_Strict):
    name: str
    arguments: str


class _ToolCall(_Strict):
    id: str
    type: str = Field(pattern="^function$")
    function: _Function


class _Recalled(BaseModel, extra="forbid"):
    tokens: StrictInt
    passages: list[tuple[str | StrictInt, str]]


class _Notes(BaseModel, extra="forbid"):
    files: list[tuple[str, StrictInt, bool]] = []
    recalled: _Recalled | None = None
    left_out: StrictInt = 0


@cache
def _adapter() -> TypeAdapter[SessionExport]:
    return TypeAdapter(SessionExport)


def to_document(whole: SessionExport) -> dict[str, Any]:
    local = {"__all__": {"id"}}
    omit = {"messages": {"__all__": {"tokens", "counter"}}, "compactions": local, "files": local}
    omit["calls"] = {"__all__": {"id", "imported"}}
    return {"format": FORMAT, "version": VERSION, **_adapter().dump_python(whole, mode="json", exclude=omit)}


def is_ours(document: object) -> bool:
    return isinstance(document, dict) and document.get("format") == FORMAT


def from_document(document: Any) -> SessionExport:
    if document.get("version") != VERSION:
        raise ChatError("service.export_version", version=VERSION)
    if any(isinstance(part, list) and len(part) > MAX_IMPORT_MESSAGES for part in document.values()):
        raise ChatError("service.export_too_large", most=MAX_IMPORT_MESSAGES)
    try:
        whole = _adapter().validate_python(document)
    except ValidationError as error:
        raise _fault(*error.errors()[0]["loc"][:3]) from None
    whole.title = storable(whole.title)
    whole.options = SessionOptions.checked(whole.options).stored()
    for part in ("messages", "compactions", "calls", "files"):
        for index, record in enumerate(getattr(whole, part)):
            _check_values(part, index, record)
    _check_tree(whole)
    return whole


def _fault(*place: str | int) -> ChatError:
    """Entries are counted from 1, as people count them."""
    return ChatError(
        "service.export_damaged", place=" ".join(str(p + 1) if isinstance(p, int) else p for p in place)
    )


def _check_values(part: str, index: int, record: Any) -> None:
    for name in record.__slots__:
        value = getattr(record, name)
        if isinstance(value, str):
            setattr(record, name, storable(value))
            longest = {"content": MAX_MESSAGE_CHARS, "setup": 32, "currency": 8}.get(name, len(value))
            sound = len(value) <= longest
        elif isinstance(value, float):
            sound = 0 <= value < _LATEST
        elif isinstance(value, Decimal):
            sound = value.is_finite() and 0 <= value < _DEAREST
        else:
            sound = not isinstance(value, int) or 0 <= value < _LARGEST
        if not sound:
            raise _fault(part, index, name)


def _check_tree(whole: SessionExport) -> None:
    """Every branch must be one that a server would accept."""
    known: dict[int, Message] = {}
    owed: dict[int, list[str]] = {}  # after each message, the tool calls that still lack a result
    tip = None
    for index, message in enumerate(whole.messages):
        parent = known.get(message.parent_id or 0)
        waiting = owed[parent.id] if parent else []
        try:
            _Notes.model_validate(message.notes or {})
            asked = [_ToolCall.model_validate(call).id for call in message.tool_calls or ()]
            json.dumps([message.notes, message.tool_calls], ensure_ascii=False).encode()
        except (ValidationError, UnicodeError):
            raise _fault("messages", index) from None
        expected = (parent.position + 1, parent.turn + (message.role == "user")) if parent else (1, 1)
        if (
            message.id <= next(reversed(known), 0)
            or (parent is None) != (message.parent_id is None)
            or (message.position, message.turn) != expected
            or (message.active and parent is not tip)
            or (asked and message.role != "assistant")
            or (message.tool_call_id is not None and message.role != "tool")
            or (message.role == "tool" and not message.content.strip())
            or (waiting and parent and (parent.status == "failed") != (message.status == "failed"))
            or waiting[:1] != ([message.tool_call_id] if message.role == "tool" else [])
        ):
            raise _fault("messages", index)
        message.counter = ""  # its count is not taken on trust
        message.status = "cut" if message.status == "running" else message.status
        known[message.id], owed[message.id] = message, asked or waiting[1:]
        tip = message if message.active else tip
    if not known or (tip and owed[tip.id]):
        raise _fault("messages", max(0, len(known) - 1))
    for index, made in enumerate(whole.compactions):
        covered = known.get(made.covers_id)
        if covered is None or covered.position != made.covers_position or owed[covered.id]:
            raise _fault("compactions", index)
    for index, file in enumerate(whole.files):
        if not known.keys() >= set(file.questions) or (file.inline and file.sent):
            raise _fault("files", index)
    if sum(call.cost or 0 for call in whole.calls) > _DEAREST:
        raise _fault("calls")
    for call in whole.calls:
        call.status = "cut" if call.status == "running" else call.status
