"""A session's options, and presets."""

from chatbot.records import JsonObject, Visitor
from chatbot.service.base import UseCases
from chatbot.sessions.options import OptionsEditor


class OptionUseCases(UseCases):
    _options: OptionsEditor

    async def set_options(self, session_id: str, visitor: Visitor, changes: JsonObject) -> None:
        await self._run(self._options.set, session_id, visitor, changes)

    async def reset_options(self, session_id: str, visitor: Visitor) -> None:
        await self._run(self._options.reset, session_id, visitor)

    async def new_session(self, session_id: str, visitor: Visitor) -> str:
        """The id of an empty session with this one's options."""
        return await self._run(self._options.carry_over, session_id, visitor)

    async def new_session_with(self, visitor: Visitor, stored: JsonObject) -> str:
        """The id of an empty session with the options of one that is gone."""
        return await self._run(self._options.start_with, visitor, stored)

    async def list_presets(self, visitor: Visitor) -> dict[str, JsonObject]:
        return await self._run(self._options.presets, visitor)

    async def save_preset(self, session_id: str, visitor: Visitor, name: str) -> None:
        await self._run(self._options.save_preset, session_id, visitor, name)

    async def use_preset(self, session_id: str, visitor: Visitor, name: str) -> None:
        await self._run(self._options.use_preset, session_id, visitor, name)

    async def delete_preset(self, visitor: Visitor, name: str) -> None:
        await self._run(self._options.delete_preset, visitor, name)
