"""A workbook as text: each sheet's name, then its values."""

from collections.abc import Iterator
from datetime import datetime, time
from typing import IO

from python_calamine import CalamineError, CalamineWorkbook, CellError, PasswordError, SheetVisibleEnum

from chatbot.files.readers.reading import Unreadable, joined, table


def text_of(file: IO[bytes]) -> str:
    try:
        return joined(_sheets(CalamineWorkbook.from_filelike(file)))
    except PasswordError:
        raise Unreadable("encrypted") from None
    except CalamineError as error:
        raise Unreadable("too_complex" if "limit exceeded" in str(error) else "damaged") from None


def _sheets(book: CalamineWorkbook) -> Iterator[str]:
    for sheet in book.sheets_metadata:
        rows = book.get_sheet_by_name(sheet.name).to_python(preserve_errors=True)
        if cells := table(map(_cell, row) for row in rows):
            hidden = "" if sheet.visible == SheetVisibleEnum.Visible else " (hidden)"
            yield f"## {sheet.name}{hidden}\n{cells}"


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
