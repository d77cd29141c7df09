"""Finds out who is calling, from the secrets that they show and their address."""

import hmac
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from cachetools import LRUCache

from chatbot.errors import ChatError, StoreError
from chatbot.people.caller import Caller
from chatbot.people.secrets import digest, kind_of
from chatbot.store import access, passes
from chatbot.store.access import AccessState
from chatbot.store.database import Database
from chatbot.store.passes import Pass

FRESH_SECONDS = 2  # a change made by a command or another replica holds here within this
REMEMBERED = 10_000

Passwords = Mapping[str, str]  # by the kind of sign-in that each gives


class Identities:
    def __init__(self, database: Database, invite_only: bool, monthly: bool) -> None:
        """`monthly`: an address has a budget by the month, so its digest must last that long."""
        self._database = database
        self._always_closed = invite_only
        self._period_format = "%Y-%m" if monthly else "%Y-%m-%d"
        self._entrance = AccessState(address_key=secrets.token_hex(16))  # until the store has answered
        self._read_at = -float("inf")
        self._passes: LRUCache[str, tuple[float, Pass]] = LRUCache(REMEMBERED)

    @property
    def invite_only(self) -> bool:
        return self._always_closed or self._entrance.invite_only

    async def set_invite_only(self, on: bool) -> None:
        if self._always_closed and not on:
            raise ChatError("people.closed_by_setting")
        await self._database.write(access.set_invite_only, on)
        self._entrance = replace(self._entrance, invite_only=on)

    async def refresh(self) -> None:
        """While the store is away, what was last known holds, so that Stop still gets through."""
        self._read_at = time.monotonic()
        period = datetime.now(UTC).strftime(self._period_format)
        with suppress(StoreError):
            stored = await self._database.read(access.get)
            self._entrance = replace(self._entrance, invite_only=stored.invite_only)
            if stored.period != period:
                stored = await self._database.write(access.begin_period, period)
            self._entrance = stored

    async def tidy(self) -> None:
        await self.refresh()
        await self._database.write(passes.forget_expired)

    async def identify(self, shown: Sequence[str], address: str, passwords: Passwords) -> Caller:
        if time.monotonic() > self._read_at + FRESH_SECONDS:
            await self.refresh()
        key = self._entrance.address_key.encode()
        caller = Caller(address and hmac.new(key, address.encode(), "sha256").hexdigest()[:32])
        for secret in shown:
            kind = kind_of(secret)
            found = await self._find(wanted := digest(secret, passwords.get(kind, "")))
            if kind in ("invite", "device"):
                # Only one, or a second visitor could borrow an invite's freedom from its address's limits.
                caller = caller if caller.link else _as_visitor(replace(caller, link=wanted), found)
            elif found and kind == "guest":
                caller = replace(caller, address="", sign_in=wanted)
            elif found and kind in ("owner", "terminal"):
                caller = replace(caller, owner=True)
        return caller

    async def sign_out(self, shown: Sequence[str], passwords: Passwords) -> None:
        """An invite stays good: its link may be in use elsewhere."""
        ended = [
            digest(each, passwords.get(kind_of(each), "")) for each in shown if kind_of(each) != "invite"
        ]
        await self._database.write(passes.remove, *ended)
        self.forget()

    def forget(self) -> None:
        self._passes.clear()

    async def _find(self, wanted: str) -> Pass | None:
        read_at, found = self._passes.get(wanted, (0.0, None))
        if found is None or time.monotonic() > read_at + FRESH_SECONDS:
            try:
                found = await self._database.read(passes.get, wanted)
            except StoreError:
                if found is None:
                    raise
            self._passes.pop(wanted, None)
            if found:
                self._passes[wanted] = time.monotonic(), found
        return None if found is None or found.expired else found


def _as_visitor(caller: Caller, found: Pass | None) -> Caller:
    if found is None:
        return replace(caller, dead_link=True)
    name = found.name or ""
    return replace(caller, visitor_id=found.visitor, name=name, address="" if name else caller.address)
