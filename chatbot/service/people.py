"""Who is let in and as whom: invites, sign-ins, links, and what the owner sees of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from chatbot.billing.allowances import Allowance, Allowances
from chatbot.errors import ChatError
from chatbot.people import device_links, invites
from chatbot.people.amounts import daily_budget
from chatbot.people.caller import Caller
from chatbot.people.identity import Identities, Passwords
from chatbot.people.invites import Link
from chatbot.people.secrets import Kind, issue, link_to
from chatbot.service.base import UseCases
from chatbot.store import invites as stored_invites
from chatbot.store import leases, refusals
from chatbot.store.invites import Invite
from chatbot.store.refusals import Refusal

SHOWN_REFUSALS = 50


@dataclass(frozen=True, slots=True)
class Roster:
    invites: list[Invite]  # by name
    running: Counter[str]  # turns by visitor id, on all replicas
    refusals: list[Refusal]  # newest first


class PeopleUseCases(UseCases):
    _allowances: Allowances
    _identities: Identities

    async def load_access(self) -> None:
        """Learn now what the first request would otherwise wait for."""
        await self._identities.refresh()

    async def identify(self, shown: Sequence[str], address: str, passwords: Passwords) -> Caller:
        return await self._identities.identify(shown, address, passwords)

    async def sign_in(self, kind: Kind, password: str = "") -> str:
        """Gives a pass. The caller has checked the password."""
        return await self._database.write(issue, kind, "", password)

    async def sign_out(self, shown: Sequence[str], passwords: Passwords) -> None:
        await self._identities.sign_out(shown, passwords)

    async def carry_link(self, caller: Caller, visitor_id: str) -> str:
        """A short-lived secret that opens this visitor's history on another device."""
        return await self._database.write(device_links.make_link, caller, visitor_id)

    async def follow_link(self, carried: str) -> str:
        """Swap that secret, which works once, for the new device's own pass."""
        return await self._database.write(device_links.follow_link, carried)

    def is_invite_only(self) -> bool:
        return self._identities.invite_only

    async def set_invite_only(self, on: bool) -> None:
        await self._identities.set_invite_only(on)

    def note_refusal(self, visitor_id: str, error: ChatError) -> None:
        self._refusals.note(visitor_id, error)

    async def owner_link(self, address: str) -> str:
        return link_to(address, await self._database.write(issue, "terminal"), "owner")

    async def invite(self, names: Sequence[str], daily: str = "") -> list[Link]:
        """`daily` is each one's own budget, as typed. It is set first, so no link ever lacks it."""
        allowance = Allowance(**daily_budget(daily))
        for visitor_id in await self._database.read(invites.unused, names):
            await self._run(self._allowances.put, visitor_id, allowance)
        return await self._database.write(invites.invite, names)

    async def reissue(self, names: Sequence[str]) -> list[Link]:
        links = await self._database.write(invites.reissue, names)
        self._identities.forget()
        return links

    async def revoke(self, names: Sequence[str]) -> list[Invite]:
        revoked = await self._database.write(invites.revoke, names)
        self._identities.forget()
        return revoked

    async def roster(self) -> Roster:
        return await self._database.read(_roster)


def _roster(connection: Connection) -> Roster:
    return Roster(
        sorted(stored_invites.everything(connection), key=lambda each: each.name.casefold()),
        Counter(lease.visitor for lease in leases.everything(connection) if not lease.summary),
        refusals.latest(connection, SHOWN_REFUSALS),
    )
