"""How a model's server is reached. Calls and discovery must agree on it, or only one of them would work."""

import ssl
from functools import cached_property
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi

if TYPE_CHECKING:
    import requests

LOOPBACK = ("localhost", "127.0.0.1", "::1")
LOCAL_DOMAINS = (".local", ".localhost", ".lan", ".internal", ".home.arpa")


class Route:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._scheme, self._host = parts.scheme, parts.hostname or ""

    @property
    def is_local(self) -> bool:
        try:
            return not ip_address(self._host).is_global
        except ValueError:
            return "." not in self._host or self._host.endswith(LOCAL_DOMAINS)

    @cached_property
    def proxy(self) -> str | None:
        """Read here, since a client's own `trust_env` would also send credentials from .netrc."""
        if self._host in LOOPBACK or proxy_bypass(self._host):
            return None
        proxy = getproxies().get(self._scheme)
        return f"http://{proxy}" if proxy and "://" not in proxy else proxy

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        """It trusts the system's authorities, or those in SSL_CERT_FILE."""
        if self._scheme != "https":
            return None
        context = ssl.create_default_context()
        context.load_verify_locations(certifi.where())  # Python on macOS may have no roots of its own
        return context

    def blocking_session(self) -> "requests.Session":
        import requests

        session = requests.Session()
        session.trust_env = False
        session.proxies = {self._scheme: self.proxy} if self.proxy else {}
        if tls := self.tls:

            class Adapter(requests.adapters.HTTPAdapter):
                def build_connection_pool_key_attributes(self, *given: Any, **named: Any) -> Any:
                    host, pool = super().build_connection_pool_key_attributes(*given, **named)
                    return host, pool | {"ssl_context": tls}

                def proxy_manager_for(self, proxy: str, **named: Any) -> Any:
                    secured = {"proxy_ssl_context": tls} if proxy.startswith("https:") else {}
                    return super().proxy_manager_for(proxy, **named | secured)

            session.mount("https://", Adapter())
        return session


def is_untrusted(error: BaseException | None) -> bool:
    """Whether a certificate was refused, under however many layers of a client's own errors."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
