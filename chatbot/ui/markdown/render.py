"""Writes parsed text in a form that Gradio cannot read in a second way.

Gradio cuts out whatever lies between maths delimiters, even in code, and parses the rest with its
own Markdown parser. So it gets only two things: lines of finished HTML, which it passes through, and
fences that hold no delimiter, which it colours. The only delimiters left are those of real formulas.
"""

import re
from collections.abc import Sequence

from markdown_it.token import Token

from chatbot.ui.gradio_internals import LATEX_MARKER
from chatbot.ui.markdown.chemistry import spelled_out
from chatbot.ui.markdown.direction import RIGHT_TO_LEFT, set_directions
from chatbot.ui.markdown.syntax import MAX_NESTING, parse

MAX_PARSED_CHARS = 100_000
_MAX_COLOURED_CHARS = 10_000  # colouring is not linear
_SHORT_CELL_BYTES = 18  # a shorter cell stays on one line; a Chinese character counts as three
_SHORT_FORMULA_CHARS = 40

_ENTITIES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"} | {c: f"&#{ord(c)};" for c in "$\\\n\r\t"}
)
_DELIMITER = re.compile(r"(?<=&#36;)(?=&#36;)|(?<=&#92;)(?=[(\[])")
_INDENT = re.compile(r"&#10;((?: |&#9;)*)")
_LANGUAGE_NAME = re.compile(r" ?[\w+#-]{0,20} ?", re.ASCII)
_TICK_BOX = re.compile(r"\[([ xX])\] ")
_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_ADDRESS = re.compile(
    r"(https?://(?:[\w\-.~:/?#@!$&*+,;=%]|\([\w\-.,%]*\))*(?:[\w/=#]|\([\w\-.,%]*\)))", re.A
)
# Macros and column counts let a short formula keep the browser busy for minutes.
_COSTLY_MATHS = re.compile(
    r"\\(?:[gex]?def|let|futurelet|(?:re)?newcommand|providecommand)(?![a-zA-Z])|\\[a-zA-Z]{0,20}@"
    r"|\\begin(?!\s*\{(?:(?!align(?:ed)?at)[a-zA-Z]+\*?\}|[a-z]+\*?\}\s*\{\d\}))"
)
# The languages that Gradio can colour. Other names stay out: some, like `mermaid`, run code.
_LANGUAGES = {
    name: names.split()[0]
    for names in (
        "python py python3",
        "javascript js jsx typescript ts tsx",
        "bash sh shell zsh",
        "markup html xml svg",
        "cpp c++",
        "yaml yml",
        "latex tex",
        "rust rs",
        "go golang",
        *("c", "css", "java", "json", "php", "sql"),
    )
    for name in names.split()
}
_ICON = (
    '<svg viewBox="0 0 16 16" width="15" height="15" fill="none" stroke="currentColor"><path d="{}"/></svg>'
)
_COPY_BUTTON = (
    '<button title="copy" class="copy_code_button">'
    f'<span class="copy-text">{_ICON.format("M5 5h9v9H5zM2 10V2h8")}</span>'
    f'<span class="check">{_ICON.format("M3 8l3 4l7-8")}</span></button>'
)


def to_safe_markdown(text: str) -> str:
    """The whole of `text` as one Chatbot text part."""
    return plain(text) if len(text) > MAX_PARSED_CHARS else render(text)


def plain(text: str) -> str:
    return f"<p>{_text(text)}</p>" if text.strip() else ""


def render(text: str, reopened: int = 0, joint: str = "", typed: bool = False) -> str:
    """`reopened` counts the first lines that only restate blocks begun in an earlier piece.

    `joint` is a class for a code block that they restate.
    """
    tokens = parse(text, typed)
    if any(token.nesting > 0 and token.level >= MAX_NESTING - 1 for token in tokens):
        return plain(text)
    if not reopened and not any(token.content or token.type == "hr" for token in tokens):
        return plain(text)  # nothing but marks, such as "+" or "#"
    if RIGHT_TO_LEFT.search(text):
        set_directions(tokens)
    out: list[str] = []
    numbers: dict[int, str] = {}
    for index, token in enumerate(tokens):
        restated = bool(token.map and token.map[0] < reopened)
        if token.type == "inline":
            if index > 1 and tokens[index - 2].type == "list_item_open":
                out.append(_take_tick_box(token))
            out.append(_inline(token.children or [], in_cell=tokens[index - 1].tag in ("td", "th")))
        elif token.type in ("fence", "code_block"):
            if restated and token.map:  # the fences that were open inside it
                token.content = token.content.split("\n", reopened - token.map[0] - 1)[-1]
            code = _code(token)
            if restated:
                code = f'<div class="continued {joint}">{code}</div>' if token.content else ""
            elif not _LANGUAGE_NAME.fullmatch(token.info):
                code = plain(token.info) + code
            out.append(code)
        elif not token.hidden:
            if token.type == "list_item_open" and token.info:
                # Numbers show as written, unless one repeats, which asks for counting.
                if numbers.get(token.level) != token.info:
                    token.attrs["value"] = int(token.info)
                numbers[token.level] = token.info
            elif token.type == "ordered_list_open":
                numbers.pop(token.level + 1, None)
            if restated and token.tag in ("li", "table"):
                token.attrs["class"] = "continued"
            elif (
                token.type in ("td_open", "th_open")
                and len(tokens[index + 1].content.encode()) > _SHORT_CELL_BYTES
            ):
                token.attrs["class"] = "mc-wraps"
            out.append(_table_tag(token) if token.tag == "table" else _tag(token))
        if token.level == 0 and token.nesting <= 0:
            out.append("\n\n")  # Gradio redraws only the blocks that changed
    return "".join(out).strip("\n")


def _escape(text: str) -> str:
    return text.translate(_ENTITIES).replace(LATEX_MARKER, LATEX_MARKER.replace("%L", "&#37;L"))


def _text(text: str) -> str:
    # KaTeX looks for delimiters in the finished page, within each run of text.
    html = _DELIMITER.sub("<wbr>", _escape(text))
    return _INDENT.sub(lambda line: "<br>" + "&nbsp;" * len(line[1].replace("&#9;", "    ")), html)


def _tag(token: Token) -> str:
    attributes = "".join(f' {name}="{_escape(str(value))}"' for name, value in token.attrs.items())
    return f"</{token.tag}>" if token.nesting < 0 else f"<{token.tag}{attributes}>"


def _table_tag(token: Token) -> str:
    if token.nesting < 0:
        return "</table></div>"
    # It scrolls from that side.
    direction = f' dir="{token.attrs.pop("dir")}"' if "dir" in token.attrs else ""
    return f'<div class="mc-table" tabindex="0"{direction}>{_tag(token)}'


def _take_tick_box(item: Token) -> str:
    first = item.children[0] if item.children else None
    box = _TICK_BOX.match(item.content)
    if not (box and first and first.content.startswith(box[0])):
        return ""
    first.content = first.content[box.end() :]
    label, checked = _escape(item.content[box.end() :][:80]), "" if box[1] == " " else " checked"
    return f'<input type="checkbox" class="mc-tick" title="{label}" disabled{checked}>'


def _link(address: str, html: str) -> str:
    return f'<a href="{_escape(address)}">{html}</a>'


def _inline(tokens: Sequence[Token], in_cell: bool) -> str:
    out = []
    address = ""  # of the link that is open
    for token in tokens:
        if token.type == "text":
            text = _BREAK.sub("\n", token.content) if in_cell else token.content
            for index, part in enumerate([text] if address else _ADDRESS.split(text)):
                out.append(_link(part, _text(part)) if index % 2 else _text(part))
        elif token.type == "code_inline":
            out.append(f"<code>{_escape(token.content)}</code>")
        elif token.type == "maths":
            out.append(_formula(token.content))
        elif token.type == "image":
            source = str(token.attrs["src"])
            label = _text(token.content or source)
            out.append(label if address else _link(source, label))
        else:
            if token.type == "link_close" and out[-1].startswith("<a "):
                out.append(_text(address))  # a link without a label
            if token.tag == "a":
                address = str(token.attrs.get("href", ""))
            out.append(_tag(token))
    return "".join(out)


def _formula(source: str) -> str:
    tex = spelled_out(source[2:-2])
    if _COSTLY_MATHS.search(tex):
        return f"<code>{_escape(source)}</code>"
    if source[1] != "(":
        scrolls = ' class="mc-formula" tabindex="0"'
    else:
        scrolls = ' class="mc-long-formula"' if len(tex) > _SHORT_FORMULA_CHARS else ""
    return f"<span{scrolls}>{source[:2]}{_escape(tex)}{source[-2:]}</span>"


def _code(token: Token) -> str:
    code = token.content.removesuffix("\n")
    language = _LANGUAGES.get("".join(token.info.lower().split()[:1]), "")
    # Gradio turns leading tabs into spaces, which breaks a Makefile but not Go.
    tabs = "\t" in code and language != "go"
    marked = any(mark in code for mark in ("$$", "\\[", "\\(", LATEX_MARKER))
    if tabs or marked or len(code) > _MAX_COLOURED_CHARS:
        return f'<div class="code_wrap">{_COPY_BUTTON}<pre><code>{_escape(code)}&#10;</code></pre></div>'
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"\n\n{fence}{language}\n{code}\n{fence}\n\n"
