"""The use cases that concern models and their servers. `Service` takes them on as its own."""

import asyncio
from dataclasses import dataclass
from datetime import date

from chatbot.billing.meter import Meter
from chatbot.memory.planner import Planner
from chatbot.models.config import ConfigResolver
from chatbot.models.prices import Price
from chatbot.models.saved import SavedServers
from chatbot.models.servers import Servers
from chatbot.models.windows import LearnedWindows
from chatbot.records import JsonObject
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
class ModelParts:
    servers: Servers
    saved: SavedServers
    windows: LearnedWindows
    resolver: ConfigResolver
    planner: Planner
    questions: QuestionBuilder
    meter: Meter


class Models:
    _models: ModelParts

    def models(self) -> list[ModelChoice]:
        """What a session may choose, as far as is known just now. The default comes first."""
        return [self._choice(name) for name in self._models.resolver.offered()]

    async def refresh_models(self) -> None:
        """Ask the servers again if their lists are old. A slow one is not waited for."""
        if asking := [asyncio.wrap_future(each) for each in self._models.servers.discover()]:
            await asyncio.wait(asking, timeout=LIST_SECONDS)

    def _choice(self, name: str) -> ModelChoice:
        profile = self._models.servers.profile(name)
        window = self._models.resolver.largest_window(profile)
        return ModelChoice(name, window, profile.price, profile.free, profile.vision, profile.retires)
