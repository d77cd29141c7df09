"""Brings a database to the newest revision, one process at a time."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from chatbot.errors import SetupError

HEAD = "0001"
_LOCK = 0x6D657465


def upgrade(connection: Connection) -> None:
    # Alembic takes a noticeable time to import, so it stays out of an ordinary start.
    stamped = inspect(connection).has_table("alembic_version")
    if stamped and connection.scalar(text("SELECT version_num FROM alembic_version")) == HEAD:
        return
    from alembic import command, config, util

    # Replicas may start together. SQLite's write lock is held already.
    if connection.dialect.name == "postgresql":
        connection.execute(text("SET LOCAL lock_timeout = 0"))
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_LOCK})"))
    elif connection.dialect.name == "mysql":
        connection.execute(text(f"SELECT GET_LOCK('{_LOCK}', 600)"))
    setup = config.Config(attributes={"connection": connection})
    setup.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        command.upgrade(setup, "head")
    except util.CommandError:
        raise SetupError("CHATBOT_DATABASE_URL: a newer release or another app wrote this database") from None
    finally:
        if connection.dialect.name == "mysql":
            connection.commit()
            connection.connection.cursor().execute(f"SELECT RELEASE_LOCK('{_LOCK}')")
