"""A PowerPoint file as text: each slide's words, tables, chart values, speaker's notes and comments."""

from collections.abc import Iterator
from typing import IO, Any
from xml.etree.ElementTree import fromstring

from pptx import Presentation
from pptx.shapes.group import GroupShape

from chatbot.files.readers.parts import words
from chatbot.files.readers.reading import joined, table


def text_of(file: IO[bytes]) -> str:
    return joined(_slide(number, slide) for number, slide in enumerate(Presentation(file).slides, 1))


def _slide(number: int, slide: Any) -> str:
    blocks = list(_shapes(slide.shapes))
    notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
    if notes and notes.text.strip():
        blocks.append(f"Notes: {notes.text}")
    for link in slide.part.rels.values():
        if link.reltype.endswith("/comments"):
            blocks += [f"Comment: {words(comment)}" for comment in fromstring(link.target_part.blob)]
    text = joined(blocks, "\n").replace("\v", "\n")
    return text and f"## Slide {number}\n{text}"


def _shapes(shapes: Any) -> Iterator[str]:
    for shape in shapes:
        if isinstance(shape, GroupShape):
            yield from _shapes(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text.strip()
        elif getattr(shape, "has_table", False):
            yield table((cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)


def _chart(chart: Any) -> Iterator[str]:
    try:
        for plot in chart.plots:
            lines = (
                [each.name, *("" if v is None else f"{v:.15g}" for v in each.values)] for each in plot.series
            )
            yield table([["", *map(str, plot.categories)], *lines])
    except (ValueError, NotImplementedError):  # the library knows only the common kinds
        yield "[chart]"
