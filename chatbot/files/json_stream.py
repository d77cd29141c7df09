"""Reads JSON a value at a time, so that a file of many chats never has to fit in memory."""

import json
import re
from collections.abc import Iterator
from typing import IO

from chatbot.errors import ChatError

_READ_CHARS = 2**20
_MAX_VALUES = 8_000_000  # a file of nothing but `[],` would take twenty times its size in memory
_NOT_BLANK = re.compile(r"[^\s\ufeff]")  # files joined together keep their byte-order marks
_FENCE = re.compile(r"^[ \t\ufeff]*(?:```+|~~~+)[\w -]*", re.MULTILINE)


class JsonStream:
    """JSON, JSON Lines, or either inside code fences. `most` bounds the characters between two `release`s."""

    def __init__(self, file: IO[str], most: int | None) -> None:
        self._file = file
        self._most = most
        self._text = ""
        self._at = 0
        self._held_from = 0
        self._lines = self._columns = 0  # of the text that has been let go
        self._decode = json.JSONDecoder().raw_decode

    def starts(self) -> Iterator[str]:
        """The first character of each outermost value, which the caller reads before it asks again."""
        fenced = self._peek() not in "[{" and self._pass_fence()
        while first := self._peek():
            if not (fenced and first in "`~"):
                yield first
            elif not self._pass_fence():
                raise self._fault(self._at)
            elif not self._pass_fence():  # that closed the block, and no other follows
                return

    def value(self, on_one_line: bool = False) -> object:
        self._peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except RecursionError:
                raise ChatError("files.too_deep", line=self._place(self._at)[0]) from None
            except ValueError as error:  # without a position for a number of thousands of digits
                at = min(getattr(error, "pos", self._at), len(self._text.rstrip()))
                # JSON has no line break inside a token, so more text cannot mend a fault before one.
                if self._text.find("\n", at, len(self._text.rstrip())) >= 0 or not self._read_more():
                    # A line of JSON Lines that was cut short is only found out on the next one.
                    line_end = f"{self._text}\n".index("\n", self._at)
                    raise self._fault(min(at, line_end) if on_one_line else at) from None
            else:
                if not (end == len(self._text) and isinstance(value, int | float) and self._read_more()):
                    self._at = end
                    return value

    def items(self) -> Iterator[object]:
        """Of the list that starts here."""
        self._at += 1
        mark = self._peek()
        while mark != "]":
            yield self.value()
            if (mark := self._peek()) == ",":
                self._at += 1
            elif mark != "]":
                raise self._fault(self._at)
        self._at += 1

    def release(self) -> None:
        """The caller has done with every value so far."""
        self._held_from = self._at

    def _peek(self) -> str:
        while not (found := _NOT_BLANK.search(self._text, self._at)):
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _pass_fence(self) -> bool:
        line = self._text.rfind("\n", 0, self._at) + 1
        found = next((each for each in _FENCE.finditer(self._text, line) if each.end() > self._at), None)
        self._at = found.end() if found else self._at
        return found is not None

    def _read_more(self) -> bool:
        """Doubles what is held, since a value that was cut off is parsed again from its start."""
        held = len(self._text) - self._held_from
        wanted = max(_READ_CHARS, held)
        more = self._file.read(wanted if self._most is None else max(1, min(wanted, self._most - held)))
        if not more:
            return False
        line, column = self._place(self._held_from)
        self._lines, self._columns = line - 1, column - 1
        self._text = self._text[self._held_from :] + more
        self._at, self._held_from = self._at - self._held_from, 0
        if self._most is not None and held >= self._most:
            raise ChatError("files.chat_too_large", megabytes=self._most // 2**20)
        if self._most is not None and sum(map(self._text.count, "[{,")) > _MAX_VALUES:
            raise ChatError("files.too_many_values")
        return True

    def _place(self, at: int) -> tuple[int, int]:
        line_start = self._text.rfind("\n", 0, at) + 1
        column = at - line_start + 1 + (0 if line_start else self._columns)
        return self._lines + self._text.count("\n", 0, at) + 1, column

    def _fault(self, at: int) -> ChatError:
        line, column = self._place(at)
        if (line, column) == (1, 1):
            return ChatError("imports.not_json")
        return ChatError("files.bad_json", line=line, column=column)
