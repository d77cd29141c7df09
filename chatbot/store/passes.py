"""What each secret that was given out opens. Only its digest is stored."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, insert, select

from chatbot.store.tables import invites, passes

_c = passes.c
_GET = (
    select(_c.visitor, _c.expires, invites.c.name)
    .select_from(passes.outerjoin(invites, invites.c.visitor == _c.visitor))
    .where(_c.digest == bindparam("wanted"))
)


@dataclass(frozen=True, slots=True)
class Pass:
    visitor: str  # empty for a sign-in, which says nothing of whose history is shown
    expires: float | None
    name: str | None  # if the visitor was invited

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires < time.time()


def get(connection: Connection, digest: str) -> Pass | None:
    row = connection.execute(_GET, {"wanted": digest}).first()
    return Pass(*row) if row else None


def add(connection: Connection, digest: str, visitor: str, expires: float | None) -> None:
    connection.execute(insert(passes), {"digest": digest, "visitor": visitor, "expires": expires})


def remove(connection: Connection, *digests: str) -> bool:
    return connection.execute(delete(passes).where(_c.digest.in_(digests))).rowcount > 0


def remove_all_of(connection: Connection, visitor: str) -> None:
    connection.execute(delete(passes).where(_c.visitor == visitor))


def forget_expired(connection: Connection) -> None:
    connection.execute(delete(passes).where(_c.expires < time.time()))
