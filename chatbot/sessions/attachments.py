"""Files that wait for the next message. Each change blocks, and is one transaction."""

from collections.abc import Sequence

from chatbot.errors import ChatError
from chatbot.files.attachments import clean_name
from chatbot.memory.history import size_of
from chatbot.memory.planner import Planner
from chatbot.records import Attachment, Visitor
from chatbot.sessions.changes import SessionChanges
from chatbot.store import attachments, sessions

MAX_FILES = 20


class Attachments:
    def __init__(self, changes: SessionChanges, planner: Planner) -> None:
        self._changes = changes
        self._planner = planner

    def attach(self, session_id: str, visitor: Visitor, name: str, text: str) -> Attachment:
        """Keep a file for the next message. One too large to send turns on the tools that read it."""
        history, config = self._planner.load(session_id)
        file = Attachment(_free_name(clean_name(name), history.files), text, config.counter.text(text))
        with self._changes.begin(session_id, visitor, attachments.size(file), idle=False) as (
            connection,
            session,
        ):
            held = attachments.listed(connection, session_id)
            if len(held) >= MAX_FILES:
                raise ChatError("service.too_many_files", most=MAX_FILES)
            taken = size_of(history.pins) + config.counter.text(config.system_prompt) + config.summary_tokens
            taken += sum(each.tokens for each in held if each.inline)
            file.inline = taken + file.tokens <= config.limit * 7 // 8  # the rest is for the question
            attachments.add(connection, session_id, [file])
            if not file.inline:
                sessions.touch(connection, session_id, options=session.options | {"tools": True})
        return file

    def detach(self, session_id: str, visitor: Visitor, file_id: int) -> None:
        with self._changes.begin(session_id, visitor, idle=False) as (connection, _):
            file = attachments.get(connection, session_id, file_id)
            if file and not file.sent:
                attachments.remove(connection, session_id, file)


def _free_name(name: str, files: Sequence[Attachment]) -> str:
    """The model asks for a large file by name, so no two may share one."""
    taken = {file.name for file in files}
    return next(
        each for n in range(1, len(taken) + 2) if (each := name if n == 1 else f"{n}-{name}") not in taken
    )
