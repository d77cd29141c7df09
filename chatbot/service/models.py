"""Models and their servers: listing, choosing, connecting and checking them."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from itertools import islice

from chatbot.billing.meter import Meter
from chatbot.errors import ChatError
from chatbot.memory.planner import Planner
from chatbot.models.config import ConfigResolver
from chatbot.models.hosted import HostedServer
from chatbot.models.learned_windows import LearnedWindows
from chatbot.models.prices import Price
from chatbot.models.saved_servers import SavedServers
from chatbot.models.servers import Servers
from chatbot.options import SessionOptions
from chatbot.records import JsonObject, Visitor
from chatbot.service.base import UseCases
from chatbot.sessions.connecting import Connector
from chatbot.sessions.options import OptionsEditor
from chatbot.tokens.images import image_tokens
from chatbot.tokens.remote import hurried
from chatbot.turns.diagnosis import Finding, ServerChecks
from chatbot.turns.question import QuestionBuilder

LIST_SECONDS = 3


@dataclass(frozen=True, slots=True)
class ModelChoice:
    name: str
    window: int | None
    price: Price | None
    free: bool
    vision: bool
    retires: date | None

    def as_json(self) -> JsonObject:
        tier = self.price.tiers[0] if self.price else None
        unpriced = 0.0 if self.free else None
        return {
            "name": self.name,
            "window": self.window,
            "input_price": float(tier.input) if tier else unpriced,
            "output_price": float(tier.output) if tier else unpriced,
            "currency": self.price.currency if self.price else None,
        }


@dataclass(frozen=True, slots=True)
class MessageCost:
    tokens: int
    exact: bool
    fits: bool
    unseen: bool  # it has an image, and the model takes none
    cost: Decimal | None  # of the input
    currency: str
    free: bool


class ModelUseCases(UseCases):
    _provider: Servers
    _saved: SavedServers
    _windows: LearnedWindows
    _resolver: ConfigResolver
    _planner: Planner
    _questions: QuestionBuilder
    _meter: Meter
    _options: OptionsEditor

    def models(self) -> list[ModelChoice]:
        """What a session may choose, as far as is known just now. The default comes first."""
        return [self._choice(name) for name in self._resolver.offered()]

    def vision_models(self) -> tuple[str, ...]:
        """What to offer for an image: the owner's models that take one, or else any one that does."""
        servers = self._provider
        listed = tuple(name for name in servers.names if servers.profile(name).vision)
        if listed or self._budget.public:
            return listed
        others = filter(None, [servers.successor(servers.names[0]), *servers.found()])
        return tuple(islice((name for name in others if servers.profile(name).vision), 1))

    async def refresh_models(self, seconds: float = LIST_SECONDS) -> None:
        """Ask the servers again if their lists are old. A slow one is not waited for."""
        if asking := [asyncio.wrap_future(each) for each in self._provider.discover()]:
            await asyncio.wait(asking, timeout=seconds)

    async def choose_model(self, session_id: str, visitor: Visitor, name: str) -> None:
        """A window or a reply limit that this model cannot have goes back to the default."""
        await self._run(self._choose, session_id, visitor, name)

    async def price_on_models(
        self, session_id: str, text: str, replaces: int | None, names: Sequence[str]
    ) -> dict[str, MessageCost]:
        """What the input of this message would cost on each of these models."""
        return await self._planner.run_for_session(self._price, session_id, text, replaces, names)

    def unreachable_servers(self) -> list[str]:
        """By name; "" is the default server."""
        hosted = (each for each in self._provider.all if isinstance(each, HostedServer))
        return [each.endpoint.name for each in hosted if each.listing.failure or each.endpoint.missing_key]

    def connections(self) -> dict[str, str]:
        """The address of each server that was connected on the page, by name. Never its key."""
        servers = self._provider
        return {name: servers.named[name].endpoint.shown for name in servers.saved if self.is_alone()}

    async def connect(self, address: str, key: str, model: str = "") -> str:
        """Try a server, and keep it if it answers. Gives the name of its model."""
        self._require_alone()
        return await self._connector.connect(address, key, model)

    async def disconnect(self, name: str) -> None:
        self._require_alone()
        await self._connector.disconnect(name)

    async def check_servers(self) -> AsyncIterator[Finding]:
        """Try each server with a few tiny calls."""
        checks = self._new_checks()
        for server in self._provider.all:
            async for finding in checks.run(server):
                yield finding
        yield checks.spent()

    async def forget_windows(self) -> None:
        await self._windows.forget()

    @cached_property
    def _connector(self) -> Connector:
        return Connector(self._provider, self._saved, self._new_checks())

    def _new_checks(self) -> ServerChecks:
        return ServerChecks(self._settings, self._provider, self._resolver, self._meter)

    def _require_alone(self) -> None:
        if not self.is_alone():
            raise ChatError("servers.not_alone")

    def _choose(self, session_id: str, visitor: Visitor, name: str) -> None:
        history, config = self._planner.load(session_id)
        if name != config.model or "model" not in self._settings.locked_options:
            excessive = self._resolver.too_large_for(name, SessionOptions(**history.session.options))
            self._options.set(session_id, visitor, {**dict.fromkeys(excessive), "model": name})

    def _choice(self, name: str) -> ModelChoice:
        profile = self._provider.profile(name)
        window = self._resolver.largest_window(profile)
        return ModelChoice(name, window, profile.price, profile.free, profile.vision, profile.retires)

    def _price(
        self, session_id: str, text: str, replaces: int | None, names: Sequence[str]
    ) -> dict[str, MessageCost]:
        """The count is this model's. Another's vocabulary would have to be fetched, and all counted again."""
        with hurried() as hurry:
            request = self._planner.after_window_trim(self._questions.prepare(session_id, text, replaces))
        prompt, config, question = request.prompt, request.config, request.history.question
        options = SessionOptions(**request.history.session.options)
        least = (question.tokens if question else 0) + prompt.parts.get("system", 0)
        images = image_tokens(prompt.input.images)
        text_tokens = prompt.wanted - images * config.vision
        costs = {}
        for name in set(names) & set(self._resolver.offered()):
            profile, own = self._provider.profile(name), name == config.model
            limit = config.limit if own else self._resolver.prompt_limit(profile, options)
            tokens = prompt.tokens if own else min(text_tokens + images * profile.vision, limit)
            cost = profile.price.cost(tokens, 0) if profile.price else None
            currency = profile.price.currency if profile.price else ""
            exact = own and config.exact and not hurry.guessed
            unseen = bool(question and question.images) and not profile.vision
            costs[name] = MessageCost(tokens, exact, least <= limit, unseen, cost, currency, profile.free)
        return costs
