"""Refuses what cannot fit the window, and names the part that is to blame."""

from collections.abc import Sequence

from chatbot.errors import TooLongError
from chatbot.memory.history import size_of
from chatbot.memory.planner import PreparedRequest
from chatbot.models.config import RequestConfig
from chatbot.records import Message


def require_fit(request: PreparedRequest) -> None:
    config, prompt, history = request.config, request.prompt, request.history
    if prompt.tokens <= config.limit:
        return
    question = history.question or Message("user", "")
    files = [(file[1], file[0]) for file in (question.notes or {}).get("files", ()) if file[2]]
    file_tokens, name = max(files, default=(0, ""))
    sizes = {
        "service.too_large": question.tokens - sum(tokens for tokens, _ in files),
        "service.file_overflows": file_tokens,
        "service.pins_overflow": size_of(history.pins),
        "service.setup_overflows": prompt.parts.get("system", 0) + prompt.parts.get("tools", 0),
    }
    key, tokens = max(sizes.items(), key=lambda item: item[1])
    raise TooLongError(
        key, needed=prompt.tokens, tokens=tokens, name=name, limit=config.limit, window=config.window
    )


def require_pins_fit(pins: Sequence[Message], config: RequestConfig) -> None:
    needed = sum(config.counter.message(each.to_openai()) for each in pins)
    most = max(0, config.limit // 2 - config.counter.text(config.system_prompt))
    if needed > most:
        raise TooLongError("service.pins_too_large", needed=needed, most=most)
