"""Adds a server while the app runs. It is tried before it is saved, and a failure leaves all as it was."""

import asyncio
import ipaddress
import re
from contextlib import suppress
from dataclasses import replace
from typing import get_args
from urllib.parse import urlsplit

from chatbot.errors import ChatError, ModelGoneError
from chatbot.models.hosted import Endpoint, HostedServer
from chatbot.models.listing import MAX_NAME_CHARS
from chatbot.models.saved_servers import SavedServers
from chatbot.models.servers import Servers, dashscope_url
from chatbot.parsing.servers import checked_url, fits_header
from chatbot.settings import Region
from chatbot.turns.diagnosis import ServerChecks

MAX_CHARS = 4_000
MAX_NAME = 30


class Connector:
    def __init__(self, servers: Servers, saved: SavedServers, checks: ServerChecks) -> None:
        self._servers = servers
        self._saved = saved
        self._checks = checks
        self._lock = asyncio.Lock()

    async def connect(self, address: str, key: str, model: str) -> str:
        """`address` is a URL or a DashScope region. Gives the name of the model that answered."""
        url, key, model = _url_of(address.strip()), key.strip(), model.strip()
        if not fits_header(key) or len(key) > MAX_CHARS:
            raise ChatError("servers.bad_key")
        if not model.isprintable() or len(model) > MAX_NAME_CHARS:
            raise ChatError("options.model")
        async with self._lock:
            servers = self._servers
            server = servers.open(Endpoint(url, key, self._name_for(url), model=model))
            if server.dashscope and not key:
                raise ChatError("servers.needs_key")
            name = server.endpoint.name
            try:
                with servers.trying(server):
                    await self._try(server, named=bool(model))
                if not server.dashscope:  # or a later list could move its sessions to a dearer model
                    server.endpoint = replace(server.endpoint, model=server.default.removesuffix(f"@{name}"))
                await self._save(name, server.endpoint)
            except BaseException:
                await server.close()
                raise
            replaced = servers.named.get(name)
            servers.add(server)
            if replaced:
                await replaced.close()
            return server.default

    async def disconnect(self, name: str) -> None:
        async with self._lock:
            if name in self._servers.saved:
                await self._save(name, None)
                await self._servers.remove(name).close()

    async def _try(self, server: HostedServer, named: bool) -> None:
        if not server.default and (asking := server.refresh()):
            await asyncio.wrap_future(asking)
            if not (server.default or server.listing.failure):
                raise ChatError("servers.name_a_model")
        try:
            await self._checks.greet(server)
        except ModelGoneError:
            # The key is good, and the page will offer the successor.
            if named or not self._servers.successor(server.default):
                raise ChatError("servers.no_such_model", model=server.default) from None

    async def _save(self, name: str, endpoint: Endpoint | None) -> None:
        servers = self._servers
        others = [servers.named[each].endpoint for each in servers.saved if each != name]
        await asyncio.to_thread(self._saved.write, [*others, *filter(None, [endpoint])])

    def _name_for(self, url: str) -> str:
        """The same address keeps its name, so that a new key replaces the old one."""
        servers = self._servers
        for name in servers.saved:
            if servers.named[name].endpoint.url == url:
                return name
        stem = _stem_of(url)
        names = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(servers.named) + 2))
        return next(name for name in names if name not in servers.named)


def _url_of(address: str) -> str:
    for region in get_args(Region):
        if address == region:
            return dashscope_url(region)
    with suppress(ValueError):
        parts = urlsplit(checked_url(address))
        if address.isprintable() and " " not in address and len(address) <= MAX_CHARS:
            if parts.username or parts.password:
                raise ChatError("servers.key_in_address")
            path = parts.path.rstrip("/").removesuffix("/chat/completions")
            return parts._replace(path=path, fragment="").geturl()
    raise ChatError("servers.bad_address")


def _stem_of(url: str) -> str:
    """`deepseek` for api.deepseek.com, and `local` for this computer or an IP address."""
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        ipaddress.ip_address(host)
        return "local"
    if host == "localhost":
        return "local"
    label = "dashscope" if host.endswith(".aliyuncs.com") else host.split(".")[-2:][0]
    return re.sub(r"[^\w-]", "", label)[:MAX_NAME] or "server"
