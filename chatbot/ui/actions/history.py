"""The History panel."""

from typing import Any

from chatbot.sessions.snapshot import Snapshot
from chatbot.ui.actions.registry import Visit, action, as_form, as_text, leave_erased, loads, panel_action
from chatbot.ui.tab import session_id_of

MAX_SEARCH_CHARS = 200


@loads("history")
async def listed(visit: Visit, now: Snapshot) -> dict[str, Any]:
    sessions = await visit.service.list_sessions(visit.visitor, visit.tab.search)
    spent = await visit.service.session_totals([session.id for session, _ in sessions])
    return {"sessions": sessions, "spent": spent}


@action
async def open_session(visit: Visit, session_id: object) -> None:
    await visit.service.require_access(checked := session_id_of(session_id), visit.visitor)
    visit.tab.open(checked)


@action
async def search(visit: Visit, form: object) -> None:
    visit.tab.search = as_text(as_form(form).get("search"))[:MAX_SEARCH_CHARS]


@action
async def ask_rename(visit: Visit, session_id: object) -> None:
    visit.tab.renaming, visit.tab.deleting = session_id_of(session_id), ""


@panel_action
async def rename(visit: Visit, form: object) -> None:
    session_id, title = session_id_of(as_form(form).get("session")), as_text(as_form(form).get("title"))
    await visit.service.rename(session_id, visit.visitor, title)
    visit.tab.renaming = ""


@action
async def cancel(visit: Visit, _: object) -> None:
    visit.tab.renaming, visit.tab.deleting = "", ""


@action
async def ask_delete(visit: Visit, session_id: object) -> None:
    visit.tab.renaming, visit.tab.deleting = "", session_id_of(session_id)


@panel_action
async def delete(visit: Visit, session_id: object) -> None:
    await visit.service.require_access(checked := session_id_of(session_id), visit.visitor)
    await visit.service.delete(checked)
    if checked == visit.tab.session_id:
        await leave_erased(visit)
    elif checked == visit.tab.cleared:
        visit.tab.cleared = ""
