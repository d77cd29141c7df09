"""The Memory panel."""

from decimal import Decimal
from typing import Any

from chatbot.errors import ChatError
from chatbot.memory.compaction import Scope
from chatbot.models.prices import format_cost
from chatbot.sessions.snapshot import Snapshot
from chatbot.tokens.formatting import format_tokens
from chatbot.ui.actions.registry import Visit, action, as_form, as_number, as_text, loads, panel_action
from chatbot.ui.views.templates import text


@loads("memory")
async def memory_panel(visit: Visit, now: Snapshot) -> dict[str, Any]:
    def price(tokens: int, cost: Decimal | None) -> str:
        if cost and now.config.price:
            return format_cost(round(cost, 1 - cost.adjusted()), now.config.price.currency)  # two digits
        return text(visit.tab.language, "memory.tokens", tokens=format_tokens(tokens))

    # While a reply streams, each frame would work them out again.
    offers = None if now.running else await visit.service.memory_offers(visit.tab.session_id)
    return {"offers": offers, "price": price}


@panel_action
async def compact(visit: Visit, _: object) -> None:
    await _compact(visit, "latest")


@panel_action
async def summarise_unread(visit: Visit, _: object) -> None:
    await _compact(visit, "unread")


@panel_action
async def save_summary(visit: Visit, form: object) -> None:
    fields = as_form(form)
    await visit.change(
        visit.service.edit_summary, as_text(fields.get("summary")), as_number(fields.get("seen"))
    )


@panel_action
async def undo_summary(visit: Visit, summary_id: object) -> None:
    await visit.change(visit.service.undo_summary, as_number(summary_id))


@panel_action
async def restore_summary(visit: Visit, summary_id: object) -> None:
    await visit.change(visit.service.restore_summary, as_number(summary_id))


@panel_action
async def keep_verbatim(visit: Visit, form: object) -> None:
    chosen = as_text(as_form(form).get("verbatim_tokens"))
    await visit.change(visit.service.set_options, {"verbatim_tokens": as_number(chosen) if chosen else None})


@action
async def show_request(visit: Visit, _: object) -> None:
    visit.tab.show_request = not visit.tab.show_request


async def _compact(visit: Visit, scope: Scope) -> None:
    if not await visit.change(visit.service.compact, scope):
        raise ChatError("service.nothing_to_compact")
