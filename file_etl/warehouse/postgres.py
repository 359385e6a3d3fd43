"""PostgreSQL: COPY, advisory locks and a block-range index."""

import contextlib
import hashlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.types import TypeEngine

from file_etl.columns import ColumnType
from file_etl.warehouse.database import CONNECT_SECONDS, WAIT_SECONDS, Batches, Database

# Bad data, a broken constraint, a limit passed, a trigger's RAISE, a system column's name, a value for an identity.
_DATA_STATES = ("22", "23", "54", "P0", "42701", "428C9")


_DOMAINS = sa.text(
    "SELECT column_name, data_type, character_maximum_length, numeric_precision, numeric_scale, datetime_precision "
    "FROM information_schema.columns WHERE domain_name IS NOT NULL "
    "AND table_schema = coalesce(:schema, current_schema()) AND table_name = :table"
)
_SUMMARIZE = sa.text(
    "SELECT brin_summarize_new_values(i.oid) FROM pg_index x JOIN pg_class i ON i.oid = x.indexrelid "
    "JOIN pg_am a ON a.oid = i.relam WHERE a.amname = 'brin' AND i.relkind = 'i' AND pg_has_role(i.relowner, 'USAGE') "
    "AND x.indrelid = to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:table)))"
)
_BASE_KINDS = {
    **dict.fromkeys(("text", "character", "character varying"), "text"),
    **dict.fromkeys(("smallint", "integer", "bigint"), "integer"),
    **dict.fromkeys(("real", "double precision"), "float"),
    "numeric": "decimal",
    "boolean": "boolean",
    "date": "date",
    "time without time zone": "time",
    "timestamp without time zone": "timestamp",
    "timestamp with time zone": "timestamptz",
}


def _lock_id(name: str) -> sa.ColumnElement[int]:
    number = int.from_bytes(hashlib.sha256(f"file_etl {name}".encode()).digest()[:8], signed=True)
    return sa.literal(number, sa.BigInteger)


class Postgres(Database):
    def open(self) -> None:
        self.url = self.url.update_query_dict({"connect_timeout": str(CONNECT_SECONDS), **self.url.query})
        # No prepared statements: tables change shape, and temporary ones come and go.
        self.connection = self.connect(client_encoding="utf8", connect_args={"prepare_threshold": None})
        # The keepalives free the locks of a machine that has gone dark.
        self.ddl(
            f"SET lock_timeout = '{WAIT_SECONDS}s'; SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; "
            "SET tcp_keepalives_count = 3; SET jit = off; "
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )
        self.connection.commit()
        # So that a long statement notices that its client is dead. Servers before 14, and on Windows, lack this.
        with contextlib.suppress(sa.exc.DBAPIError), self.transaction():
            self.ddl("SET client_connection_check_interval = '2s'")

    def try_lock(self, name: str) -> bool:
        return self.value(sa.select(sa.func.pg_try_advisory_lock(_lock_id(name))))

    def unlock(self, name: str) -> None:
        self.value(sa.select(sa.func.pg_advisory_unlock(_lock_id(name))))

    def blames_data(self, error: BaseException) -> bool:
        return (getattr(error, "sqlstate", None) or "").startswith(_DATA_STATES)

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        # The server would round to cents.
        return ColumnType("decimal", 19, 2) if isinstance(held, postgresql.MONEY) else super().column_type(held)

    def index_options(self, columns: Sequence[sa.Column[Any]], in_load_order: bool) -> dict[str, Any]:
        """A file's rows lie together, so a block-range index finds them, at a fraction of a B-tree's cost."""
        return {"postgresql_using": "brin", "postgresql_with": {"autosummarize": "on"}} if in_load_order else {}

    def column_types(self, table: sa.Table) -> dict[str, ColumnType]:
        """A domain would round as its base type does, which reflection does not give in full."""
        types = super().column_types(table)
        if any(isinstance(column.type, postgresql.DOMAIN) for column in table.c):
            for name, kind, length, digits, places, seconds in self.rows(
                _DOMAINS, {"schema": table.schema, "table": table.name}
            ):
                sizes = {
                    "text": (length, None),
                    "decimal": (digits, places),
                    "integer": (digits, None),
                    "float": ((digits == 24 and 32) or 64, None),
                }
                kind = _BASE_KINDS.get(kind, "other")
                types[name] = ColumnType(kind, *sizes.get(kind, (None, seconds if kind.startswith("time") else None)))
        return types

    def ready_indexes(self, *tables: sa.Table) -> None:
        """A block-range index covers new rows only once they are summarized, which autovacuum does late."""
        for table in tables:
            self.rows(_SUMMARIZE, {"schema": table.schema, "table": table.name})

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        is_text = self.column_type(column.type).kind in ("text", "other") or isinstance(column.type, postgresql.MONEY)
        return sa.collate(sa.cast(column, sa.Text), "C") if is_text else column

    def insert_whole_rows(self, table: sa.Table, rows: sa.Select[Any]) -> None:
        names = ", ".join(map(self.quote, rows.selected_columns.keys()))
        self.ddl(f"INSERT INTO {self.name_of(table)} ({names}) OVERRIDING SYSTEM VALUE {self.sql(rows)}")

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        """Binary COPY leaves all parsing to this process, which does it while the server writes."""
        from psycopg import sql

        from file_etl.arrays import ahead
        from file_etl.warehouse.encoding import delimited_rows, with_constants
        from file_etl.warehouse.postgres_binary import END, START, BinaryRows

        batches = iter(batches)
        if (first := next(batches, None)) is None:
            return
        batches = itertools.chain([first], batches)
        types = {
            c.name: ColumnType("other") if isinstance(c.type, postgresql.MONEY) else self.column_type(c.type)
            for c in table.c
        }
        binary = BinaryRows.of(first.schema, types, constants)
        blocks: Iterable[memoryview]
        if binary:
            names, blocks = binary.names, itertools.chain([START], map(binary.encode, batches), [END])
        else:
            names = [*first.schema.names, *constants]
            blocks = (delimited_rows(with_constants(batch, constants), zone="Z") for batch in batches)
        statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT {})").format(
            sql.Identifier(*filter(None, (table.schema, table.name))),
            sql.SQL(", ").join(map(sql.Identifier, names)),
            sql.SQL("binary" if binary else "text"),
        )
        if not self.connection.in_transaction():
            self.connection.begin()
        driver = self.connection.connection.driver_connection
        assert driver
        with (
            driver.cursor() as cursor,
            cursor.copy(statement, writer=_writer(cursor)) as copy,
            contextlib.closing(ahead(blocks)) as ready,
        ):
            for block in ready:
                copy.write(block)


def _writer(cursor: Any) -> Any:
    import select

    from psycopg.copy import LibpqWriter

    class PacedWriter(LibpqWriter):
        """Waits for the server to take each piece, or libpq would buffer as much of the file as it lags by."""

        def write(self, data: Any) -> None:
            connection = self.connection.pgconn
            for at in range(0, len(data), 1 << 17):
                super().write(data[at : at + (1 << 17)])
                while connection.flush():
                    if select.select([connection.socket], [connection.socket], [], 1)[0]:
                        connection.consume_input()

    return PacedWriter(cursor)
