"""The use cases about people, which `Service.people` offers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from chatbot.people import invites
from chatbot.people.door import Door
from chatbot.people.invites import Link
from chatbot.people.refusals import RefusalLog
from chatbot.store import invites as stored_invites
from chatbot.store import leases, refusals
from chatbot.store.database import Database
from chatbot.store.invites import Invite
from chatbot.store.refusals import Refusal

SHOWN_REFUSALS = 50


@dataclass(frozen=True, slots=True)
class Roster:
    invites: list[Invite]  # by name
    running: Counter[str]  # turns by visitor id, on all replicas
    refusals: list[Refusal]  # newest first


class People:
    def __init__(self, database: Database, invite_only: bool, monthly: bool) -> None:
        self._database = database
        self.door = Door(database, invite_only, monthly)
        self.refusals = RefusalLog(database)

    async def invite(self, names: Sequence[str]) -> list[Link]:
        return await self._database.write(invites.invite, names)

    async def reissue(self, names: Sequence[str]) -> list[Link]:
        links = await self._database.write(invites.reissue, names)
        self.door.forget()
        return links

    async def revoke(self, names: Sequence[str]) -> list[Invite]:
        revoked = await self._database.write(invites.revoke, names)
        self.door.forget()
        return revoked

    async def roster(self) -> Roster:
        return await self._database.read(_roster)


def _roster(connection: Connection) -> Roster:
    return Roster(
        sorted(stored_invites.everything(connection), key=lambda each: each.name.casefold()),
        Counter(lease.visitor for lease in leases.everything(connection) if not lease.summary),
        refusals.latest(connection, SHOWN_REFUSALS),
    )
