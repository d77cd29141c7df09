"""Where the database is, and how to connect so that no wait is endless."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url

from chatbot.errors import SetupError
from chatbot.settings import Settings

WAIT_SECONDS = 5  # for a lock or a connection
SILENCE_SECONDS = 60  # before a server that has stopped answering is given up
THREADS = 8
SPACE_MOUNT = Path("/data")
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
    "mariadb+pymysql": "mysql+pymysql",
}


def bucket_of(settings: Settings) -> Path | None:
    if settings.bucket is None:
        return SPACE_MOUNT if os.environ.get("SPACE_ID") and os.path.ismount(SPACE_MOUNT) else None
    if not settings.bucket.is_dir():  # creating it would pass a temporary disk off as a bucket
        raise SetupError("CHATBOT_BUCKET: no such folder; mount the bucket there first")
    return settings.bucket


def url_of(settings: Settings, bucket: Path | None) -> URL:
    if settings.database_url is None:
        from platformdirs import user_data_path

        folder = bucket or user_data_path("metered-chat", appauthor=False)
        return URL.create("sqlite", database=str(folder / "chat.db"))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (exc.ArgumentError, ValueError):
        raise SetupError("CHATBOT_DATABASE_URL: not a SQLAlchemy URL, such as sqlite:///chat.db") from None
    if "@" in (url.host or ""):  # or part of the password would be looked up, and logged, as a host
        raise SetupError("CHATBOT_DATABASE_URL: write an @ in the password as %40")
    url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    if url.get_backend_name() not in ("sqlite", "postgresql", "mysql"):
        raise SetupError("CHATBOT_DATABASE_URL: must be a sqlite, postgresql, mysql or mariadb URL")
    return url


def sqlite_engine(url: URL, on_bucket: bool) -> Engine:
    if not url.database or url.database == ":memory:":
        raise SetupError("CHATBOT_DATABASE_URL: name a file, such as sqlite:///chat.db")
    try:
        Path(url.database).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_private(Path(url.database))
    except OSError as error:
        raise SetupError(f"CHATBOT_DATABASE_URL: cannot create its file ({error.strerror})") from None
    engine = create_engine(
        url,
        hide_parameters=True,
        pool_size=1 if on_bucket else THREADS,
        max_overflow=0 if on_bucket else -1,
        pool_use_lifo=True,
        connect_args={"timeout": WAIT_SECONDS, "isolation_level": None},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        if not connection.execute("PRAGMA page_count").fetchone()[0]:
            connection.execute("PRAGMA auto_vacuum=INCREMENTAL")  # so that deleting gives space back
        # A bucket uploads files one by one, so there the database must be a single file.
        connection.execute(f"PRAGMA journal_mode={'DELETE' if on_bucket else 'WAL'}")
        connection.execute(f"PRAGMA synchronous={'FULL' if on_bucket else 'NORMAL'}")
        connection.execute("PRAGMA secure_delete=ON")

    return engine


def impatient_engine(url: URL) -> Engine:
    """For an event loop: it waits for no lock, and leaves checkpoints, which wait for the disk, to others."""
    engine = sqlite_engine(url, on_bucket=False)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        connection.execute("PRAGMA busy_timeout=0")
        connection.execute("PRAGMA wal_autocheckpoint=0")

    return engine


def _make_private(file: Path) -> None:
    """SQLite gives its other files the mode of this one."""
    if not file.exists():
        file.touch(0o600)
    for each in (file, Path(f"{file}-wal"), Path(f"{file}-shm")):
        with suppress(OSError):  # it is not there, or not ours, or the disk has no modes
            each.chmod(0o600)


def set_lock_wait(connection: Connection, seconds: float) -> None:
    """For this transaction. It costs nothing while the wait is the usual one."""
    if (connection.info.get("wait", WAIT_SECONDS), seconds) != (WAIT_SECONDS, WAIT_SECONDS):
        connection.exec_driver_sql(_lock_wait_sql(connection.dialect.name, seconds, "LOCAL"))
        connection.info["wait"] = seconds


def _lock_wait_sql(dialect: str, seconds: float, scope: str) -> str:
    milliseconds, whole = max(1, round(seconds * 1000)), max(1, int(seconds))
    return {
        "sqlite": f"PRAGMA busy_timeout = {milliseconds}",
        "postgresql": f"SET {scope} lock_timeout = {milliseconds}",
        "mysql": f"SET innodb_lock_wait_timeout={whole}, lock_wait_timeout={whole}",
    }[dialect]


def server_engine(url: URL) -> Engine:
    postgres = url.get_backend_name() == "postgresql"
    options: dict[str, Any] = (
        {
            "client_encoding": "utf8",
            "keepalives_idle": WAIT_SECONDS,
            "tcp_user_timeout": SILENCE_SECONDS * 1000,
        }
        if postgres
        else {"charset": "utf8mb4", "read_timeout": SILENCE_SECONDS, "write_timeout": SILENCE_SECONDS}
    )
    try:
        engine = create_engine(
            url,
            hide_parameters=True,
            isolation_level="READ COMMITTED",
            pool_size=THREADS,
            max_overflow=2 * THREADS,
            pool_pre_ping=True,
            connect_args={"connect_timeout": WAIT_SECONDS} | options,
        )
    except (ImportError, exc.NoSuchModuleError):
        extra = "postgres" if postgres else "mysql"
        raise SetupError(f'CHATBOT_DATABASE_URL: its driver is missing; pip install ".[{extra}]"') from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        with connection.cursor() as cursor:
            cursor.execute(_lock_wait_sql(engine.dialect.name, WAIT_SECONDS, "SESSION"))
        connection.commit()

    return engine
