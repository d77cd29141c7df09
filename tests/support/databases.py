"""Real PostgreSQL and MariaDB servers of the tests' own, on loopback, and a fresh database for each test.

Registered as a pytest plugin in pyproject.toml, so that one server of each kind lasts the whole run.
"""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from glob import glob
from importlib.util import find_spec
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, exc, make_url

from tests.support.apps import free_port, until
from tests.support.needs import lacking

PASSWORD = "never-show-this-password"
KINDS = ("sqlite", "postgresql", "mariadb")


def program(name):
    """Debian keeps servers off an ordinary user's PATH."""
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    return shutil.which(name, path=os.pathsep.join(folders)) or lacking(name)


@contextmanager
def connected(url, **options):
    """A connection from outside the app."""
    url = make_url(url)
    driver = {"postgresql": "postgresql+psycopg", "mariadb": "mysql+pymysql"}.get(url.drivername, "sqlite")
    with create_engine(url.set(drivername=driver), poolclass=NullPool, **options).connect() as connection:
        yield connection


def rows(url, query):
    with connected(url, isolation_level="AUTOCOMMIT") as connection:
        result = connection.exec_driver_sql(query)
        return [tuple(row) for row in result] if result.returns_rows else []


class Server:
    def __enter__(self):
        if not find_spec(self.driver):
            lacking(self.driver)
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="metered-chat-"))
        self.process = None
        # Neither server runs as root.
        self._user = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        if self._user:
            shutil.chown(self.folder, "nobody")
        try:
            assert self._spawn(self.installing()).wait() == 0, self._log
            self.start()
            self.add_user()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        self.process = self._spawn(self.serving())
        until(self._answers, 60)

    def stop(self):
        if self.process:
            self.process.send_signal(self.quick_stop)
            self.process.wait(60)

    def new_database(self):
        name = f"chat_{uuid.uuid4().hex}"
        rows(self.admin_url, f"CREATE DATABASE {name}")
        return f"{self.kind}://chat:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    @property
    def _log(self):
        return (self.folder / "log").read_text()

    def _spawn(self, command):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self._user)

    def _answers(self):
        assert self.process.poll() is None, self._log
        try:
            return rows(self.admin_url, "SELECT 1")
        except exc.OperationalError:
            return False


class PostgreSQL(Server):
    kind, driver, quick_stop = "postgresql", "psycopg", signal.SIGINT

    @property
    def admin_url(self):
        return f"postgresql://chat:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def installing(self):
        (self.folder / "password").write_text(PASSWORD)
        login = ["--username=chat", "--pwfile=password", "--auth=password"]
        return [program("initdb"), "data", *login, "--encoding=UTF8", "--no-locale", "--no-sync"]

    def serving(self):
        return [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]

    def add_user(self):
        """`initdb` made it."""


class MariaDB(Server):
    kind, driver, quick_stop = "mariadb", "pymysql", signal.SIGTERM

    @property
    def admin_url(self):
        return f"mariadb://root@localhost/?unix_socket={self.folder}/socket"

    def installing(self):
        plain = ["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"]
        return [program("mariadb-install-db"), *self._options(), *plain]

    def serving(self):
        where = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        return [program("mariadbd"), *self._options(), *where]

    def add_user(self):
        rows(self.admin_url, f"GRANT ALL ON *.* TO chat@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'")

    def _options(self):
        # Its default character set stays latin1, which the app must not depend on.
        quick = ["--innodb-flush-log-at-trx-commit=0", "--innodb-log-file-size=32M"]
        return ["--no-defaults", f"--datadir={self.folder}/data", *quick]


@pytest.fixture(scope="session")
def database_servers():
    """`database_servers("mariadb")` starts that server when first asked."""
    started = {}
    with ExitStack() as stack:

        def server(kind):
            if kind not in started:
                started[kind] = stack.enter_context({"postgresql": PostgreSQL, "mariadb": MariaDB}[kind]())
            return started[kind]

        yield server


@pytest.fixture(params=KINDS)
def database_url(request, database_servers, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'chat.db'}"
    return database_servers(request.param).new_database()


def only(*kinds):
    return pytest.mark.parametrize("database_url", kinds, indirect=True)
