"""What the built-in tools can read: the session whose turn called them, and no other."""

from chatbot.memory.planner import Planner, PreparedRequest
from chatbot.store import attachments
from chatbot.store.database import Database

_FOOTER_TOKENS = 32


class ToolContext:
    """Both methods block."""

    def __init__(self, database: Database, planner: Planner, request: PreparedRequest) -> None:
        self._database = database
        self._planner = planner
        self._request = request

    def search(self, query: str, tokens: int) -> str:
        found = self._planner.search(self._request, query, min(tokens, 2_000))
        return found.text.strip() if found else "Nothing matches."

    def read_file(self, name: str, start: int, tokens: int) -> str:
        history = self._request.history
        named = {file.name: file.id for file in history.files if file.by_tool}
        with self._database.reading() as connection:
            file = attachments.get(connection, history.session.id, named.get(name, 0))
        if file is None:
            raise ValueError(f"no such file; there are: {', '.join(named) or 'none'}")
        page = self._request.config.counter.clip(file.text[start:], max(1, tokens - _FOOTER_TOKENS))
        end = start + len(page)
        return (
            f"{page}\n[next page: start={end} of {len(file.text)}]"
            if end < len(file.text)
            else f"{page}\n[end of file]"
        )
