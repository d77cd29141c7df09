"""What the built-in tools can read: the session whose turn called them, and no other."""

from chatbot.core import Core
from chatbot.planner import Plan
from chatbot.store import attachments

_FOOTER_TOKENS = 32


class SessionDesk:
    def __init__(self, core: Core, plan: Plan) -> None:
        self._core = core
        self._plan = plan

    def search(self, query: str, tokens: int) -> str:
        thread, question = self._plan.thread, self._plan.thread.question
        upto = question.position - 1 if question else 0
        found = self._core.planner.recall(thread, self._plan.shape, query, min(tokens, 2_000), upto)
        return found.text.strip() if found else "Nothing matches."

    def read_file(self, name: str, start: int, tokens: int) -> str:
        thread = self._plan.thread
        named = {file.name: file.id for file in thread.files if not file.inline}
        with self._core.database.reading() as connection:
            file = attachments.get(connection, thread.session.id, named.get(name, 0))
        if file is None:
            raise ValueError(f"no such file; there are: {', '.join(named) or 'none'}")
        page = self._plan.shape.counter.clip(file.text[start:], max(1, tokens - _FOOTER_TOKENS))
        end = start + len(page)
        return (
            f"{page}\n[next page: start={end} of {len(file.text)}]"
            if end < len(file.text)
            else f"{page}\n[end of file]"
        )
