"""One turn, read as the pieces that its answer grows by. Leaving early stops the turn."""

import asyncio
from contextlib import suppress

from chatbot.chain.inputs import Question
from chatbot.errors import ChatError
from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.turns.manager import TurnStates


class TurnReader:
    def __init__(self, service: Service, question: Question) -> None:
        self.answer = ""
        self._service = service
        self._question = question
        self._started: asyncio.Future[TurnStates] | None = None
        self._done = False

    async def next(self) -> str | None:
        self._started = self._started or asyncio.ensure_future(self._send())
        async for state in await asyncio.shield(self._started):
            self._done = state.phase == "done"
            if state.error:
                raise state.error
            # The answer starts over when the server had cut its prompt, or it turns out to be reasoning.
            grows = state.answer.startswith(self.answer)
            piece = state.answer[len(self.answer) :] if grows else f"\n\n{state.answer}"
            self.answer = state.answer
            if piece:
                return piece
        return None

    async def close(self) -> None:
        if self._started and not self._done:
            with suppress(ChatError, ValueError):  # a refused turn never began, and another may be running
                await self._started
                await self._service.stop(self._question.session_id)

    async def _send(self) -> TurnStates:
        question, visitor = self._question, Visitor.of(self._question.session_id)
        if question.options:
            await self._service.set_options(question.session_id, visitor, question.options)
        if question.earlier:
            await self._begin_with_earlier(visitor)
        return await self._service.send(question.session_id, visitor, question.text)

    async def _begin_with_earlier(self, visitor: Visitor) -> None:
        """They fill an empty session. Later they may repeat its start, as examples do, or its end."""
        session_id, earlier = self._question.session_id, self._question.earlier
        stored = [{"role": m.role, "content": m.content} for m in await self._service.history(session_id)]
        if not stored:
            await self._service.import_session(session_id, visitor, earlier)
        elif earlier not in (stored[: len(earlier)], stored[-len(earlier) :]):
            raise ValueError(
                "The session remembers other messages; pass only the new one, or use a new session id."
            )
