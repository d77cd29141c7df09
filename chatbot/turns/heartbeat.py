"""Keeps the store in step with this process: saves running replies, renews leases, tidies after crashes."""

import asyncio
import logging
import tempfile
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection

from chatbot.errors import StoreError
from chatbot.store import leases, ledger, messages
from chatbot.store.database import Database
from chatbot.store.leases import Lease
from chatbot.store.retrying import RetryingWriter
from chatbot.turns.events import TurnState, TurnStream

log = logging.getLogger(__name__)

BEAT_SECONDS = 0.7  # a crash loses at most about this much of a reply


class Heartbeat:
    def __init__(self, database: Database, writer: RetryingWriter) -> None:
        self.holder = uuid.uuid4().hex
        self.running: dict[str, tuple[Lease, TurnStream]] = {}  # by session id
        self.summaries: dict[str, tuple[Lease, TurnStream]] = {}  # behind their replies, by token
        self._database = database
        self._alive = FileLock(_lock_file(self.holder), thread_local=False)
        self._writer = writer
        self._trust_from = 0.0
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._alive.acquire()
        self._task = asyncio.create_task(self._run())
        with suppress(StoreError):
            await self._database.run(self.free_dead_leases)

    def held(self) -> list[tuple[Lease, TurnStream]]:
        """Safe to call from any thread."""
        return [*self.running.copy().values(), *self.summaries.copy().values()]

    async def close(self) -> None:
        streams = [stream for _, stream in self.held()]
        for stream in streams:
            stream.stop.request("cut")
        await asyncio.gather(*(stream.ended.wait() for stream in streams))
        await self._writer.flush()
        if self._task:
            self._task.cancel()
        self._alive.release()
        if not self._writer.behind:  # otherwise it tells the next process that these leases are free
            _lock_file(self.holder).unlink(missing_ok=True)

    def free_dead_leases(self) -> None:
        """Close the turns of processes that have died or fallen silent. Blocks."""
        others = self._unheld_leases()
        dead = {holder for holder in {each.holder for each in others} - {self.holder} if _has_died(holder)}
        now = time.time()
        for lease in others:
            if lease.holder in dead or (lease.expires < now and now > self._trust_from):
                with self._database.writing() as connection:
                    leases.release(connection, lease)

    def _unheld_leases(self) -> list[Lease]:
        with self._database.reading() as connection:
            held = leases.everything(connection)
        mine = {lease.token for lease, _ in self.held()}
        # One of our own that no turn holds is left from a failed write, unless its end is yet to be written.
        return [
            e for e in held if e.token not in mine and not (e.holder == self.holder and self._writer.behind)
        ]

    async def _run(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            try:
                await self._writer.flush()
                await self._beat()
                if await self._database.run_briefly(self._unheld_leases):
                    await self._database.run(self.free_dead_leases)
            except StoreError:
                # Nobody could renew a lease either, so give the others time to.
                self._trust_from = time.time() + leases.SECONDS
            except Exception:
                log.exception("Could not save the running turns")

    async def _beat(self) -> None:
        if turns := self.held():
            allowed = await self._database.write_briefly(
                _save, [(lease, stream.state) for lease, stream in turns]
            )
            # A turn that has passed on to its summary gives up its own lease.
            passed_on = {stream for _, stream in self.summaries.values()}
            for lease, stream in turns:
                if lease.token not in allowed and (lease.summary or stream not in passed_on):
                    stream.stop.request()


def _save(connection: Connection, turns: Sequence[tuple[Lease, TurnState]]) -> set[str]:
    """One batched write for all running turns."""
    allowed = leases.renew(connection, [lease.token for lease, _ in turns])
    ledger.note_progress(connection, [state.call for _, state in turns if state.call])
    replies = [(lease.session_id, state.reply) for lease, state in turns if state.reply]
    messages.note_progress(connection, replies)
    return allowed


def _lock_file(holder: str) -> Path:
    return Path(tempfile.gettempdir()) / f"metered-chat-{holder}.lock"


def _has_died(holder: str) -> bool:
    """A process on this machine that no longer holds its lock file is gone: no need to wait out its lease."""
    path = _lock_file(holder)
    try:
        if not path.exists():
            return False
        FileLock(path, blocking=False).acquire().lock.release()
        path.unlink(missing_ok=True)
    except (Timeout, OSError):
        return False
    return True
