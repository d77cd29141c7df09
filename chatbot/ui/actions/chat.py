"""The conversation, and the page around it."""

from chatbot.ui.actions.registry import LOADERS, Visit, action, as_number, as_text
from chatbot.ui.tab import PANELS, new_id


@action
async def redraw(visit: Visit, _: object) -> None:
    """Every action is followed by a redraw; this one does nothing else."""


@action
async def send(visit: Visit, text: object) -> None:
    await ask(visit, as_text(text), visit.tab.editing)
    visit.tab.accepted = new_id()


@action
async def example(visit: Visit, text: object) -> None:
    await ask(visit, as_text(text), None)


@action
async def stop(visit: Visit, _: object) -> None:
    await visit.service.stop(visit.tab.session_id)


@action
async def clear(visit: Visit, _: object) -> None:
    old = visit.tab.session_id
    visit.tab.open(new_id())
    await visit.service.stop(old)


@action
async def retry(visit: Visit, question_id: object) -> None:
    question = await visit.service.message(visit.tab.session_id, as_number(question_id))
    await ask(visit, question.content, question.id)


@action
async def edit(visit: Visit, question_id: object) -> None:
    question = await visit.service.message(visit.tab.session_id, as_number(question_id))
    visit.tab.editing = question.id
    visit.tab.put_back(question.content)


@action
async def cancel(visit: Visit, _: object) -> None:
    visit.tab.editing, visit.tab.renaming, visit.tab.deleting = None, "", ""


@action
async def undo(visit: Visit, question_id: object) -> None:
    question = await visit.change(visit.service.undo, as_number(question_id))
    visit.tab.put_back(question.content)
    visit.tab.editing = question.id if question.preface else None  # so that its files go with it again


@action
async def switch(visit: Visit, question_id: object) -> None:
    await visit.change(visit.service.switch_branch, as_number(question_id))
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
async def panel(visit: Visit, name: object) -> None:
    visit.tab.panel = as_text(name) if name in (*PANELS, *LOADERS) else "usage"


@action
async def language(visit: Visit, _: object) -> None:
    visit.tab.language = visit.tab.chosen_language = "zh" if visit.tab.language == "en" else "en"


async def ask(visit: Visit, text: str, replaces: int | None) -> None:
    await visit.change(visit.service.send, text, replaces)
    visit.tab.editing, visit.tab.pages = None, 0
