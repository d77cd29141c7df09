"""A summary written behind its reply. It has a lease of its own, which keeps no turn from starting."""

import logging
import uuid
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import Connection

from chatbot.errors import StoreError
from chatbot.memory.planner import Planner, PreparedRequest
from chatbot.models.cancellation import Stopped
from chatbot.records import Message
from chatbot.store import leases, sessions
from chatbot.store.database import Database
from chatbot.store.leases import Lease
from chatbot.store.retrying import RetryingWriter
from chatbot.turns.compaction import Compactor, Job
from chatbot.turns.heartbeat import Heartbeat

log = logging.getLogger(__name__)

Claim = tuple[Job, PreparedRequest, Message]  # and the cut


class BackgroundSummaries:
    def __init__(
        self,
        database: Database,
        writer: RetryingWriter,
        heartbeat: Heartbeat,
        planner: Planner,
        compactor: Compactor,
    ) -> None:
        self._database = database
        self._writer = writer
        self._heartbeat = heartbeat
        self._planner = planner
        self._compactor = compactor

    async def claim(self, turn: Job, cut: Message) -> Claim | None:
        """While the turn still has its lease, so that nothing changes between its reply and this reading."""
        if turn.stream.stop.status:
            return None
        lease = replace(turn.lease, token=uuid.uuid4().hex, asking=False, summary=True)
        try:
            request = await self._database.run(self._planner.answered, lease.session_id)
            if cut.position <= request.history.covered:  # its tool loop has compacted since
                return None
            if not await self._database.write(_take, turn.lease, lease):
                return None
        except StoreError:  # the reply stands, and the next turn finds the summary still due
            return None
        self._heartbeat.summaries[lease.token] = lease, turn.stream
        return replace(turn, lease=lease), request, cut

    async def write(self, claim: Claim) -> None:
        """The reply stands whatever happens here, so nothing is raised."""
        job, request, cut = claim
        job.stream.publish(keep=True, stored=True, answered=True, context=request.context)
        try:
            with suppress(Stopped, StoreError):
                await self._compactor.run(job, request, cut)
        except Exception:
            log.exception("A summary failed")
        finally:
            with suppress(StoreError):
                await self._writer.write(leases.release, job.lease)
            del self._heartbeat.summaries[job.lease.token]


def _take(connection: Connection, turn: Lease, summary: Lease) -> bool:
    sessions.touch(connection, turn.session_id)
    held = leases.of_session(connection, turn.session_id)
    free = [(lease.token, lease.stop) for lease in held] == [(turn.token, False)]
    if free:
        leases.take(connection, summary)
    return free
