"""Process-wide settings for serving many streams. The chain, which lives in other programs, sets none."""

import gc
import os
import sys
from importlib import import_module
from importlib.util import find_spec

from chatbot.models.provider import Provider


def tune() -> None:
    # Gradio sums up all past events with pandas after each one, even with monitoring off.
    os.environ.setdefault("GRADIO_ANALYTICS_MAX_EVENTS", "1")
    os.environ.setdefault("GRADIO_ANALYTICS_CACHE_FREQUENCY", str(10**9))
    # Gradio tries this import twice for every frame, and a failing one searches the disk each time.
    if find_spec("matplotlib") is None:
        sys.modules["matplotlib"] = None  # type: ignore[assignment]
    # While a worker thread is busy, as with an export, the event loop waits this long for each of its turns.
    sys.setswitchinterval(0.0005)
    # Frames make many short-lived objects, and every collection that they set off pauses all streams.
    gc.set_threshold(20_000, 10, 10)


def warm_up(provider: Provider) -> None:
    """Runs behind the page, so that it opens at once and the first turn finds everything loaded."""
    provider.counter(provider.names[0])
    import_module("pandas")
    provider.start().result()
    gc.freeze()  # or each full collection walks every imported module
