"""Our own export format: a whole session as versioned JSON. A file that comes back is checked in full."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from chatbot.errors import ChatError
from chatbot.files.decoding import storable
from chatbot.options import SessionOptions
from chatbot.records import Attachment, Call, Compaction, JsonObject, Message

FORMAT = "metered-chat"
VERSION = 2
PARTS: dict[str, type] = {"messages": Message, "compactions": Compaction, "calls": Call, "files": Attachment}
# Fields that mean something only where they are stored. Every other field of a record travels.
LOCAL = {Message: ("tokens", "counter"), Compaction: ("id",), Call: ("id", "imported"), Attachment: ("id",)}


@dataclass(slots=True)
class SessionExport:
    __pydantic_config__ = ConfigDict(val_json_bytes="base64")

    title: str
    options: dict[str, Any]
    messages: list[Message]  # of every branch
    compactions: list[Compaction] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    files: list[Attachment] = field(default_factory=list)
    created: float = 0.0
    updated: float = 0.0
    origin: str = ""  # the same whenever this chat is exported; empty if only its messages tell


def to_document(head: JsonObject, parts: Mapping[str, Iterable[Any]]) -> JsonObject:
    listed = {part: list(map(_plain, records)) for part, records in parts.items()}
    return {"format": FORMAT, "version": VERSION, **head, **listed}


def to_json(head: JsonObject, parts: Mapping[str, Iterable[Any]]) -> Iterator[str]:
    """The same document as text, a record at a time."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    yield encode(to_document(head, {})).removesuffix("}")
    for part, records in parts.items():
        yield f',\n"{part}": ['
        for index, record in enumerate(records):
            yield f"{',' if index else ''}\n{encode(_plain(record))}"
        yield "]"
    yield "}"


def is_ours(document: object) -> bool:
    return isinstance(document, dict) and document.get("format") == FORMAT


def from_document(document: Any) -> SessionExport:
    from chatbot.files.export_checks import check, fault  # its models take a while to build

    if document.get("version") not in range(1, VERSION + 1):
        raise ChatError("files.export_version", version=VERSION)
    try:
        whole = _adapter().validate_python(document)
    except ValidationError as error:
        raise fault(*error.errors()[0]["loc"][:3]) from None
    if document["version"] == 1:
        for file in whole.files:
            file.waits_for = None if file.questions else 0
    whole.title = storable(whole.title)
    # Anyone can write a file, and some of a server's tools run without asking.
    whole.options = SessionOptions.checked(whole.options).without(["tool_servers"]).stored()
    if not (whole.messages or whole.files):
        raise ChatError("files.no_messages")
    if not re.fullmatch("|[0-9a-f]{32}", whole.origin):
        raise fault("origin")
    check(whole.messages, whole.compactions, whole.calls, whole.files)
    return whole


@cache
def _adapter() -> TypeAdapter[SessionExport]:
    return TypeAdapter(SessionExport)


def _plain(record: Any) -> JsonObject:
    local = LOCAL[type(record)]
    values = {name: getattr(record, name) for name in record.__slots__ if name not in local}
    for name, value in values.items():
        if isinstance(value, Decimal | bytes):
            values[name] = str(value) if isinstance(value, Decimal) else b64encode(value).decode()
    return values
