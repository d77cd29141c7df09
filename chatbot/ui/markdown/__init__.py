"""Chat text as the Chatbot should get it: every character shows, and none of it becomes an element.

The Chatbot needs `latex_delimiters=LATEX_DELIMITERS`, `allow_tags=False`, and the page needs
`style.css` and `copy.js` from this folder.
"""

from chatbot.ui.markdown.pieces import Blocks
from chatbot.ui.markdown.render import mend
from chatbot.ui.markdown.syntax import LATEX_DELIMITERS

__all__ = ["LATEX_DELIMITERS", "Blocks", "mend"]
