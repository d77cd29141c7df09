"""Connections and transactions. A driver's error never gets past this file."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url

from chatbot.errors import SetupError, StoreError
from chatbot.settings import Settings
from chatbot.store.upgrade import upgrade

log = logging.getLogger(__name__)
T = TypeVar("T")

WAIT_SECONDS = 5
_THREADS = 8
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
    "mariadb+pymysql": "mysql+pymysql",
}


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self._sqlite = url.get_backend_name() == "sqlite"
        on_bucket = settings.bucket is not None and settings.database_url is None
        self._engine = _sqlite_engine(url, on_bucket) if self._sqlite else _server_engine(url)
        # SQLite has one writer. Waiting in line for it beats its own sleep-and-retry.
        self._writer: AbstractContextManager[Any] = threading.Lock() if self._sqlite else nullcontext()
        self._writers = ThreadPoolExecutor(1 if self._sqlite else _THREADS, "store-write")
        self._readers = ThreadPoolExecutor(_THREADS, "store-read")

    def open(self) -> None:
        """Create the tables, or bring them up to date."""
        try:
            with self.writing() as connection:
                upgrade(connection)
        except StoreError as error:
            raise SetupError(f"CHATBOT_DATABASE_URL: {error}") from None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._writer, self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    async def run(self, work: Callable[..., T], *args: Any) -> T:
        """Run blocking work that opens its own transactions."""
        return await asyncio.wrap_future(self._readers.submit(work, *args))

    async def read(self, query: Callable[..., T], *args: Any) -> T:
        return await self.run(_within, self.reading, query, args)

    async def write(self, change: Callable[..., T], *args: Any) -> T:
        return await asyncio.wrap_future(self._writers.submit(_within, self.writing, change, args))

    def write_later(self, change: Callable[..., object], *args: Any) -> None:
        """For figures that can be worked out again: nobody waits, and a failure is only logged."""
        self._writers.submit(_within, self.writing, change, args)

    def scrub(self) -> None:
        """Empty SQLite's write-ahead log, which still holds what was just deleted."""
        if self._sqlite:
            with self._writer, self._transaction(None) as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._writers.shutdown()
        self._readers.shutdown()
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str | None) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                if self._sqlite and begin:
                    connection.exec_driver_sql(begin)
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            # The driver's own error leaves out the statement's values, which are visitors' text.
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            log.warning("Database error: %s", cause)
            raise StoreError(_fault(cause.lower())) from None


def _within(begin: Callable[[], AbstractContextManager[Connection]], work: Callable[..., T], args: Any) -> T:
    with begin() as connection:
        return work(connection, *args)


def _fault(cause: str) -> str:
    if any(sign in cause for sign in ("is full", "no space", "disk full")):
        return "service.database_full"
    if any(sign in cause for sign in ("locked", "lock timeout", "lock wait", "deadlock", "duplicate")):
        return "service.database_busy"
    return "service.database_down"


def _url(settings: Settings) -> URL:
    if settings.database_url is None:
        from platformdirs import user_data_path

        folder = settings.bucket or user_data_path("metered-chat", appauthor=False)
        return URL.create("sqlite", database=str(folder / "chat.db"))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (exc.ArgumentError, ValueError):
        raise SetupError("CHATBOT_DATABASE_URL: not a SQLAlchemy URL, such as sqlite:///chat.db") from None
    url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    if url.get_backend_name() not in ("sqlite", "postgresql", "mysql"):
        raise SetupError("CHATBOT_DATABASE_URL: must be a sqlite, postgresql, mysql or mariadb URL")
    return url


def _sqlite_engine(url: URL, on_bucket: bool) -> Engine:
    if not url.database or url.database == ":memory:":
        raise SetupError("CHATBOT_DATABASE_URL: name a file, such as sqlite:///chat.db")
    try:
        Path(url.database).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"CHATBOT_DATABASE_URL: cannot create its folder ({error.strerror})") from None
    engine = create_engine(
        url,
        hide_parameters=True,
        pool_size=1 if on_bucket else _THREADS,
        max_overflow=0 if on_bucket else -1,
        pool_use_lifo=True,
        connect_args={"timeout": WAIT_SECONDS, "isolation_level": None},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        # A bucket uploads files one by one, so there the database must be a single file.
        connection.execute(f"PRAGMA journal_mode={'DELETE' if on_bucket else 'WAL'}")
        connection.execute(f"PRAGMA synchronous={'FULL' if on_bucket else 'NORMAL'}")
        connection.execute("PRAGMA secure_delete=ON")

    return engine


def _server_engine(url: URL) -> Engine:
    postgres = url.get_backend_name() == "postgresql"
    try:
        engine = create_engine(
            url,
            hide_parameters=True,
            isolation_level="READ COMMITTED",
            pool_size=_THREADS,
            max_overflow=2 * _THREADS,
            pool_pre_ping=True,
            connect_args={"connect_timeout": WAIT_SECONDS} | ({} if postgres else {"charset": "utf8mb4"}),
        )
    except (ImportError, exc.NoSuchModuleError):
        extra = "postgres" if postgres else "mysql"
        raise SetupError(f'CHATBOT_DATABASE_URL: its driver is missing; pip install ".[{extra}]"') from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        with connection.cursor() as cursor:
            if postgres:
                cursor.execute(f"SET lock_timeout = '{WAIT_SECONDS}s'")
            else:
                cursor.execute(
                    f"SET innodb_lock_wait_timeout={WAIT_SECONDS}, lock_wait_timeout={WAIT_SECONDS}"
                )
        connection.commit()

    return engine
