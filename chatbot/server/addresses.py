"""A caller's address, as far as it can be trusted."""

import ipaddress
import logging
from dataclasses import dataclass

log = logging.getLogger(__name__)

_INSIDE = [
    ipaddress.ip_network(each)
    for each in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
]


@dataclass
class Proxies:
    hops: int = 0  # trusted proxies, each of which adds to X-Forwarded-For
    platform: bool = False  # a Space or a share link, whose own relays have private addresses
    warned: bool = False

    def address(self, peer: str, forwarded: list[str]) -> str:
        """Empty when only a proxy's address is known: visitors would otherwise share its budget."""
        entries = [entry.strip() for header in forwarded for entry in header.split(",")]
        if not self.hops:
            if entries and not self.warned:
                self.warned = True
                log.warning("Ignoring X-Forwarded-For; behind a proxy, set CHATBOT_PROXY_HOPS.")
            return _network(peer, False)
        candidates = entries[: len(entries) - self.hops + 1] if len(entries) >= self.hops else []
        networks = (_network(entry, self.platform) for entry in reversed(candidates))
        return next(filter(None, networks), "") if self.platform else next(networks, "")


def _network(text: str, outside_only: bool) -> str:
    # Some proxies add the port.
    host = text
    if text.startswith("["):
        host = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        host = text.partition(":")[0]
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return ""
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address
    if outside_only and (address.is_loopback or any(address in inside for inside in _INSIDE)):
        return ""
    if address.version == 6:  # one subscriber has a whole /64
        return str(ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address)
