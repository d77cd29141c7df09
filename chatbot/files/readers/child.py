"""Reads one file in a process of its own, so a hostile file can hold up nothing but itself.

The file comes on standard input. One JSON object leaves on standard output: a reading, or a refusal.
"""

import json
import sys
from base64 import b64encode
from contextlib import suppress
from importlib import import_module
from typing import Any

from chatbot.files.decoding import tidy
from chatbot.files.readers.reading import Unreadable


def _limit(memory_bytes: int, seconds: int) -> None:
    if sys.platform != "win32":
        import resource

        # The processor limit ends a child whose parent has died.
        for kind, most in ((resource.RLIMIT_AS, memory_bytes), (resource.RLIMIT_CPU, seconds + 1)):
            with suppress(ValueError, OSError):  # macOS has no memory cap
                resource.setrlimit(kind, (most, most))


def _answer(reader: str, choices: list[str]) -> dict[str, Any]:
    read = import_module(f"chatbot.files.readers.{reader}").read
    try:
        reading = read(sys.stdin.buffer.read(), *choices)
    except Unreadable as refusal:
        return {"refusal": refusal.args[0]}
    except (MemoryError, RecursionError):
        return {"refusal": "too_complex"}
    except Exception:  # a damaged file can raise nearly anything
        return {"refusal": "damaged"}
    return {"text": tidy(reading.text), "notes": reading.notes, "data": b64encode(reading.data).decode()}


if __name__ == "__main__":
    memory_bytes, seconds, reader, *choices = sys.argv[1:]
    _limit(int(memory_bytes), int(seconds))
    sys.stdout.buffer.write(json.dumps(_answer(reader, choices), ensure_ascii=False).encode())
