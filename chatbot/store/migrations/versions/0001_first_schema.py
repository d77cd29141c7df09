"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import LONGTEXT

revision = "0001"
down_revision = None

TEXT = sa.Text().with_variant(LONGTEXT(), "mysql", "mariadb")


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("id", sa.String(128), primary_key=True),
        sa.Column("owner", sa.String(32), nullable=False),
        sa.Column("address", sa.String(32), nullable=False),
        sa.Column("title", TEXT, nullable=False),
        sa.Column("options", TEXT, nullable=False),
        sa.Column("last_id", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("context_tokens", sa.Integer(), nullable=False),
        sa.Column("stored_bytes", sa.BigInteger(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("updated", sa.Double(), nullable=False),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.create_index("sessions_by_age", "sessions", ["updated"])
    op.create_index("sessions_by_owner", "sessions", ["owner", "updated"])
    op.create_table(
        "messages",
        sa.Column("session_id", sa.String(128), primary_key=True),
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("parent_id", sa.Integer()),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("turn", sa.Integer(), nullable=False),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.Column("left_at", sa.Double()),
        sa.Column("pinned", sa.Boolean(), nullable=False),
        sa.Column("role", sa.String(16), nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("counter", sa.String(64), nullable=False),
        sa.Column("tool_call_id", TEXT),
        sa.Column("tool_calls", TEXT),
        sa.Column("notes", TEXT),
        sa.Column("content", TEXT, nullable=False),
        sa.Column("reasoning", TEXT, nullable=False),
        sa.Column("preface", TEXT, nullable=False),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.create_index("messages_by_position", "messages", ["session_id", "active", "position"])
    op.create_index("messages_by_turn", "messages", ["session_id", "turn", "position"])
    op.create_index("messages_pinned", "messages", ["session_id", "pinned", "active", "position"])
    op.create_table(
        "calls",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("session_id", sa.String(128)),
        sa.Column("question_id", sa.Integer(), nullable=False),
        sa.Column("turn", sa.Integer(), nullable=False),
        sa.Column("purpose", sa.String(16), nullable=False),
        sa.Column("model", TEXT, nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("started", sa.Double(), nullable=False),
        sa.Column("counted_input", sa.Integer(), nullable=False),
        sa.Column("predicted_input", sa.Integer(), nullable=False),
        sa.Column("counted_output", sa.Integer(), nullable=False),
        sa.Column("input_tokens", sa.Integer(), nullable=False),
        sa.Column("output_tokens", sa.Integer(), nullable=False),
        sa.Column("source", sa.String(16), nullable=False),
        sa.Column("cached_tokens", sa.Integer()),
        sa.Column("reasoning_tokens", sa.Integer()),
        sa.Column("cost", sa.BigInteger()),
        sa.Column("currency", sa.String(8)),
        sa.Column("first_token_seconds", sa.Double()),
        sa.Column("seconds", sa.Double()),
        sa.Column("setup", sa.String(32), nullable=False),
        sa.Column("imported", sa.Boolean(), nullable=False),
        sa.Column("charge", TEXT),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.create_index("calls_by_session", "calls", ["session_id", "id"])
    op.create_index(
        "calls_totals", "calls", ["session_id", "currency", "status", "input_tokens", "output_tokens", "cost"]
    )
    op.create_table(
        "compactions",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("session_id", sa.String(128), nullable=False),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("covers_id", sa.Integer(), nullable=False),
        sa.Column("covers_position", sa.Integer(), nullable=False),
        sa.Column("covers_turn", sa.Integer(), nullable=False),
        sa.Column("at_id", sa.Integer(), nullable=False),
        sa.Column("at_position", sa.Integer(), nullable=False),
        sa.Column("next_turn", sa.Integer(), nullable=False),
        sa.Column("turns", sa.Integer(), nullable=False),
        sa.Column("rounds", sa.Integer(), nullable=False),
        sa.Column("tokens_before", sa.Integer(), nullable=False),
        sa.Column("tokens_after", sa.Integer(), nullable=False),
        sa.Column("spent_tokens", sa.Integer(), nullable=False),
        sa.Column("cost", sa.BigInteger()),
        sa.Column("currency", sa.String(8)),
        sa.Column("undone", sa.Boolean(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("summary", TEXT, nullable=False),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.create_index("compactions_by_session", "compactions", ["session_id", "id"])
    op.create_table(
        "attachments",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("session_id", sa.String(128), nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("inline", sa.Boolean(), nullable=False),
        sa.Column("questions", TEXT, nullable=False),
        sa.Column("text", TEXT, nullable=False),
        sqlite_autoincrement=True,
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.create_index("attachments_by_session", "attachments", ["session_id", "id"])
    op.create_table(
        "leases",
        sa.Column("session_id", sa.String(128), primary_key=True),
        sa.Column("token", sa.String(32), nullable=False),
        sa.Column("holder", sa.String(32), nullable=False),
        sa.Column("visitor", sa.String(32), nullable=False),
        sa.Column("address", sa.String(32), nullable=False),
        sa.Column("asking", sa.Boolean(), nullable=False),
        sa.Column("expires", sa.Double(), nullable=False),
        sa.Column("stop", sa.Boolean(), nullable=False),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    quotas = op.create_table(
        "meters",
        sa.Column("period", sa.String(32), primary_key=True),
        sa.Column("scope", sa.String(48), primary_key=True),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    op.bulk_insert(quotas, [{"period": "lock", "scope": "", "amount": 0}])
