"""The model picker, the Connect form, and the offer of a successor."""

import asyncio
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from chatbot.models.notice import rates_shown
from chatbot.sessions.snapshot import Snapshot
from chatbot.ui.actions.chat import ask
from chatbot.ui.actions.registry import Visit, action, as_form, as_text, loads, panel_action

SHOWN = 30  # each redraw sends them again, and a router lists hundreds
FOOTNOTES = "†‡§¶‖"
MAX_SEARCH_CHARS = 200


@dataclass
class Picker:
    search: str = ""


@action
async def open_models(visit: Visit, _: object) -> None:
    visit.tab.panel = "models"
    await visit.service.refresh_models(seconds=1)


@action
async def search_models(visit: Visit, form: object) -> None:
    visit.tab.of(Picker).search = as_text(as_form(form).get("model_search"))[:MAX_SEARCH_CHARS]


@panel_action
async def choose_model(visit: Visit, name: object) -> None:
    visit.tab.panel = "models"
    await visit.change(visit.service.choose_model, as_text(name))


@action
async def take_successor(visit: Visit, _: object) -> None:
    """The question that the old model could not answer is asked again."""
    now = await visit.change(visit.service.snapshot)
    if (notice := now.config.notice) and notice.successor:
        await visit.change(visit.service.choose_model, notice.successor)
        last = now.messages[-1] if now.messages else None
        if notice.gone and last and last.role == "user" and not now.running:
            await ask(visit, last.content, last.id)


@panel_action
async def disconnect(visit: Visit, name: object) -> None:
    await visit.service.disconnect(as_text(name))


@loads("models")
async def picker(visit: Visit, now: Snapshot) -> dict[str, Any]:
    service, search = visit.service, visit.tab.of(Picker).search
    everything = await asyncio.to_thread(service.models)  # describing a long list would stall every stream
    found = [each for each in everything if all(word in each.name.lower() for word in search.lower().split())]
    shown = found[:SHOWN]
    shown[:0] = [each for each in found[SHOWN:] if each.name == now.config.model]
    caveats = (name for each in shown if each.price for name in each.price.caveats)
    return {
        "search": search,
        "count": len(everything),
        "choices": [(each, rates_shown(each.price) if each.price else None) for each in shown],
        "more": len(found) - len(shown),
        "marks": dict(zip(dict.fromkeys(caveats), cycle(FOOTNOTES))),
        "down": service.unreachable_servers() if service.is_alone() else [],
    }


@loads("connect")
async def connections(visit: Visit, now: Snapshot) -> dict[str, Any]:
    return {"connections": visit.service.connections()}
