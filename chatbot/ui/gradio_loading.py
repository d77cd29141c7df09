"""The uses of Gradio's internals that have to come before its import; gradio_internals.py has the rest."""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec


def load_gradio() -> None:
    """Without two things that take half of its import, and that a running app never uses."""
    if "gradio" in sys.modules:
        return
    # It loads the MCP SDK whenever that is installed, for a server of its own.
    hidden = sys.modules.setdefault("mcp", None) is None  # type: ignore[arg-type]
    try:
        spec = find_spec("gradio")
        assert spec and spec.loader
        gradio = sys.modules["gradio"] = module_from_spec(spec)
        # It parses the source of each component, to write the type stubs that it was installed with.
        import_module("gradio.component_meta").create_or_modify_pyi = lambda *_: None  # type: ignore[attr-defined]
        spec.loader.exec_module(gradio)
    finally:
        if hidden:
            del sys.modules["mcp"]
