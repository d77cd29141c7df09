"""Budgets in money, invites, presets, images, and recall by meaning.

MySQL commits each change to the schema by itself, so every step is safe to run again after a kill.
"""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import LONGBLOB, LONGTEXT

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(LONGTEXT(), "mysql", "mariadb")
BYTES = sa.LargeBinary().with_variant(LONGBLOB(), "mysql", "mariadb")


def upgrade() -> None:
    _extend_schema()
    _key_leases()
    _fill_old_rows()
    if "charge" in _columns_of("calls"):
        _name_payers()
        op.drop_column("calls", "charge")


def _extend_schema() -> None:
    _add_columns(
        "sessions",
        sa.Column("origin", sa.String(32), nullable=False),
    )
    _add_columns(
        "messages",
        sa.Column("images", TEXT),
    )
    _add_columns(
        "calls",
        sa.Column("visitor", sa.String(32), nullable=False),
        sa.Column("held_tokens", sa.Integer(), nullable=False),
        sa.Column("held_cost", sa.BigInteger()),
        sa.Column("bills_after_stop", sa.Boolean(), nullable=False),
        sa.Column("limited_by", sa.String(16), nullable=False),
        sa.Column("written_tokens", sa.Integer()),
        sa.Column("recalled_tokens", sa.Integer(), nullable=False),
        sa.Column("schema_tokens", sa.Integer(), nullable=False),
        sa.Column("output_cost", sa.BigInteger()),
        sa.Column("cache_saving", sa.BigInteger()),
        sa.Column("priced_by", sa.String(48), nullable=False),
    )
    _add_columns(
        "compactions",
        sa.Column("branch_id", sa.Integer(), nullable=False),
        sa.Column("loop_after", sa.Integer(), nullable=False),
        sa.Column("unread_after", sa.Integer(), nullable=False),
        sa.Column("unread_upto", sa.Integer(), nullable=False),
        sa.Column("cause", sa.String(16), nullable=False),
        sa.Column("measured", sa.Boolean(), nullable=False),
        sa.Column("saved_cost", sa.BigInteger()),
    )
    _add_columns(
        "attachments",
        sa.Column("waits_for", sa.Integer()),
        sa.Column("notes", TEXT, nullable=False),
        sa.Column("data", BYTES, nullable=False),
        sa.Column("source", BYTES, nullable=False),
    )
    _add_columns(
        "meters",
        sa.Column("held", sa.BigInteger(), nullable=False),
        sa.Column("extra", sa.BigInteger(), nullable=False),
    )
    _set_index(
        "calls_totals",
        "calls",
        [
            "session_id",
            "currency",
            "status",
            "input_tokens",
            "output_tokens",
            "cost",
            "held_tokens",
            "held_cost",
        ],
    )
    _add_table(
        "vectors",
        sa.Column("session_id", sa.String(128), primary_key=True),
        sa.Column("digest", sa.String(32), primary_key=True),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
    )
    _add_table(
        "invites",
        sa.Column("visitor", sa.String(32), primary_key=True),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("revoked", sa.Boolean(), nullable=False),
    )
    _add_table(
        "passes",
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("visitor", sa.String(32), nullable=False),
        sa.Column("expires", sa.Double()),
    )
    _add_table(
        "entrance",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("invite_only", sa.Boolean(), nullable=False),
        sa.Column("period", sa.String(16), nullable=False),
        sa.Column("address_key", sa.String(32), nullable=False),
    )
    _add_table(
        "refusals",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("happened", sa.Double(), nullable=False),
        sa.Column("visitor", sa.String(32), nullable=False),
        sa.Column("notice", TEXT, nullable=False),
        sa.Column("times", sa.Integer(), nullable=False),
    )
    _add_table(
        "reservations",
        sa.Column("call_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("period", sa.String(32), primary_key=True),
        sa.Column("scope", sa.String(48), primary_key=True),
        sa.Column("amount", sa.BigInteger(), nullable=False),
    )
    _add_table(
        "allowances",
        sa.Column("subject", sa.String(32), primary_key=True),
        sa.Column("daily_tokens", sa.BigInteger()),
        sa.Column("daily_cost", sa.BigInteger()),
        sa.Column("monthly_cost", sa.BigInteger()),
        sa.Column("currency", sa.String(8)),
        sa.Column("paused", sa.Boolean(), nullable=False),
    )
    _add_table(
        "tallies",
        sa.Column("visitor", sa.String(32), primary_key=True),
        sa.Column("quarter", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("session_id", sa.String(128), primary_key=True),
        sa.Column("model", sa.String(255), primary_key=True),
        sa.Column("currency", sa.String(8), primary_key=True),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        sa.Column("caveats", sa.String(48), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cached_tokens", sa.BigInteger(), nullable=False),
        sa.Column("held_tokens", sa.BigInteger(), nullable=False),
        sa.Column("thinking_tokens", sa.BigInteger(), nullable=False),
        sa.Column("summaries_tokens", sa.BigInteger(), nullable=False),
        sa.Column("recall_tokens", sa.BigInteger(), nullable=False),
        sa.Column("tools_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cost", sa.BigInteger(), nullable=False),
        sa.Column("cache_saving", sa.BigInteger(), nullable=False),
        sa.Column("held_cost", sa.BigInteger(), nullable=False),
        sa.Column("thinking_cost", sa.BigInteger(), nullable=False),
        sa.Column("summaries_cost", sa.BigInteger(), nullable=False),
        sa.Column("recall_cost", sa.BigInteger(), nullable=False),
        sa.Column("tools_cost", sa.BigInteger(), nullable=False),
        sqlite_with_rowid=False,
    )
    _set_index("tallies_by_session", "tallies", ["session_id"])
    _set_index("tallies_by_time", "tallies", ["quarter"])
    _add_table(
        "windows",
        sa.Column("key", sa.String(64), primary_key=True),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("reported", sa.Integer()),
        sa.Column("expires", sa.Double(), nullable=False),
    )
    _add_table(
        "presets",
        sa.Column("owner", sa.String(32), primary_key=True),
        sa.Column("name", sa.String(60), primary_key=True),
        sa.Column("options", TEXT, nullable=False),
    )


def _key_leases() -> None:
    """A session can now hold a second lease, for a summary."""
    dialect = op.get_bind().dialect.name
    _add_columns("leases", sa.Column("summary", sa.Boolean(), nullable=False))
    if dialect == "sqlite":
        op.rename_table("leases", "old_leases")
        old = sa.Table("old_leases", sa.MetaData(), autoload_with=op.get_bind())
        key = ("session_id", "summary")
        op.create_table(
            "leases", *(sa.Column(c.name, c.type, nullable=False, primary_key=c.name in key) for c in old.c)
        )
        op.execute("INSERT INTO leases SELECT * FROM old_leases")
        op.drop_table("old_leases")
    else:
        old_key = "PRIMARY KEY" if dialect == "mysql" else "CONSTRAINT leases_pkey"
        op.execute(f"ALTER TABLE leases DROP {old_key}, ADD PRIMARY KEY (session_id, summary)")


def _fill_old_rows() -> None:
    op.execute("UPDATE attachments SET notes = '{}'")
    op.execute("UPDATE attachments SET waits_for = 0 WHERE questions = '[]'")
    op.execute(
        "UPDATE calls SET visitor = (SELECT owner FROM sessions WHERE sessions.id = calls.session_id)"
        " WHERE session_id IN (SELECT id FROM sessions)"
    )
    # These digests had no key, so an address could be found from one.
    op.execute("UPDATE sessions SET address = ''")
    op.execute("UPDATE leases SET address = ''")
    op.execute(sa.text("DELETE FROM meters WHERE scope LIKE :old").bindparams(old="address:%"))


def _name_payers() -> None:
    """The calls of a deleted session name their visitor only in what they were charged to."""
    connection = op.get_bind()
    charged = connection.execute(
        sa.text("SELECT id, charge FROM calls WHERE visitor = '' AND charge IS NOT NULL")
    )
    payers = [
        {"id": call, "visitor": scope.removeprefix("visitor:")}
        for call, charge in charged
        for scope in json.loads(charge)["scopes"]
        if scope.startswith("visitor:")
    ]
    if payers:
        connection.execute(sa.text("UPDATE calls SET visitor = :visitor WHERE id = :id"), payers)


def _columns_of(table: str) -> set[str]:
    return {column["name"] for column in sa.inspect(op.get_bind()).get_columns(table)}


def _add_columns(table: str, *columns: sa.Column[Any]) -> None:
    """In old rows, a required column is empty, zero or false."""
    present, dialect = _columns_of(table), op.get_bind().dialect.name
    empty: dict[type, Any] = {
        str: "",
        int: "0",
        bool: sa.false(),
        bytes: sa.text("x''") if dialect == "sqlite" else "",
    }
    for column in columns:
        if not column.nullable and dialect != "mysql":  # MySQL fills those in unasked
            column.server_default = sa.DefaultClause(empty[column.type.python_type])
        if column.name not in present:
            op.add_column(table, column)


def _add_table(name: str, *columns: sa.Column[Any], **options: Any) -> None:
    op.create_table(
        name, *columns, if_not_exists=True, mysql_charset="utf8mb4", mysql_collate="utf8mb4_bin", **options
    )


def _set_index(name: str, table: str, columns: list[str]) -> None:
    if any(index["name"] == name for index in sa.inspect(op.get_bind()).get_indexes(table)):
        op.drop_index(name, table)
    op.create_index(name, table, columns)
