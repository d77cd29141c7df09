"""The long-lived parts, built once and passed to whatever needs them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from chatbot.budget import Budget
from chatbot.keeper import Keeper
from chatbot.models.catalogue import Catalogue
from chatbot.models.provider import given_provider, open_provider
from chatbot.options import Shaper
from chatbot.planner import Planner
from chatbot.settings import Settings
from chatbot.store.database import Database
from chatbot.tokens.counting import Counters
from chatbot.tools import Tool, Toolbox

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

FRAME_SECONDS = 1 / 16
SLOWEST_FRAME_SECONDS = 1.0
FRAMES_PER_SECOND = 200  # over all running turns


class Core:
    def __init__(
        self, settings: Settings, model: "BaseChatModel | None" = None, tools: Sequence[Tool] = ()
    ) -> None:
        self.settings = settings
        self.catalogue = Catalogue(settings.catalogue)
        counters = Counters(self.catalogue, settings.tokenizer)
        if model is None:
            self.provider = open_provider(settings, self.catalogue, counters, self._pace)
        else:
            self.provider = given_provider(model, self.catalogue, counters)
        self.shaper = Shaper(settings, self.catalogue, self.provider)
        self.toolbox = Toolbox(tools)
        self.set_reachable(False)
        self.database = Database(settings)
        self.database.open()
        self.keeper = Keeper(self.database)
        self.planner = Planner(self.database, self.shaper, self.toolbox, settings)

    def set_reachable(self, by_others: bool) -> None:
        self.budget = Budget.of(self.settings, by_others, self.provider.free)
        self.shaper.public = self.budget.public

    def _pace(self) -> float:
        """Seconds between frames: smooth for one visitor, and fewer frames rather than late ones for many."""
        return min(SLOWEST_FRAME_SECONDS, max(FRAME_SECONDS, len(self.keeper.running) / FRAMES_PER_SECOND))
