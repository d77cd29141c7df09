"""The conversation, and the page around it."""

from chatbot.errors import ChatError
from chatbot.sessions.snapshot import PAGE_TURNS
from chatbot.ui.actions.registry import LOADERS, Visit, action, as_number, as_text
from chatbot.ui.tab import PANELS, new_id

MAX_REVEALED_PAGES = 25


@action
async def redraw(visit: Visit, _: object) -> None:
    """Every action is followed by a redraw; this one does nothing else."""


@action
async def catch_up(visit: Visit, _: object) -> None:
    """A redraw that nobody clicked for."""


@action
async def send(visit: Visit, text: object) -> None:
    await ask(visit, as_text(text), visit.tab.editing)
    visit.tab.accepted, visit.tab.editing = new_id(), None


@action
async def example(visit: Visit, text: object) -> None:
    await ask(visit, as_text(text), None)


@action
async def stop(visit: Visit, _: object) -> None:
    await visit.service.stop(visit.tab.session_id)


@action
async def clear(visit: Visit, _: object) -> None:
    old = visit.tab.session_id
    try:
        await new_chat(visit, None)
    finally:
        await visit.service.stop(old)
    if visit.seen:
        visit.tab.cleared = old


@action
async def new_chat(visit: Visit, _: object) -> None:
    """Unlike Clear, it leaves a running reply to finish."""
    visit.tab.open(await visit.change(visit.service.new_session))


@action
async def retry(visit: Visit, question_id: object) -> None:
    await ask(visit, None, as_number(question_id))


@action
async def edit(visit: Visit, question_id: object) -> None:
    question = await visit.service.message(visit.tab.session_id, as_number(question_id))
    visit.tab.editing = question.id
    visit.tab.put_back(question.id)


@action
async def cancel_edit(visit: Visit, _: object) -> None:
    visit.tab.editing = None


@action
async def discard(visit: Visit, _: object) -> None:
    visit.tab.refused.clear()


@action
async def undo(visit: Visit, question_id: object) -> None:
    question = await visit.change(visit.service.undo, as_number(question_id))
    visit.tab.put_back(question.id)
    visit.tab.editing = None


@action
async def switch(visit: Visit, question_id: object) -> None:
    await visit.change(visit.service.switch_branch, as_number(question_id), visit.seen)
    visit.tab.editing = None


@action
async def pin(visit: Visit, message_id: object) -> None:
    await visit.change(visit.service.pin, as_number(message_id), True)


@action
async def unpin(visit: Visit, message_id: object) -> None:
    await visit.change(visit.service.pin, as_number(message_id), False)


@action
async def earlier(visit: Visit, _: object) -> None:
    visit.tab.pages += 1


@action
async def reveal(visit: Visit, turn: object) -> None:
    """Show earlier messages as far back as this turn."""
    shown = (await visit.change(visit.service.snapshot)).messages
    pages = -((as_number(turn) - shown[0].turn) // PAGE_TURNS) if shown else 0
    if pages > max(MAX_REVEALED_PAGES, visit.tab.pages):
        raise ChatError("page.too_far_back", turn=as_number(turn))
    visit.tab.pages = max(visit.tab.pages, pages)


@action
async def panel(visit: Visit, name: object) -> None:
    visit.tab.panel = as_text(name) if name in (*PANELS, *LOADERS) else "usage"


@action
async def language(visit: Visit, _: object) -> None:
    visit.tab.language = visit.tab.chosen_language = "zh" if visit.tab.language == "en" else "en"


async def ask(visit: Visit, text: str | None, replaces: int | None) -> None:
    tab = visit.tab
    if tab.refused:
        tab.panel = "settings"
        raise ChatError("page.held")
    await visit.service.send(tab.session_id, visit.visitor, text, replaces, seen=visit.seen, attended=True)
    tab.pages, tab.cleared = 0, ""
