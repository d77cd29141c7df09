"""Chat text as the Chatbot should get it: every character shows, and none of it becomes an element."""

from chatbot.ui.markdown.pieces import StreamingMarkdown
from chatbot.ui.markdown.render import to_safe_markdown
from chatbot.ui.markdown.syntax import LATEX_DELIMITERS

__all__ = ["LATEX_DELIMITERS", "StreamingMarkdown", "to_safe_markdown"]
