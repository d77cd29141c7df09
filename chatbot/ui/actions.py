"""What each control on the page does. The browser controls every value, so each is checked."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, get_args

from chatbot.errors import ChatError
from chatbot.options import SessionOptions
from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.ui.tab import Panel, Tab, new_id, session_id_of

T = TypeVar("T")

MAX_SEARCH_CHARS = 200
IN_PANEL = ("options", "compact", "save_summary", "undo_summary", "rename", "delete")


class Actions:
    """Each public method is an action that the page's script may name."""

    def __init__(self, service: Service, tab: Tab, visitor: Visitor) -> None:
        self._service = service
        self._tab = tab
        self._visitor = visitor

    async def redraw(self, _: object) -> None:
        """Every action is followed by a redraw; this one does nothing else."""

    async def send(self, text: object) -> None:
        await self._ask(_text(text), self._tab.editing)
        self._tab.accepted = new_id()

    async def example(self, text: object) -> None:
        await self._ask(_text(text), None)

    async def stop(self, _: object) -> None:
        await self._service.stop(self._tab.session_id)

    async def clear(self, _: object) -> None:
        old = self._tab.session_id
        self._tab.open(new_id())
        await self._service.stop(old)

    async def retry(self, question_id: object) -> None:
        question = await self._service.message(self._tab.session_id, _number(question_id))
        await self._ask(question.content, question.id)

    async def edit(self, question_id: object) -> None:
        question = await self._service.message(self._tab.session_id, _number(question_id))
        self._tab.editing = question.id
        self._tab.put_back(question.content)

    async def cancel(self, _: object) -> None:
        self._tab.editing, self._tab.renaming, self._tab.deleting = None, "", ""

    async def undo(self, question_id: object) -> None:
        question = await self._change(self._service.undo, _number(question_id))
        self._tab.put_back(question.content)
        self._tab.editing = question.id if question.preface else None  # so that its files go with it again

    async def switch(self, question_id: object) -> None:
        await self._change(self._service.switch_branch, _number(question_id))
        self._tab.editing = None

    async def pin(self, message_id: object) -> None:
        await self._change(self._service.pin, _number(message_id), True)

    async def unpin(self, message_id: object) -> None:
        await self._change(self._service.pin, _number(message_id), False)

    async def detach(self, file_id: object) -> None:
        await self._change(self._service.detach, _number(file_id))

    async def compact(self, _: object) -> None:
        if not await self._service.compact(self._tab.session_id, self._visitor):
            raise ChatError("service.nothing_to_compact")

    async def save_summary(self, form: object) -> None:
        await self._change(self._service.edit_summary, _text(_form(form).get("summary")))

    async def undo_summary(self, _: object) -> None:
        await self._change(self._service.undo_summary)

    async def options(self, form: object) -> None:
        given = {name: value for name, value in _form(form).items() if name in SessionOptions.model_fields}
        blank = {name: None for name, value in given.items() if value == "" and name != "system_prompt"}
        await self._change(self._service.set_options, given | blank)

    async def thinking(self, on: object) -> None:
        await self.options({"thinking": on})

    async def open(self, session_id: object) -> None:
        self._tab.open(session_id_of(session_id))

    async def search(self, form: object) -> None:
        self._tab.search = _text(_form(form).get("search"))[:MAX_SEARCH_CHARS]

    async def ask_rename(self, session_id: object) -> None:
        self._tab.renaming, self._tab.deleting = session_id_of(session_id), ""

    async def rename(self, form: object) -> None:
        session_id, title = session_id_of(_form(form).get("session")), _text(_form(form).get("title"))
        await self._service.rename(session_id, self._visitor, title)
        self._tab.renaming = ""

    async def ask_delete(self, session_id: object) -> None:
        self._tab.renaming, self._tab.deleting = "", session_id_of(session_id)

    async def delete(self, session_id: object) -> None:
        await self._service.delete(checked := session_id_of(session_id))
        if checked == self._tab.session_id:
            self._tab.open(new_id())

    async def panel(self, name: Any) -> None:
        self._tab.panel = name if name in get_args(Panel) else "usage"

    async def language(self, _: object) -> None:
        self._tab.language = self._tab.chosen_language = "zh" if self._tab.language == "en" else "en"

    async def earlier(self, _: object) -> None:
        self._tab.pages += 1

    async def earlier_calls(self, _: object) -> None:
        self._tab.call_pages += 2

    async def details(self, _: object) -> None:
        self._tab.details = not self._tab.details

    async def show_request(self, _: object) -> None:
        self._tab.show_request = not self._tab.show_request

    async def _ask(self, text: str, replaces: int | None) -> None:
        await self._service.send(self._tab.session_id, self._visitor, text, replaces)
        self._tab.editing, self._tab.pages = None, 0

    async def _change(self, change: Callable[..., Awaitable[T]], *args: object) -> T:
        return await change(self._tab.session_id, self._visitor, *args)


async def perform(service: Service, tab: Tab, visitor: Visitor, name: object, value: object) -> None:
    if not isinstance(name, str) or name.startswith("_") or name not in vars(Actions):
        raise ChatError("service.bad_request")
    await getattr(Actions(service, tab, visitor), name)(value)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ChatError("service.bad_request")
    return value


def _number(value: object) -> int:
    if not (str(value).isascii() and str(value).isdigit() and len(str(value)) < 10):
        raise ChatError("service.bad_request")
    return int(str(value))


def _form(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ChatError("service.bad_request")
    return value
