"""What the server remembers of one browser tab. Ids are recovered from the browser after a restart."""

import asyncio
import time
import uuid
from dataclasses import dataclass, field
from typing import Any, TypeVar

from chatbot.errors import ChatError
from chatbot.locales import Language

T = TypeVar("T")

PANELS = ("usage", "spending", "memory", "history", "settings")  # those that have a tab


@dataclass
class Tab:
    """The value of the page's `gr.State`."""

    session_id: str = ""
    vetted: bool = False  # the id that the browser sent is known to be open to this visitor
    options: dict[str, Any] = field(default_factory=dict)  # the session's, kept in case it is erased
    token: str = ""  # the visitor's
    chosen_language: Language | None = None
    language: Language = "en"
    zone: str = ""  # the browser's minutes ahead of UTC, and its name for its time zone

    panel: str = "usage"
    pages: int = 0  # of earlier turns
    call_pages: int = 1
    details: bool = False
    search: str = ""
    renaming: str = ""  # a session id
    deleting: str = ""
    show_request: bool = False
    editing: int | None = None  # the question that the next message replaces

    notice: ChatError | None = None
    notice_in_panel: bool = False  # beside the control that was refused
    refused: dict[str, ChatError] = field(default_factory=dict)  # typed settings, until they are mended
    done: tuple[str, bool] = ("", True)  # the browser's id for its last action, and whether it was taken
    cleared: str = ""  # the session that Clear has just left
    accepted: str = ""  # changes when a message is stored: only then does the page empty its box
    restore: tuple[str, int] = ("", 0)  # a nonce, and the message whose text the page puts back in its box
    # Only the newest event draws. It starts from the clock, so that it still rises after a restart.
    epoch: int = field(default_factory=lambda: time.time_ns() // 10**6)
    acting: asyncio.Lock = field(default_factory=asyncio.Lock)
    _features: dict[type, Any] = field(default_factory=dict)

    def of(self, kind: type[T]) -> T:
        """What one feature remembers of this tab, as a dataclass of its own."""
        return self._features.setdefault(kind, kind())

    def recover(self, kept: dict[str, Any], preferred: Language) -> None:
        """`kept` is whatever the browser sent."""
        if not self.session_id:
            self.token = as_uuid(kept.get("visitor")) or new_id()
            self.session_id = as_uuid(kept.get("session")) or new_id()
            self.chosen_language = kept["language"] if kept.get("language") in ("en", "zh") else None
            self.editing = (
                editing if type(editing := kept.get("editing")) is int and 0 < editing < 10**9 else None
            )
        self.language = self.chosen_language or preferred
        self.zone = str(kept.get("zone", ""))[:80]

    def kept(self) -> dict[str, str | None]:
        return {"visitor": self.token, "session": self.session_id, "language": self.chosen_language}

    def open(self, session_id: str) -> None:
        self.session_id, self.pages, self.call_pages, self.editing = session_id, 0, 1, None
        self.options, self.refused, self.cleared = {}, {}, ""

    def put_back(self, message_id: int) -> None:
        self.restore = new_id(), message_id


def new_id() -> str:
    return str(uuid.uuid4())


def as_uuid(value: object) -> str | None:
    try:
        return str(uuid.UUID(value)) if isinstance(value, str) else None
    except ValueError:
        return None


def session_id_of(value: object) -> str:
    if session_id := as_uuid(value):
        return session_id
    raise ChatError("service.bad_session_id")
