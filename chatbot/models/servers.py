"""Every server that the owner has set up, behind one provider. A model's name says which server has it."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager
from datetime import date
from typing import TYPE_CHECKING

from chatbot.errors import SetupError
from chatbot.models.built_in import BuiltInServer
from chatbot.models.catalogue_file import ServerEntry
from chatbot.models.counters import Counters
from chatbot.models.hosted import Endpoint, HostedServer
from chatbot.models.notice import WARNING_DAYS, ModelNotice
from chatbot.models.provider import LangChainProvider, ModelProfile, Pace, Provider, Server, Status
from chatbot.parsing.env_file import env_file_values
from chatbot.parsing.servers import fits_header
from chatbot.settings import Region, Settings
from chatbot.tokens.counter import Counter

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

HOSTS: dict[Region, str] = {
    "beijing": "dashscope.aliyuncs.com",
    "singapore": "dashscope-intl.aliyuncs.com",
    "virginia": "dashscope-us.aliyuncs.com",
}
OPENAI_URL = "https://api.openai.com/v1"


class Servers(Provider):
    """`saved` are those from the Connect form. The last of them is the default if no setting gives one."""

    def __init__(
        self,
        settings: Settings,
        counters: Counters,
        pace: Pace,
        given: "BaseChatModel | None" = None,
        saved: tuple[Endpoint, ...] = (),
    ) -> None:
        self._settings = settings
        self._counters = counters
        self._catalogue = catalogue = counters.catalogue
        self._pace = pace
        self._given = given is not None
        self._gone: set[str] = set()
        self.named: dict[str, HostedServer] = {}
        self.saved: tuple[str, ...] = ()
        self._listed = () if given else tuple(dict.fromkeys(filter(None, [settings.model, *settings.models])))
        if given is None:
            for name, entry in catalogue.servers.items():
                self.named[name] = self.open(_endpoint_of(name, entry))
            for endpoint in saved:
                if endpoint.name not in self.named:
                    self.add(self.open(endpoint))
        self.main = (
            self._open_main()
            if given is None
            else LangChainProvider(given, counters, settings.deadline_seconds)
        )

    @property
    def names(self) -> tuple[str, ...]:
        if self._listed and self._settings.model:
            # The built-in model is shown by another name than its folder's.
            own = self.main.built_in and self.server_of(self._listed[0]) is self.main
            return (*self.main.names, *self._listed[1:]) if own else self._listed
        server = self._default_server
        default = server.default if isinstance(server, HostedServer) else server.names[0]
        return tuple(dict.fromkeys([default, *self._listed]))

    @property
    def free(self) -> bool:
        """The built-in model is all that the owner has listed."""
        return self._default_server.built_in and len(self.names) == 1

    @property
    def all(self) -> list[Server]:
        """Those in use, the default's first."""
        servers = [
            self._default_server,
            *([self.main] if self.main.found() or not self.main.built_in else []),
        ]
        return list(dict.fromkeys([*servers, *self.named.values()]))

    def server_of(self, name: str) -> Server:
        model, _, server = name.rpartition("@")
        return (model and self.named.get(server)) or (self.main if name else self._default_server)

    def found(self) -> tuple[str, ...]:
        """Every model that is known to be there, the owner's first."""
        lists = sorted((server.found() for server in self.all), key=len)  # so that a long one buries no other
        more = (name for listed in lists for name in listed)
        return tuple(filter(None, dict.fromkeys([*self.names, *more])))

    def may_have(self, name: str) -> bool:
        return self.server_of(name).may_have(name) or self._succeeds(name)

    def offers(self, name: str) -> bool:
        return self.server_of(name).offers(name) or self._succeeds(name)

    def successor(self, name: str) -> str | None:
        """What to offer in place of a model that the owner did not name."""
        following = None if name in self._listed else self._catalogue.spec(name).successor
        server = self.server_of(name)
        if not (following and isinstance(server, HostedServer) and server.dashscope):
            return None
        return f"{following}@{server.endpoint.name}" if server.endpoint.name else following

    def notice(self, name: str) -> ModelNotice | None:
        """For a model that has gone, or soon will."""
        retires, gone = self.profile(name).retires, name in self._gone
        if not (gone or (retires and (retires - date.today()).days <= WARNING_DAYS)):
            return None
        successor = self.successor(name)
        return ModelNotice(gone, retires, successor, self.profile(successor).price if successor else None)

    def note_gone(self, name: str, gone: bool) -> None:
        """Only DashScope's word is taken: elsewhere the same answer may mean a wrong address."""
        server = self.server_of(name)
        if gone != (name in self._gone) and isinstance(server, HostedServer) and server.dashscope:
            self._gone = self._gone ^ {name}  # a new set, since other threads read it

    def profile(self, name: str) -> ModelProfile:
        return self.server_of(name).profile(name)

    def counter(self, name: str) -> Counter:
        return self.server_of(name).counter(name)

    def chat_model(self, name: str) -> "BaseChatModel":
        return self.server_of(name).chat_model(name)

    def slot(self, name: str, on_place: Callable[[int], None]) -> AbstractAsyncContextManager[None]:
        return self.server_of(name).slot(name, on_place)

    def status(self) -> Status:
        """The default server's."""
        return self._default_server.status()

    def discover(self) -> list[Future[None]]:
        """Have each server asked about itself, unless it just was. It returns at once."""
        return [asking for server in self.all if (asking := server.refresh())]

    def load(self) -> None:
        """Load what the first turn would otherwise wait for. Blocks."""
        self.discover()
        self.counter(self.names[0])
        self._default_server.start().result()

    def open(self, endpoint: Endpoint) -> HostedServer:
        """A named server, not yet among these."""
        self._catalogue.servers.setdefault(endpoint.name, ServerEntry(base_url=endpoint.url))
        listed = [name for name in self._listed if name.endswith(f"@{endpoint.name}")]
        return HostedServer(endpoint, listed, self._settings, self._counters, self._pace)

    @contextmanager
    def trying(self, server: HostedServer) -> Iterator[None]:
        """Calls reach it meanwhile."""
        before = self.named
        self.named = before | {server.endpoint.name: server}
        try:
            yield
        finally:
            self.named = before

    def add(self, server: HostedServer) -> None:
        name = server.endpoint.name
        self.named = self.named | {name: server}
        self.saved = (*(each for each in self.saved if each != name), name)

    def remove(self, name: str) -> HostedServer:
        self.saved = tuple(each for each in self.saved if each != name)
        server, self.named = self.named[name], {key: each for key, each in self.named.items() if key != name}
        return server

    async def close(self) -> None:
        for server in (self.main, *self.named.values()):
            await server.close()

    @property
    def _default_server(self) -> Server:
        settings = self._settings
        if settings.model and not self._given:
            return self.server_of(settings.model)
        by_default = self.main.built_in and "provider" not in settings.model_fields_set
        return self.named[self.saved[-1]] if by_default and self.saved else self.main

    def _succeeds(self, name: str) -> bool:
        """It is on offer in place of its server's default, though no list may have it."""
        server = self.server_of(name)
        return isinstance(server, HostedServer) and name == self.successor(server.default)

    def _open_main(self) -> Server:
        settings = self._settings
        own = [name for name in self._listed if name.rpartition("@")[2] not in self.named or "@" not in name]
        if settings.provider != "local":
            return HostedServer(_main_endpoint(settings), own, settings, self._counters, self._pace)
        for name in own:
            setting = "CHATBOT_MODEL" if name == settings.model else "CHATBOT_MODELS"
            if "@" in name and not os.path.isdir(name):
                raise SetupError(f"{setting}: the catalogue has no [servers.{name.rpartition('@')[2]}]")
            if name != settings.model:
                raise SetupError("CHATBOT_MODELS: the built-in engine runs one model; use CHATBOT_MODEL")
        return BuiltInServer(own[0] if own else None, settings, self._counters, self._pace)


def dashscope_url(region: Region, native: bool = False) -> str:
    return f"https://{HOSTS[region]}/{'api/v1' if native else 'compatible-mode/v1'}"


def _main_endpoint(settings: Settings) -> Endpoint:
    dashscope, native = settings.provider != "openai", settings.provider == "tongyi"
    key = (dashscope and settings.dashscope_api_key) or settings.api_key
    return Endpoint(
        settings.base_url or (dashscope_url(settings.region, native) if dashscope else OPENAI_URL),
        key.get_secret_value().strip() if key else "",
        dialect="dashscope" if dashscope else None,
        native=native,
        asked=bool(settings.base_url),
    )


def _endpoint_of(name: str, entry: ServerEntry) -> Endpoint:
    variable = entry.key_env or ""
    key = variable and (os.environ.get(variable) or env_file_values().get(variable))
    key = (key or "").strip()
    if not fits_header(key):
        raise SetupError(f"{variable}: holds a character that no key has; copy it again")
    return Endpoint(entry.base_url, key, name, entry.dialect, missing_key="" if key else variable)
