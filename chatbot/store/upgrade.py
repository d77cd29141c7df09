"""Brings a database to the newest revision, one process at a time.

Alembic is slow to import and stays in memory, so it is loaded only when there is something to migrate.
"""

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, insert, inspect, select, text

from chatbot.errors import SetupError
from chatbot.store import tables

HEAD = "0002"
_LOCK = 0x6D657465
_STAMP = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


def upgrade(connection: Connection) -> None:
    if _revision(connection) == HEAD:
        return
    # Replicas may start together. SQLite's write lock is held already.
    if connection.dialect.name == "postgresql":
        connection.execute(text("SET LOCAL lock_timeout = 0"))
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_LOCK})"))
    elif connection.dialect.name == "mysql":
        connection.execute(text(f"SELECT GET_LOCK('{_LOCK}', 600)"))
    try:
        (migrate if _revision(connection) else _create)(connection)
    finally:
        if connection.dialect.name == "mysql":
            connection.commit()
            connection.connection.cursor().execute(f"SELECT RELEASE_LOCK('{_LOCK}')")


def migrate(connection: Connection, revision: str = "head") -> None:
    from alembic import command, config, util

    setup = config.Config(attributes={"connection": connection})
    setup.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        command.upgrade(setup, revision)
    except util.CommandError:
        raise SetupError("CHATBOT_DATABASE_URL: a newer release or another app wrote this database") from None


def _revision(connection: Connection) -> str | None:
    return connection.scalar(select(_STAMP)) if inspect(connection).has_table(_STAMP.name) else None


def _create(connection: Connection) -> None:
    if taken := set(inspect(connection).get_table_names()) & set(tables.metadata.tables):
        raise SetupError(f"CHATBOT_DATABASE_URL: this database has another app's table, {min(taken)}")
    tables.metadata.create_all(connection)
    _STAMP.create(connection, checkfirst=True)
    connection.execute(insert(tables.quotas).values(period="lock", scope="", amount=0))
    connection.execute(insert(_STAMP).values(version_num=HEAD))
