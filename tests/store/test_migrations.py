"""Migrations build the schema that the queries expect, on every database."""

import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from chatbot.errors import SetupError
from chatbot.settings import load_settings
from chatbot.store import migrations, tables, upgrade
from chatbot.store.database import Database
from tests.support.apps import ROOT
from tests.support.databases import connected, rows

OPEN_ON_CUE = """
import sys
from chatbot.settings import load_settings
from chatbot.store.database import Database
database = Database(load_settings(database_url=sys.argv[1]))
print(flush=True)
sys.stdin.read()
database.open()
"""


def migrate(url):
    database = Database(load_settings(database_url=url))
    try:
        database.open()
    finally:
        database.close()


def test_head_names_the_newest_migration():
    assert ScriptDirectory(str(Path(migrations.__file__).parent)).get_heads() == [upgrade.HEAD]


def test_the_migrated_schema_equals_the_tables(database_url):
    with connected(database_url) as connection:
        upgrade.migrate(connection)
        connection.commit()
    migrate(database_url)
    assert rows(database_url, "SELECT period FROM meters") == [("lock",)]
    with connected(database_url) as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


@pytest.mark.slow
def test_processes_that_start_together_migrate_once(database_url):
    command = [sys.executable, "-c", OPEN_ON_CUE, database_url]
    started = [
        subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)
    ]
    for process in started:
        with process.stdout:
            process.stdout.readline()
    for process in started:
        process.stdin.close()
    assert [process.wait(60) for process in started] == [0, 0, 0]
    assert rows(database_url, "SELECT version_num FROM alembic_version") == [(upgrade.HEAD,)]
    assert rows(database_url, "SELECT period FROM meters") == [("lock",)]


def test_a_new_file_waits_for_a_process_that_is_setting_it_up(tmp_path):
    other = sqlite3.connect(tmp_path / "new.db", isolation_level=None, check_same_thread=False)
    other.executescript("PRAGMA auto_vacuum=INCREMENTAL; BEGIN IMMEDIATE")
    threading.Timer(0.3, other.close).start()
    migrate(url := f"sqlite:///{tmp_path / 'new.db'}")
    assert rows(url, "SELECT version_num FROM alembic_version") == [(upgrade.HEAD,)]


def test_a_newer_database_is_refused_and_left_alone(database_url):
    migrate(database_url)
    rows(database_url, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SetupError, match="CHATBOT_DATABASE_URL: a newer release"):
        migrate(database_url)
    assert rows(database_url, "SELECT version_num FROM alembic_version") == [("9999",)]
