"""The Settings panel."""

import asyncio
from typing import Any

from chatbot.options import SessionOptions
from chatbot.sessions.snapshot import Snapshot
from chatbot.ui.actions.registry import Visit, action, as_form, as_text, loads, panel_action


@panel_action
async def options(visit: Visit, form: object) -> None:
    given = {name: value for name, value in as_form(form).items() if name in SessionOptions.model_fields}
    blank = {name: None for name, value in given.items() if value == "" and name != "system_prompt"}
    await visit.change(visit.service.set_options, given | blank)


@action
async def thinking(visit: Visit, on: object) -> None:
    await options(visit, {"thinking": on})


@panel_action
async def reset_options(visit: Visit, _: object) -> None:
    await visit.change(visit.service.reset_options)


@panel_action
async def save_preset(visit: Visit, form: object) -> None:
    await visit.change(visit.service.save_preset, as_text(as_form(form).get("preset")))


@panel_action
async def use_preset(visit: Visit, name: object) -> None:
    await visit.change(visit.service.use_preset, as_text(name))


@panel_action
async def delete_preset(visit: Visit, name: object) -> None:
    await visit.service.delete_preset(visit.visitor, as_text(name))


@loads("settings")
async def choices(visit: Visit, now: Snapshot) -> dict[str, Any]:
    info = visit.service.info()
    chosen = SessionOptions(**now.session.options).without(info.locked).stored()
    saved = await visit.service.list_presets(visit.visitor)
    priced = [server for server in info.tool_servers if server.tools and now.config.can_use_tools]
    return {
        "chosen": chosen,
        "presets": {name: options == chosen for name, options in saved.items()},
        "tool_servers": info.tool_servers,
        "additions": {server.name: await asyncio.to_thread(server.adds, now.config) for server in priced},
    }
