"""A PDF's text layer and form values. Pages that give no text are noted, and add nothing."""

import ctypes
import re
from collections.abc import Iterator
from itertools import product, repeat
from string import ascii_lowercase
from typing import Any

import pypdfium2
import pypdfium2.raw as pdfium

from chatbot.files.readers.reading import Reading, Unreadable, joined

_MOST_UNKNOWN = 0.25  # of a page's characters
_SAME_PLACE = 0.08  # of a line's height
_LINE_END_HYPHEN = re.compile("[\x02\ufffe]")
_CHINESE_OR_DOUBLED = re.compile(r"[\u2e80-\ud7ff]|(\w)\1(\w)\2")
_CELL_POINTS = 2  # an overprinted copy lies nearer than this


def read(data: bytes) -> Reading:
    try:
        # A file that only forbids printing or editing opens without a password.
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        locked = error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY)
        raise Unreadable("encrypted" if locked else "damaged") from None
    document.init_forms()
    notes: dict[str, list[int]] = {}

    def pages() -> Iterator[str]:
        for number, page in enumerate(document, 1):
            layer = page.get_textpage()  # closed as soon as nothing refers to it
            text, fields = _text(layer), list(_form_values(document, page))
            if text is None or not (text or fields):
                notes.setdefault("garbled_pages" if text is None else "blank_pages", []).append(number)
            yield "\n".join(filter(None, [text, *fields]))
            page.close()

    if text := joined(pages()):
        return Reading(text, notes)
    raise Unreadable("garbled" if "garbled_pages" in notes else "scanned")


def _text(layer: pypdfium2.PdfTextPage) -> str | None:
    """None if too little of it can be decoded. Few pages need each character looked at, which is slow."""
    text, count = layer.get_text_range(), layer.count_chars()  # the text can lack rare characters
    unmapped = map(pdfium.FPDFText_HasUnicodeMapError, repeat(layer.raw), range(count))
    if len(text) != count or _CHINESE_OR_DOUBLED.search(text) or _runs_overlap(layer) or 1 in unmapped:
        text = _by_character(layer.raw)
    return text and _LINE_END_HYPHEN.sub("-\n", text).strip()


def _runs_overlap(layer: pypdfium2.PdfTextPage) -> bool:
    """Two runs of text start at about the same place."""
    cells: set[tuple[float, float]] = set()
    for index in range(layer.count_rects()):
        x, y = (edge // _CELL_POINTS for edge in layer.get_rect(index)[:2])
        if not cells.isdisjoint(product((x - 1, x, x + 1), (y - 1, y, y + 1))):
            return True
        cells.add((x, y))
    return False


def _by_character(layer: Any) -> str | None:
    characters: list[str] = []
    unmapped: list[int] = []  # places in `characters` where the font does not say what its glyph means
    for index, character in _drawn_once(layer):
        if pdfium.FPDFText_HasUnicodeMapError(layer, index) == 1:
            unmapped.append(len(characters))
        characters.append(character)
    # TeX's bitmap fonts say nothing either, but number their glyphs as ASCII does.
    if sum(characters[at] in ascii_lowercase for at in unmapped) * 2 <= len(unmapped):
        if len(unmapped) > _MOST_UNKNOWN * len(characters):
            return None
        for at in unmapped:
            characters[at] = "\ufffd"
    return "".join(characters)


def _drawn_once(layer: Any) -> list[tuple[int, str]]:
    """Without the copies that fake bold type, or spaces that the next character is printed over."""
    kept: list[tuple[int, str]] = []
    places: dict[tuple[str, int], list[tuple[float, float]]] = {}  # by character and line
    box, space = pdfium.FS_RECTF(), None
    for index in range(pdfium.FPDFText_CountChars(layer)):
        character = chr(pdfium.FPDFText_GetUnicode(layer, index))
        pdfium.FPDFText_GetLooseCharBox(layer, index, box)
        left, bottom, width = box.left, box.bottom, box.right - box.left
        near = min(width / 2, (box.top - bottom) * _SAME_PLACE)
        if not character.isspace():
            if space and not character.isascii() and _is_over(space, left, bottom):
                kept.pop()
            line = round(bottom)
            others = (place for at in (line - 1, line, line + 1) for place in places.get((character, at), ()))
            # The letters of a ligature, such as "ff", share one box exactly.
            if any(0 < max(abs(x - left), abs(y - bottom)) < near for x, y in others):
                space = None
                continue
            places.setdefault((character, line), []).append((left, bottom))
        space = (left, bottom, box.right) if character == " " and width > 0 else None
        kept.append((index, character))
    return kept


def _is_over(space: tuple[float, float, float], left: float, bottom: float) -> bool:
    """Some Chinese typesetters print a space after each character, and then step back over it."""
    start, base, end = space
    return abs(left - start) < (end - start) / 2 and abs(bottom - base) < end - start


def _form_values(document: pypdfium2.PdfDocument, page: pypdfium2.PdfPage) -> Iterator[str]:
    """What was typed or ticked is not part of the text layer."""
    form = document.formenv
    for index in range(pdfium.FPDFPage_GetAnnotCount(page) if form else 0):
        field = pdfium.FPDFPage_GetAnnot(page, index)
        kind = pdfium.FPDFAnnot_GetFormFieldType(form, field)
        ticks = kind in (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
        if not ticks or pdfium.FPDFAnnot_IsChecked(form, field):
            value = _string(pdfium.FPDFAnnot_GetFormFieldValue, form, field)
            label = _string(pdfium.FPDFAnnot_GetFormFieldAlternateName, form, field)
            if value:
                yield f"{label or _string(pdfium.FPDFAnnot_GetFormFieldName, form, field)}: {value}"
        pdfium.FPDFPage_CloseAnnot(field)


def _string(get: Any, *owners: Any) -> str:
    buffer = ctypes.create_string_buffer(get(*owners, None, 0))
    get(*owners, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), len(buffer))
    return buffer.raw.decode("utf-16-le", "replace").strip("\0").strip()
