"""Tells Office's formats apart by what is inside, and loads the one reader that is needed."""

import io
import re
import zipfile

from chatbot.files.readers.reading import Reading, Unreadable

MAX_UNPACKED_BYTES = 300 * 2**20
# The parts that no reader takes, as the tray names them.
_UNREAD = {
    "pictures": re.compile(r"\w+/media/."),
    "charts": re.compile(r"word/charts/."),
    "smartart": re.compile(r"\w+/diagrams/."),
    "comments": re.compile(r"xl/comments\d*\.bin"),
}
_XLS_COMMENT = re.compile(rb"\x5d\0..\x15\0\x12\0\x19\0", re.DOTALL)  # an OBJ record of the type Note


def read(data: bytes) -> Reading:
    kind = _kind_of_archive(data) if data.startswith(b"PK") else _kind_of_compound_file(data)
    if kind == "word":
        from chatbot.files.readers.word import text_of
    elif kind == "xl":
        from chatbot.files.readers.excel import text_of
    else:
        from chatbot.files.readers.slides import text_of
    left_out = _left_out(data)
    return Reading(text_of(io.BytesIO(data)), {"left_out": left_out} if left_out else {})


def _left_out(data: bytes) -> list[str]:
    if not data.startswith(b"PK"):
        return ["comments"] if _XLS_COMMENT.search(data) else []
    names = zipfile.ZipFile(io.BytesIO(data)).namelist()
    return [kind for kind, part in _UNREAD.items() if any(map(part.match, names))]


def _kind_of_archive(data: bytes) -> str:
    parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
    folders = {part.filename.partition("/")[0] for part in parts if part.filename.endswith(".xml")}
    kind = next((each for each in ("word", "xl", "ppt") if each in folders), None)
    if kind is None:
        raise Unreadable("binary")
    if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
        raise Unreadable("too_complex")
    return kind


def _kind_of_compound_file(data: bytes) -> str:
    """Office's older container, in which today's formats are also wrapped when they have a password."""

    def holds(*streams: str) -> bool:
        return any(f"{stream}\0".encode("utf-16-le") in data for stream in streams)

    if holds("EncryptedPackage"):
        raise Unreadable("encrypted")
    if holds("WordDocument", "PowerPoint Document"):
        raise Unreadable("old_office")
    if not holds("Workbook", "Book"):
        raise Unreadable("binary")
    return "xl"
