"""Connections and transactions. A driver's error never gets past this file."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, exc

from chatbot.errors import SetupError, StoreError
from chatbot.settings import Settings
from chatbot.store.engines import THREADS, bucket_of, server_engine, sqlite_engine, url_of
from chatbot.store.upgrade import upgrade

log = logging.getLogger(__name__)
T = TypeVar("T")

_ATTEMPTS = 3
_LOG_SECONDS = 60  # between two lines about the same fault


class _Refused(StoreError):
    """`cause` is the driver's own text, for the owner alone."""

    def __init__(self, cause: str) -> None:
        self.cause = cause
        said = cause.lower()
        # Two transactions met, and the loser was rolled back whole.
        self.collided = "deadlock" in said or "duplicate" in said
        if any(sign in said for sign in ("is full", "no space", "disk full")):
            super().__init__("service.database_full")
        elif self.collided or any(sign in said for sign in ("is locked", "lock timeout", "lock wait")):
            super().__init__("service.database_busy")
        else:
            super().__init__("service.database_down")


class Database:
    def __init__(self, settings: Settings) -> None:
        bucket = bucket_of(settings)
        url = url_of(settings, bucket)
        self._sqlite = url.get_backend_name() == "sqlite"
        on_bucket = bucket is not None and Path(url.database or "").resolve().is_relative_to(bucket.resolve())
        self.on_own_disk = self._sqlite and not on_bucket  # which a Space loses when it restarts
        self._engine = sqlite_engine(url, on_bucket) if self._sqlite else server_engine(url)
        self._begin_write = "BEGIN IMMEDIATE" if self._sqlite else None
        self._logged = ("", 0.0)
        # SQLite has one writer. Waiting in line for it beats its own sleep-and-retry.
        self._writer: AbstractContextManager[Any] = threading.Lock() if self._sqlite else nullcontext()
        self._writers = ThreadPoolExecutor(1 if self._sqlite else THREADS, "store-write")
        self._readers = ThreadPoolExecutor(THREADS, "store-read")

    def open(self) -> None:
        """Create the tables, or bring them up to date."""
        try:
            with self._transaction(self._begin_write, quiet=True) as connection:
                upgrade(connection)
        except _Refused as error:
            raise SetupError(f"CHATBOT_DATABASE_URL: cannot open the database ({error.cause})") from None

    def reading(self) -> AbstractContextManager[Connection]:
        """All its queries see one moment, whatever other processes commit meanwhile."""
        return self._transaction(
            "BEGIN" if self._sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._writer, self._transaction(self._begin_write) as connection:
            yield connection

    async def run(self, work: Callable[..., T], *args: Any) -> T:
        """Run blocking work that opens its own transactions."""
        return await asyncio.wrap_future(_submit(self._readers, work, *args))

    async def read(self, query: Callable[..., T], *args: Any) -> T:
        return await self.run(self._read, query, args)

    async def write(self, change: Callable[..., T], *args: Any) -> T:
        return await asyncio.wrap_future(_submit(self._writers, self._write, change, args))

    def write_later(self, change: Callable[..., object], *args: Any) -> None:
        """For figures that can be worked out again: nobody waits, and a failure is only logged."""
        with suppress(StoreError):
            _submit(self._writers, self._write, change, args)

    def scrub(self) -> None:
        """Empty SQLite's write-ahead log, which still holds what was just deleted."""
        if self._sqlite:
            with self._writer, self._transaction(None) as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._readers.shutdown()  # first, since a reading may leave something to write
        self._writers.shutdown()
        self._engine.dispose()

    def _read(self, query: Callable[..., T], args: Any) -> T:
        with self.reading() as connection:
            return query(connection, *args)

    def _write(self, change: Callable[..., T], args: Any, attempts: int = _ATTEMPTS) -> T:
        try:
            with self.writing() as connection:
                return change(connection, *args)
        except _Refused as error:
            if not error.collided or attempts == 1:
                raise
        return self._write(change, args, attempts - 1)

    @contextmanager
    def _transaction(self, begin: str | None, quiet: bool = False) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                if begin:
                    connection.exec_driver_sql(begin)
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            # The driver's own error leaves out the statement's values, which are visitors' text.
            refused = _Refused(str(getattr(error, "orig", error)).partition("\n")[0])
            cause, when = self._logged
            news = refused.cause != cause or time.monotonic() > when + _LOG_SECONDS
            if news and not quiet and not refused.collided:  # a duplicate key would quote a session id
                self._logged = refused.cause, time.monotonic()
                log.warning("Database error: %s", refused.cause)
            raise refused from None


def _submit(threads: ThreadPoolExecutor, work: Callable[..., T], *args: Any) -> Future[T]:
    try:
        return threads.submit(work, *args)
    except RuntimeError:  # closed, while pages are still connected
        raise StoreError("service.shutting_down") from None
