"""A workbook as text: each sheet's name, then its values, comments and text boxes."""

from collections.abc import Iterator
from datetime import datetime, time
from typing import IO
from zipfile import ZipFile

from python_calamine import CalamineError, CalamineWorkbook, CellError, PasswordError, SheetVisibleEnum

from chatbot.files.readers.parts import parsed, related, words
from chatbot.files.readers.reading import Unreadable, joined, table


def text_of(file: IO[bytes]) -> str:
    remarks = dict(_remarks(ZipFile(file))) if file.read(2) == b"PK" else {}
    file.seek(0)
    try:
        return joined(_sheets(CalamineWorkbook.from_filelike(file), remarks))
    except PasswordError:
        raise Unreadable("encrypted") from None
    except CalamineError as error:
        raise Unreadable("too_complex" if "limit exceeded" in str(error) else "damaged") from None


def _sheets(book: CalamineWorkbook, remarks: dict[str, list[str]]) -> Iterator[str]:
    for sheet in book.sheets_metadata:
        rows = book.get_sheet_by_name(sheet.name).to_python(preserve_errors=True)
        if cells := joined([table(map(_cell, row) for row in rows), *remarks.get(sheet.name, ())], "\n"):
            hidden = "" if sheet.visible == SheetVisibleEnum.Visible else " (hidden)"
            yield f"## {sheet.name}{hidden}\n{cells}"


def _remarks(archive: ZipFile) -> Iterator[tuple[str, list[str]]]:
    """What each sheet says outside its cells. A threaded comment has a copy among the plain ones."""
    parts = related(archive, "xl/workbook.xml", "worksheet")
    for sheet in parsed(archive, "xl/workbook.xml").iterfind("{*}sheets/{*}sheet"):
        part = next((parts.get(value, "") for name, value in sheet.items() if name.endswith("}id")), "")
        lines = [
            f"Comment on {comment.get('ref')}: {words(comment)}"
            for name in related(archive, part, "comments").values()
            for comment in parsed(archive, name).iterfind(".//{*}comment")
        ]
        drawn = (words(parsed(archive, name)) for name in related(archive, part, "drawing").values())
        yield sheet.attrib["name"], lines + [f"Text boxes: {text}" for text in drawn if text]


def _cell(value: object) -> str:
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel's own precision: 3, not 3.0; 0.3, not 0.30000000000000004
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)
