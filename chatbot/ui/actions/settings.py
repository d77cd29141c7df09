"""The Settings panel."""

from chatbot.options import SessionOptions
from chatbot.ui.actions.registry import Visit, action, as_form, panel_action


@panel_action
async def options(visit: Visit, form: object) -> None:
    given = {name: value for name, value in as_form(form).items() if name in SessionOptions.model_fields}
    blank = {name: None for name, value in given.items() if value == "" and name != "system_prompt"}
    await visit.change(visit.service.set_options, given | blank)


@action
async def thinking(visit: Visit, on: object) -> None:
    await options(visit, {"thinking": on})
