"""A file of each kind, at its usual size or a multiple of it. Each maker gives the size in words too."""

import io
from collections.abc import Callable

import docx
import openpyxl
import pptx
from PIL import Image

from benchmarks.texts import Writer
from tests.support.documents import pdf, saved

PAGES, LINES, WORDS = 30, 40, 12
ROWS, COLUMNS = 1_000, 10
MEGAPIXELS = 2.4

Made = tuple[str, bytes]


def _pdf(scale: int) -> Made:
    writer, pages = Writer(scale), PAGES * scale
    next_line = ") Tj 0 -14 Td ("
    texts = (next_line.join(writer.line(WORDS) for _ in range(LINES)) for _ in range(pages))
    return f"{pages} pages", pdf(*texts)


def _word(scale: int) -> Made:
    writer, document = Writer(scale), docx.Document()
    for _ in range(PAGES * scale * LINES // 5):
        document.add_paragraph(writer.line(5 * WORDS))
    return f"{PAGES * scale} pages", saved(document)


def _excel(scale: int) -> Made:
    writer, book = Writer(scale), openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in range(ROWS * scale):
        sheet.append([writer.line(3), *(row * column / 4 for column in range(1, COLUMNS))])
    return f"{ROWS * scale:,} rows", saved(book)


def _slides(scale: int) -> Made:
    writer, deck = Writer(scale), pptx.Presentation()
    for _ in range(PAGES * scale):
        for place in deck.slides.add_slide(deck.slide_layouts[1]).placeholders:
            place.text = writer.line(2 * WORDS)
    return f"{PAGES * scale} slides", saved(deck)


def _text(scale: int) -> Made:
    text = "".join(Writer(scale, chinese=True).prose(tokens := PAGES * scale * LINES * WORDS))
    return f"{tokens:,} tokens in GB18030", text.encode("gb18030")


def _image(scale: int) -> Made:
    height = round((MEGAPIXELS * scale * 1e6 / 1.5) ** 0.5)
    grain = Image.effect_noise((height * 3 // 2, height), 12)  # so that it is as large as a photograph
    grain.convert("RGB").save(out := io.BytesIO(), "JPEG", quality=90)
    return f"{MEGAPIXELS * scale:g} megapixels", out.getvalue()


# By job, which is also the file's extension.
MAKERS: dict[str, Callable[[int], Made]] = {
    "pdf": _pdf,
    "docx": _word,
    "xlsx": _excel,
    "pptx": _slides,
    "txt": _text,
    "jpg": _image,
}
