"""The vectors of a session's text, by digest, so that no restart, replica or branch makes one twice."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, insert, select, update

from chatbot.records import Session
from chatbot.store.tables import sessions, vectors

ROW_BYTES = 600

_v = vectors.c


def find(connection: Connection, session_id: str, digests: Collection[str]) -> dict[str, bytes]:
    query = select(_v.digest, _v.vector).where(_v.session_id == session_id, _v.digest.in_(digests))
    return {row.digest: row.vector for row in connection.execute(query).all()}


def add(connection: Connection, session: Session, made: Mapping[str, bytes]) -> bool:
    """False if the session was erased meanwhile. Its revision stays, as nothing that it shows has changed."""
    grow = update(sessions).where(sessions.c.id == session.id, sessions.c.created == session.created)
    # The first update only takes the row's lock, against an erasure and against another replica.
    if not connection.execute(grow.values(stored_bytes=sessions.c.stored_bytes)).rowcount:
        return False
    if new := made.keys() - find(connection, session.id, list(made)).keys():
        connection.execute(grow.values(stored_bytes=sessions.c.stored_bytes + ROW_BYTES * len(new)))
        rows = [{"session_id": session.id, "digest": digest, "vector": made[digest]} for digest in new]
        connection.execute(insert(vectors), rows)
    return True
