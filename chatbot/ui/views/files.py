"""What the chat shows of the files that went with a message."""

from chatbot.locales import Language
from chatbot.records import Message
from chatbot.ui.markdown.render import plain
from chatbot.ui.views.templates import text


def file_pieces(message: Message, language: Language) -> list[str]:
    """Drawn above the message's text."""
    lines = [
        text(language, "file" if inline else "file_indexed", name=name, tokens=int(tokens))
        for name, tokens, inline in (message.notes or {}).get("files", ())
    ]
    return ["".join(f'<div class="mc-file">{plain(line)}</div>' for line in lines)] if lines else []
