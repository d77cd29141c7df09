"""Inviting people by name. Each function is one transaction, and changes all its names or none."""

import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from sqlalchemy import Connection

from chatbot.errors import ChatError
from chatbot.people.secrets import issue
from chatbot.records import INVITED
from chatbot.store import allowances, invites, passes, quotas
from chatbot.store.invites import Invite

MAX_NAME_CHARS = 60


@dataclass(frozen=True, slots=True)
class Link:
    visitor_id: str
    name: str
    secret: str  # shown now and never again


def unused(connection: Connection, names: Sequence[str]) -> dict[str, str]:
    """The names by visitor id. One that is taken is refused: it would give a namesake someone's history."""
    known, wanted = invites.names(connection), {}
    for name in map(_tidied, names):
        if (visitor_id := _id_of(name)) in known or visitor_id in wanted:
            raise ChatError("people.name_taken", name=name)
        wanted[visitor_id] = name
    if not wanted:
        raise ChatError("people.no_names")
    return wanted


def invite(connection: Connection, names: Sequence[str]) -> list[Link]:
    links = []
    for visitor_id, name in unused(connection, names).items():
        invites.add(connection, Invite(visitor_id, name, time.time()))
        links.append(Link(visitor_id, name, issue(connection, "invite", visitor_id)))
    return links


def reissue(connection: Connection, names: Sequence[str]) -> list[Link]:
    links = []
    for each in _named(connection, names):
        passes.remove_all_of(connection, each.visitor)
        if each.revoked:
            _mark(connection, each, revoked=False)
        links.append(Link(each.visitor, each.name, issue(connection, "invite", each.visitor)))
    return links


def revoke(connection: Connection, names: Sequence[str]) -> list[Invite]:
    """The link stops working, and so does every device that it was carried to. The history stays."""
    found = _named(connection, names)
    for each in found:
        passes.remove_all_of(connection, each.visitor)
        _mark(connection, each, revoked=True)
    return found


def _mark(connection: Connection, invite: Invite, revoked: bool) -> None:
    # The pause also ends a tool loop or a summary that they have left running.
    quotas.lock(connection)
    allowances.pause(connection, invite.visitor, revoked)
    invites.mark(connection, invite.visitor, revoked)


def _named(connection: Connection, names: Sequence[str]) -> list[Invite]:
    known, found = {each.visitor: each for each in invites.everything(connection)}, {}
    for name in map(_tidied, names):
        if (visitor_id := _id_of(name)) not in known:
            raise ChatError("people.name_unknown", name=name)
        found[visitor_id] = known[visitor_id]
    return list(found.values())


def _tidied(name: str) -> str:
    name = " ".join(name.split())
    if not (0 < len(name) <= MAX_NAME_CHARS and name.isprintable()):
        raise ChatError("people.bad_name", most=MAX_NAME_CHARS)
    return name


def _id_of(name: str) -> str:
    """From the name, so that the table's key keeps two replicas from inviting one name twice."""
    return INVITED + sha256(unicodedata.normalize("NFKC", name).casefold().encode()).hexdigest()[:31]
