"""A Word document as text, with its headings, lists, tables, links, notes, comments, headers and footers."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import mammoth
from bs4 import BeautifulSoup, Tag
from mammoth.documents import CommentReference, Text

from chatbot.files.readers.parts import parsed, related, words
from chatbot.files.readers.reading import joined, table

_SIMPLE_FIELD = re.compile(rb"(</?w:)fldSimple\b")
_EQUATION = re.compile(rb"<m:(oMathPara|oMath)\b[^>]*(?<!/)>.*?</m:\1>", re.DOTALL)


def text_of(file: IO[bytes]) -> str:
    html = mammoth.convert_to_html(
        _mended(file),
        convert_image=lambda _: [],
        style_map="comment-reference => span",
        transform_document=_without_lost_comments,
    ).value
    document = BeautifulSoup(html, "html.parser")
    for line_break in document("br"):
        line_break.replace_with("\n")
    for raised in document("sup"):  # 10² must not become 102
        raised.insert(0, "" if raised.a else "^")
    for struck in document("s"):  # nor may an old price and a new one become 10080
        struck.insert(0, "~~")
        struck.append("~~")
    for link in document.select("a[href^=http]"):
        if link["href"] != link.get_text():
            link.append(f" ({link['href']})")
    for way_back in document.select('a[href*="note-ref-"], a[href*="comment-ref-"]'):
        way_back.decompose()
    for box in document.select("input[type=checkbox]"):
        box.replace_with("[x]" if box.has_attr("checked") else "[ ]")
    return joined([*_margins(file, "header"), *_blocks(document), *_margins(file, "footer")])


def _without_lost_comments(document: Any) -> Any:
    """A tool that strips comments may leave their marks, at which the library would give up."""
    kept = {comment.comment_id for comment in document.comments}
    return mammoth.transforms.element_of_type(
        CommentReference, lambda mark: mark if mark.comment_id in kept else Text("")
    )(document)


def _margins(file: IO[bytes], kind: str) -> list[str]:
    """Each once, though every section may have its own."""
    with zipfile.ZipFile(file) as archive:
        mains = [name for name in archive.namelist() if re.fullmatch(r"word/document\d*\.xml", name)]
        parts = sorted(part for main in mains for part in related(archive, main, kind).values())
        texts = dict.fromkeys(words(parsed(archive, part)) for part in parts)
    return [f"{kind.title()}: {text}" for text in texts if text]


def _mended(file: IO[bytes]) -> IO[bytes]:
    """The library skips a simple field, such as a date or a caption's number, and an equation, unseen."""
    with zipfile.ZipFile(file) as given, zipfile.ZipFile(out := io.BytesIO(), "w") as made:
        for name in set(given.namelist()):
            if name.endswith((".xml", ".rels")):
                part = _SIMPLE_FIELD.sub(rb"\1smartTag", given.read(name))
                made.writestr(name, _EQUATION.sub(b"<w:r><w:t>[equation]</w:t></w:r>", part))
    return out


def _blocks(parent: Tag) -> Iterator[str]:
    for block in parent.find_all(True, recursive=False):
        if block.name == "table":
            yield table(_rows(block))
        elif block.name in ("ul", "ol"):
            yield "\n".join(_items(block, ""))
        elif block.name == "dl":
            for label, comment in zip(block("dt"), block("dd"), strict=True):
                yield f"{label.get_text()}: {joined(_blocks(comment), ' ')}"
        elif block.name[0] == "h" and block.name[1:].isdigit():
            yield f"{'#' * int(block.name[1:])} {block.get_text()}"
        else:
            yield block.get_text().strip()


def _items(items: Tag, indent: str) -> Iterator[str]:
    for number, item in enumerate(items("li", recursive=False), 1):
        inner = [each.extract() for each in item(["ul", "ol"], recursive=False)]
        yield f"{indent}{f'{number}.' if items.name == 'ol' else '-'} {item.get_text().strip()}"
        for each in inner:
            yield from _items(each, f"{indent}  ")


def _rows(grid: Tag) -> Iterator[list[str]]:
    """A merged cell's text stands in its first place and the rest are empty, so columns line up."""
    covered: set[tuple[int, int]] = set()
    for y, row in enumerate(grid.select(":scope > tr, :scope > thead > tr, :scope > tbody > tr")):
        cells: list[str] = []
        for cell in row(["td", "th"], recursive=False):
            while (y, len(cells)) in covered:
                cells.append("")
            height, width = (int(str(cell.get(span, "1"))) for span in ("rowspan", "colspan"))
            covered.update((y + dy, len(cells) + dx) for dy in range(height) for dx in range(width))
            cells.append(" ".join(_blocks(cell)))
        while (y, len(cells)) in covered:
            cells.append("")
        yield cells
