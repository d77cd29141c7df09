"""The servers that the Connect form has saved. The file holds their keys, so only its owner may read it."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from chatbot.errors import ChatError, SetupError
from chatbot.models.hosted import Endpoint
from chatbot.settings import Settings
from chatbot.store.connections import bucket_of, url_of

FILE_NAME = "servers.json"
_FORM = TypeAdapter(tuple[Endpoint, ...])


class SavedServers:
    """They are kept beside a SQLite database, and otherwise where one would be by default."""

    def __init__(self, settings: Settings) -> None:
        url = url_of(settings, bucket_of(settings))
        if url.get_backend_name() != "sqlite":
            url = url_of(settings.model_copy(update={"database_url": None}), None)
        self.path = Path(url.database or "").with_name(FILE_NAME)

    def read(self) -> tuple[Endpoint, ...]:
        try:
            return _FORM.validate_json(self.path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return ()
        except (OSError, ValidationError):
            raise SetupError(f"{self.path}: cannot be read; delete it and connect again") from None

    def write(self, endpoints: Iterable[Endpoint]) -> None:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, temporary = tempfile.mkstemp(dir=self.path.parent)  # readable by this user alone
            with open(handle, "wb") as file:
                file.write(_FORM.dump_json(tuple(endpoints), indent=2, exclude_defaults=True))
            os.replace(temporary, self.path)
        except OSError:
            raise ChatError("servers.cannot_save") from None
