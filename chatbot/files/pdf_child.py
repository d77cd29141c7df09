"""Reads one PDF in a process of its own, so a hostile file can hold up nothing but itself.

The file comes on standard input and its text leaves on standard output; a refusal is an exit code.
"""

import io
import sys
from contextlib import suppress

from chatbot.files.decoding import storable

ENCRYPTED, DAMAGED, TOO_LONG, TOO_COMPLEX = 10, 11, 12, 13


def _limit(memory_bytes: int, seconds: int) -> None:
    if sys.platform != "win32":
        import os
        import resource

        os.nice(10)  # replies that are streaming come first
        # The processor limit ends a child whose parent has died.
        for kind, most in ((resource.RLIMIT_AS, memory_bytes), (resource.RLIMIT_CPU, seconds + 1)):
            with suppress(ValueError, OSError):  # macOS has no memory cap
                resource.setrlimit(kind, (most, most))


def _extract(data: bytes, max_chars: int) -> str:
    from pypdf import PdfReader
    from pypdf.errors import DependencyError, FileNotDecryptedError, LimitReachedError

    pages, length = [], 0
    try:
        # A file that only forbids printing or editing opens without a password.
        for page in PdfReader(io.BytesIO(data)).pages:
            pages.append(page.extract_text().replace("\0", "").strip())
            length += len(pages[-1]) + 2
            if length > max_chars:
                sys.exit(TOO_LONG)
    except (FileNotDecryptedError, DependencyError):
        sys.exit(ENCRYPTED)
    except (MemoryError, LimitReachedError):
        sys.exit(TOO_COMPLEX)
    except Exception:  # a damaged file can raise nearly anything
        sys.exit(DAMAGED)
    return storable("\n\n".join(filter(None, pages))).replace("\r\n", "\n").replace("\r", "\n")


if __name__ == "__main__":
    max_chars, memory_bytes, seconds = map(int, sys.argv[1:])
    _limit(memory_bytes, seconds)
    sys.stdout.buffer.write(_extract(sys.stdin.buffer.read(), max_chars).encode())
