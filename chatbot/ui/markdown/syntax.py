"""Markdown as people and models write it in a chat: where a mark may be plain text, it stays text."""

import re
from functools import cache
from itertools import zip_longest

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, fence, lheading
from markdown_it.token import Token

from chatbot.ui.markdown.inline import backslash, character_reference, maths, stress
from chatbot.ui.markdown.maths import DELIMITED, formula_at

LATEX_DELIMITERS: list[dict[str, str | bool]] = [
    {"left": "$$", "right": "$$", "display": True},
    {"left": "\\[", "right": "\\]", "display": True},
    {"left": "\\(", "right": "\\)", "display": False},
]
MAX_NESTING = 16  # the parser drops whatever lies deeper
MAX_MATHS_LINES = 60

_MARKDOWN_FENCE = re.compile(r"((?<!`)`{3,}+|(?<!~)~{3,}+)( ?(?:markdown|mdx?))", re.IGNORECASE)
_RULE = re.compile(r"\|?+(?:\s*+:?-++:?\s*+(?:\||$))++")
_ALIGN = {(":", ":"): "center", (":", "-"): "left", ("-", ":"): "right"}
_BAR = re.compile(r"(?<!\\)\|")
_OUTER_BARS = re.compile(r"^\||(?<!\\)\|$")
_CELL_MARK = re.compile(r"`[^`]*`|\\.?|\$+|\|")
_NORM_OR_BAR = re.compile(r"((?:(?<=\$)|(?<=\\\())\\\|[^|$`]{1,100}\\\|)|\\\|")  # $\|x\|$ stays a norm
_INTERRUPTS = ["paragraph", "blockquote", "list"]


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        # Anything else is more likely code, such as `handlers[0](event)`.
        return url.lower().startswith(("http://", "https://", "mailto:"))


@cache
def _parser() -> MarkdownIt:
    parser = _Parser("js-default", {"maxNesting": MAX_NESTING})
    # Each of these would swallow characters.
    parser.disable(["reference", "autolink", "newline", "strikethrough"])
    parser.inline.ruler2.enable("strikethrough")
    parser.inline.ruler.before("escape", "maths", maths)
    parser.inline.ruler.at("escape", backslash)
    parser.inline.ruler.at("entity", character_reference)
    parser.inline.ruler.at("emphasis", stress)
    parser.block.ruler.before("table", "maths", _maths_block, {"alt": _INTERRUPTS})
    parser.block.ruler.at("table", _table, {"alt": ["paragraph"]})
    parser.block.ruler.at("fence", _fence, {"alt": _INTERRUPTS})
    parser.block.ruler.at("lheading", _underlined_heading)
    return parser


def parse(text: str, typed: bool) -> list[Token]:
    return _parser().parse(text, {"typed": typed})


def outline(text: str) -> list[Token]:
    """The blocks alone, which is much quicker. Line ends must already be `\\n`."""
    tokens: list[Token] = []
    _parser().block.parse(text, _parser(), {}, tokens)
    return tokens


def with_fence_closed(text: str) -> str:
    """A finished reply may have used the end of an inner fence to end its Markdown fence too."""
    if not _MARKDOWN_FENCE.search(text):
        return text
    lines = text.split("\n")
    for token in reversed(outline(text.replace("\r", " "))):
        inner = token.meta.get("inner")
        if inner and token.map and not token.meta["closed"] and (last := inner[-1][1]) < token.map[1]:
            lines.insert(last, lines[last])
    return "\n".join(lines)


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].rstrip()


def _maths_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A formula over several lines, which may look like lists or headings on their own."""
    first = _line(state, start)
    closer = {"$$": "$$", "\\[": "\\]"}.get(first[:2])
    if not closer or closer in first[2:] or state.is_code_block(start):
        return False
    lines = [first]
    for number in range(start + 1, min(end, start + MAX_MATHS_LINES)):
        lines.append(_line(state, number))
        if closer in lines[-1] or lines[-1].startswith(first[:2]):
            break
    source = "\n".join(lines)
    arriving = start + len(lines) == end and all(lines) and "`" not in source
    if not (arriving or DELIMITED.match(source)):
        return False
    if not silent:
        state.line = start + len(lines)
        state.push("paragraph_open", "p", 1).map = [start, state.line]
        inline = state.push("inline", "", 0)
        inline.content, inline.children = source, []
        state.push("paragraph_close", "p", -1)
    return True


def _fence(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Models put fences inside a Markdown fence of the same length, where the first end would end both."""
    opener = _MARKDOWN_FENCE.fullmatch(_line(state, start))
    if silent or not opener or state.is_code_block(start):
        return fence(state, start, end, silent)
    inner: list[list[int]] = []  # the first and last line of each
    depth: list[list[int]] = []
    number, closed = start + 1, False
    while number < end and not closed and (state.isEmpty(number) or state.sCount[number] >= state.blkIndent):
        line = _line(state, number)
        if line.startswith(opener[1]) and not state.is_code_block(number):
            info = line.lstrip(line[0])
            opens = line[0] not in info if info else not depth and _is_announced(state, number, end)
            if opens:
                depth.append([number, end])
                inner.append(depth[-1])
            elif not info and depth:
                depth.pop()[1] = number
            else:
                closed = not info
        number += 1
    state.line = number
    token = state.push("fence", "code", 0)
    token.markup, token.info, token.map = opener[1], opener[2], [start, number]
    token.meta = {"inner": inner, "closed": closed}
    token.content = state.getLines(start + 1, number - closed, state.sCount[start], True)
    return True


def _is_announced(state: StateBlock, line: int, end: int) -> bool:
    """A fence with no language opens a block if a colon or heading leads to it and text follows at once."""
    before = _line(state, line - 1) or _line(state, line - 2)
    return (
        (before.endswith((":", "：")) or before.startswith("#"))
        and line + 1 < end
        and not state.isEmpty(line + 1)
    )


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The standard rule takes a `|` in code or maths for a border, and drops the cells left over."""
    if start + 1 >= end or "|" not in (head := _line(state, start)) or state.is_code_block(start):
        return False
    rule = _line(state, start + 1)
    outside = state.sCount[start + 1] < state.blkIndent
    if outside or "|" not in rule or rule.startswith("- ") or not _RULE.fullmatch(rule):
        return False
    aligns = [_ALIGN.get((cell[0], cell[-1])) for cell in _cells(rule, 0)]
    if len(_cells(head, len(aligns))) != len(aligns):
        return False
    if silent:
        return True
    # Short rows are padded, so each must have a character for every second column: that bounds the work.
    stop, least = start + 2, max(len(aligns) // 2, 1)
    while stop < end and len(_line(state, stop)) >= least and not _ends_table(state, stop, end):
        stop += 1
    state.push("table_open", "table", 1).map = [start, stop]
    for part, tag, lines in (
        ("thead", "th", range(start, start + 1)),
        ("tbody", "td", range(start + 2, stop)),
    ):
        if lines:
            state.push(f"{part}_open", part, 1).map = [lines.start, lines.stop]
            for number in lines:
                _row(state, number, tag, aligns)
            state.push(f"{part}_close", part, -1)
    state.push("table_close", "table", -1)
    state.line = stop
    return True


def _row(state: StateBlock, number: int, tag: str, aligns: list[str | None]) -> None:
    cells, last = _cells(_line(state, number), len(aligns)), len(aligns) - 1
    state.push("tr_open", "tr", 1).map = [number, number + 1]
    for align, cell in zip_longest(aligns, [*cells[:last], "|".join(cells[last:])], fillvalue=""):
        state.push(f"{tag}_open", tag, 1).attrs = {"style": f"text-align:{align}"} if align else {}
        inline = state.push("inline", "", 0)
        inline.content, inline.children = _NORM_OR_BAR.sub(lambda found: found[1] or "|", cell), []
        state.push(f"{tag}_close", tag, -1)
    state.push("tr_close", "tr", -1)


def _cells(row: str, columns: int) -> list[str]:
    """Bars in code and formulas are spared only in a row that has too many: `|$|a|$|` is three cells."""
    row = _OUTER_BARS.sub("", row)
    cells = _BAR.split(row)
    if len(cells) > columns:
        cells, begun, at = [], 0, 0
        while found := _CELL_MARK.search(row, at):
            formula = formula_at(row, found.start(), len(row))
            at = formula.end if formula else found.end()
            if found[0] == "|":
                cells.append(row[begun : found.start()])
                begun = at
        cells.append(row[begun:])
    return [cell.strip() for cell in cells]


def _ends_table(state: StateBlock, line: int, end: int) -> bool:
    outside = state.sCount[line] < state.blkIndent or state.is_code_block(line)
    return outside or any(
        rule(state, line, end, True) for rule in state.md.block.ruler.getRules("blockquote")
    )


def _underlined_heading(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A lone `-` under a line is the start of a list that is still arriving."""
    known = len(state.tokens)
    if not lheading(state, start, end, silent):
        return False
    if len(_line(state, state.line - 1)) >= 3:
        return True
    del state.tokens[known:]
    state.line = start
    return False
