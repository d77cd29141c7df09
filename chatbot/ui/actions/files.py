"""The files that wait in the tray."""

from chatbot.ui.actions.registry import Visit, action, as_number


@action
async def detach(visit: Visit, file_id: object) -> None:
    await visit.change(visit.service.detach, as_number(file_id))
