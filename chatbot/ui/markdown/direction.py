"""Which way a block reads. Its first letter does not say: an Arabic sentence may open with `Python`."""

import re
from collections.abc import Sequence

from markdown_it.token import Token

_LETTERS = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
RIGHT_TO_LEFT = re.compile(f"[{_LETTERS}]")
_WORD = re.compile(rf"https?://\S+|([{_LETTERS}]+)|([\u3040-\u9fff]{{1,2}}|[^\W\d_{_LETTERS}\u3040-\u9fff]+)")


def set_directions(tokens: Sequence[Token]) -> None:
    """Gives `dir` to each block that reads otherwise than the one around it."""
    around = ["ltr"]
    for index, token in enumerate(tokens):
        if token.nesting < 0:
            around.pop()
        elif token.nesting > 0:
            # A table's columns, and a list's markers, all go one way.
            follows = token.hidden or token.tag in ("thead", "tbody", "tr", "li")
            around.append((None if follows else _direction(tokens, index)) or around[-1])
            if around[-1] != around[-2]:
                token.attrs["dir"] = around[-1]


def _direction(tokens: Sequence[Token], opener: int) -> str | None:
    words: list[bool] = []  # True for a right-to-left one
    for index in range(opener + 1, len(tokens)):
        if tokens[index].level <= tokens[opener].level:
            break
        for child in tokens[index].children or ():
            if child.type == "text":
                words += [bool(right) for right, left in _WORD.findall(child.content) if right or left]
    if not words:
        return None
    return "rtl" if sum(words) / len(words) >= (0.25 if words[0] else 0.5) else "ltr"
