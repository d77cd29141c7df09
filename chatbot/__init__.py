"""Metered Chat: a chat that remembers and accounts for every token."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chatbot.chain.runnable import build_chain
    from chatbot.models.counters import count_tokens
    from chatbot.tokens.formatting import format_tokens

__all__ = ["build_chain", "count_tokens", "format_tokens"]

# Loaded on first use, so that the page can open before LangChain has been imported.
_HOMES = {
    "build_chain": "chain.runnable",
    "count_tokens": "models.counters",
    "format_tokens": "tokens.formatting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'chatbot' has no attribute {name!r}")
    return getattr(import_module(f"chatbot.{_HOMES[name]}"), name)
