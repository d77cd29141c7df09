"""The actions that the page's script may name. The browser controls every value, so each is checked."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from chatbot.errors import ChatError
from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.sessions.snapshot import Snapshot
from chatbot.ui.tab import Tab

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Visit:
    """Who acts, and in which tab."""

    service: Service
    tab: Tab
    visitor: Visitor
    seen: int | None = None  # the session's revision, as the browser last drew it

    async def change(self, change: Callable[..., Awaitable[T]], *args: object, **named: object) -> T:
        """Call a method of the service that starts with a session and a visitor."""
        return await change(self.tab.session_id, self.visitor, *args, **named)


Action = Callable[[Visit, object], Awaitable[None]]
Loader = Callable[[Visit, Snapshot], Awaitable[dict[str, Any]]]

ACTIONS: dict[str, Action] = {}
IN_PANEL: set[str] = set()
LOADERS: dict[str, Loader] = {}


def action(function: Action) -> Action:
    """For `data-act`, `data-submit` and `meteredChat.act`. A redraw follows; a `ChatError` is shown."""
    if ACTIONS.setdefault(function.__name__, function) is not function:
        raise ValueError(f"Two actions are called {function.__name__}")
    return function


def panel_action(function: Action) -> Action:
    """An action whose refusal is shown in the panel, beside its control."""
    IN_PANEL.add(function.__name__)
    return action(function)


def loads(panel: str) -> Callable[[Loader], Loader]:
    """Gives templates/<panel>.html more values. Runs only while that panel is open."""
    return lambda loader: LOADERS.setdefault(panel, loader)


async def perform(visit: Visit, name: object, value: object) -> None:
    if not isinstance(name, str) or name not in ACTIONS:
        raise ChatError("service.bad_request")
    await ACTIONS[name](visit, value)


def as_text(value: object) -> str:
    if not isinstance(value, str):
        raise ChatError("service.bad_request")
    return value


def as_number(value: object) -> int:
    if not (str(value).isascii() and str(value).isdigit() and len(str(value)) < 10):
        raise ChatError("service.bad_request")
    return int(str(value))


def as_form(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ChatError("service.bad_request")
    return value
