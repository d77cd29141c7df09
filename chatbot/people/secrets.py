"""The secrets that links and browsers carry, written `kind.random`."""

import time
from hashlib import sha256
from secrets import token_urlsafe
from typing import Literal

from sqlalchemy import Connection

from chatbot.store import passes

Kind = Literal["invite", "carry", "device", "guest", "owner", "terminal"]

SECONDS: dict[Kind, int] = {
    "carry": 600,  # a link to another device, which is swapped there for a "device"
    "guest": 30 * 86_400,  # signed in with the password
    "owner": 12 * 3_600,  # signed in with the owner's password
    "terminal": 12 * 3_600,  # the owner's link
}


def issue(connection: Connection, kind: Kind, visitor: str = "", password: str = "") -> str:
    secret = f"{kind}.{token_urlsafe(24)}"
    expires = time.time() + SECONDS[kind] if kind in SECONDS else None
    passes.add(connection, digest(secret, password), visitor, expires)
    return secret


def digest(secret: str, password: str = "") -> str:
    """A sign-in's digest takes in its password, so a new password signs everyone out."""
    return sha256(f"{secret} {password}".encode(errors="replace")).hexdigest()


def link_to(address: str, secret: str, page: str = "") -> str:
    """The secret goes in the fragment, which a browser sends to no server, and so to no log."""
    return f"{address.rstrip('/')}/{page}#{secret}"


def kind_of(secret: str) -> str:
    return secret.partition(".")[0]
