"""Chat text as the Chatbot should get it: every character shows, and none of it becomes an element."""

from importlib.resources import files

from chatbot.ui.markdown.pieces import Blocks
from chatbot.ui.markdown.render import mend
from chatbot.ui.markdown.syntax import LATEX_DELIMITERS

__all__ = ["LATEX_DELIMITERS", "Blocks", "mend", "page_css", "page_head"]


def page_css() -> str:
    """For a page whose Chatbot has the id `chat`."""
    return _read("style.css")


def page_head() -> str:
    return f"<script>{_read('copy.js')}{_read('restyle.js')}</script>"


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
