"""Disk space kept beside a SQLite file, since deleting from it needs some too."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

MOST_BYTES = 64 * 2**20
LEAST_FREE_BYTES = 2**20


class SpareSpace:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None

    @property
    def disk_is_full(self) -> bool:
        return shutil.disk_usage(self._folder).free < LEAST_FREE_BYTES

    def take(self) -> None:
        self.release()
        with suppress(OSError):
            size = min(MOST_BYTES, shutil.disk_usage(self._folder).free // 4)
            # It has no name, so it goes with the process, however that ends.
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._file.fileno(), 0, size)
            else:
                self._file.write(bytes(size))

    def release(self) -> None:
        if self._file:
            self._file.close()
