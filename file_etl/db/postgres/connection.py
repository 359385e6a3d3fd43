"""PostgreSQL: COPY, advisory locks and a block-range index."""

import contextlib
import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.types import TypeEngine

from file_etl.config.columns import ColumnType
from file_etl.db.base import CONNECT_SECONDS, IS_OURS, Batches, Condition, no_rows
from file_etl.db.expressions import Expressions, number
from file_etl.db.process import this_command
from file_etl.db.server import Server
from file_etl.db.session import WAIT_SECONDS, InUse, Right
from file_etl.errors import database_words

# The standard's classes for the connection, the transaction, the login, the SQL itself, resources, locks, the operator
# and the server. But a system column's name, and a value for an identity, are the file's doing.
_OF_SURROUNDINGS = re.compile(r"(?!42701|428C9)(08|0A|25|28|2D|3B|3D|3F|40|42|53|55|57|58|72|F0|HV|XX)")
_CONNECTING = {
    "connect_timeout": str(CONNECT_SECONDS),
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
_IS_AT_WORK = sa.text(
    "SELECT 1 FROM pg_stat_activity WHERE pid = :pid AND state NOT LIKE 'idle%' "
    "AND wait_event_type IS DISTINCT FROM 'Client'"
)
_HOLDER = sa.text(
    "SELECT a.application_name, a.usename, a.pid FROM pg_locks l JOIN pg_stat_activity a USING (pid) "
    "WHERE l.locktype = 'advisory' AND l.granted AND a.datname = current_database() "
    "AND (l.classid::bigint << 32) | l.objid::bigint = :id"
)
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
_TRIGGERS = sa.text(
    "SELECT c.relhasrules OR c.relhassubclass OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT "
    "tgisinternal) FROM pg_class c WHERE c.oid = to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:table)))"
)
_IS_MISJUDGED = sa.text(
    "SELECT 1 FROM pg_class WHERE oid = to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:table))) "
    "AND pg_has_role(relowner, 'USAGE') AND pg_relation_size(oid) > 100000 "
    "AND (reltuples < 30000 OR pg_relation_size(oid) / current_setting('block_size')::int > 2 * relpages)"
)
_ROW_SECURITY = "row security"  # in a table's info
_HAS_ROW_SECURITY = sa.text(
    "SELECT row_security_active(to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:table))))"
)
_RIGHTS = (
    "SELECT has_schema_privilege(n.oid, 'USAGE') AND {} FROM pg_namespace n "
    "LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = :table WHERE n.nspname = :schema"
)
_MAY_USE = "has_table_privilege(c.oid, :right)"
_RIGHT_TESTS = {
    "CREATE": "has_schema_privilege(n.oid, 'CREATE')",
    "ALTER": "pg_has_role(c.relowner, 'USAGE')",
}
_UNUSABLE_SEQUENCES = sa.text(
    "SELECT s.seqrelid::regclass::text FROM pg_depend d JOIN pg_sequence s ON s.seqrelid = d.objid "
    "JOIN pg_class c ON c.oid = d.refobjid JOIN pg_namespace n ON n.oid = c.relnamespace WHERE d.deptype = 'a' "
    "AND n.nspname = :schema AND c.relname = :table AND NOT has_sequence_privilege(s.seqrelid, 'USAGE, UPDATE')"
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


def _lock_id(name: str) -> sa.BindParameter[int]:
    number = int.from_bytes(hashlib.sha256(f"file_etl {name}".encode()).digest()[:8], signed=True)
    return sa.literal(number, sa.BigInteger)


def _is_raised_for_a_row(error: psycopg.Error) -> bool:
    """By a RAISE, which may have any code, or by a policy of row-level security."""
    return error.diag.source_function in ("exec_stmt_raise", "ExecWithCheckOptions")


def _base_type(domain: Any) -> ColumnType:
    match kind := _BASE_KINDS.get(domain.data_type, "other"):
        case "text":
            return ColumnType(kind, domain.character_maximum_length)
        case "decimal":
            return ColumnType(kind, domain.numeric_precision, domain.numeric_scale)
        case "integer":
            return ColumnType(kind, domain.numeric_precision)
        case "float":
            return ColumnType(kind, 32 if domain.data_type == "real" else 64)
        case "time" | "timestamp" | "timestamptz":
            return ColumnType(kind, scale=domain.datetime_precision)
    return ColumnType(kind)


class _Expressions(Expressions):
    def evaluated_once(self, query: sa.Select[Any]) -> sa.Select[Any]:
        return query.offset(number(0))


class Postgres(Server):
    sql_dialect = "postgres"
    expressions = _Expressions()

    def open(self) -> None:
        self._reused: set[str] = set()  # temporary tables
        self.url = self.url.update_query_dict({**_CONNECTING, "application_name": this_command(), **self.url.query})
        # No prepared statements: tables change shape, and temporary ones come and go.
        self.connection = self.connect(client_encoding="utf8", connect_args={"prepare_threshold": None})
        # The keepalives free the locks of a machine that has gone dark.
        self.run(
            f"SET lock_timeout = '{WAIT_SECONDS}s'; SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; "
            "SET tcp_keepalives_count = 3; SET jit = off; "
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )
        self._pid = self.value(sa.select(sa.func.pg_backend_pid()))
        # So that a long statement notices that its client is dead. Servers before 14, and on Windows, lack this.
        with contextlib.suppress(sa.exc.DBAPIError), self.transaction():
            self.run("SET client_connection_check_interval = '2s'")

    def try_lock(self, name: str) -> bool:
        return self.value(sa.select(sa.func.pg_try_advisory_lock(_lock_id(name))))

    def unlock(self, name: str) -> None:
        self.value(sa.select(sa.func.pg_advisory_unlock(_lock_id(name))))

    def holder_of(self, name: str) -> str | None:
        for program, login, pid in self.rows(_HOLDER, {"id": _lock_id(name).value}):
            return f"{program or 'a program'} (session {pid} of {login})"
        return None

    def is_at_work(self, other: sa.Connection) -> bool:
        return other.execute(_IS_AT_WORK, {"pid": self._pid}).first() is not None

    def is_an_answer(self, error: BaseException) -> bool:
        return "FATAL" in str(error)

    def end_session(self, other: sa.Connection) -> None:
        other.execute(sa.select(sa.func.pg_terminate_backend(self._pid)))

    def socket_number(self) -> int:
        return self.driver.pgconn.socket

    @contextlib.contextmanager
    def without_queueing(self) -> Iterator[None]:
        with self.savepoint() as undo:
            self.run("SET LOCAL lock_timeout = '200ms'")
            try:
                yield
            except sa.exc.DBAPIError as error:
                if isinstance(error.orig, psycopg.errors.LockNotAvailable):
                    undo()
                    raise InUse from None
                raise
            self.run(f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'")

    def moving(self, table: sa.Table, destination: str) -> str:
        return f"ALTER TABLE {self.name_of(table)} SET SCHEMA {self.quote(destination)}"

    def is_permission_error(self, error: BaseException) -> bool:
        return isinstance(error, psycopg.errors.InsufficientPrivilege) and not _is_raised_for_a_row(error)

    def may(self, right: Right, table: sa.Table) -> bool:
        place = {"schema": self.schema_of(table) or self.default_schema, "table": table.name, "right": right}
        found = self.rows(sa.text(_RIGHTS.format(_RIGHT_TESTS.get(right, _MAY_USE))), place)
        return bool(found and found[0][0])

    def lacking_grants(self, table: sa.Table) -> list[str]:
        """A serial column, unlike an identity, takes a right to its sequence."""
        place = {"schema": self.schema_of(table) or self.default_schema, "table": table.name}
        sequences = [name.replace("%", "%%") for (name,) in self.rows(_UNUSABLE_SEQUENCES, place)]
        return super().lacking_grants(table) + [f"GRANT USAGE ON SEQUENCE {s} TO {self.grantee}" for s in sequences]

    def has_index_named(self, name: str, beside: sa.Table) -> bool:
        return bool(self.rows(sa.text("SELECT 1 FROM pg_class WHERE relname = :name"), {"name": name}))

    def _lock_rows(self, table: sa.Table, rows: sa.FromClause, *conditions: Condition) -> None:
        """Locks the table against writers, as no lock on rows keeps out a row that is being inserted. Readers go on."""
        self.run(f"LOCK TABLE {self.name_of(table)} IN SHARE ROW EXCLUSIVE MODE")

    def has_triggers(self, table: sa.Table) -> bool:
        """A partition may have triggers of its own, so a table with partitions counts."""
        return self.rows(_TRIGGERS, {"schema": table.schema, "table": table.name})[0][0]

    def is_data_error(self, error: BaseException) -> bool:
        if not isinstance(error, psycopg.Error) or not error.sqlstate:
            return False
        return _is_raised_for_a_row(error) or not _OF_SURROUNDINGS.match(error.sqlstate)

    def reason(self, error: BaseException) -> str:
        if not isinstance(error, psycopg.Error) or not error.diag.message_primary:
            return super().reason(error)
        return database_words(f"{error.diag.message_primary}. {error.diag.message_detail or ''}")

    def parameter(self, value: object) -> tuple[str, object]:
        """The server cannot always tell a parameter's type from its place."""
        return "CAST(%s AS text)" if isinstance(value, str) else "%s", value

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        if isinstance(held, postgresql.MONEY):  # the server would round to cents
            return ColumnType("decimal", 19, 2)
        if isinstance(held, sa.ARRAY) and (places := super().column_type(held.item_type).scale) is not None:
            # No element may have more places than that, or an exponent that would give it more.
            return ColumnType("other", allowed=rf"(?s)(?!.*(?:\.\d{{{max(places, 0)}}}0*[1-9]|\d[eE]-)).*")
        return super().column_type(held)

    def index_options(self, columns: Sequence[sa.Column[Any]], in_load_order: bool) -> dict[str, Any]:
        """A file's rows lie together, so a block-range index finds them, at a fraction of a B-tree's cost."""
        return {"postgresql_using": "brin", "postgresql_with": {"autosummarize": "on"}} if in_load_order else {}

    def column_types(self, table: sa.Table) -> dict[str, ColumnType]:
        """A domain would round as its base type does, which reflection does not give in full."""
        types = super().column_types(table)
        if not any(isinstance(column.type, postgresql.DOMAIN) for column in table.c):
            return types
        for domain in self.rows(_DOMAINS, {"schema": table.schema, "table": table.name}):
            types[domain.column_name] = _base_type(domain)
        return types

    def ready_indexes(self, *tables: sa.Table) -> None:
        """A block-range index covers new rows only once they are summarized, which autovacuum does late."""
        if self.read_only:
            return
        for table in tables:
            self.rows(_SUMMARIZE, {"schema": table.schema, "table": table.name})

    def refresh_statistics(self, table: sa.Table) -> None:
        """The planner would take a table that was last seen empty for an empty one, and read it once for each key."""
        if not self.read_only and self.rows(_IS_MISJUDGED, {"schema": table.schema, "table": table.name}):
            self.run(f"ANALYZE {self.name_of(table)}")

    def create_temporary(self, name: str, columns: Sequence[sa.Column[Any]], key: Sequence[str] = ()) -> str:
        """One of the same form is used again. Each new one takes locks, of which a long reload would run out."""
        query = self.sql(no_rows(columns))
        form = f"{query} {[column.type for column in columns]!r} {key}"
        name = f"{name}_{hashlib.sha256(form.encode()).hexdigest()[:12]}"
        self.run(f"CREATE TEMPORARY TABLE IF NOT EXISTS {self.quote(name)} AS {query}")
        self._reused.add(name)
        return name

    def index_temporary(self, table: sa.Table, key: Sequence[str]) -> None:
        columns = ", ".join(map(self.quote, key))
        self.run(f"CREATE INDEX IF NOT EXISTS {table.name}_key ON {self.name_of(table)} ({columns})")
        self.run(f"ANALYZE {self.name_of(table)}")

    def drop_temporary(self, table: sa.Table) -> None:
        self.run(f"{'TRUNCATE' if table.name in self._reused else 'DROP TABLE'} {self.name_of(table)}")

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        is_text = self.column_type(column.type).kind in ("text", "other") or isinstance(column.type, postgresql.MONEY)
        return sa.collate(sa.cast(column, sa.Text), "C") if is_text else column

    def insert_whole_rows(self, table: sa.Table, rows: sa.Select[Any]) -> None:
        names = ", ".join(map(self.quote, rows.selected_columns.keys()))
        self.run(f"INSERT INTO {self.name_of(table)} ({names}) OVERRIDING SYSTEM VALUE {self.sql(rows)}")

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        from file_etl.db.postgres.copy import copy_rows

        types = {column.name: self.column_type(column.type) for column in table.c}
        types |= {column.name: ColumnType("other") for column in table.c if isinstance(column.type, postgresql.MONEY)}
        if not self.connection.in_transaction():
            self.connection.begin()
        if not self._has_row_security(table):
            copy_rows(self, table, types, batches, constants)
            return
        # COPY is refused there, so the rows go by way of a temporary table.
        batches = iter(batches)
        if (first := next(batches, None)) is None:
            return
        names = [*first.schema.names, *constants]
        copied = self.temporary("copied", [table.c[name] for name in names])
        copy_rows(self, copied, types, itertools.chain([first], batches), constants)
        self.insert_from(table, names, copied.select())
        self.drop_temporary(copied)

    def _has_row_security(self, table: sa.Table) -> bool:
        if _ROW_SECURITY not in table.info:
            place = {"schema": table.schema, "table": table.name}
            table.info[_ROW_SECURITY] = not table.info.get(IS_OURS) and self.rows(_HAS_ROW_SECURITY, place)[0][0]
        return table.info[_ROW_SECURITY]
