"""Answers to a tool call, and the switches of the MCP servers."""

from chatbot.ui.actions.registry import Visit, action, as_form, as_number, panel_action


@action
async def allow_call(visit: Visit, result_id: object) -> None:
    await visit.service.answer_tool_call(visit.tab.session_id, as_number(result_id), True)


@action
async def decline_call(visit: Visit, result_id: object) -> None:
    await visit.service.answer_tool_call(visit.tab.session_id, as_number(result_id), False)


@panel_action
async def tool_servers(visit: Visit, form: object) -> None:
    switches = {name.removeprefix("server:"): on for name, on in as_form(form).items()}
    await visit.change(visit.service.set_options, {"tool_servers": switches})
