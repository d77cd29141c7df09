"""Carrying a history to another device. Each function is one transaction."""

from sqlalchemy import Connection

from chatbot.errors import ChatError
from chatbot.people.caller import Caller
from chatbot.people.secrets import digest, issue, kind_of
from chatbot.store import passes


def make_link(connection: Connection, caller: Caller, visitor_id: str) -> str:
    # Or an invite that was revoked a moment ago, and is still remembered here, could renew itself.
    if caller.link and passes.get(connection, caller.link) is None:
        raise ChatError("people.dead_link")
    return issue(connection, "carry", visitor_id)


def follow_link(connection: Connection, carried: str) -> str:
    found = passes.get(connection, digest(carried)) if kind_of(carried) == "carry" else None
    if found is None or found.expired or not passes.remove(connection, digest(carried)):
        raise ChatError("people.carry_gone")
    return issue(connection, "device", found.visitor)
