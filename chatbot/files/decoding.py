"""Bytes to text, the same way for every file that a visitor brings."""

import re

# Tabs, line ends, page breaks, a stray zero and a terminal's bell and colour codes all occur in text.
_BINARY = re.compile(r"[\x01-\x06\x0e-\x19]|\0.?\0", re.DOTALL)
_HANZI = re.compile(rb"[\x81-\xfe]{2}")
_SAMPLE_CHARS = 10_000
_READ = ("utf-8", "gb18030", "utf-16le", "utf-16be")


def decode(data: bytes) -> str | None:
    """UTF-8, GBK, or UTF-16 with its byte-order mark; with `\\n` line ends. None for anything else."""
    from bs4 import UnicodeDammit

    # A byte-order mark, then these in order. Statistical detectors misread short Chinese files.
    read = UnicodeDammit(data, user_encodings=_READ[:2])
    text = read.unicode_markup or ""
    if text and (read.original_encoding not in _READ or _BINARY.search(text, 0, _SAMPLE_CHARS)):
        return None
    if read.original_encoding == "gb18030" and not _HANZI.search(data):  # Western text can pass for GBK
        return None
    return text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")


def storable(text: str) -> str:
    """Half of a surrogate pair cannot be stored or sent, so it becomes U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
