"""The tables. A change here needs a migration; a test compares the two."""

from dataclasses import fields
from functools import cache
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
)

from chatbot.store.columns import LONG_BYTES, AnyText, Json, Money

metadata = MetaData()


def _table(name: str, *items: Any, **options: Any) -> Table:
    return Table(name, metadata, *items, mysql_charset="utf8mb4", mysql_collate="utf8mb4_bin", **options)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


sessions = _table(
    "sessions",
    Column("id", String(128), primary_key=True),
    _required("owner", String(32)),
    _required("address", String(32)),
    _required("title", AnyText),
    _required("options", Json),
    _required("last_id", Integer),
    _required("revision", Integer),
    _required("context_tokens", Integer),
    _required("stored_bytes", BigInteger),
    _required("created", Double),
    _required("updated", Double),
    _required("origin", String(32)),
    Index("sessions_by_owner", "owner", "updated"),
    Index("sessions_by_age", "updated"),
)

# A tree: an edit appends a sibling, and `active` marks the current branch.
messages = _table(
    "messages",
    Column("session_id", String(128), primary_key=True),
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("parent_id", Integer),
    _required("position", Integer),
    _required("turn", Integer),
    _required("active", Boolean),
    Column("left_at", Double),  # when it last stopped being on the current branch
    _required("pinned", Boolean),
    _required("role", String(16)),
    _required("status", String(16)),
    _required("created", Double),
    _required("tokens", Integer),
    _required("counter", String(64)),
    Column("tool_call_id", AnyText),
    Column("tool_calls", Json),
    Column("notes", Json),
    _required("content", AnyText),
    _required("reasoning", AnyText),
    _required("preface", AnyText),
    Column("images", Json),
    Index("messages_by_position", "session_id", "active", "position"),
    Index("messages_by_turn", "session_id", "turn", "position"),
    Index("messages_pinned", "session_id", "pinned", "active", "position"),
)

calls = _table(
    "calls",
    Column("id", Integer, primary_key=True),
    Column("session_id", String(128)),  # null once the session is deleted
    _required("question_id", Integer),
    _required("turn", Integer),
    _required("purpose", String(16)),
    _required("model", AnyText),
    _required("status", String(16)),
    _required("started", Double),
    _required("counted_input", Integer),
    _required("predicted_input", Integer),
    _required("counted_output", Integer),
    _required("input_tokens", Integer),
    _required("output_tokens", Integer),
    _required("source", String(16)),
    Column("cached_tokens", Integer),
    Column("reasoning_tokens", Integer),
    Column("cost", Money),
    Column("currency", String(8)),
    Column("first_token_seconds", Double),
    Column("seconds", Double),
    _required("setup", String(32)),
    _required("imported", Boolean),
    Column("visitor", String(32), nullable=False, default=""),  # who paid
    _required("held_tokens", Integer),
    Column("held_cost", Money),
    _required("bills_after_stop", Boolean),
    _required("limited_by", String(16)),
    Column("written_tokens", Integer),
    _required("recalled_tokens", Integer),
    _required("schema_tokens", Integer),
    Column("output_cost", Money),
    Column("cache_saving", Money),
    _required("priced_by", String(48)),
    Index("calls_by_session", "session_id", "id"),
    Index(
        "calls_totals",
        "session_id",
        "currency",
        "status",
        "input_tokens",
        "output_tokens",
        "cost",
        "held_tokens",
        "held_cost",
    ),
)

compactions = _table(
    "compactions",
    Column("id", Integer, primary_key=True),
    _required("session_id", String(128)),
    _required("kind", String(16)),
    _required("covers_id", Integer),
    _required("covers_position", Integer),
    _required("covers_turn", Integer),
    _required("at_id", Integer),
    _required("at_position", Integer),
    _required("next_turn", Integer),
    _required("turns", Integer),
    _required("rounds", Integer),
    _required("tokens_before", Integer),
    _required("tokens_after", Integer),
    _required("spent_tokens", Integer),
    Column("cost", Money),
    Column("currency", String(8)),
    _required("undone", Boolean),
    _required("created", Double),
    _required("summary", AnyText),
    _required("branch_id", Integer),
    _required("loop_after", Integer),
    _required("unread_after", Integer),
    _required("unread_upto", Integer),
    _required("cause", String(16)),
    _required("measured", Boolean),
    Column("saved_cost", Money),
    Index("compactions_by_session", "session_id", "id"),
)

attachments = _table(
    "attachments",
    Column("id", Integer, primary_key=True),
    _required("session_id", String(128)),
    _required("name", AnyText),
    _required("tokens", Integer),
    _required("inline", Boolean),
    _required("questions", Json),
    _required("text", AnyText),
    Column("waits_for", Integer),
    _required("notes", Json),
    _required("data", LONG_BYTES),
    _required("source", LONG_BYTES),
    Index("attachments_by_session", "session_id", "id"),
    sqlite_autoincrement=True,  # the recall index knows a file by its id, so none is used twice
)

# What recall by meaning has worked out, by a digest of each passage.
vectors = _table(
    "vectors",
    Column("session_id", String(128), primary_key=True),
    Column("digest", String(32), primary_key=True),
    _required("vector", LargeBinary),
)

# One row for each running turn, and one for a summary that runs behind it.
leases = _table(
    "leases",
    Column("session_id", String(128), primary_key=True),
    _required("token", String(32)),
    _required("holder", String(32)),
    _required("visitor", String(32)),
    _required("address", String(32)),
    _required("asking", Boolean),
    _required("expires", Double),
    _required("stop", Boolean),
    Column("summary", Boolean, primary_key=True),
)

invites = _table(
    "invites",
    Column("visitor", String(32), primary_key=True),
    _required("name", AnyText),
    _required("created", Double),
    _required("revoked", Boolean),
)

# Invite links, links to other devices and sign-ins, each by the digest of its secret.
passes = _table(
    "passes",
    Column("digest", String(64), primary_key=True),
    _required("visitor", String(32)),
    Column("expires", Double),
)

# One row.
entrance = _table(
    "entrance",
    Column("id", Integer, primary_key=True, autoincrement=False),
    _required("invite_only", Boolean),
    _required("period", String(16)),
    _required("address_key", String(32)),
)

refusals = _table(
    "refusals",
    Column("id", Integer, primary_key=True),
    _required("happened", Double),
    _required("visitor", String(32)),
    _required("notice", Json),
    _required("times", Integer),
)

# What has been used of each limit.
quotas = _table(
    "meters",
    Column("period", String(32), primary_key=True),
    Column("scope", String(48), primary_key=True),
    _required("amount", BigInteger),
    Column("held", BigInteger, nullable=False, default=0),
    Column("extra", BigInteger, nullable=False, default=0),
)

# What running calls have set aside.
reservations = _table(
    "reservations",
    Column("call_id", Integer, primary_key=True, autoincrement=False),
    Column("period", String(32), primary_key=True),
    Column("scope", String(48), primary_key=True),
    _required("amount", BigInteger),
)

# A visitor's own budgets, or the app's.
allowances = _table(
    "allowances",
    Column("subject", String(32), primary_key=True),
    Column("daily_tokens", BigInteger),
    Column("daily_cost", Money),
    Column("monthly_cost", Money),
    Column("currency", String(8)),
    _required("paused", Boolean),
)

# The ledger summed by quarter of an hour, for reports.
tallies = _table(
    "tallies",
    Column("visitor", String(32), primary_key=True),
    Column("quarter", Integer, primary_key=True, autoincrement=False),
    Column("session_id", String(128), primary_key=True),
    Column("model", String(255), primary_key=True),
    Column("currency", String(8), primary_key=True),
    _required("calls", BigInteger),
    _required("caveats", String(48)),  # of the price
    *(
        _required(f"{name}_tokens", BigInteger)
        for name in ("input", "output", "cached", "held", "thinking", "summaries", "recall", "tools")
    ),
    _required("cost", Money),
    _required("cache_saving", Money),
    *(_required(f"{name}_cost", Money) for name in ("held", "thinking", "summaries", "recall", "tools")),
    Index("tallies_by_time", "quarter"),
    Index("tallies_by_session", "session_id"),
    sqlite_with_rowid=False,
)

# Context windows that servers have given away, by a digest of the address and the model.
windows = _table(
    "windows",
    Column("key", String(64), primary_key=True),
    _required("tokens", Integer),
    Column("reported", Integer),
    _required("expires", Double),
)

# A visitor's named sets of options.
presets = _table(
    "presets",
    Column("owner", String(32), primary_key=True),
    Column("name", String(60), primary_key=True),
    _required("options", Json),
)


@cache
def _names(record: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(record))


def columns_of(table: Table, record: type) -> list[Column[Any]]:
    """The table's columns in the order of the record's fields, so that `record(*row)` works."""
    return [table.c[name] for name in _names(record)]


def values_of(record: Any, *omit: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _names(record.__class__) if name not in omit}
