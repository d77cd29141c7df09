"""Refusals of a request whose cause is an attached file."""

from chatbot.errors import TooLongError
from chatbot.records import Message


def files_over_window(question: Message | None, needed: int, limit: int, window: int) -> TooLongError | None:
    """Names the largest files of a question, if the request would fit without them."""
    listed = (question.notes or {}).get("files", ()) if question else ()
    names, freed = [], 0
    for tokens, name in sorted(((tokens, name) for name, tokens, inline in listed if inline), reverse=True):
        names.append(name)
        freed += tokens
        if needed - freed <= limit:
            return TooLongError("files.over_window", name=", ".join(names), tokens=freed, window=window)
    return None
