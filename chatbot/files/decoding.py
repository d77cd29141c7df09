"""Bytes to text, the same way for every file that a visitor brings."""

import re

# What a visitor may choose, by Python's name and the name that people know.
ENCODINGS = {
    "utf-8": "UTF-8",
    "utf-8-sig": "UTF-8 BOM",
    "utf-16": "UTF-16",
    "utf-16-le": "UTF-16 LE",
    "utf-16-be": "UTF-16 BE",
    "utf-32": "UTF-32",
    "gb18030": "GBK / GB18030",
    "big5hkscs": "Big5",
    "cp932": "Shift-JIS",
    "euc_jis_2004": "EUC-JP",
    "iso2022_jp_2": "ISO-2022-JP",
    "cp949": "EUC-KR",
    "cp1252": "Windows-1252",
    "cp1250": "Windows-1250",
    "cp1251": "Windows-1251",
    "cp1253": "Windows-1253",
    "cp1254": "Windows-1254",
    "cp1255": "Windows-1255",
    "cp1256": "Windows-1256",
    "cp874": "Windows-874",
    "koi8-r": "KOI8-R",
    "ascii": "ASCII",
}
# Given these, the detector reads a price in pounds as Polish or Thai, and a Chinese comment as Russian.
_DETECTED = ENCODINGS.keys() - {"cp1250", "cp874", "koi8-r"}
# Valid UTF-8 gets 0.8 or more. English with a line of GBK gets up to 0.5, as Windows-1252.
_SURE = 0.75
# It opens a terminal's colour code. The detector would count it as a sign of a binary file.
_COLOUR_ESCAPE = re.compile(rb"\x1b(?=\x00?\[)")


def detect(data: bytes) -> tuple[str | None, bool]:
    """The encoding, or None for a binary file; and whether the detector is in doubt."""
    import chardet

    data = _COLOUR_ESCAPE.sub(b" ", data)
    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_DETECTED, compat_names=False)
    return found["encoding"], found["confidence"] < _SURE


def tidy(text: str) -> str:
    """With `\\n` line ends, and nothing that cannot be stored."""
    return storable(text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n"))


def storable(text: str) -> str:
    """Half of a surrogate pair cannot be stored or sent, so it becomes U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
