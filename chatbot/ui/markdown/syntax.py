"""Markdown as people and models write it in a chat: where a mark may be plain text, it stays text."""

import re
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, lheading, table
from markdown_it.rules_inline import StateInline, emphasis, strikethrough
from markdown_it.token import Token

LATEX_DELIMITERS: list[dict[str, str | bool]] = [
    {"left": "$$", "right": "$$", "display": True},
    {"left": "\\[", "right": "\\]", "display": True},
    {"left": "\\(", "right": "\\)", "display": False},
]
MAX_NESTING = 16  # the parser drops whatever lies deeper
MAX_MATHS_LINES = 60

# A formula holds neither code nor its own opener, so a failed search ends at the next one.
_MATHS = re.compile(
    r"\$\$(?:\\[^`]|\$(?!\$)|[^\\$`])++\$\$"
    r"|\\\[(?:\\[^\[\]`]|[^\\`])++\\\]"
    r"|\\\((?:\\[^()`]|[^\\`])++\\\)"
)
_CELL = re.compile(rf"(?:`[^`]*`|{_MATHS.pattern}|\\.?|[^|])*+\|")
_RUN = re.compile(r"\*+|_+|~+")
_DUNDER = re.compile(r"__[a-z][a-z0-9_]{0,40}__")
_BEFORE_EMPHASIS = "*_~([\"'>—“‘（【《「，。：；！？、"
_INTERRUPTS = ["paragraph", "blockquote", "list"]


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        # Anything else is more likely code, such as `handlers[0](event)`.
        return url.lower().startswith(("http://", "https://", "mailto:"))


@cache
def _parser() -> MarkdownIt:
    parser = _Parser("js-default", {"maxNesting": MAX_NESTING})
    # Each of these would swallow characters.
    parser.disable(["reference", "entity", "autolink", "newline", "strikethrough"])
    parser.inline.ruler2.enable("strikethrough")
    parser.inline.ruler.before("escape", "maths", _maths)
    parser.inline.ruler.at("escape", _backslash)
    parser.inline.ruler.at("emphasis", _emphasis)
    parser.block.ruler.before("table", "maths", _maths_block, {"alt": _INTERRUPTS})
    parser.block.ruler.at("table", _table, {"alt": ["paragraph"]})
    parser.block.ruler.at("lheading", _underlined_heading)
    return parser


def parse(text: str) -> list[Token]:
    return _parser().parse(text)


def outline(text: str) -> list[Token]:
    """The blocks alone, which is much quicker. Line ends must already be `\\n`."""
    tokens: list[Token] = []
    _parser().block.parse(text, _parser(), {}, tokens)
    return tokens


def _maths(state: StateInline, silent: bool) -> bool:
    found = _MATHS.match(state.src, state.pos, state.posMax)
    if not found:
        return False
    if not silent:
        state.push("maths", "", 0).content = found[0]
    state.pos = found.end()
    return True


def _backslash(state: StateInline, silent: bool) -> bool:
    """A backslash disarms the mark after it, but still shows: it may belong to a path or a pattern."""
    if state.src[state.pos] != "\\":
        return False
    end = min(state.pos + 2, state.posMax)
    if not silent:
        state.pending += state.src[state.pos : end]
    state.pos = end
    return True


def _emphasis(state: StateInline, silent: bool) -> bool:
    """The standard rules, with our own view of which marks can open and close."""
    run = None if silent else _RUN.match(state.src, state.pos, state.posMax)
    if not run:
        return False
    if name := _DUNDER.match(state.src, state.pos, state.posMax):
        state.pending += name[0]
        state.pos = name.end()
        return True
    before = state.src[run.start() - 1] if run.start() else " "
    after = state.src[run.end()] if run.end() < state.posMax else " "
    known = len(state.delimiters)
    if not (strikethrough.tokenize(state, silent) or emphasis.tokenize(state, silent)):
        return False
    opens = not after.isspace()
    closes = not before.isspace() and before not in "([{/"
    if len(run[0]) == 1 or run[0][0] == "_":  # not 2*3*4, 长*宽*高, src/*.py or snake_case
        opens &= before.isspace() or before in _BEFORE_EMPHASIS
        closes &= not after.isalnum() and after != "("
    else:  # not x**2, but Chinese has no spaces to put around bold
        opens &= not ((before + after).isascii() and (before.isalnum() or before in ")]/"))
    for delimiter in state.delimiters[known:]:
        delimiter.open, delimiter.close = opens, closes
    return True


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
    if not (arriving or _MATHS.match(source)):
        return False
    if not silent:
        state.line = start + len(lines)
        state.push("paragraph_open", "p", 1).map = [start, state.line]
        inline = state.push("inline", "", 0)
        inline.content, inline.children = source, []
        state.push("paragraph_close", "p", -1)
    return True


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The standard rule drops the cells that a row has too many, as with a `|` in code or maths."""
    known = len(state.tokens)
    if not table(state, start, end, True):
        return False
    if silent:
        return True
    # The rule pads short rows, so each must have a character for every second column: that bounds the work.
    least = _line(state, start + 1).count("|") // 2
    stop = start + 2
    while stop < end and len(_line(state, stop)) >= max(least, 1) and not _ends_table(state, stop, end):
        stop += 1
    end = stop
    table(state, start, end, False)
    cells: list[Token] = []
    for token in reversed(state.tokens[known:]):
        if token.type == "inline":
            cells.insert(0, token)
        elif token.type == "tr_open" and token.map:
            row = _line(state, token.map[0]).removeprefix("|")
            row += "" if row.endswith("|") and not row.endswith("\\|") else " |"
            if row.count("|") - row.count("\\|") > len(cells):
                at = 0
                for cell in cells:
                    found = None if cell is cells[-1] else _CELL.match(row, at)
                    stop = found.end() if found else len(row)
                    cell.content, at = row[at : stop - 1].strip().replace("\\|", "|"), stop
            cells = []
    return True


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
