"""Blocking JSON requests to one server, for all that it will tell without running a model."""

import json
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from chatbot.models.route import Route, is_untrusted
from chatbot.records import JsonObject

if TYPE_CHECKING:
    import requests

CONNECT_SECONDS = 5
MAX_BYTES = 64 << 20


class NoAnswer(Exception):
    """The server gave no JSON. `status` is None when it could not be reached, or took too long."""

    def __init__(self, status: int | None = None, untrusted: bool = False) -> None:
        super().__init__(status)
        self.status = status
        self.untrusted = untrusted  # its certificate was refused


class Probe:
    """The key goes to this address alone: no redirect is followed."""

    def __init__(self, base_url: str, key: str) -> None:
        self.base_url = base_url
        self._key = key
        self._parts = urlsplit(base_url)
        self._base = self._parts.path.rstrip("/")

    def under_v1(self) -> "Probe | None":
        """For an address that was given without its path."""
        return None if self._base else Probe(self._parts._replace(path="/v1").geturl(), self._key)

    def ask(self, path: str, body: JsonObject | None = None, seconds: float = 10, query: str = "") -> Any:
        """A path with a leading slash is one of the server's own, beside /v1. A body makes it a POST."""
        import requests

        own = path.startswith("/")
        full = self._base.removesuffix("/v1") + path if own else f"{self._base}/{path}"
        deadline = time.monotonic() + seconds
        try:
            with self._session.request(
                "GET" if body is None else "POST",
                self._parts._replace(path=full).geturl(),
                params=query,
                data=body and json.dumps(body, ensure_ascii=False).encode(errors="replace"),
                headers=body and {"Content-Type": "application/json"},
                timeout=(CONNECT_SECONDS, seconds),
                allow_redirects=False,
                stream=True,
            ) as response:
                if response.status_code != 200:
                    raise NoAnswer(response.status_code)
                data = bytearray()
                for part in response.iter_content(1 << 16):
                    data += part
                    if len(data) > MAX_BYTES or time.monotonic() > deadline:
                        raise NoAnswer
        except requests.RequestException as error:
            raise NoAnswer(untrusted=is_untrusted(error)) from None
        try:
            return json.loads(data)
        except (ValueError, RecursionError):
            raise NoAnswer(200) from None

    @cached_property
    def _session(self) -> "requests.Session":
        def sign(request: "requests.PreparedRequest") -> "requests.PreparedRequest":
            if self._key:
                request.headers["Authorization"] = f"Bearer {self._key}"
            return request

        session = Route(self.base_url).blocking_session()
        session.auth = sign
        return session
