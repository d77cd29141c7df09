"""Cuts a growing reply into pieces. A cut depends only on a fixed stretch of text, so it never moves."""

import re
from typing import NamedTuple

from markdown_it.token import Token

from chatbot.ui.markdown.render import plain, render
from chatbot.ui.markdown.syntax import outline, with_fence_closed

PIECE_CHARS = 1_500  # past this, a piece ends between two blocks or list items
LONGEST_PIECE_CHARS = 6_000  # past this, it ends inside one
RICH_CHARS = 200_000  # the rest of a longer message shows as plain text
PLAIN_PIECE_CHARS = 20_000
_LONGEST_LEAD = 1_000

_MARKERS = re.compile(r"(?:[ \t>]*(?:[-+*]|\d{1,9}[.)])(?=\s|$))*")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)")
_LAST_PAUSE = re.compile(r".*[\n。]|.*\s", re.DOTALL)


class _Cut(NamedTuple):
    at: int
    lead: str = ""  # lines that reopen the list items, fence or table that the cut runs through
    joint: str = ""


class StreamingMarkdown:
    """The mended pieces of one message. All but the last stay the same while its text grows.

    In `typed` text, which is a person's own, a backslash or `&amp;` is never an escape.
    """

    def __init__(self, typed: bool = False) -> None:
        self._typed = typed
        self._restart()

    def _restart(self) -> None:
        self._pieces: list[str] = []
        self._seen = ""  # the text that the cuts were chosen from
        self._cut = _Cut(0)
        self._window = PIECE_CHARS

    def of(self, text: str) -> list[str]:
        if not text.startswith(self._seen):
            self._restart()
        read = 0
        while len(text) > (end := self._cut.at + self._window):
            read = max(read, end)
            if cut := self._next_cut(text[self._cut.at : end]):
                if piece := self._piece(text[self._cut.at : cut.at]):
                    self._pieces.append(piece)
                self._cut = cut
                self._window = PIECE_CHARS if cut.at < RICH_CHARS else PLAIN_PIECE_CHARS
            else:
                self._window *= 2
        if read > len(self._seen):
            self._seen = text[:read]
        last = self._piece(text[self._cut.at :])
        return [*self._pieces, last] if last else self._pieces.copy()

    def finished(self, text: str) -> list[str]:
        """Of a text that will grow no more."""
        return self.of(with_fence_closed(text) if len(text) <= RICH_CHARS else text)

    def _piece(self, text: str) -> str:
        at, lead, joint = self._cut
        return plain(text) if at >= RICH_CHARS else render(lead + text, lead.count("\n"), joint, self._typed)

    def _next_cut(self, window: str) -> _Cut | None:
        at, lead, _ = self._cut
        if at >= RICH_CHARS:
            return _Cut(at + _pause(window))
        forced = len(window) >= LONGEST_PIECE_CHARS
        # Whole lines only: half a line may yet turn out to be something else.
        source = (lead + window).removesuffix("\r")
        lines = _LINE.findall(source, 0, max(source.rfind("\n"), source.rfind("\r")) + 1)
        bare = [line.rstrip("\r\n") for line in lines]
        blocks = [token for token in outline("\n".join(bare) + "\n") if token.map]
        first = lead.count("\n")
        starts = [(token.map[0], token) for token in blocks if token.map and token.map[0] > first]
        good = [
            line for line, token in starts if token.level == 0 or (token.tag == "li" and token.level == 1)
        ]
        if not good and not forced:
            return None
        line = max(good or [line for line, token in starts if token.tag != "tbody"] or [len(lines) - 1])
        length = sum(map(len, lines[:line])) - len(lead)
        if not good and length < len(window) // 2:  # one long block: cut between its lines
            line = len(lines) - 1
            length = sum(map(len, lines[:line])) - len(lead)
        if not good and length < len(window) // 2:  # or inside a very long line
            length = _pause(window)
            joint = "" if window[length - 1] == "\n" else "mid-line"
            return _Cut(at + length, _lead(blocks, bare, len(lines), open_ended=True), joint)
        return _Cut(at + length, _lead(blocks, bare, line))


def _pause(window: str) -> int:
    found = _LAST_PAUSE.match(window, len(window) // 2)
    return found.end() if found else len(window)


def _lead(blocks: list[Token], lines: list[str], cut: int, open_ended: bool = False) -> str:
    lead: dict[int, str] = {}
    for token in blocks:
        start, end = token.map or (0, 0)
        if not start < cut < end + open_ended:
            continue
        if token.type == "fence":
            closed = token.content.count("\n") < end - start - 1
            if cut < end or not closed:
                lead[start] = lines[start]
                for first, last in token.meta.get("inner", ()):
                    if first < cut <= last:
                        lead[first] = f"{lines[first]} text"  # a bare one would read as the end
        elif open_ended:
            continue
        elif token.type == "list_item_open" and (markers := _MARKERS.match(lines[start])):
            lead[start] = markers[0]
        elif token.type == "table_open":
            lead[start], lead[start + 1] = lines[start], lines[start + 1]
    text = "".join(f"{line}\n" for line in lead.values())
    return text if len(text) <= _LONGEST_LEAD else ""
