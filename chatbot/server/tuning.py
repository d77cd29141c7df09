"""Process-wide settings for serving many streams. The chain, which lives in other programs, sets none."""

import gc
import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chatbot.service import Service


def tune() -> None:
    """Comes before the large imports, whose collections would take a fifth of the start."""
    # While a worker thread is busy, as with an export, the event loop waits this long for each of its turns.
    sys.setswitchinterval(0.0005)
    # Frames make many short-lived objects, and every collection that they set off pauses all streams.
    gc.set_threshold(20_000, 40, 3)


def warm_up(service: "Service") -> None:
    """Runs behind the page, so that it opens at once and the first turn finds everything loaded."""
    service.load_models()
    import_module("pandas")
    gc.freeze()  # or each full collection walks every imported module
