"""Errors that are safe to show: each is one catalogue sentence, never a provider's or driver's own text."""

from chatbot.locales import Language, say


class ChatError(Exception):
    """A refusal or a failed turn. `str()` gives the English sentence."""

    def __init__(self, key: str, /, **values: object) -> None:
        super().__init__(say(key, "en", **values))
        self.key = key
        self.values = values

    def sentence(self, language: Language) -> str:
        return say(self.key, language, **self.values)


class ModelError(ChatError):
    """A call that failed."""

    def __init__(
        self,
        key: str,
        /,
        *,
        passing: bool = False,
        rejected: bool = True,
        retry_after: float | None = None,
        **values: object,
    ) -> None:
        super().__init__(key, **values)
        self.passing = passing  # worth another try
        self.rejected = rejected  # the server never took the request on, so it costs nothing
        self.retry_after = retry_after  # seconds, when the server named a wait


class StoreError(ChatError):
    """The database is locked, full or out of reach."""


class SetupError(Exception):
    """A fault in the owner's set-up: one line that names the setting."""
