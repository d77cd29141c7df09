"""The names that a private app answers to. Any web page can point a name of its own at this machine."""

import ipaddress
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from chatbot.errors import ChatError, SetupError

DEFAULT_PORT = 7860
MAX_ADDRESS_CHARS = 500

_LOCAL = re.compile(r"([\w.-]+\.)?localhost|127(\.\d+){3}|\[::1\]|0\.0\.0\.0")
_PROXY_HEADERS = ("x-forwarded-for", "x-forwarded-host", "x-real-ip", "forwarded")


@dataclass(frozen=True, slots=True)
class Hosts:
    public: bool  # by the owner's choice, never by what a request says
    named: frozenset[str]
    networked: bool  # it listens on more than loopback

    @classmethod
    def of(cls, public: bool, named: Iterable[str], networked: bool) -> "Hosts":
        return cls(public, frozenset(map(_name, named)), networked)

    def stranger(self, headers: Mapping[str, str]) -> str | None:
        """The name for which a request is refused: the one that it asks for, or that of its page."""
        if self.public:
            return None
        host = _name(headers.get("host", "localhost"))
        # An address in numbers cannot be pointed elsewhere.
        if not (self._known(host) or (self.networked and _is_numeric(host))):
            return host
        origin = _name(headers.get("origin", host))
        return None if origin == host or self._known(origin) else origin

    def _known(self, name: str) -> bool:
        return name in self.named or bool(_LOCAL.fullmatch(name))


def came_from_outside(headers: Mapping[str, str]) -> bool:
    proxied = any(name in headers for name in _PROXY_HEADERS)
    return proxied or not _LOCAL.fullmatch(_name(headers.get("host", "localhost")))


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host.strip("[]")).is_loopback if _is_numeric(host) else host == "localhost"


def configured_port() -> int:
    port = os.environ.get("GRADIO_SERVER_PORT") or str(DEFAULT_PORT)
    if not port.isdigit() or not 0 < int(port) < 65536:
        raise SetupError("GRADIO_SERVER_PORT: must be a number from 1 to 65535")
    return int(port)


def host_in(address: str) -> str:
    """Of the app's address, from which links are made."""
    if not re.fullmatch(r"https?://[^\s/#?]+[^\s#?]*", address) or len(address) > MAX_ADDRESS_CHARS:
        raise ChatError("door.bad_address")
    return _name(address)


def _name(text: str) -> str:
    """Without a scheme, port or path."""
    return re.sub(r":\d+$", "", text.strip().lower().rpartition("://")[2].partition("/")[0])


def _is_numeric(host: str) -> bool:
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return False
    return True
