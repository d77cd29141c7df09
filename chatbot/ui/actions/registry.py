"""The actions that the page's script may name. The browser controls every value, so each is checked."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from chatbot.errors import ChatError, NotYoursError, StoreError
from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.sessions.snapshot import Snapshot
from chatbot.ui.tab import Tab, new_id

T = TypeVar("T")

MAX_REFUSED = 20


@dataclass(frozen=True, slots=True)
class Visit:
    """Who acts, and in which tab."""

    service: Service
    tab: Tab
    visitor: Visitor
    seen: int | None = None  # the last question in the view that the action was chosen on

    async def change(self, change: Callable[..., Awaitable[T]], *args: object, **named: object) -> T:
        """Call a method of the service that starts with a session and a visitor."""
        return await change(self.tab.session_id, self.visitor, *args, **named)


@dataclass(frozen=True, slots=True)
class Asked:
    """One event from the page's script."""

    action: str
    value: object = None
    id: str = ""  # the script waits for it to be drawn
    seen: int | None = None
    field: str = ""  # of a setting that was typed

    @classmethod
    def of(cls, event: object) -> "Asked":
        action, id, seen, field = (
            str(getattr(event, name, "") or "")[:64] for name in ("action", "id", "seen", "field")
        )
        return cls(action, getattr(event, "value", None), id, int(seen) if seen.isdecimal() else None, field)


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


async def perform(visit: Visit, asked: Asked) -> None:
    """Leaves the outcome in the tab, for the redraw to show."""
    tab = visit.tab
    if asked.action in ("catch_up", "stop"):  # these wait for no other action, and leave its notice
        await _attempt(visit, asked)
        return
    async with tab.acting:
        tab.notice, taken = None, False
        tab.refused.pop(asked.field, None)
        try:
            taken = await _attempt(visit, asked)
        finally:
            tab.done = asked.id, taken


async def _attempt(visit: Visit, asked: Asked) -> bool:
    tab = visit.tab
    try:
        if asked.action not in ACTIONS:
            raise ChatError("service.bad_request")
        if not tab.vetted:
            # The redraw that follows a catch-up checks too, and reports an outage only while it lasts.
            with suppress(StoreError) if asked.action == "catch_up" else nullcontext():
                await _vet(visit)
        if tab.options and asked.action != "stop":
            # With no room to store them, only a message must wait: Delete may be what makes room.
            with nullcontext() if asked.action in ("send", "example") else suppress(ChatError):
                if not await visit.service.exists(tab.session_id):
                    await leave_erased(visit)
        await ACTIONS[asked.action](visit, asked.value)
    except ChatError as error:
        if asked.field and len(tab.refused) < MAX_REFUSED:
            tab.refused[asked.field] = error
        else:
            tab.notice, tab.notice_in_panel = error, asked.action in IN_PANEL
        return False
    return True


async def leave_erased(visit: Visit) -> None:
    """Whoever erased the tab's session, its model and caps hold for the next message."""
    tab, erased = visit.tab, visit.tab.session_id
    fresh = await visit.service.new_session_with(visit.visitor, tab.options)
    if tab.session_id == erased:  # a catch-up runs beside other actions
        options = tab.options
        tab.open(fresh)
        tab.options = options


async def _vet(visit: Visit) -> None:
    """A browser may remember the session of whoever used it before."""
    try:
        await visit.change(visit.service.require_access)
    except NotYoursError:
        visit.tab.open(new_id())
    visit.tab.vetted = True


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
