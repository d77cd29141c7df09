"""The tray: files that wait for a message. Each change blocks, and is one transaction."""

from collections.abc import Sequence

from sqlalchemy import Connection

from chatbot.errors import ChatError
from chatbot.files.attachments import clean_name
from chatbot.files.preface import enclosed_texts
from chatbot.files.readers.reading import Reading
from chatbot.memory.history import size_of
from chatbot.memory.planner import Planner
from chatbot.records import Attachment, Message, Visitor
from chatbot.sessions.changes import SessionChanges
from chatbot.store import attachments, sessions
from chatbot.store.database import Database
from chatbot.tokens.images import image_tokens

MAX_FILES = 20  # that wait or are large


class Attachments:
    def __init__(self, database: Database, changes: SessionChanges, planner: Planner) -> None:
        self._database = database
        self._changes = changes
        self._planner = planner

    def attach(
        self, session_id: str, visitor: Visitor, name: str, content: str | Reading, for_edit: int = 0
    ) -> Attachment:
        """Keep a file for the next message, or for an edit of the question `for_edit`."""
        reading = Reading(content) if isinstance(content, str) else content
        file, room = self._counted(session_id, clean_name(name), reading)
        file.waits_for = for_edit
        with self._changes.begin(session_id, visitor, attachments.size(file), idle=False) as (connection, _):
            held = attachments.listed(connection, session_id)
            if sum(not (each.sent and each.inline) for each in held) >= MAX_FILES:
                raise ChatError("service.too_many_files", most=MAX_FILES)
            _place(file, held, room)
            attachments.add(connection, session_id, [file])
        return file

    def revise(self, session_id: str, visitor: Visitor, file_id: int, reading: Reading) -> int:
        """Put another reading of a file in its place. Gives its id, which may be new."""
        file, room = self._counted(session_id, "", reading)
        with self._changes.begin(session_id, visitor, attachments.size(file), idle=False) as (connection, _):
            old = _waiting(connection, session_id, file_id)
            file.name, file.waits_for = old.name, old.waits_for
            others = [each for each in attachments.listed(connection, session_id) if each.id != file_id]
            _place(file, others, room)
            if old.inline and not old.questions:
                attachments.overwrite(connection, session_id, old, file)
                return file_id
            # An undone message or the recall index knows the old reading by its id.
            attachments.take_from_tray(connection, session_id, old)
            attachments.add(connection, session_id, [file])
            return attachments.listed(connection, session_id)[-1].id

    def detach(self, session_id: str, visitor: Visitor, file_id: int) -> None:
        with self._changes.begin(session_id, visitor, idle=False) as (connection, _):
            file = attachments.get(connection, session_id, file_id)
            if file and not file.sent:
                attachments.take_from_tray(connection, session_id, file)

    def waiting(self, session_id: str, file_id: int) -> Attachment:
        with self._database.reading() as connection:
            return _waiting(connection, session_id, file_id)

    def image(self, session_id: str, owners: Sequence[str], key: str) -> bytes:
        """Knowing a session's id is not enough."""
        with self._database.reading() as connection:
            owned = sessions.get(connection, session_id).owner in owners
            if owned and (data := attachments.image_data(connection, session_id, [key]).get(key)):
                return data
        raise ChatError("files.gone")

    def _counted(self, session_id: str, name: str, reading: Reading) -> tuple[Attachment, int]:
        """The file, and how many tokens the files of one message may take."""
        history, config = self._planner.load(session_id)
        image = reading.notes.get("image")
        tokens = image_tokens([image]) if image else config.counter.text(reading.text)
        file = Attachment(
            name, reading.text, tokens, notes=reading.notes, data=reading.data, source=reading.source
        )
        taken = size_of(history.pins) + config.counter.text(config.system_prompt) + config.summary_tokens
        return file, config.limit * 7 // 8 - taken  # the last eighth is for the question


def return_to_tray(connection: Connection, session_id: str, question: Message) -> None:
    """The files of a question that was undone."""
    if question.preface:
        kept = [file for file in attachments.listed(connection, session_id) if question.id in file.questions]
        for file in kept:
            attachments.put_in_tray(connection, file)
        names = {file.name for file in kept}
        attachments.add(connection, session_id, [f for f in enclosed_texts(question) if f.name not in names])


def _waiting(connection: Connection, session_id: str, file_id: int) -> Attachment:
    file = attachments.get(connection, session_id, file_id)
    if file is None or file.sent:
        raise ChatError("files.gone")
    return file


def _place(file: Attachment, others: Sequence[Attachment], room: int) -> None:
    """A text that does not fit is searched instead. The model asks for one by name, so no two share one."""
    if "image" not in file.notes:
        file.inline = (
            file.tokens + sum(each.tokens for each in others if each.inline and not each.sent) <= room
        )
        taken = {each.name for each in others}
        names = (file.name if n == 1 else f"{n}-{file.name}" for n in range(1, len(taken) + 2))
        file.name = next(name for name in names if name not in taken)
