"""The files that wait in the tray."""

from chatbot.ui.actions.registry import Visit, action, as_number, as_text


@action
async def detach(visit: Visit, file_id: object) -> None:
    await visit.change(visit.service.detach, as_number(file_id))


@action
async def use_vision_model(visit: Visit, model: object) -> None:
    await visit.change(visit.service.set_options, {"model": as_text(model)})
