"""Clocks that a test moves, so that no limit runs out, or fails to, by the machine's speed."""

import asyncio
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

from chatbot.models import base

DAY_SECONDS = 86_400


def keep_within_one_day(seconds):
    """Budgets and reports start afresh at midnight UTC, in every process. If that is so near, wait for it."""
    while DAY_SECONDS - time.time() % DAY_SECONDS < seconds:
        time.sleep(1)


class Silences:
    """While `when()` holds, each wait of a call for its server seems to last `seconds`.

    `passed` is their sum. Set the limit under test far above any real wait.
    """

    def __init__(self, monkeypatch, seconds, when):
        self.passed, self._seconds, self._when = 0, seconds, when
        monkeypatch.setattr(base, "asyncio", SimpleNamespace(**vars(asyncio) | {"timeout": self._timeout}))
        monkeypatch.setattr(base, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + self.passed))

    @asynccontextmanager
    async def _timeout(self, allowed):
        async def pass_time():
            while not self._when():  # noqa: ASYNC110
                await asyncio.sleep(0.005)
            self.passed += self._seconds
            if allowed is not None and allowed <= self._seconds and not limit.expired():
                limit.reschedule(0)

        async with asyncio.timeout(allowed) as limit:
            passing = asyncio.create_task(pass_time())
            try:
                yield
            finally:
                passing.cancel()
