"""Turns typed text and waiting files into the question of the next request. It stores nothing, and blocks."""

from dataclasses import replace

from chatbot.errors import CannotSeeError, ChatError
from chatbot.files.decoding import storable
from chatbot.files.message_lists import MAX_MESSAGE_CHARS
from chatbot.files.preface import enclose
from chatbot.memory.planner import Loaded, Planner, PreparedRequest
from chatbot.records import Message
from chatbot.store import attachments, messages
from chatbot.store.database import Database

TITLE_CHARS = 60


class QuestionBuilder:
    def __init__(self, database: Database, planner: Planner) -> None:
        self._database = database
        self._planner = planner

    def prepare(
        self, session_id: str, text: str | None, replaces: int | None = None, loaded: Loaded | None = None
    ) -> PreparedRequest:
        """The request for this message as the next turn, or on a new branch in place of a question.

        No text is a Retry: that question as it was, with nothing from the tray.
        """
        if text and len(text) > MAX_MESSAGE_CHARS:
            raise ChatError("service.message_too_long", length=len(text), most=MAX_MESSAGE_CHARS)
        question, upto, carried = Message("user", storable(text or "")), messages.END, []
        if replaces is not None:
            with self._database.reading() as connection:
                old = messages.reachable_question(connection, session_id, replaces)
                carried = [
                    file for file in attachments.listed(connection, session_id) if replaces in file.questions
                ]
            if old is None:
                raise ChatError("service.no_such_message")
            question.content = old.content if text is None else question.content
            question.preface, question.images, question.pinned = old.preface, old.images, old.pinned
            question.notes = {"files": old.notes["files"]} if old.notes and "files" in old.notes else None
            upto = old.position - 1
        history, config = loaded or self._planner.load(session_id, upto)
        if replaces is not None and old and old.content == question.content:
            history = self._planner.for_retry(history, old)
        # An edit takes only the files that were attached for it.
        tray = [] if text is None else [file for file in history.files if not file.sent]
        waiting = [file for file in tray if replaces in (None, file.waits_for)]
        enclose(question, waiting)
        if not question.sendable:
            return self._planner.prepare(history, config)
        messages.chain(history.tip, [question], history.session.last_id)
        if carried or history.files:
            going = [
                replace(file, questions=[*file.questions, question.id], waits_for=None)
                for file in (*carried, *waiting)
            ]
            history = replace(history, files=[*(file for file in history.files if file.sent), *going])
            config = self._planner.config(history.session, history.files)
        config.counter.record(question)
        return self._planner.prepare(history.asked(question), config)


def require_vision(request: PreparedRequest) -> None:
    """A question is not sent without its images. Those of earlier turns stay behind, with a notice."""
    question = request.history.question
    if question and question.images and not request.config.vision:
        raise CannotSeeError(request.config.model)


def title_of(first: Message) -> str:
    text = first.content.strip() or ", ".join(file[0] for file in (first.notes or {}).get("files", []))
    title = " ".join(text[: 10 * TITLE_CHARS].split())
    return title if len(title) <= TITLE_CHARS else title[: TITLE_CHARS - 1] + "…"
