"""An attached file becomes text or an image, or a refusal that names the file and the cause."""

import json
import os
import re
import subprocess
import sys
import threading
import unicodedata
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chatbot.errors import ChatError
from chatbot.files.decoding import ENCODINGS, detect, tidy
from chatbot.files.readers.reading import DETAIL_PIXELS, MAX_PIXELS, MAX_TEXT_CHARS, Reading, Unreadable
from chatbot.records import Attachment

MAX_UPLOAD_BYTES = 50 * 2**20
MAX_NAME_CHARS = 100
READER_SECONDS = 60
READER_MEMORY_BYTES = 2**30

# Bounds the memory of all readers together.
_READING = threading.BoundedSemaphore(2)
_READERS = {
    "pdf": re.compile(rb"%PDF-"),
    "office": re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0"),
    "image": re.compile(rb"\x89PNG|\xff\xd8\xff|RIFF....WEBP", re.DOTALL),
}


def read_attachment(name: str, data: bytes) -> Reading:
    """Blocks, for up to `READER_SECONDS` and as long again in line. Content decides the format."""
    name = clean_name(name)
    reader = next((reader for reader, start in _READERS.items() if start.match(data)), None)
    if data and not reader and name.lower().endswith(".pdf"):  # its header need not come first
        reader = "pdf"
    with _naming(name):
        if len(data) > MAX_UPLOAD_BYTES:
            raise Unreadable("too_large")
        if reader == "image":
            return _in_child(reader, data, "high")
        return _with_text(_in_child(reader, data) if reader else _decoded(data, *detect(data)))


def read_again(file: Attachment, choice: str) -> Reading:
    """A file in the tray in another encoding, or an image at another detail. Blocks."""
    with _naming(file.name):
        if "image" in file.notes and choice in details_of(file):
            source = file.source or file.data
            reading = _in_child("image", source, choice)
            reading.source = source
            reading.notes["best"] = details_of(file)[0]
            return reading
        if "encoding" in file.notes and choice in ENCODINGS:
            return _with_text(_decoded(file.source or file.text.encode(), choice, False))
    raise ChatError("service.bad_request")


def details_of(image: Attachment) -> list[str]:
    """Those that it can still be given, best first."""
    details = list(DETAIL_PIXELS)
    return details[details.index(image.notes.get("best", image.notes["detail"])) :]


def clean_name(name: str) -> str:
    """The last part of the path, on one line, with nothing invisible and nothing that Windows forbids.

    It may still hold `&` or Markdown, so escape it like any other text.
    """
    last = re.split(r"[/\\]", name[-1000:])[-1]
    spaced = " ".join(unicodedata.normalize("NFC", last).split())
    clean = re.sub(r'[<>:"|?*]', "_", "".join(filter(str.isprintable, spaced))).strip()
    if len(clean) > MAX_NAME_CHARS:
        clean = f"{clean[: MAX_NAME_CHARS - 21]}…{clean[-20:]}"
    return clean if clean.strip(".") else "file"


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as refusal:
        limits = {"megabytes": MAX_UPLOAD_BYTES // 2**20, "megapixels": MAX_PIXELS // 10**6}
        raise ChatError(f"files.{refusal.args[0]}", name=name, limit=MAX_TEXT_CHARS, **limits) from None


def _decoded(data: bytes, encoding: str | None, doubtful: bool) -> Reading:
    if encoding is None:
        raise Unreadable("binary")
    text = tidy(data.decode(encoding, "replace"))
    notes = {"encoding": encoding, "doubtful": "\ufffd" in text or (doubtful and not text.isascii())}
    return Reading(
        text, notes, source=b"" if encoding in ("ascii", "utf-8") and "\ufffd" not in text else data
    )


def _with_text(reading: Reading) -> Reading:
    if not reading.text or reading.text.isspace():
        raise Unreadable("empty")
    if len(reading.text) > MAX_TEXT_CHARS:
        raise Unreadable("too_long")
    return reading


def _in_child(reader: str, data: bytes, *choices: str) -> Reading:
    arguments = [str(READER_MEMORY_BYTES), str(READER_SECONDS), reader, *choices]
    # The child finds its libraries where we found ours, and learns nothing else: no key, no setting.
    paths = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
    environment = {"PYTHONPATH": os.pathsep.join(paths), "SYSTEMROOT": os.environ.get("SYSTEMROOT", "")}
    environment["OPENBLAS_NUM_THREADS"] = "1"  # NumPy would reserve memory for each core
    if not _READING.acquire(timeout=READER_SECONDS):
        raise Unreadable("busy")
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "chatbot.files.readers.child", *arguments],
            input=data,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            timeout=READER_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        raise Unreadable("too_complex") from None
    finally:
        _READING.release()
    answer = json.loads(child.stdout)
    if "refusal" in answer:
        raise Unreadable(answer["refusal"])
    return Reading(answer["text"], answer["notes"], b64decode(answer["data"]))
