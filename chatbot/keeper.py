"""Keeps the store in step with this process: saves running replies, renews leases, tidies after crashes."""

import asyncio
import logging
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import Connection

from chatbot.errors import StoreError
from chatbot.events import Feed, Frame
from chatbot.store import leases, ledger, messages
from chatbot.store.database import Database
from chatbot.store.leases import Lease

log = logging.getLogger(__name__)

BEAT_SECONDS = 0.7  # a crash loses at most about this much of a reply


@dataclass(slots=True)
class _Debt:
    fault: StoreError
    writes: deque[tuple[Callable[..., object], tuple[Any, ...]]] = field(default_factory=deque)


class Keeper:
    def __init__(self, database: Database) -> None:
        self.holder = uuid.uuid4().hex
        self.running: dict[str, tuple[Lease, Feed]] = {}  # by session id
        self._database = database
        self._alive = FileLock(_lock_file(self.holder), thread_local=False)
        self._owed: dict[object, _Debt] = {}  # by the task, which is the turn, that asked
        self._repaying = asyncio.Lock()
        self._trust_from = 0.0
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._alive.acquire()
        self._task = asyncio.create_task(self._keep())
        with suppress(StoreError):
            await self._database.run(self.free_dead_leases)

    async def close(self) -> None:
        feeds = [feed for _, feed in self.running.values()]
        for feed in feeds:
            feed.stop("cut")
        await asyncio.gather(*(feed.ended.wait() for feed in feeds))
        await self._repay()
        if self._task:
            self._task.cancel()
        self._alive.release()
        if not self._owed:  # otherwise it tells the next process that these leases are free
            _lock_file(self.holder).unlink(missing_ok=True)

    async def insist(self, change: Callable[..., object], *args: Any) -> None:
        """A write that must happen. If the store refuses it now, it is tried again until it takes.

        A turn's writes keep their order: ended before its reply was saved, a turn would lose that reply.
        """
        turn = asyncio.current_task()
        if turn not in self._owed:
            try:
                await self._database.write(change, *args)
                return
            except StoreError as fault:
                self._owed[turn] = _Debt(fault)
        self._owed[turn].writes.append((change, args))
        raise self._owed[turn].fault

    def free_dead_leases(self) -> None:
        """Close the turns of processes that have died or fallen silent. Blocks."""
        with self._database.reading() as connection:
            held = leases.everything(connection)
        mine = {lease.token for lease, _ in self.running.copy().values()}
        # One of our own that no turn holds is left over from a failed write, unless its end is still owed.
        others = [e for e in held if e.token not in mine and not (e.holder == self.holder and self._owed)]
        dead = {holder for holder in {each.holder for each in others} - {self.holder} if _has_died(holder)}
        now = time.time()
        for lease in others:
            if lease.holder in dead or (lease.expires < now and now > self._trust_from):
                with self._database.writing() as connection:
                    leases.release(connection, lease)

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            try:
                await self._repay()
                await self._beat()
                await self._database.run(self.free_dead_leases)
            except StoreError:
                # Nobody could renew a lease either, so give the others time to.
                self._trust_from = time.time() + leases.SECONDS
            except Exception:
                log.exception("Could not save the running turns")

    async def _repay(self) -> None:
        async with self._repaying:
            for turn, debt in list(self._owed.items()):
                while debt.writes:
                    change, args = debt.writes[0]
                    try:
                        await self._database.write(change, *args)
                    except StoreError:
                        self._owed[turn] = self._owed.pop(turn)  # to the back, so that it holds up no other
                        return
                    except Exception:
                        log.exception("Could not save the end of a turn")
                    debt.writes.popleft()
                del self._owed[turn]

    async def _beat(self) -> None:
        if turns := list(self.running.values()):
            allowed = await self._database.write(_save, [(lease, feed.frame) for lease, feed in turns])
            for lease, feed in turns:
                if lease.token not in allowed:
                    feed.stop()


def _save(connection: Connection, turns: Sequence[tuple[Lease, Frame]]) -> set[str]:
    """One batched write for all running turns."""
    allowed = leases.renew(connection, [lease.token for lease, _ in turns])
    ledger.note_progress(connection, [frame.call for _, frame in turns if frame.call])
    replies = [(lease.session_id, frame.reply) for lease, frame in turns if frame.reply]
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
