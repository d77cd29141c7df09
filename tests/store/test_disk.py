"""The SQLite file on its disk: private, and able to give space back when that disk is really full."""

import shutil
import stat
import subprocess
import sys

import pytest

from tests.support.apps import ROOT, clean_environment
from tests.support.needs import lacking

ON_A_SMALL_DISK = """
import contextlib, pathlib, shutil, sys
from chatbot.errors import DatabaseFullError
from tests.support.chats import Chats, words
from tests.support.standin import StandIn

disk = pathlib.Path(sys.argv[1])
with StandIn() as server, Chats(server) as chats:
    large = chats(database_url=f"sqlite:///{disk}/chat.db", recall_by_meaning=False)
    large.fill([("SECRET", words(1000))] * 1500)
    small = large.other()
    small.send("Keep this")
    large.service._database.scrub()
    with contextlib.suppress(OSError):
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).total))
    try:
        small.send(words(5000))
        sys.exit("the disk is not full")
    except DatabaseFullError:
        assert not chats.wait(small.service.is_healthy())
    large.delete()
    assert chats.wait(small.service.is_healthy())
    assert small.send("And this").error is None
    assert (large.said, small.said[::2]) == ([], ["Keep this", "And this"])
    assert b"SECRET" not in (disk / "chat.db").read_bytes()
"""


def test_the_files_are_private_even_if_they_were_not(chats, tmp_path):
    (tmp_path / "chat.db").touch(0o644)
    chats().send("Hello")
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("chat.db*")}
    assert modes == dict.fromkeys(("chat.db", "chat.db-wal", "chat.db-shm"), 0o600)


@pytest.mark.slow
def test_on_a_full_disk_health_says_so_and_delete_frees_space(tmp_path):
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=48m small "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        lacking("user namespaces, to mount a small disk")
    command = [*mounted, sys.executable, "-c", ON_A_SMALL_DISK, tmp_path]
    done = subprocess.run(command, cwd=ROOT, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
