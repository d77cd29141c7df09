"""Named visitors. Their links are in `passes`."""

from dataclasses import dataclass

from sqlalchemy import Connection, insert, select, update

from chatbot.store.tables import columns_of, invites, values_of


@dataclass(frozen=True, slots=True)
class Invite:
    visitor: str
    name: str
    created: float
    revoked: bool = False


def everything(connection: Connection) -> list[Invite]:
    return [Invite(*row) for row in connection.execute(select(*columns_of(invites, Invite)))]


def names(connection: Connection) -> dict[str, str]:
    """By visitor id."""
    return {invite.visitor: invite.name for invite in everything(connection)}


def add(connection: Connection, invite: Invite) -> None:
    connection.execute(insert(invites), values_of(invite))


def mark(connection: Connection, visitor: str, revoked: bool) -> None:
    connection.execute(update(invites).where(invites.c.visitor == visitor).values(revoked=revoked))
