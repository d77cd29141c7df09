"""Refusals go to the log and to the owner's page. Repeats are counted, so a flood writes little."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from chatbot.errors import ChatError, LimitError, OverBudgetError
from chatbot.locales import say_notice
from chatbot.store import refusals
from chatbot.store.database import Database
from chatbot.store.refusals import Refusal

log = logging.getLogger(__name__)

GATHER_SECONDS = 1
MOST_VISITORS = 50  # told apart in that time


class RefusalLog:
    """Belongs to the event loop."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._gathered: dict[tuple[str, str], Refusal] = {}

    def note(self, visitor_id: str, error: ChatError) -> None:
        if not self._gathered:
            asyncio.get_running_loop().call_later(GATHER_SECONDS, self.flush)
        who = visitor_id if len(self._gathered) < MOST_VISITORS else ""
        first = Refusal(time.time(), who, error.as_notice(), 0)
        self._gathered.setdefault((who, error.key), first).times += 1

    @contextmanager
    def noting(self, visitor_id: str) -> Iterator[None]:
        """Only budgets and limits: another error's sentence may quote what was sent."""
        try:
            yield
        except (OverBudgetError, LimitError) as error:
            self.note(visitor_id, error)
            raise

    def flush(self) -> None:
        gathered, self._gathered = list(self._gathered.values()), {}
        for each in gathered:
            who = f"visitor {each.visitor[:8]}" if each.visitor else "a caller"
            times = f" {each.times:,} times" if each.times > 1 else ""
            log.warning("Refused %s%s: %s", who, times, say_notice(each.notice, "en"))
        if gathered:
            self._database.write_later(refusals.add, gathered)
