"""An attached file becomes text, or a refusal that names the file and the cause."""

import os
import re
import subprocess
import sys
import threading
import unicodedata
from pathlib import Path

from chatbot.errors import ChatError
from chatbot.files import pdf_child
from chatbot.files.decoding import decode

MAX_UPLOAD_BYTES = 50 * 2**20
MAX_TEXT_CHARS = 10_000_000
MAX_NAME_CHARS = 100
PDF_SECONDS = 60
PDF_MEMORY_BYTES = 2**30

# Bounds the memory of all readers together.
_PDF_READERS = threading.BoundedSemaphore(2)
_PDF_REFUSALS = {
    pdf_child.ENCRYPTED: "files.encrypted",
    pdf_child.DAMAGED: "files.damaged",
    pdf_child.TOO_LONG: "files.too_long",
}


def read_attachment(name: str, data: bytes) -> str:
    """Blocks, for a PDF up to `PDF_SECONDS` and as long again in line. Content decides the format."""
    name = clean_name(name)
    if len(data) > MAX_UPLOAD_BYTES:
        raise ChatError("files.too_large", name=name, megabytes=MAX_UPLOAD_BYTES // 2**20)
    named_pdf = name.lower().endswith(".pdf")
    if data and (named_pdf or data.startswith(b"%PDF-")):
        return _read_pdf(name, data)
    text = decode(data)
    if text is None:
        raise ChatError("files.binary", name=name)
    if not text or text.isspace():
        raise ChatError("files.empty", name=name)
    if len(text) > MAX_TEXT_CHARS:
        raise ChatError("files.too_long", name=name, limit=MAX_TEXT_CHARS)
    return text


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


def _read_pdf(name: str, data: bytes) -> str:
    limits = (MAX_TEXT_CHARS, PDF_MEMORY_BYTES, PDF_SECONDS)
    # The child finds its libraries where we found ours, and learns nothing else: no key, no setting.
    paths = [str(Path(pdf_child.__file__).parents[2]), *filter(None, sys.path)]
    environment = {"PYTHONPATH": os.pathsep.join(paths), "SYSTEMROOT": os.environ.get("SYSTEMROOT", "")}
    if not _PDF_READERS.acquire(timeout=PDF_SECONDS):
        raise ChatError("files.busy", name=name)
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", pdf_child.__name__, *map(str, limits)],
            input=data,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            timeout=PDF_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ChatError("files.too_complex", name=name) from None
    finally:
        _PDF_READERS.release()
    if child.returncode:
        raise ChatError(
            _PDF_REFUSALS.get(child.returncode, "files.too_complex"), name=name, limit=MAX_TEXT_CHARS
        )
    if not child.stdout:
        raise ChatError("files.scanned", name=name)
    return child.stdout.decode()
