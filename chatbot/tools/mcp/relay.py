"""Stands between the app and one command: `relay.py MOST_BYTES NAME COMMAND ARGS...`. It runs as a script.

The SDK alone would read an endless line into the app's memory, and would leave a hung command, or what a
command started, running once the app is gone. The relay sees its input close however the app ends.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, cast

LEAST_LINE_BYTES = 1_000  # what a short line counts as, so that a flood of them ends too
MOST_LOG_LINES = 40
LOG_LINE_BYTES = 500
GRACE_SECONDS = 0.7
FLOOD_LOGGER = "metered-chat/flood"
_FLOOD_NOTICE = (
    b'{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"error","data":"","logger":"%s"}}\n'
    % FLOOD_LOGGER.encode()
)


class Relay:
    """A command may write only so much between two messages from the app."""

    def __init__(self, most_bytes: int, name: str, command: list[str]) -> None:
        self._name = name
        self._most = self._left = most_bytes
        self._log_lines = MOST_LOG_LINES
        self._over = threading.Event()
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        self._input = cast(IO[bytes], self._child.stdin)

    def run(self) -> None:
        logging = threading.Thread(target=self._pass_log, daemon=True)
        logging.start()
        for work in (self._pass_requests, self._pass_answers, self._watch):
            threading.Thread(target=work, daemon=True).start()
        self._over.wait()
        for then in (self._child.terminate, self._child.kill):
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(GRACE_SECONDS)
            then()
        logging.join(0.1)  # its last words say why it died

    def _watch(self) -> None:
        """What it started may keep its output open after it has died."""
        self._child.wait()
        self._over.wait(GRACE_SECONDS)
        self._over.set()

    def _pass_requests(self) -> None:
        with suppress(OSError), self._input:
            for line in sys.stdin.buffer:
                self._left, self._log_lines = self._most, MOST_LOG_LINES
                self._input.write(line)
                self._input.flush()
        self._over.set()

    def _pass_answers(self) -> None:
        with suppress(OSError):
            while line := cast(IO[bytes], self._child.stdout).readline(self._most + 1):
                self._left -= max(len(line), LEAST_LINE_BYTES)
                if self._left < 0:
                    self._say(b"sent too much, and was stopped")
                    sys.stdout.buffer.write(_FLOOD_NOTICE)
                    sys.stdout.buffer.flush()
                    break
                if line.lstrip().startswith(b"{"):
                    sys.stdout.buffer.write(line)
                    sys.stdout.buffer.flush()
                else:  # a banner, or a stray print
                    self._log(line)
        self._over.set()

    def _pass_log(self) -> None:
        while line := cast(IO[bytes], self._child.stderr).readline(LOG_LINE_BYTES):
            self._log(line)

    def _log(self, line: bytes) -> None:
        self._log_lines -= 1
        if self._log_lines >= 0 and line.strip():
            self._say(line[:LOG_LINE_BYTES].rstrip())

    def _say(self, words: bytes) -> None:
        with suppress(OSError):
            os.write(2, b"[%s] %s\n" % (self._name.encode(), words))


def main() -> None:
    most_bytes, name, *command = sys.argv[1:]
    # The SDK gives us a process group of our own. On Windows it gives a job, which ends by itself.
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        # Its input closes when we end, even by a kill, and it then ends the whole group.
        sweeper = ["/bin/sh", "-c", "trap '' TERM; read _; kill -KILL 0"]
        held, _ = os.pipe()
        subprocess.Popen(sweeper, stdin=held, stdout=subprocess.DEVNULL)
    try:
        Relay(int(most_bytes), name, command).run()
    except OSError as error:
        print(f"[{name}] {error.strerror}", file=sys.stderr, flush=True)
    os._exit(0)  # threads are still reading


if __name__ == "__main__":
    main()
