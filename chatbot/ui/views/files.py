"""What the page shows of files: in the tray, when one is opened, and with the message that they went with."""

from typing import Any

from chatbot.files.decoding import ENCODINGS
from chatbot.locales import Language
from chatbot.records import Attachment, Message
from chatbot.ui.markdown.render import plain
from chatbot.ui.views.templates import render, text

SHOWN_CHARS = 200_000


def file_pieces(message: Message, language: Language) -> list[str]:
    """Drawn above the message's text."""
    drawn = [_sent_file(language, *file) for file in (message.notes or {}).get("files", ())]
    return ["".join(drawn)] if drawn else []


def file_text(file: Attachment, language: Language) -> str:
    return render("file_text", language, file=file, shown=file.text[:SHOWN_CHARS], encodings=ENCODINGS)


def _sent_file(language: Language, name: str, tokens: Any, inline: bool, key: str = "") -> str:
    entry = "files.image" if key else "file" if inline else "file_indexed"
    line = plain(text(language, entry, name=name, tokens=int(tokens)))
    label = text(language, "files.open_image")
    # The key is a class, since the Chatbot strips data attributes.
    thumbnail = f'<button class="mc-thumb mc-image-{key}" title="{label}"></button>' if key else ""
    return f'<div class="mc-file">{thumbnail}{line}</div>'
