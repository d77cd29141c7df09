"""Finds formulas. A dollar sign may also be a price, a price band or a variable, and then it stays text."""

import re
from typing import NamedTuple

_SHORT_CHARS = 1_000  # the longest formula between single dollars

# A formula holds neither code nor its own opener, so a failed search ends at the next one.
DELIMITED = re.compile(
    r"\$\$(?:\\[^`]|\$(?!\$)|[^\\$`])++\$\$"
    r"|\\\[(?:\\[^\[\]`]|[^\\`])++\\\]"
    r"|\\\((?:\\[^()`]|[^\\`])++\\\)"
)
_SINGLE = re.compile(rf"\$((?:\\[^`\n()]|[^\\$`\n]){{1,{_SHORT_CHARS}}}+)\$")
_OWN_LINES = re.compile(r"(?<![^\n])\$ *\n([^$`]++)(?<=\s)\$(?![^\n])")
_CHEMISTRY = re.compile(r"\\ce\{(?:[^{}`$\n]|\{[^{}`$\n]*+\}){1,200}+\}")

_TEX = re.compile(r"\\[a-zA-Z]|\^|_[{\d]")
_GROUP = re.compile(r"\{[^{}]*\}|\\[a-zA-Z]+|\b(?:sin|cos|tan|log|ln|exp|mod|max|min|lim|det|d[a-z])\b")
_PROSE = re.compile(r"[a-zA-Z]{2}[,.;]? +\w|\w[,.;]? +[a-zA-Z]{2}|^(?:and|or|to|vs\.?)$")
_CHINESE = re.compile(r"[\u3000-\u9fff\uac00-\ud7af\uff00-\uffef]")
_BAD_EDGE = re.compile(r"^[)\]},.;:?/\"'”’]|(?<!\\)[(\[,;:/\"“‘]$|[^^_][-–—~&]$")
_GLUE = re.compile(r"[a-zA-Z0-9{_]")
_ENDING = re.compile(r"(?:th|s)\b")  # the $n$th


class Formula(NamedTuple):
    source: str  # between delimiters that the Chatbot knows
    end: int


def formula_at(text: str, at: int, end: int) -> Formula | None:
    if found := DELIMITED.match(text, at, end):
        before, after = text[at - 1 : at], text[found.end() : found.end() + 1]
        return Formula(found[0], found.end()) if _is_meant(found[0], before, after) else None
    if (found := _SINGLE.match(text, at, end)) and _is_inline(found):
        return Formula(f"\\({found[1].strip()}\\)", found.end())
    if (found := _OWN_LINES.match(text, at, end)) and _reads_as_maths(found[1].strip()):
        return Formula(f"$${found[1]}$$", found.end())
    if found := _CHEMISTRY.match(text, at, end):
        return Formula(f"\\({found[0]}\\)", found.end())
    return None


def _is_meant(source: str, before: str, after: str) -> bool:
    inside = source[2:-2]
    if source[1] == "(" or (before in "\n" and after in "\n" and (inside[0] == "\n" or "\n" not in inside)):
        return True
    if source[1] == "[":  # or escaped brackets, as in a citation
        return not re.fullmatch(r"[\d,–-]+", inside) and _reads_as_maths(inside.strip())
    return "$" not in (before, after, inside[0]) and _reads_as_maths(inside.strip())


def _is_inline(found: re.Match[str]) -> bool:
    text, inside = found.string, found[1]
    before, after = text[max(0, found.start() - 2) : found.start()], text[found.end() : found.end() + 3]
    if not _reads_as_maths(inside.strip()) or after.startswith("$") or inside.endswith("\\ "):
        return False
    if inside[0].isspace() != inside[-1].isspace():  # $5 or $x$
        return bool(re.match(r" ?[\\a-zA-Z]", inside) and re.search(r"\\[a-zA-Z]|\^", inside)) and (
            not _GLUE.match(after)
        )
    if inside[0].isspace() and re.fullmatch(r"\d ", before):  # 5 $ + 3 $
        return bool(_TEX.search(inside))
    if _GLUE.match(before[-1:]) or _GLUE.match(after):  # US$5, $HOME$PATH and $A$1; but H$_2$O
        return inside[0] in "\\_" or "^" in inside or bool(len(inside) == 1 and _ENDING.match(after))
    return True


def _reads_as_maths(inside: str) -> bool:
    if not re.search(r"[^\s|]", inside) or _BAD_EDGE.search(inside.removesuffix("\\right.")):
        return False
    bare = inside.replace("\\{", "").replace("\\}", "")
    if bare.count("{") != bare.count("}"):
        return False
    if _TEX.search(inside):
        return True
    bare = _GROUP.sub("()", inside)
    if "**" in bare or "。" in bare:
        return False
    # An equation may hold words, as in $速度=路程/时间$, but a price runs on into them: $5，折后$
    return ("=" in bare and not bare[0].isdigit()) or not (_CHINESE.search(bare) or _PROSE.search(bare))
