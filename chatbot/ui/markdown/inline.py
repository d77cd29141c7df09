"""Marks within a line: formulas, backslashes and emphasis."""

import re
from functools import lru_cache

from markdown_it.rules_inline import StateInline, emphasis, entity, strikethrough

from chatbot.ui.markdown.maths import formula_at

_DOLLARS = re.compile(r"\$+")
_RUN = re.compile(r"\*+|_+|~+")
_DUNDER = re.compile(r"__[a-z][a-z0-9_]{0,40}__")
_BEFORE_EMPHASIS = "*_~([\"'>—“‘（【《「，。：；！？、"

# A lone `\(` or `\[` is a formula that is still arriving, `\.` a pattern, and `\*.` a file name.
_ESCAPE = re.compile(r"\\(?:[$_#`|~<>&%{}!+-]|\*(?!\.\w))|(?<=\d)\\[.)](?= )")
_BRACKETS = re.compile(r"\\\[([^\\\n]{1,200})\\\]")
_PATH_OR_WORD = re.compile(r"[(\"'*]{0,3}[A-Za-z]:\\(?:[^\s，。；：、！？]| (?=[A-Z(]))*|[!-~¯]+")
_OWN_BACKSLASH = re.compile(r"\\[\w\\](?<!_)|[:%¯]\\|^[.~]{1,2}\\|^\^|\\\.(?<!\d..)\w")

_CHINESE = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]")
_QUANTITY_ENDS = (
    "长宽高深厚底径积度量数率价额金费资本重速间力长寬長積徑數價額費間"  # 长*宽*高, 单价*数量*折扣
)
_IN_A_SUM = re.compile(r"[=＝×÷+][^，。；：]*$")
_ITALIC = re.compile(r"[\w《“][^*，。、；=＝\n]{0,60}\*(?!\*)")
_BOLD_END = re.compile(r"[^*\n]{1,200}(?<=\S)\*\*(?![a-zA-Z0-9(])")
_LOOK_CHARS = 1_000


def maths(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] not in "$\\":
        return False
    if formula := formula_at(state.src, state.pos, state.posMax):
        if not silent:
            state.push("maths", "", 0).content = formula.source
        state.pos = formula.end
        return True
    run = _DOLLARS.match(state.src, state.pos, state.posMax)
    return run is not None and _take(state, silent, run[0], run.end())


def backslash(state: StateInline, silent: bool) -> bool:
    """It disarms the mark after it. It still shows in a path, a pattern, or what a person typed."""
    src, at = state.src, state.pos
    if src[at] != "\\":
        return False
    if not state.env.get("typed") and at not in _literal_backslashes(src):
        if found := _ESCAPE.match(src, at, state.posMax):
            return _take(state, silent, found[0][1], found.end())
        if found := _BRACKETS.match(src, at, state.posMax):
            return _take(state, silent, f"[{found[1]}]", found.end())
    end = min(at + 2, state.posMax)
    return _take(state, silent, src[at:end], end)


def character_reference(state: StateInline, silent: bool) -> bool:
    return not state.env.get("typed") and entity(state, silent)


def _take(state: StateInline, silent: bool, text: str, end: int) -> bool:
    if not silent:
        state.pending += text
    state.pos = end
    return True


@lru_cache(1)  # asked once for each backslash of a paragraph
def _literal_backslashes(src: str) -> frozenset[int]:
    words = (word for word in _PATH_OR_WORD.finditer(src) if _OWN_BACKSLASH.search(word[0]))
    return frozenset(word.start() + at for word in words for at, c in enumerate(word[0]) if c == "\\")


def stress(state: StateInline, silent: bool) -> bool:
    """The standard rules of emphasis, with our own view of which marks can open and close."""
    run = None if silent else _RUN.match(state.src, state.pos, state.posMax)
    if not run:
        return False
    if name := _DUNDER.match(state.src, state.pos, state.posMax):
        return _take(state, silent, name[0], name.end())
    before = state.src[run.start() - 1] if run.start() else " "
    after = state.src[run.end()] if run.end() < state.posMax else " "
    known = len(state.delimiters)
    if not (strikethrough.tokenize(state, silent) or emphasis.tokenize(state, silent)):
        return False
    opens = not after.isspace()
    closes = not before.isspace() and before not in "([{/"
    if len(run[0]) == 1 or run[0][0] == "_":  # not 2*3*4, src/*.py or snake_case
        unspaced = run[0] == "*" and not _is_product(run, before)  # Chinese has no spaces to put around it
        opens &= (
            before.isspace()
            or before in _BEFORE_EMPHASIS
            or bool(unspaced and _CHINESE.match(before) and _ITALIC.match(state.src, run.end()))
        )
        closes &= after != "(" and (not after.isalnum() or bool(unspaced and _CHINESE.match(after)))
    elif (before + after).isascii() and (before.isalnum() or before in ")]/"):
        opens &= before != "/" and _is_bold_not_power(run)
    for delimiter in state.delimiters[known:]:
        delimiter.open, delimiter.close = opens, closes
    return True


def _is_product(star: re.Match[str], before: str) -> bool:
    at = star.start()
    return before in _QUANTITY_ENDS or bool(_IN_A_SUM.search(star.string, max(0, at - 20), at))


def _is_bold_not_power(run: re.Match[str]) -> bool:
    """Python**3.12**版本, but not x**2 + y**2: the next marks end a word, and no later pair needs them."""
    rest = run.string[run.end() : run.end() + _LOOK_CHARS].partition("\n")[0]
    return run[0] == "**" and bool(_BOLD_END.match(rest)) and rest.count("**") % 2 == 1
