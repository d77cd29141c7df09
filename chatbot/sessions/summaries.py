"""A visitor's own changes to the summary. Each blocks, and is one transaction."""

import time
from dataclasses import replace

from chatbot.errors import BusyError, ChatError
from chatbot.files.decoding import storable
from chatbot.memory.planner import Planner
from chatbot.records import Visitor
from chatbot.sessions.changes import SessionChanges
from chatbot.store import compactions, messages


class SummaryEditor:
    def __init__(self, changes: SessionChanges, planner: Planner) -> None:
        self._changes = changes
        self._planner = planner

    def edit(self, session_id: str, visitor: Visitor, summary: str) -> None:
        request = self._planner.current(session_id)
        history, config, summary = request.history, request.config, storable(summary).strip()
        if history.checkpoint is None or history.tip is None:
            raise ChatError("service.no_summary")
        if len(config.counter.clip(summary, config.limit // 3)) < len(summary):
            raise ChatError("service.summary_too_large", most=config.limit // 3)
        edited = replace(
            history.checkpoint,
            kind="edit",
            summary=summary,
            turns=0,
            rounds=0,
            spent_tokens=0,
            cost=None,
            created=time.time(),
        )
        edited.tokens_before, edited.at_position = request.prompt.tokens, history.tip.position
        edited.tokens_after = self._planner.prepare(history.compacted(edited), config).prompt.tokens
        with self._changes.begin(session_id, visitor, messages.ROW_BYTES + len(summary.encode())) as (
            connection,
            _,
        ):
            if compactions.current(connection, session_id) != history.checkpoint:
                raise BusyError()
            compactions.add(connection, session_id, [edited])

    def undo(self, session_id: str, visitor: Visitor) -> None:
        with self._changes.begin(session_id, visitor) as (connection, _):
            checkpoint = compactions.current(connection, session_id)
            if checkpoint is None:
                raise ChatError("service.no_summary")
            compactions.undo(connection, checkpoint)
