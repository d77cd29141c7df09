"""What a server says of its models, and how to read the list at /v1/models."""

import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from chatbot.models.prices import MILLION, Price
from chatbot.records import JsonObject

MAX_NAME_CHARS = 200
NOT_FOR_CHAT = re.compile(
    r"embed|rerank|moderation|whisper|transcribe|realtime|dall-e|gpt-image|imagen|\b(tts|sora|veo|bge)\b"
    r"|^(davinci|babbage)-",
    re.IGNORECASE,
)
OTHER_TYPES = ("image", "video", "audio", "transcribe", "embedding", "rerank", "moderation")
DEAREST = 2_000  # USD a million tokens; a list that says more is in another unit
WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")
RATE_FIELDS = {
    "input": "prompt",
    "output": "completion",
    "cached": "input_cache_read",
    "written": "input_cache_write",
}


@dataclass(frozen=True, slots=True)
class ModelFacts:
    """None means that the server did not say."""

    window: int | None = None
    live: bool = True  # False: the model is not loaded, and `window` is only the most that it could have
    max_output: int | None = None
    tools: bool | None = None
    vision: bool | None = None
    thinking: bool | None = None
    price: Price | None = None
    own_hardware: bool = False  # nobody bills for it
    parallel: bool = True
    version: str = ""  # changes when the same name comes to mean other weights or another template


def rows_of(answer: Any) -> dict[str, JsonObject]:
    """The chat models in an answer from /v1/models, by name."""
    rows = answer if isinstance(answer, list) else at(answer, "data")
    return {
        row["id"]: row
        for row in (rows if isinstance(rows, list) else ())
        if is_chat_name(at(row, "id"))
        and has(at(row, "architecture", "output_modalities"), "text") is not False
        and row.get("type") not in OTHER_TYPES
        and at(row, "capabilities", "completion_chat") is not False
    }


def is_chat_name(name: Any) -> bool:
    sound = isinstance(name, str) and 0 < len(name) <= MAX_NAME_CHARS and name.isprintable()
    return sound and not NOT_FOR_CHAT.search(name)


def facts_of(row: JsonObject) -> ModelFacts:
    """The fields are OpenRouter's, which several other services follow."""
    windows = [size(at(row, "top_provider", "context_length")), *(size(row.get(f)) for f in WINDOW_FIELDS)]
    return ModelFacts(
        window=min(filter(None, windows), default=None),
        max_output=size(at(row, "top_provider", "max_completion_tokens")),
        tools=has(row.get("supported_parameters"), "tools"),
        vision=has(at(row, "architecture", "input_modalities"), "image"),
        thinking=has(row.get("supported_parameters"), "reasoning"),
        price=_price(row.get("pricing")),
    )


def at(value: Any, *path: str) -> Any:
    """A nested field of whatever a server sent, or None."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def size(value: Any) -> int | None:
    return value if type(value) is int and value > 0 else None


def flag(value: Any) -> bool | None:
    return value if isinstance(value, bool) else None


def has(names: Any, name: str) -> bool | None:
    return name in names if isinstance(names, list) else None


def _price(pricing: Any) -> Price | None:
    """In USD a token. A router that may pick any model gives -1, which is no price."""
    with suppress(ValueError, ArithmeticError):
        given = {rate: at(pricing, field) for rate, field in RATE_FIELDS.items()}
        rates = {rate: Decimal(str(value)) * MILLION for rate, value in given.items() if value is not None}
        if max(rates.values()) <= DEAREST:
            return Price.model_validate({"currency": "USD", "caveats": ["reseller"], **rates})
    return None
