"""Errors that are safe to show: each is one catalogue sentence, never a provider's or driver's own text.

The class says what happened, for code to catch. The key only picks the words.
"""

from chatbot.locales import Language, Notice, say


class ChatError(Exception):
    """A refusal or a failed turn. `str()` gives the English sentence."""

    def __init__(self, key: str, /, **values: object) -> None:
        super().__init__(say(key, "en", **values))
        self.key = key
        self.values = values

    def as_notice(self) -> Notice:
        return [self.key, self.values]

    def sentence(self, language: Language) -> str:
        return say(self.key, language, **self.values)


class BusyError(ChatError):
    """The session has a turn running."""

    def __init__(self) -> None:
        super().__init__("service.busy")


class StaleError(ChatError):
    """The action was chosen on a view of the session that is out of date."""

    def __init__(self) -> None:
        super().__init__("service.stale")


class NotYoursError(ChatError):
    """The session is someone else's."""

    def __init__(self) -> None:
        super().__init__("people.not_yours")


class CannotSeeError(ChatError):
    """The question has an image, and the model takes none."""

    def __init__(self, model: str) -> None:
        super().__init__("files.cannot_see", model=model)


class TooLongError(ChatError):
    """The request does not fit the context window."""


class OverBudgetError(ChatError):
    """A budget or the session's spending cap has too little left."""


class OverCapError(OverBudgetError):
    """The session's own spending cap has too little left."""


class LimitError(ChatError):
    """A limit on requests, running turns or stored bytes was reached."""


class PausedError(LimitError):
    """The owner has paused the app, or this visitor."""


class OverloadError(LimitError):
    """Too much was asked of this process at once. The same request may work shortly."""


class ModelError(ChatError):
    """A call that failed."""

    def __init__(
        self, key: str, /, *, rejected: bool = True, retry_after: float | None = None, **values: object
    ) -> None:
        super().__init__(key, **values)
        self.rejected = rejected  # the server never took the request on, so it costs nothing
        self.retry_after = retry_after  # seconds, when the server named a wait


class RetryableError(ModelError):
    """The same call may work if it is made again."""


class ModerationError(ModelError):
    """The server's content filter blocked the request or the reply."""


class ServerTooLongError(ModelError, TooLongError):
    """The server's window is smaller than the request."""

    window: int | None = None  # when the server named it


class ModelGoneError(ModelError):
    """The server does not have the model, or has it no more."""


class StoreError(ChatError):
    """The database is locked, full or out of reach."""


class DatabaseFullError(StoreError):
    """The database, or its disk, has no space left."""


class ClosingError(StoreError):
    """The app is shutting down."""

    def __init__(self) -> None:
        super().__init__("service.shutting_down")


class SetupError(Exception):
    """A fault in the owner's set-up: one line that names the setting."""
