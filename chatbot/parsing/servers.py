"""A server's address and key, wherever they were typed."""

from urllib.parse import urlsplit


def checked_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an http:// or https:// address")
    return url


def fits_header(text: str) -> bool:
    """HTTP clients quote a header that they refuse, which would put a key in a log."""
    return text.isascii() and text.isprintable()
