"""Finds the chats in a file or a zip archive, and reads each into the form of our own export."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from itertools import chain
from typing import IO, Any

from chatbot.errors import ChatError
from chatbot.files import export
from chatbot.files.attachments import MAX_UPLOAD_BYTES
from chatbot.files.chat_tree import messages_of
from chatbot.files.dates import created_of
from chatbot.files.decoding import ENCODINGS, detect, storable
from chatbot.files.export import SessionExport
from chatbot.files.json_stream import JsonStream
from chatbot.files.message_lists import MAX_MESSAGE_CHARS, LeftOut, fields_of, holds_messages, read_messages
from chatbot.files.other_apps import reader_of
from chatbot.options import SessionOptions
from chatbot.store import messages

MAX_FILE_BYTES = 2 * 2**30  # on a private app; in public, `MAX_UPLOAD_BYTES`
MAX_IMPORT_MESSAGES = 200_000
MAX_IMPORT_FILES = 2_000
_SAMPLE_BYTES = 2**20
_UNPACKS_TO = 4  # times the upload limit
_CHATS_MEMBER = re.compile(r"(.*/)?conversations(-\d+)?\.json")
_JSON_MEMBER = re.compile(r"(?!__MACOSX/).*\.(jsonl?|ndjson)", re.IGNORECASE)


class ChatFile:
    """Gives each chat as JSON values. `most` is the upload limit; None lifts it, and those on one chat."""

    def __init__(self, file: IO[bytes], most: int | None) -> None:
        self.most = most
        self.size = file.seek(0, io.SEEK_END)  # of its JSON, unpacked
        self.guessed = ""  # the encoding that was read, if it is in doubt
        self._passed = 0  # bytes of the archive's earlier members
        self._part = file
        self._archive = None
        file.seek(0)
        if file.read(2) == b"PK":
            with _unpacking():
                self._archive = zipfile.ZipFile(file)
            found = [each for each in self._archive.infolist() if _JSON_MEMBER.fullmatch(each.filename)]
            self._members = [each for each in found if _CHATS_MEMBER.fullmatch(each.filename)] or found
            self.size = sum(member.file_size for member in self._members)
            if not found:
                raise ChatError("files.no_chats_in_zip")
            if most and self.size > _UNPACKS_TO * most:
                raise ChatError("files.import_too_large", megabytes=_UNPACKS_TO * most // 2**20)

    @property
    def share_read(self) -> float:
        return 1.0 if self._part.closed else min(1.0, (self._passed + self._part.tell()) / (self.size or 1))

    def __iter__(self) -> Iterator[object]:
        if self._archive is None:
            yield from self._chats(self._part)
            return
        with _unpacking():
            for member in self._members:
                yield from self._chats(self._archive.open(member))
                self._passed += member.file_size

    def _chats(self, part: IO[bytes]) -> Iterator[object]:
        self._part = part
        part.seek(0)
        encoding, doubtful = detect(part.read(_SAMPLE_BYTES))
        if encoding is None:
            raise ChatError("files.import_binary")
        self.guessed = ENCODINGS[encoding] if doubtful else self.guessed
        part.seek(0)
        # An ASCII start says nothing of the rest, and JSON's own encoding is UTF-8.
        text = io.TextIOWrapper(part, "utf-8" if encoding == "ascii" else encoding)
        stream = JsonStream(text, self.most and MAX_UPLOAD_BYTES)
        try:
            yield from _grouped(stream)
        except UnicodeError:
            raise ChatError("files.import_binary") from None


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        raise ChatError("files.bad_zip") from None


def _grouped(stream: JsonStream) -> Iterator[object]:
    """Messages that stand side by side, in a list or on lines, are one chat."""
    lines: list[object] = []
    for index, first in enumerate(stream.starts()):
        if first != "[":
            if _is_chat(value := stream.value(on_one_line=index > 0)):
                stream.release()
                yield value
            else:
                lines.append(value)
            continue
        items = stream.items()
        for head in items:
            if not _is_chat(head):
                yield [head, *items]
                break
            for item in chain([head], items):
                stream.release()
                yield item
        stream.release()
    if lines:
        yield lines[0] if len(lines) == 1 else lines


def _is_chat(value: object) -> bool:
    untold = isinstance(value, dict) and "conversation_id" in value and "title" in value  # lacks its messages
    return export.is_ours(value) or reader_of(value) is not None or holds_messages(value) or untold


def only_chat(document: object) -> object:
    """Of JSON values, or JSON as text, that are to fill one session."""
    if isinstance(document, str):
        document = list(_grouped(JsonStream(io.StringIO(document), MAX_UPLOAD_BYTES)))
    if isinstance(document, list) and document and _is_chat(document[0]):
        if len(document) > 1:
            raise ChatError("files.several", count=len(document))
        return document[0]
    return document


def title_given(chat: object) -> str:
    fields = fields_of(chat)
    title = fields.get("title") or fields.get("name") or fields_of(fields.get("chat")).get("title")
    return storable(title[:1000]) if isinstance(title, str) else ""


def read_chat(chat: Any, left_out: LeftOut, alone: bool, count: Callable[[str], int]) -> SessionExport:
    """A plain list that comes `alone` is read whole or refused. `count` gives the tokens of a file."""
    if export.is_ours(chat):
        return export.from_document(chat)
    origin, began = "", created_of(fields_of(chat))
    if read := reader_of(chat):
        try:
            other = read(chat, left_out)
            for file in (file for node in other.nodes for file in node.files):
                file.tokens = count(file.text)
            said, system_prompt = (
                messages_of(other.nodes, other.current, left_out),
                other.system_prompt or None,
            )
        except (AttributeError, KeyError, TypeError):
            raise ChatError("files.broken_chat") from None
        origin = digest([read.__name__, str(other.id)]) if other.id else ""
    else:
        said, system_prompt = read_messages(chat, None if alone else left_out)
    if not said:
        raise ChatError("files.no_messages")
    for message in said:
        message.created = message.created or began
    dates = [message.created for message in said if message.created]
    for message in said:
        if not message.created:
            message.notes = (message.notes or {}) | {"undated": True}
    if not read:
        messages.chain(None, said, 0)
    options = SessionOptions.checked({"system_prompt": system_prompt}).stored()
    created, updated = min(dates, default=0.0), max(dates, default=0.0)
    return SessionExport(title_given(chat), options, said, created=created, updated=updated, origin=origin)


def require_within_limits(chat: SessionExport) -> None:
    pinned = sum(len(message.text) for message in chat.messages if message.pinned)
    if max(len(chat.messages), len(chat.compactions), len(chat.calls)) > MAX_IMPORT_MESSAGES:
        raise ChatError("files.too_many", limit=MAX_IMPORT_MESSAGES)
    if len(chat.files) > MAX_IMPORT_FILES or pinned > MAX_MESSAGE_CHARS:
        raise ChatError("files.too_many_values")


def digest(texts: Iterable[str]) -> str:
    hashed = sha256()
    for text in texts:
        hashed.update(f"{len(text)} {text}".encode(errors="replace"))
    return hashed.hexdigest()[:32]
