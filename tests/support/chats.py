"""The real service, driven from plain test code: real database, real HTTP to the stand-in."""

import asyncio
import threading

from chatbot.files.export import PARTS, SessionExport
from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.settings import load_settings
from chatbot.store import sessions, transfer
from tests.support.apps import new_id


class Chats:
    def __init__(self, server):
        self.server = server
        self._services = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        for service in self._services:
            self.wait(service.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __call__(self, extra_tools=(), **settings):
        """A new service, as after a restart or in a second replica, with one empty session."""
        given = {"provider": "dashscope", "dashscope_api_key": "sk-test-key", "base_url": self.server.url}
        service = Service(load_settings(**given | settings), tools=extra_tools)
        self._services.append(service)
        self.wait(service.start_tidying())
        return Chat(self, service, new_id(), Visitor.of(new_id(), "192.0.2.1"))

    def begin(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def wait(self, work):
        return self.begin(work).result(60)


class Chat:
    """One visitor's session."""

    def __init__(self, chats, service, session_id, visitor):
        self.chats, self.service, self.id, self.visitor = chats, service, session_id, visitor
        self.frames = []

    def other(self, session_id=None, visitor=None):
        return Chat(self.chats, self.service, session_id or new_id(), visitor or self.visitor)

    def on(self, elsewhere):
        """This session, through another service."""
        return elsewhere.other(self.id, self.visitor)

    def begin(self, text, replaces=None):
        """Start a turn. Gives a future of its last frame; `frames` fills meanwhile."""
        return self._follow(self.chats.wait(self.service.send(self.id, self.visitor, text, replaces)))

    def send(self, text, replaces=None):
        return self.begin(text, replaces).result(60)

    def compact(self):
        frames = self.chats.wait(self.service.compact(self.id, self.visitor))
        return frames and self._follow(frames).result(60)

    def undo(self):
        last = max((message.id for message in self.history if message.role == "user"), default=0)
        return self.do(Service.undo, last)

    def stop(self):
        self.chats.wait(self.service.stop(self.id))

    def delete(self):
        self.chats.wait(self.service.delete(self.id))

    def close(self):
        self.chats.wait(self.service.close())

    def fill(self, turns):
        """Import (question, answer) pairs."""
        said = [
            {"role": role, "content": text}
            for turn in turns
            for role, text in zip(("user", "assistant"), turn, strict=True)
        ]
        self.do(Service.import_session, said)

    def do(self, change, *arguments):
        """Run a method of Service that takes the session id and the visitor."""
        return self.chats.wait(change(self.service, self.id, self.visitor, *arguments))

    def read(self, query, *arguments):
        return self.chats.wait(query(self.service, self.id, *arguments))

    def preview(self, text=""):
        return self.chats.wait(self.service.preview(self.id, text))

    @property
    def history(self):
        return self.chats.wait(self.service.history(self.id))

    @property
    def said(self):
        return [message.content for message in self.history]

    @property
    def now(self):
        return self.chats.wait(self.service.snapshot(self.id, self.visitor, 1000))

    @property
    def whole(self):
        with self.service._database.reading() as connection:
            session = sessions.get(connection, self.id)
            parts = {part: list(transfer.records(connection, self.id, kind)) for part, kind in PARTS.items()}
        return SessionExport(
            session.title, session.options, created=session.created, updated=session.updated, **parts
        )

    def _follow(self, frames):
        seen = self.frames = []

        async def follow():
            async for frame in frames:
                seen.append(frame)
            return seen[-1]

        return self.chats.begin(follow())


def words(count, stem="lorem"):
    """About `count` tokens that match nothing but each other."""
    return " ".join([stem] * count)


def text_of(record):
    return "\n".join(message["content"] for message in record.body["messages"])


def is_summary(body):
    return any(
        heading in str(body["messages"][-1]["content"]) for heading in ("Facts about the user", "用户信息")
    )
