"""Connections and transactions. A driver's error never gets past this file."""

import asyncio
import logging
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, exc

from chatbot.errors import ClosingError, DatabaseFullError, SetupError, StoreError
from chatbot.settings import Settings
from chatbot.store import connections, sessions
from chatbot.store.connections import THREADS, bucket_of, server_engine, sqlite_engine, url_of
from chatbot.store.spare_space import SpareSpace
from chatbot.store.upgrade import upgrade

log = logging.getLogger(__name__)
T = TypeVar("T")

_ATTEMPTS = 3
_LOG_SECONDS = 60  # between two lines about the same fault


class _Refused(StoreError):
    cause = ""  # the driver's own text, for the owner alone


class _Locked(_Refused):
    pass


class _Collided(_Refused):
    """Two transactions met, and the loser was rolled back whole."""


class _Full(_Refused, DatabaseFullError):
    pass


_REFUSALS = (
    (_Full, "service.database_full", "is full|no space|disk full"),
    (_Collided, "service.database_busy", "deadlock|duplicate"),
    (_Locked, "service.database_busy", "is locked|lock timeout|lock wait"),
    (_Refused, "service.database_down", ""),
)


def _refusal(cause: str) -> _Refused:
    refused = next(kind(key) for kind, key, signs in _REFUSALS if re.search(signs, cause.lower()))
    refused.cause = cause
    return refused


class Database:
    def __init__(self, settings: Settings) -> None:
        bucket = bucket_of(settings)
        url = url_of(settings, bucket)
        self._sqlite = url.get_backend_name() == "sqlite"
        on_bucket = bucket is not None and Path(url.database or "").resolve().is_relative_to(bucket.resolve())
        self.on_own_disk = self._sqlite and not on_bucket  # which a Space loses when it restarts
        self._engine = sqlite_engine(url, on_bucket) if self._sqlite else server_engine(url)
        self._impatient = connections.impatient_engine(url) if self.on_own_disk else None
        self._closed = False
        self._begin_write = "BEGIN IMMEDIATE" if self._sqlite else None
        self._logged = ("", 0.0)
        # SQLite has one writer. Waiting in line for it beats its own sleep-and-retry.
        self._writer = threading.Lock() if self._sqlite else None
        self._locked_out = False  # the last write was refused for someone else's lock
        self._health: asyncio.Future[bool] | None = None
        self._spare = SpareSpace(Path(url.database or "").parent) if self.on_own_disk else None
        self._writers = ThreadPoolExecutor(1 if self._sqlite else THREADS, "store-write")
        self._readers = ThreadPoolExecutor(THREADS, "store-read")

    def open(self) -> None:
        """Create the tables, or bring them up to date."""
        deadline = time.monotonic() + connections.WAIT_SECONDS
        while True:
            try:
                with self._transaction(self._begin_write, quiet=True) as connection:
                    upgrade(connection)
                break
            except _Refused as error:
                if not isinstance(error, _Locked) or time.monotonic() > deadline:
                    raise SetupError(
                        f"CHATBOT_DATABASE_URL: cannot open the database ({error.cause})"
                    ) from None
            time.sleep(0.02)  # SQLite does not wait for its lock when it sets a new file's journal mode
        if self._spare:
            self._spare.take()

    def reading(self) -> AbstractContextManager[Connection]:
        """All its queries see one moment, whatever other processes commit meanwhile."""
        return self._transaction(
            "BEGIN" if self._sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )

    @contextmanager
    def writing(self, asked: float | None = None) -> Iterator[Connection]:
        """While something else has the database locked, time spent in our own line counts as waiting."""
        deadline = (asked or time.monotonic()) + connections.WAIT_SECONDS
        while self._writer and not self._writer.acquire(timeout=0.1):
            self._lock_wait(deadline)
        try:
            with self._transaction(self._begin_write, self._lock_wait(deadline)) as connection:
                yield connection
            self._locked_out = False
        except _Locked:
            self._locked_out = True
            raise
        finally:
            if self._writer:
                self._writer.release()

    @contextmanager
    def spare_space(self) -> Iterator[None]:
        """Lends the disk space that is kept for deleting."""
        if self._spare:
            self._spare.release()
        try:
            yield
        finally:
            if self._spare:
                self._spare.take()

    async def is_healthy(self) -> bool:
        """Whether a message could be stored now. Callers share one attempt, since anyone may ask."""

        async def attempt() -> bool:
            with suppress(StoreError):
                await self.write(sessions.try_writing)
                return not (self._spare and self._spare.disk_is_full)
            return False

        if self._health is None or self._health.done():
            self._health = asyncio.ensure_future(attempt())
        return await asyncio.shield(self._health)

    async def run(self, work: Callable[..., T], *args: Any) -> T:
        """Run blocking work that opens its own transactions."""
        return await asyncio.wrap_future(_submit(self._readers, work, *args))

    async def read(self, query: Callable[..., T], *args: Any) -> T:
        return await self.run(self._read, query, args)

    async def write(self, change: Callable[..., T], *args: Any) -> T:
        return await asyncio.wrap_future(_submit(self._writers, self._write, change, args, time.monotonic()))

    async def run_briefly(self, work: Callable[..., T], *args: Any) -> T:
        """For a few small reads. From a local file they take less time than going to a thread and back."""
        return work(*args) if await self._may_stay() else await self.run(work, *args)

    async def read_briefly(self, query: Callable[..., T], *args: Any) -> T:
        return await self.run_briefly(self._read, query, args)

    async def write_briefly(self, change: Callable[..., T], *args: Any) -> T:
        """Likewise for a few small changes, unless they would have to wait for another writer."""
        if await self._may_stay() and self._writer and self._writer.acquire(blocking=False):
            try:
                with suppress(_Refused):  # the thread then waits, or meets the same fault and logs it
                    with self._transaction(
                        self._begin_write, quiet=True, engine=self._impatient
                    ) as connection:
                        result = change(connection, *args)
                    self._locked_out = False
                    return result
            finally:
                self._writer.release()
        return await self.write(change, *args)

    def write_later(self, change: Callable[..., object], *args: Any) -> None:
        """For figures that can be worked out again: nobody waits, and a failure is only logged."""
        with suppress(StoreError):
            _submit(self._writers, self._write, change, args, time.monotonic())

    def scrub(self) -> None:
        """Give freed pages back to the disk, and empty SQLite's log, which still holds what was deleted."""
        if self._writer:
            with self._writer, self._transaction(None) as connection:
                # Only a script runs the vacuum to its end. The first checkpoint makes room for it.
                with suppress(sqlite3.OperationalError):
                    driver: Any = connection.connection.driver_connection
                    driver.executescript("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA incremental_vacuum")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._closed = True
        self._readers.shutdown()  # first, since a reading may leave something to write
        self._writers.shutdown()
        for engine in filter(None, (self._impatient, self._engine)):
            engine.dispose()
        if self._spare:
            self._spare.release()

    async def _may_stay(self) -> bool:
        """On the event loop, which first serves whatever else is waiting."""
        await asyncio.sleep(0)
        return self.on_own_disk and not self._closed

    def _read(self, query: Callable[..., T], args: Any) -> T:
        with self.reading() as connection:
            return query(connection, *args)

    def _write(self, change: Callable[..., T], args: Any, asked: float) -> T:
        for _ in range(_ATTEMPTS - 1):
            with suppress(_Collided), self.writing(asked) as connection:
                return change(connection, *args)
        with self.writing(asked) as connection:
            return change(connection, *args)

    def _lock_wait(self, deadline: float) -> float:
        if not self._locked_out:
            return connections.WAIT_SECONDS
        if (left := deadline - time.monotonic()) <= 0:
            raise _Locked("service.database_busy")
        return left

    @contextmanager
    def _transaction(
        self, begin: str | None, wait: float | None = None, quiet: bool = False, engine: Engine | None = None
    ) -> Iterator[Connection]:
        try:
            with (engine or self._engine).begin() as connection:
                connections.set_lock_wait(connection, wait or connections.WAIT_SECONDS)
                if begin:
                    connection.exec_driver_sql(begin)
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            # The driver's own error leaves out the statement's values, which are visitors' text.
            refused = _refusal(str(getattr(error, "orig", error)).partition("\n")[0])
            cause, when = self._logged
            news = refused.cause != cause or time.monotonic() > when + _LOG_SECONDS
            if news and not quiet and not isinstance(refused, _Collided):  # that would quote a session id
                self._logged = refused.cause, time.monotonic()
                log.warning("Database error: %s", refused.cause)
            raise refused from None


def _submit(threads: ThreadPoolExecutor, work: Callable[..., T], *args: Any) -> Future[T]:
    try:
        return threads.submit(work, *args)
    except RuntimeError:  # closed, while pages are still connected
        raise ClosingError() from None
