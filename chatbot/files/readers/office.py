"""Tells Office's formats apart by what is inside, and loads the one reader that is needed."""

import io
import zipfile

from chatbot.files.readers.reading import Reading, Unreadable

MAX_UNPACKED_BYTES = 300 * 2**20


def read(data: bytes) -> Reading:
    kind = _kind_of_archive(data) if data.startswith(b"PK") else _kind_of_compound_file(data)
    if kind == "word":
        from chatbot.files.readers.word import text_of
    elif kind == "xl":
        from chatbot.files.readers.excel import text_of
    else:
        from chatbot.files.readers.slides import text_of
    return Reading(text_of(io.BytesIO(data)))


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
