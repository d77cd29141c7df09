"""Bytes to text, the same way for every file that a visitor brings."""

import re

# Tabs, line ends, page breaks, backspaces and a terminal's bell and colour codes all occur in text.
_BINARY = re.compile("[\x00-\x06\x0e-\x19]")
_ASCII = re.compile("[\t\n\r -~]")
_SAMPLE_CHARS = 10_000


def decode(data: bytes) -> str | None:
    """UTF-8, UTF-16 or GBK, without a byte-order mark and with `\\n` line ends. None for anything else."""
    from charset_normalizer import from_bytes

    # Nearly any bytes pass for UTF-16, but real ones have a mark or the zero half of a space or line end.
    candidates = ["utf_16", "utf_16_le", "utf_16_be"] if b"\0" in data else ["utf_16", "utf_8", "gb18030"]
    matches = from_bytes(data, cp_isolation=candidates, threshold=float("inf"), preemptive_behaviour=False)
    # The library's own ranking goes by how natural the text looks, and misreads short Chinese files.
    best = max(
        matches,
        key=lambda match: (
            match.bom,
            "utf_8" in match.could_be_from_charset,
            len(_ASCII.findall(str(match), 0, _SAMPLE_CHARS)),
        ),
        default=None,
    )
    if best is None or _BINARY.search(str(best), 0, _SAMPLE_CHARS):
        return None
    return str(best).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def storable(text: str) -> str:
    """Half of a surrogate pair cannot be stored or sent, so it becomes U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
