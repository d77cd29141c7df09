"""The Memory panel."""

from chatbot.errors import ChatError
from chatbot.ui.actions.registry import Visit, action, as_form, as_text, panel_action


@panel_action
async def compact(visit: Visit, _: object) -> None:
    if not await visit.change(visit.service.compact):
        raise ChatError("service.nothing_to_compact")


@panel_action
async def save_summary(visit: Visit, form: object) -> None:
    await visit.change(visit.service.edit_summary, as_text(as_form(form).get("summary")))


@panel_action
async def undo_summary(visit: Visit, _: object) -> None:
    await visit.change(visit.service.undo_summary)


@action
async def show_request(visit: Visit, _: object) -> None:
    visit.tab.show_request = not visit.tab.show_request
