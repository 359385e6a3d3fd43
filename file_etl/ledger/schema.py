"""The ledger's tables. They live in the target database, so that rows and state commit together."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mssql, mysql

from file_etl.db.statements import IS_LEDGER
from file_etl.ledger.states import State

FORMAT_VERSION = 3

metadata = sa.MetaData()
_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIME = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql").with_variant(mssql.DATETIME2(precision=6), "mssql")
_TEXT = sa.Text().with_variant(mysql.LONGTEXT(), "mysql").with_variant(mssql.NVARCHAR(None), "mssql")
_NAME = sa.String(64)
_DIGEST = sa.String(64)
_STATE = sa.Enum(State, native_enum=False, length=16, values_callable=lambda states: list(map(str, states)))


def _id() -> sa.Column[int]:
    """Returns an `id` column. It is an identity, so a login needs no right to a sequence."""
    return sa.Column("id", _ID, sa.Identity(), primary_key=True)


def _table(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    options: dict[str, Any] = {"mysql_engine": "InnoDB", "mysql_charset": "utf8mb4", "sqlite_autoincrement": True}
    return sa.Table(f"file_etl_{name}", metadata, *parts, info={IS_LEDGER: True}, **options)


# All times are UTC, but for a date that was read from a name.
deliveries = _table(
    "deliveries",
    _id(),
    sa.Column("feed", _NAME, nullable=False),
    sa.Column("name", _TEXT, nullable=False),
    sa.Column("state", _STATE, nullable=False),
    sa.Column("row_count", sa.BigInteger),
    sa.Column("reject_count", sa.BigInteger),
    sa.Column("reason", _TEXT),
    sa.Column("archive", _TEXT),
    sa.Column("source", _TEXT, nullable=False),
    sa.Column("identity", _DIGEST, nullable=False),  # the same for files of one feed that have the same name
    sa.Column("signature", sa.Unicode(200), nullable=False),  # of the source, as it was found
    sa.Column("sha256", _DIGEST),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("file_date", _TIME),
    sa.Column("rank_at", _TIME, nullable=False),  # deliveries apply in the order of (rank_at, id)
    sa.Column("modified_at", _TIME, nullable=False),
    sa.Column("found_at", _TIME, nullable=False),
    sa.Column("archived_at", _TIME),
    sa.Column("loaded_at", _TIME),
    sa.Column("swept_at", _TIME),
    sa.Column("run_id", _NAME),
    sa.Column("settings", _DIGEST),
    sa.Column("in_drop", sa.Boolean, nullable=False),  # the source may still be in the drop folder
    sa.Column("shown", sa.Boolean, key="reported", nullable=False),  # Dagster knows its present state
    sa.Column("told", sa.Boolean, key="notified", nullable=False),  # a notice of its failure has been sent
    sa.Column("details", _TEXT, key="details_json", nullable=False),
    sa.Column("resent", sa.String(16), nullable=False, server_default="refuse"),  # the rule that it came under
    # It should be in effect, but a forced back-out went on without its archive copy.
    sa.Column("passed_over", sa.Boolean, nullable=False, server_default=sa.false()),
    # Of its last load: the records that it left out on purpose, and what it did to its tables.
    sa.Column("left_out_count", sa.BigInteger),
    sa.Column("inserted_count", sa.BigInteger),
    sa.Column("updated_count", sa.BigInteger),
    sa.Column("deleted_count", sa.BigInteger),
    # The undo table lacks some of its rows, which its archive copy gives back when they are needed.
    sa.Column("thinned", sa.Boolean, key="compacted", nullable=False, server_default=sa.false()),
    # Of a packed or encrypted file that has rows: the checksum of the members that its tables take.
    sa.Column("content_sha256", _DIGEST),
    # Of a file with no date in its name: when its rows count from under `history`. No other such file has this time.
    sa.Column("effective_at", _TIME),
    # Its source could be written again with no change of its signature, so that is to be read once more.
    sa.Column("recheck", sa.Boolean, nullable=False, server_default=sa.false()),
    # The latest time that its lookups asked for with `as_of`. No later change of a reference can make it stale.
    sa.Column("latest_as_of", _TIME),
    sa.Index("file_etl_deliveries_state", "feed", "state", "rank_at", "id"),
    sa.Index("file_etl_deliveries_found", "feed", "state", "found_at", "id"),
    sa.Index("file_etl_deliveries_settings", "feed", "state", "settings"),
    sa.Index("file_etl_deliveries_identity", "identity"),
    sa.Index("file_etl_deliveries_sha256", "sha256"),
    sa.Index("file_etl_deliveries_content", "content_sha256"),
    sa.Index("file_etl_deliveries_in_drop", "feed", "in_drop"),
    sa.Index("file_etl_deliveries_shown", "feed", "reported", "id"),
)
D = deliveries.c
events = _table(
    "events",
    _id(),
    sa.Column("file_id", sa.BigInteger, nullable=False, index=True),
    sa.Column("happened_at", _TIME, nullable=False),
    sa.Column("state", sa.String(16), nullable=False),  # or what else happened, such as swept
    sa.Column("reason", _TEXT),  # the one that a person gave, and then file_etl's own
    sa.Column("run_id", _NAME),
    sa.Column("command", _NAME),
    sa.Column("os_user", _TEXT),
    sa.Column("database_user", _TEXT),
    sa.Column("inserted_count", sa.BigInteger),
    sa.Column("updated_count", sa.BigInteger),
    sa.Column("deleted_count", sa.BigInteger),
)
rejects = _table(
    "rejects",
    _id(),
    sa.Column("file_id", sa.BigInteger, nullable=False, index=True),
    sa.Column("file_name", _TEXT, nullable=False),
    sa.Column("table_name", _TEXT, nullable=False),
    sa.Column("member", _TEXT),
    sa.Column("line", sa.BigInteger, nullable=False),
    sa.Column("column_name", _TEXT),
    sa.Column("text", _TEXT, nullable=False),
    sa.Column("reason", _TEXT, nullable=False),
    sa.Column("record", _TEXT),  # a JSON object of each column's text
)
unloaded = _table(
    "unloaded",
    sa.Column("file_id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("table_id", sa.BigInteger, primary_key=True, autoincrement=False),
    # A bit for each row that was read, lowest first: 1 if the database's verdict kept it out. In zlib, then base 64.
    sa.Column("bits", _TEXT, nullable=False),
)
identities = _table(
    "identities",
    sa.Column("table_id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("key_hash", sa.String(32), primary_key=True),
    sa.Column("valid_from", sa.String(26), primary_key=True),  # as ISO 8601 has it, or a dash for none
    sa.Column("identity_value", sa.BigInteger, nullable=False),
    sa.Index("file_etl_identities_value", "table_id", "identity_value"),
)
stale = _table(
    "stale",
    _id(),
    sa.Column("file_id", sa.BigInteger, nullable=False, index=True),
    sa.Column("table_id", sa.BigInteger, nullable=False),
    sa.Column("column_name", _TEXT, nullable=False),  # of the lookup
    sa.Column("reference", _TEXT, nullable=False),
    sa.Column("state", sa.String(16), nullable=False),
)
deletions = _table(
    "deletions",
    _id(),
    sa.Column("path", _TEXT, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("reason", _TEXT, nullable=False),
    sa.Column("feed", _NAME, nullable=False),  # whose keep_latest deleted it; empty for the sweep
    sa.Column("file_id", sa.BigInteger),  # of the delivery whose archive copy it was
    sa.Column("run_id", _NAME),
    sa.Column("deleted_at", _TIME, index=True),  # NULL while the deletion is under way
)
exports = _table(
    "exports",
    _id(),
    sa.Column("export", _NAME, nullable=False),
    sa.Column("name", _TEXT, nullable=False),
    sa.Column("state", sa.String(16), nullable=False),
    sa.Column("row_count", sa.BigInteger),
    sa.Column("reason", _TEXT),
    sa.Column("path", _TEXT, nullable=False),
    sa.Column("archive", _TEXT, nullable=False),
    sa.Column("sha256", _DIGEST),
    sa.Column("size", sa.BigInteger),
    sa.Column("started_at", _TIME, nullable=False),
    sa.Column("written_at", _TIME),
    sa.Column("swept_at", _TIME),
    sa.Column("run_id", _NAME, nullable=False),
    sa.Column("os_user", _TEXT),
    sa.Column("shown", sa.Boolean, key="reported", nullable=False),
    sa.Column("details", _TEXT, key="details_json", nullable=False),
    sa.Index("file_etl_exports_state", "export", "state", "id"),
)
outbox = _table(
    "outbox",
    _id(),
    sa.Column("owner", _NAME, nullable=False),  # the feed or the export
    sa.Column("kind", sa.String(16), nullable=False),
    sa.Column("subject_id", sa.BigInteger, nullable=False),  # of the delivery, or of the exported file
    sa.Column("content", _TEXT),  # of a receipt
    sa.Column("tag", _NAME, nullable=False),  # part of its hidden name
    sa.Column("path", _TEXT),  # is set once the file is whole under its hidden name
    sa.Column("queued_at", _TIME, nullable=False),
    sa.Column("problem", _TEXT),  # of the last try
)
settings = _table("settings", sa.Column("digest", _DIGEST, primary_key=True), sa.Column("json", _TEXT, nullable=False))
feed_records = _table(
    "marks", sa.Column("digest", _DIGEST, primary_key=True), sa.Column("name", _TEXT), sa.Column("json", _TEXT)
)
tables = _table(
    "tables",
    _id(),  # by which the settings know it, whatever its name
    sa.Column("schema_name", _TEXT, nullable=False),  # empty for the default schema
    sa.Column("name", _TEXT, nullable=False),
    sa.Column("made", sa.Boolean, nullable=False),  # by file_etl
    sa.Column("side_table", _NAME, key="undo_table", nullable=False),  # its name, in the same schema
)
version = _table("version", sa.Column("format", sa.Integer, primary_key=True, autoincrement=False))
