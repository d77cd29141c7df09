"""Reads the body of an answer: server-sent events, or JSON values in their place."""

import codecs
import json
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from chatbot.models.server_errors import Cause, Fault

MAX_EVENT_BYTES = 16 << 20
DONE = object()


class EventReader:
    """Takes bytes, however they are cut, and gives each event's JSON value, or DONE."""

    def __init__(self) -> None:
        self.is_json: bool | None = None  # None until the first byte that is not a space
        self._rest = bytearray()
        self._lines: list[bytes] = []  # of an event whose data is not whole yet
        self._size = 0
        self._is_error = False

    def feed(self, data: bytes) -> Iterator[Any]:
        """Empty bytes end the body."""
        ended = not data
        if self.is_json is None:
            data = data.lstrip(codecs.BOM_UTF8).lstrip()
            self.is_json = data.startswith((b"{", b"[")) if data else None
        if self._rest:
            self._rest += data
            if len(self._rest) > MAX_EVENT_BYTES:
                raise Fault(Cause.NOT_A_STREAM, "a line is too long")
            if not ended and b"\n" not in data and b"\r" not in data:
                return
            data = bytes(self._rest)
            self._rest.clear()
        lines = data.splitlines(keepends=True)
        if lines and not ended and not lines[-1].endswith(b"\n"):  # a CR may be half of a CRLF
            self._rest += lines.pop()
        for line in lines:
            if self.is_json:
                yield from self._data(line)
            elif line.startswith(b"data:"):
                yield from self._data(line[5:])
            elif line.isspace():
                if self._lines:
                    yield from self._flush()
                self._is_error = False
            elif line.startswith(b"event:"):
                self._is_error = line[6:].strip() == b"error"
            elif line.startswith(b"error:"):  # llama.cpp
                yield {"error": parsed(line[6:])}
            elif line.startswith(b"{") and isinstance(bare := parsed(line), dict):  # an error after comments
                yield bare
        if ended and self._lines:
            yield from self._flush()

    def _data(self, data: bytes) -> Iterator[Any]:
        """A line that is whole by itself waits for no blank one, which some servers never send."""
        if not self._lines:
            try:
                value = from_json(data)
            except ValueError:
                if data.strip() == b"[DONE]":
                    yield DONE
                    return
                value = parsed(data)  # the fast parser refuses half of an emoji
            if self._is_error:
                value = value if isinstance(value, dict) and "error" in value else {"error": value}
            if isinstance(value, dict):
                yield value
                return
            if not data.lstrip().startswith((b"{", b"[")):
                return  # a keep-alive, such as `data: ping`
        self._lines.append(data)
        self._size += len(data)
        if self._size > MAX_EVENT_BYTES:
            raise Fault(Cause.NOT_A_STREAM, "an event is too long")

    def _flush(self) -> Iterator[Any]:
        value = parsed(b"".join(self._lines))
        self._lines, self._size = [], 0
        yield from value if self.is_json and isinstance(value, list) else [value]


def parsed(data: bytes) -> Any:
    """The JSON value, else the text."""
    text = data.decode(errors="replace")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
