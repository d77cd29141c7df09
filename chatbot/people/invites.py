"""Inviting people by name. Each function is one transaction, and changes all its names or none."""

import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from sqlalchemy import Connection

from chatbot.errors import ChatError
from chatbot.people.secrets import issue
from chatbot.store import invites, passes
from chatbot.store.invites import Invite

MAX_NAME_CHARS = 60


@dataclass(frozen=True, slots=True)
class Link:
    visitor_id: str
    name: str
    secret: str  # shown now and never again


def invite(connection: Connection, names: Sequence[str]) -> list[Link]:
    known, links = invites.names(connection), []
    for name in map(_tidied, names):
        visitor_id = _id_of(name)
        # A second link would hand one person's history to a namesake.
        if visitor_id in known:
            raise ChatError("people.name_taken", name=name)
        known[visitor_id] = name
        invites.add(connection, Invite(visitor_id, name, time.time()))
        links.append(Link(visitor_id, name, issue(connection, "invite", visitor_id)))
    return links


def reissue(connection: Connection, names: Sequence[str]) -> list[Link]:
    links = []
    for each in revoke(connection, names):
        invites.mark(connection, each.visitor, revoked=False)
        links.append(Link(each.visitor, each.name, issue(connection, "invite", each.visitor)))
    return links


def revoke(connection: Connection, names: Sequence[str]) -> list[Invite]:
    """The link stops working, and so does every device that it was carried to. The history stays."""
    known, found = {each.visitor: each for each in invites.everything(connection)}, {}
    for name in map(_tidied, names):
        if (visitor_id := _id_of(name)) not in known:
            raise ChatError("people.name_unknown", name=name)
        invites.mark(connection, visitor_id, revoked=True)
        passes.remove_all_of(connection, visitor_id)
        found[visitor_id] = known[visitor_id]
    return list(found.values())


def _tidied(name: str) -> str:
    name = " ".join(name.split())
    if not (0 < len(name) <= MAX_NAME_CHARS and name.isprintable()):
        raise ChatError("people.bad_name", most=MAX_NAME_CHARS)
    return name


def _id_of(name: str) -> str:
    """From the name, so that the table's key keeps two replicas from inviting one name twice."""
    return sha256(f"invite {unicodedata.normalize('NFKC', name).casefold()}".encode()).hexdigest()[:32]
