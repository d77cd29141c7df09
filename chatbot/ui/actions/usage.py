"""The Usage panel."""

from typing import Any

from chatbot.sessions.snapshot import Snapshot
from chatbot.ui.actions.registry import Visit, action, loads
from chatbot.ui.views import panels


@loads("usage")
async def table(visit: Visit, now: Snapshot) -> dict[str, Any]:
    return panels.usage(now, visit.tab, visit.service.info().free)


@action
async def earlier_calls(visit: Visit, _: object) -> None:
    visit.tab.call_pages += 2


@action
async def details(visit: Visit, _: object) -> None:
    visit.tab.details = not visit.tab.details
