"""An export may have been edited, so nothing in it is taken on trust.

A new field of a record needs nothing here, and a new key of `notes` needs a line.
"""

import io
import json
from decimal import Decimal
from hashlib import sha256
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StrictBool, StrictInt, ValidationError

from chatbot.errors import ChatError
from chatbot.files.decoding import ENCODINGS, storable
from chatbot.files.message_lists import MAX_MESSAGE_CHARS
from chatbot.files.readers.reading import DETAIL_PIXELS
from chatbot.records import Attachment, Call, Compaction, Message
from chatbot.store.transfer import longest

_LARGEST = 10**9  # of any id or count, so that it fits every database's integer
_DEAREST = 10**6  # of a session, so that the store can sum its costs
_LATEST = 253_370_764_800  # the year 9999
_MAY_BE_NEGATIVE = ("saved_cost", "cache_saving")

Count = Annotated[StrictInt, Field(ge=0, lt=_LARGEST)]
Key = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Detail = Annotated[str, Field(pattern=f"^({'|'.join(DETAIL_PIXELS)})$")]
Place = str | Count


class _Known(BaseModel, extra="forbid"):
    pass


class _Function(_Known):
    name: str
    arguments: str


class _ToolCall(_Known):
    id: str
    type: Literal["function"]
    function: _Function
    attached: dict[str, Any] = {}


class _Recalled(_Known):
    tokens: Count
    passages: list[tuple[Place, str] | tuple[Place, str, Count | None, str, list[tuple[Count, Count]]]]


class _MessageNotes(_Known):
    files: list[tuple[str, Count, StrictBool] | tuple[str, Count, StrictBool, Key]] = []
    recalled: _Recalled | None = None
    left_out: Count = 0
    notices: list[tuple[str, dict[str, Any]]] = []
    undated: StrictBool = False
    model: str = Field("", max_length=500)
    outcome: Literal["asking", "allowed", "declined", "failed"] = "allowed"
    server: str = Field("", max_length=100)


class _Image(_Known):
    key: Key
    width: Count
    height: Count


class _FileNotes(_Known):
    encoding: str = Field("utf-8", pattern=f"^({'|'.join(ENCODINGS)})$")
    doubtful: StrictBool = False
    blank_pages: list[Count] = []
    garbled_pages: list[Count] = []
    left_out: list[Literal["pictures", "charts", "smartart", "comments"]] = Field([], max_length=4)
    image: _Image | None = None
    detail: Detail = "high"
    best: Detail = "high"


def fault(*place: str | int) -> ChatError:
    """Entries are counted from 1, as people count them."""
    return ChatError(
        "service.export_damaged", place=" ".join(str(p + 1) if isinstance(p, int) else p for p in place)
    )


def check(
    messages: list[Message], compactions: list[Compaction], calls: list[Call], files: list[Attachment]
) -> None:
    """Raises at the first fault. What was running when the export was made is marked as cut off."""
    parts: dict[str, list[Any]] = {
        "messages": messages,
        "compactions": compactions,
        "calls": calls,
        "files": files,
    }
    for part, records in parts.items():
        lengths = {"content": MAX_MESSAGE_CHARS, **longest(type(records[0]))} if records else {}
        for index, record in enumerate(records):
            _check_values(part, index, record, lengths)
    ends = _check_tree(messages)
    known = {message.id: message for message in messages}
    for index, made in enumerate(compactions):
        placed = made.covers_id in ends and known[made.covers_id].position == made.covers_position
        if not placed or made.cause not in ("", "cap", "budget"):
            raise fault("compactions", index)
    for index, file in enumerate(files):
        if not (known.keys() >= set(file.questions) and _is_sound(file)):
            raise fault("files", index)
    images = {file.notes["image"]["key"]: file.notes["image"] for file in files if "image" in file.notes}
    for index, message in enumerate(messages):
        if any(message.role != "user" or image != images.get(image["key"]) for image in message.images or ()):
            raise fault("messages", index, "images")
    for name in Call.__slots__:
        if sum(abs(cost) for call in calls if isinstance(cost := getattr(call, name), Decimal)) > _DEAREST:
            raise fault("calls")
    for call in calls:
        call.status = "cut" if call.status == "running" else call.status


def _check_values(part: str, index: int, record: Any, lengths: dict[str, int]) -> None:
    for name in record.__slots__:
        value = getattr(record, name)
        if isinstance(value, str):
            setattr(record, name, storable(value))
            sound = len(value) <= lengths.get(name, len(value))
        elif isinstance(value, float):
            sound = 0 <= value < _LATEST
        elif isinstance(value, Decimal):
            sound = value.is_finite() and abs(value) < _DEAREST and (value >= 0 or name in _MAY_BE_NEGATIVE)
        else:
            sound = not isinstance(value, int) or 0 <= value < _LARGEST
        if not sound:
            raise fault(part, index, name)


def _check_tree(messages: list[Message]) -> set[int]:
    """Every branch must be one that a server would accept. Gives the messages that a branch may end at."""
    known: dict[int, Message] = {}
    owed: dict[int, list[str]] = {}  # after each message, the tool calls that still lack a result
    tip = None
    for index, message in enumerate(messages):
        parent = known.get(message.parent_id or 0)
        waiting = owed[parent.id] if parent else []
        asked = []
        try:
            if message.notes or message.tool_calls:
                _MessageNotes.model_validate(message.notes or {})
                asked = [_ToolCall.model_validate(call).id for call in message.tool_calls or ()]
                json.dumps([message.notes, message.tool_calls], ensure_ascii=False).encode()
        except (ValidationError, UnicodeError):
            raise fault("messages", index) from None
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
            raise fault("messages", index)
        message.counter = ""  # its count is not taken on trust
        message.status = "cut" if message.status == "running" else message.status
        known[message.id], owed[message.id] = message, asked or waiting[1:]
        tip = message if message.active else tip
    if tip and owed[tip.id]:
        raise fault("messages", len(known) - 1)
    return {message_id for message_id, waiting in owed.items() if not waiting}


def _is_sound(file: Attachment) -> bool:
    """An image is counted by the size that is noted for it, so that must be its real one."""
    try:
        image = _FileNotes.model_validate(file.notes).image
    except ValidationError:
        return False
    if image is None:
        named = "encoding" in file.notes or "doubtful" not in file.notes
        return named and not file.data and "image" not in file.notes
    from PIL import Image

    try:
        size = Image.open(io.BytesIO(file.data), formats=("PNG", "JPEG")).size  # reads only the header
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    real = sha256(file.data).hexdigest()[:32], size
    return real == (image.key, (image.width, image.height)) and file.inline and "detail" in file.notes
