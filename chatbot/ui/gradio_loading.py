"""The one use of Gradio's internals that has to come before its import; gradio_internals.py has the rest."""

import sys


def load_gradio() -> None:
    """Gradio loads the MCP SDK whenever that is installed, for a server of its own that we never run."""
    hidden = sys.modules.setdefault("mcp", None) is None  # type: ignore[arg-type]
    try:
        import gradio  # noqa: F401
    finally:
        if hidden:
            del sys.modules["mcp"]
