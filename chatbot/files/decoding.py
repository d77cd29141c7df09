"""Bytes to text, the same way for every file that a visitor brings."""

import re

# Tabs, line ends, page breaks, a stray zero and a terminal's bell and colour codes all occur in text.
_BINARY = re.compile("[\x01-\x06\x0e-\x19]|\x00\x00")
_DOUBLE_BYTE = re.compile(rb"[\x81-\xfe]{2}")
_ASCII = re.compile("[\t\n\r -~]")
_SAMPLE_CHARS = 10_000


def decode(data: bytes) -> str | None:
    """UTF-8, UTF-16 or GBK, without a byte-order mark and with `\\n` line ends. None for anything else."""
    from charset_normalizer import from_bytes

    matches = from_bytes(
        data, cp_isolation=_candidates(data), threshold=float("inf"), preemptive_behaviour=False
    )
    # The library's own ranking goes by how natural the text looks, and misreads short Chinese files.
    best = max(
        (match for match in matches if _is_text(str(match)[:_SAMPLE_CHARS], match.encoding)),
        key=lambda match: (
            match.bom,
            "utf_8" in match.could_be_from_charset,
            len(_ASCII.findall(str(match), 0, _SAMPLE_CHARS)),
        ),
        default=None,
    )
    if best is None:
        return None
    return str(best).lstrip("\ufeff").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")


def _is_text(sample: str, encoding: str) -> bool:
    return not _BINARY.search(sample) and not (encoding.startswith("utf_16") and "\0" in sample)


def _candidates(data: bytes) -> list[str]:
    """Nearly any bytes pass for UTF-16 and many for GBK, so each needs its usual sign."""
    zeros = data.count(0)
    possible = {
        "utf_16": True,  # with a byte-order mark
        "utf_16_le": zeros > 0,  # half of a space or a line end
        "utf_16_be": zeros > 0,
        "utf_8": zeros * 10 <= len(data),
        "gb18030": zeros == 0 and _DOUBLE_BYTE.search(data) is not None,
    }
    return [name for name in possible if possible[name]]


def storable(text: str) -> str:
    """Half of a surrogate pair cannot be stored or sent, so it becomes U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
