"""Windows that servers have taught us, by a refusal or by cutting a prompt. They outlast a restart."""

import time
from hashlib import sha256

from chatbot.models.provider import ModelProfile
from chatbot.store import windows
from chatbot.store.database import Database
from chatbot.store.windows import LearnedWindow

# Nothing tells us when such a server is given a larger window, so each is tried again in time.
NAMED_SECONDS = 30 * 86_400
INFERRED_SECONDS = 86_400


class LearnedWindows:
    def __init__(self, database: Database) -> None:
        self._database = database
        with database.reading() as connection:
            self._windows = windows.everything(connection)

    def of(self, profile: ModelProfile) -> int | None:
        """It lapses when the server reports another window than it did then."""
        known = self._windows.get(_key(profile)) if self._windows else None
        holds = known and known.reported == profile.server_window and known.expires > time.time()
        return known.tokens if known and holds else None

    def learn(self, profile: ModelProfile, tokens: int, named: bool) -> None:
        expires = time.time() + (NAMED_SECONDS if named else INFERRED_SECONDS)
        known = self._windows[_key(profile)] = LearnedWindow(tokens, profile.server_window, expires)
        self._database.write_later(windows.put, _key(profile), known)

    async def forget(self) -> None:
        self._windows = {}
        await self._database.write(windows.erase)


def _key(profile: ModelProfile) -> str:
    """A digest, since an address may hold a secret."""
    return sha256(profile.identity.encode(errors="replace")).hexdigest()
