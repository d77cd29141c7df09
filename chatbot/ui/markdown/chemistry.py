"""Spells `\\ce{...}` and `\\pu{...}` in plain TeX, since the Chatbot's KaTeX has no chemistry."""

import re

_BRACES = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
_COMMAND = re.compile(rf"\\(ce|pu) ?({_BRACES})")
_ARROWS = {
    "<-->": "xtofrom",
    "<=>>": "xrightleftharpoons",
    "<<=>": "xrightleftharpoons",
    "<=>": "xrightleftharpoons",
    "<->": "xleftrightarrow",
    "->": "xrightarrow",
    "<-": "xleftarrow",
    "=": "xlongequal",
}
_LABEL = r"\[([^\[\]]*+)\]"
_ARROW = re.compile(rf"({'|'.join(_ARROWS)})(?:(?<!=)|(?=\[))(?:{_LABEL})?(?:{_LABEL})?")
_WORD = re.compile(rf"(?:{_BRACES}|\$[^$]*+\$|\S)+")
_ALONE = {"+": "+", "-": "-", "=": "=", "v": r"\downarrow", "^": r"\uparrow", "*": r"\cdot", ".": r"\cdot"}
_PART = re.compile(
    rf"(?P<tex>\\[a-zA-Z]+(?:{_BRACES})*|\\.)|\$(?P<maths>[^$]*)\$"
    rf"|(?P<script>[\^_](?:{_BRACES}|\d*[+-]|\d+|[a-zA-Z]))"
    r"|(?P<count>(?<=[a-zA-Z)\]])\d+(?:\.\d+(?=[A-GI-Z]))?)"
    r"|(?P<charge>(?<=[\w)\]])[+-](?=$|[)\],]|\([a-z]+\)))"
    r"|(?P<number>\d+(?:\.\d+)?)|(?P<other>.)"
)
_SIGNS = {"-": "{-}", "=": "{=}", "#": r"{\equiv}", "*": r"\cdot ", ".": r"\cdot ", "%": r"\%"}


def spelled_out(formula: str) -> str:
    return _COMMAND.sub(lambda found: (_reaction if found[1] == "ce" else _unit)(found[2][1:-1]), formula)


def _reaction(source: str) -> str:
    out, at = [], 0
    for arrow in _ARROW.finditer(source):
        above, below = _species(arrow[2] or ""), _species(arrow[3] or "")
        labels = (f"[{below}]" if below else "") + "{" + (above or r"\quad") + "}"
        out += [_species(source[at : arrow.start()]), f"\\{_ARROWS[arrow[1]]}{labels}"]
        at = arrow.end()
    return "".join([*out, _species(source[at:])])


def _species(source: str) -> str:
    out, spaced = [], False
    for word in _WORD.findall(source):
        if word in _ALONE:
            out.append(f"{_ALONE[word]} ")
        else:
            out.append((r"\," if spaced else "") + rf"\mathrm{{{_PART.sub(_part, word)}}}")
        spaced = word not in _ALONE
    return "".join(out)


def _part(found: re.Match[str]) -> str:
    kind = found.lastgroup or "other"
    text = found[kind]
    if kind == "script":
        empty = "" if found.start() and found.string[found.start() - 1] == "}" else "{}"
        return empty + (text if text[1] == "{" else f"{text[0]}{{{text[1:]}}}")
    forms = {"tex": "{} ", "maths": r"\mathnormal{{{}}}", "count": "_{{{}}}", "charge": "{{}}^{{{}}}"}
    return forms[kind].format(text) if kind in forms else _SIGNS.get(text, text)


def _unit(source: str) -> str:
    source = re.sub(r"(?<=\d)[eE]([+-]?\d+)", r"\\times10^{\1}", source.strip())
    source = re.sub(r"(?<=[a-zA-Z])(?<!\\times)\^?(-?\d+)", r"^{\1}", source)
    source = re.sub(r"\s+", r"\\,", re.sub(r"(?<!\d)[.*]", r"{\\cdot}", source))
    return rf"\mathrm{{{source}}}"
