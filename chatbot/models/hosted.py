"""A server that is reached over HTTP, with what it has said of itself."""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from chatbot.errors import ChatError
from chatbot.models.catalogue import ModelSpec
from chatbot.models.counters import Counters
from chatbot.models.dialect import Dialect
from chatbot.models.discovery import Discovery, Listing
from chatbot.models.local_servers import ENGINES
from chatbot.models.provider import ModelProfile, Pace, Server, Status
from chatbot.models.server_errors import ErrorReporter
from chatbot.settings import Settings
from chatbot.tokens.counter import Counter

if TYPE_CHECKING:
    from chatbot.models.base import StreamingModel
    from chatbot.models.compatible import Client

DASHSCOPE_MODEL = "qwen-plus"
LIST_WAIT_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    key: str = field(default="", repr=False)
    name: str = ""  # "" for the default server
    dialect: str | None = None  # where the address does not tell it
    model: str = ""  # the one to start with
    native: bool = False  # DashScope's own protocol
    asked: bool = True  # False: the owner did not give this address
    missing_key: str = ""  # the variable that should hold its key

    @property
    def shown(self) -> str:
        """The address without the parts that may be secret."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class HostedServer(Server):
    """`listed` holds the owner's names for its models. With none, the server's list gives the default."""

    def __init__(
        self, endpoint: Endpoint, listed: Sequence[str], settings: Settings, counters: Counters, pace: Pace
    ) -> None:
        super().__init__(counters.catalogue, counters)
        self.endpoint = endpoint
        host = self._catalogue.host(endpoint.url)
        self.dashscope = (endpoint.dialect or host.dialect) == "dashscope"
        self.region = (host.region or settings.region) if self.dashscope else None
        self.may_cut = not (host.maker or host.region)  # a model maker's own service refuses instead
        self._suffix = f"@{endpoint.name}" if endpoint.name else ""
        self._listed = tuple(listed)
        self._settings = settings
        self._pace = pace
        self._reporter = ErrorReporter(
            endpoint.key, self._catalogue.current_model if self.dashscope else None
        )
        self._client: Client | None = None
        self._profiles: dict[str, ModelProfile] = {}
        self._own_counters: dict[str, tuple[str, Counter | None]] = {}  # each with its model's version
        self._listing = Listing(endpoint.url)
        self._discovery = None
        # The catalogue knows more of DashScope than its list tells.
        self._sold = self._catalogue.offered(host.region) if host.region else []
        first = endpoint.model or (DASHSCOPE_MODEL if self.dashscope else "")
        beside_default = self.dashscope and not (endpoint.name or settings.model)
        self.default = listed[0] if listed and not beside_default else first and first + self._suffix
        if endpoint.asked and not self.dashscope and not endpoint.missing_key:
            known = bool(host.maker) or host.dialect not in (None, *(engine.name for engine in ENGINES))
            self._discovery = Discovery(
                endpoint.url, endpoint.key, known, self._take_listing, self._take_model
            )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.default, *self._listed]))

    @property
    def listing(self) -> Listing:
        return self._listing

    @property
    def url(self) -> str:
        return self._listing.url

    @property
    def kind(self) -> str:
        return "dashscope" if self.dashscope else self._listing.kind or "openai"

    def is_in_list(self, name: str) -> bool:
        return self._listing.name_of(self._bare(name)) in self._listing.models

    def found(self) -> tuple[str, ...]:
        listing = self._listing
        taken = {listing.name_of(self._bare(name)) for name in self._listed}
        more = (name + self._suffix for name in (*listing.models, *self._sold) if name not in taken)
        return tuple(filter(None, dict.fromkeys([*self.names, *more])))

    def may_have(self, name: str) -> bool:
        # A server that is down must not send its sessions to the default model, which may cost more.
        silent = self._discovery is not None and not self._listing.answered
        retiring = self.region and self._catalogue.spec(name).retires(self.region)  # nor must that day
        return bool(self._suffix or retiring) or silent or self._lists(name)

    def offers(self, name: str) -> bool:
        if not self._lists(name) and (asking := self.refresh()):
            wait([asking], LIST_WAIT_SECONDS)
        return self._lists(name) or bool(self._suffix and not self._listing.models)

    def refresh(self, name: str | None = None, force: bool = False) -> Future[None] | None:
        return self._discovery.refresh(self._bare(name) if name else None, force) if self._discovery else None

    def connect_ahead(self, name: str) -> None:
        if self.endpoint.native or self.endpoint.missing_key:
            return
        if (loading := super().start()).done() and not loading.result():
            self.chat_model(name)  # which makes the client
            if client := self._client:
                client.connect_ahead()

    def start(self) -> Future[ChatError | None]:
        self.refresh()
        return super().start()

    def status(self) -> Status:
        listing = self._listing
        if variable := self.endpoint.missing_key:
            error = ChatError("servers.no_key", server=self.endpoint.name, variable=variable)
            return Status("failed", error=error)
        if self._discovery and not (listing.answered or listing.failure):
            return Status("asking")
        if self.names[0]:
            return self._status
        if listing.failure and listing.failure.untrusted:
            return Status("failed", error=ChatError("models.untrusted"))
        status = listing.failure.status if listing.failure else 200
        keys = {200: "servers.no_models", 401: "models.bad_key", 403: "models.bad_key"}
        return Status("failed", error=ChatError(keys.get(status or 0, "models.unreachable")))

    async def ready(self) -> None:
        if self.endpoint.missing_key and (error := self.status().error):
            raise error
        await super().ready()

    def profile(self, name: str) -> ModelProfile:
        profiles = self._profiles
        if name not in profiles:
            profiles[name] = self._describe(name)
        return profiles[name]

    def counter(self, name: str) -> Counter:
        _, own = self._own_counters.get(self._bare(name), (None, None))
        return own or self._counters.get(name)

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    def _bare(self, name: str) -> str:
        return name.removesuffix(self._suffix)

    def _lists(self, name: str) -> bool:
        bare, models = self._bare(name), self._listing.models
        return name in self.names or bare in self._sold or bare in models or f"{bare}:latest" in models

    def _dialect(self, name: str) -> Dialect:
        kind = self.endpoint.dialect or self._listing.kind
        return self._catalogue.dialect(name, self.endpoint.url, kind)

    def _describe(self, name: str) -> ModelProfile:
        catalogue, listing = self._catalogue, self._listing
        spec, facts, dialect = catalogue.spec(name), listing.facts(self._bare(name)), self._dialect(name)
        price = catalogue.own_price(name, self.region)
        if not (price or facts.own_hardware):
            price = facts.price or catalogue.price(name, self.region, self.url)
        thinking = spec.thinking or (self.dashscope and not spec.known)
        return ModelProfile(
            identity=f"{self.url} {listing.name_of(self._bare(name))}",
            max_input=_chosen(spec, "max_input", facts.window, spec.max_input),
            max_output=_chosen(spec, "max_output", facts.max_output, spec.max_output),
            price=price,
            tools=_chosen(spec, "tools", facts.tools, spec.tools),
            can_think=dialect.switchable and _chosen(spec, "thinking", facts.thinking, thinking),
            vision=bool(_chosen(spec, "vision", facts.vision, spec.vision)),
            free=facts.own_hardware and price is None,
            parallel=facts.parallel,
            bills_after_stop=dialect.bills_after_stop and not facts.own_hardware,
            server_window=facts.window,
            live=facts.live,
            retires=None if facts.own_hardware else spec.retires(self.region),
            dialect=dialect,
        )

    def _take_listing(self) -> None:
        assert self._discovery
        before, listing = self._listing, self._discovery.listing
        if listing.url != before.url:
            self._client = None  # it cannot have been of any use
        default = self._bare(self.default)
        if listing.engine and default and not self._listed:
            default = listing.name_of(default)
            self.default = default + self._suffix
        # Only on someone's own server does another model take the place of one that has gone.
        lost = listing.engine and not self._listed and default not in listing.models
        if listing.models and (lost or not default):
            self.default = min(listing.models, key=lambda name: self._rank(name, listing)) + self._suffix
        self._listing, self._profiles = listing, {}
        if (listing.url, listing.kind) != (before.url, before.kind):
            self._models = {}
        if not listing.engine:
            self._own_counters = {}
        elif listing.engine.counts:  # so that the first draft is exact
            for name in map(self._bare, self.names):
                if listing.facts(name).live and listing.facts(name).window:
                    self._take_model(name)

    def _rank(self, name: str, listing: Listing) -> tuple[bool, bool, Decimal]:
        """For the default: one that is loaded, else the cheapest. Free tiers are too rationed to count."""
        facts = listing.models[name]
        price = None if facts.own_hardware else facts.price or self._catalogue.price(name, None, self.url)
        cost = price.cost(1000, 1000) if price else Decimal(0)
        return not (facts.own_hardware or cost), not facts.live, cost

    def _take_model(self, bare: str) -> None:
        assert self._discovery
        listing = self._listing = self._discovery.listing
        self._profiles = {}
        engine, current = listing.engine, listing.facts(bare).version
        version, counter = self._own_counters.get(bare, (None, None))
        failed = engine and engine.counts and not (counter and counter.exact)
        if engine and (failed or version != current):
            name = bare + self._suffix
            identity = f"{self.profile(name).identity} {current}"
            counter = self._counters.from_server(name, engine, bare, identity, self._dialect(name))
            self._own_counters[bare] = current, counter

    def _build(self, name: str) -> "StreamingModel":
        settings = self._settings
        shared: dict[str, Any] = {
            "model_name": self._bare(name),
            "pace": self._pace,
            "dialect": self._dialect(name),
            "stall_seconds": settings.stall_seconds,
            "stall_is_set": "stall_seconds" in settings.model_fields_set,
            "deadline_seconds": settings.deadline_seconds,
            "reporter": self._reporter,
        }
        if self.endpoint.native:
            from chatbot.models.tongyi import TongyiModel

            key, vision = SecretStr(self.endpoint.key), self.profile(name).vision
            return TongyiModel(base_url=self.url, key=key, vision=vision, **shared)

        from chatbot.models.compatible import Client, CompatibleModel

        client = self._client = self._client or Client(self.url, self.endpoint.key, settings.stall_seconds)
        return CompatibleModel(client=client, **shared)


def _chosen(spec: ModelSpec, name: str, said: Any, otherwise: Any) -> Any:
    """The owner's value for a field, else what the server said."""
    owners = (getattr(entry, name) for entry in spec.own if name in entry.model_fields_set)
    return next(owners, otherwise if said is None else said)
