"""MariaDB and MySQL, where DDL commits, values may be cut with only a warning, and text compares without case."""

import contextlib
import itertools
import re
import uuid
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.types import TypeEngine

from file_etl.config import sql_text
from file_etl.config.columns import ColumnType
from file_etl.db.base import CONNECT_SECONDS, Batches, Condition, RowsRefused, left_empty, no_rows, table_of
from file_etl.db.mysql import grants
from file_etl.db.mysql.driver import Connection
from file_etl.db.mysql.expressions import MySqlExpressions
from file_etl.db.server import Server
from file_etl.db.session import WAIT_SECONDS, InUse, Right, driver_error
from file_etl.errors import Refused, database_words, private

_PREFIX = 150  # characters of a long text column that an index holds
_BITS: dict[type, int] = {mysql.TINYINT: 8, mysql.MEDIUMINT: 24}
_TEXT_BYTES = {mysql.TINYTEXT: 255, mysql.TEXT: 65_535, mysql.MEDIUMTEXT: 16_777_215}
# The standard's classes for the connection, the transaction, the login, the SQL itself and an interruption.
_STATES_OF_SURROUNDINGS = ("08", "0A", "25", "28", "3D", "40", "42", "70", "XA", "HY001")
# The server's errors that have no class of their own: for a full disk, memory, a lock, a time limit or a damaged table.
_LOCK_TIMEOUT = 1205
_OF_SURROUNDINGS = {
    *range(1, 1042), 1114, 1135, 1180, 1181, 1194, 1195, 1197, _LOCK_TIMEOUT, 1206, 1290, 1356, 1412, 1422, 1442, 1449,
    1637, 1665, 1712, 1836, 3024, 3572, 3675,
} - {1022}  # fmt: skip
# Of class 42, but the file's doing: too many columns, too long a row, a bad or repeated column name, and a SIGNAL.
_OF_DATA = {1117, 1118, 1166, 1060, 1644}
_ON_THE_NETWORK = re.compile("reading from net|writing to net|(sending to|receiving from) client", re.IGNORECASE)
_INVISIBLE_KEY = "my_row_id"  # as MySQL names the one that it makes
_DENIALS = {1044, 1142, 1143, 1227, 1370}
_NOT_WITHIN_XA = 1399
_COMMITTING = re.compile(
    r"(TRUNCATE|ALTER|RENAME|LOCK|UNLOCK|GRANT|REVOKE|ANALYZE TABLE|OPTIMIZE|REPAIR|CHECK|FLUSH|XA)\b"
    r"|(CREATE|DROP)\b(?!( OR REPLACE)? TEMPORARY)|SET.* AUTOCOMMIT"
)
_COMPOUND = ("BEGIN", "IF", "CASE", "WHILE", "FOR", "REPEAT", "LOOP")


def _prefix(column: sa.Column[Any]) -> int | None:
    """How many of a column's characters an index holds, if not all."""
    if not isinstance(column.type, sa.String) or isinstance(column.type, sa.Enum):
        return None
    return None if column.type.length and column.type.length <= _PREFIX else _PREFIX


class MySql(Server):
    transactional_ddl = False
    schemas_are_databases = True
    current_user = sa.literal_column("USER()")
    sql_dialect = "mysql"
    expressions = MySqlExpressions()
    _is_within_xa = False

    def open(self) -> None:
        local = self.url.query.get("local_infile") != "0"
        self.url = self.url.difference_update_query(["local_infile"]).update_query_dict({"charset": "utf8mb4"})
        self.connection = self.connect(
            isolation_level="READ COMMITTED", connect_args={"sends_rows": local, "connect_timeout": CONNECT_SECONDS}
        )
        self.run(
            "SET sql_mode = 'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,"
            "ERROR_FOR_DIVISION_BY_ZERO', "
            f"lock_wait_timeout = {WAIT_SECONDS}, innodb_lock_wait_timeout = {WAIT_SECONDS}"
        )
        [(takes_files, self._id)] = self.rows(sa.text("SELECT @@local_infile, CONNECTION_ID()"))
        self._load_data = local and bool(takes_files)

    def adapt(self, engine: sa.Engine) -> None:
        sa.event.listen(engine, "do_connect", lambda _, record, args, options: Connection(*args, **options))

    def holder_of(self, name: str) -> str | None:
        session = self.value(sa.select(sa.func.is_used_lock(self._lock_name(name))))
        query = sa.text("SELECT user, host FROM information_schema.processlist WHERE id = :id")
        for login, host in self.rows(query, {"id": session}):
            return f"session {session} of {login}, from {host}"
        return session and f"session {session}"

    def is_at_work(self, other: sa.Connection) -> bool:
        query = sa.text("SELECT command, state FROM information_schema.processlist WHERE id = :id")
        found = other.execute(query, {"id": self._id}).first()
        return found is not None and found[0] != "Sleep" and not _ON_THE_NETWORK.match(found[1] or "")

    def is_an_answer(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) is not None or error.args[:1] in ((1040,), (1129,), (1130,))

    def end_session(self, other: sa.Connection) -> None:
        other.exec_driver_sql(f"KILL {self._id}")

    def socket_number(self) -> int:
        return self.driver.socket_number

    @contextlib.contextmanager
    def without_queueing(self) -> Iterator[None]:
        self.run("SET lock_wait_timeout = 1")  # the least that waits at all
        try:
            yield
        except sa.exc.DBAPIError as error:
            if driver_error(error).args[:1] == (_LOCK_TIMEOUT,):
                raise InUse from None
            raise
        finally:
            if not self.connection.invalidated:
                self.run(f"SET lock_wait_timeout = {WAIT_SECONDS}")

    @property
    def _is_mariadb(self) -> bool:
        return getattr(self.connection.dialect, "is_mariadb", False)

    @contextlib.contextmanager
    def checking_transaction(self) -> Iterator[None]:
        """Within an XA transaction the server refuses whatever would commit. MySQL allows no temporary table there."""
        if not (self.forbids_commit and self._is_mariadb) or self._is_within_xa:
            with super().checking_transaction():
                yield
            return
        name = f"'file_etl {uuid.uuid4().hex}'"
        self.run("COMMIT")
        self.run(f"XA START {name}")
        self._is_within_xa = True
        try:
            with super().checking_transaction():
                yield
            self.run(f"XA END {name}")
            self.run(f"XA COMMIT {name} ONE PHASE")
        except BaseException:
            for step in "END", "ROLLBACK":
                with contextlib.suppress(sa.exc.SQLAlchemyError):  # the first error says more
                    self.run(f"XA {step} {name}")
            raise
        finally:
            self._is_within_xa = False

    def tokens(self, sql: str) -> Iterator[sql_text.Token]:
        return sql_text.tokens(sql, as_mysql=True)

    def guarded(self, sql: str) -> str:
        from file_etl.db.mysql import guards  # here, as its parser takes 0.1 s to import

        return guards.guarded(sql)

    def ends_statement(self, before: Sequence[sql_text.Token], token: sql_text.Token) -> bool:
        """A compound statement holds others, so it takes the rest of its text."""
        if not super().ends_statement(before, token):
            return False
        words = [own.text.upper() for own in before if not own.is_blank]
        return len(words) < 3 or words[0] not in _COMPOUND

    def commits(self, words: str) -> bool:
        return bool(_COMMITTING.match(words)) or (super().commits(words) and not words.startswith("BEGIN NOT ATOMIC"))

    def _lock_name(self, name: str) -> sa.ColumnElement[str]:
        """Locks belong to the whole server, and their names have at most 64 characters."""
        return sa.func.sha2(f"file_etl {self.url.database} {name}", 256)

    def try_lock(self, name: str) -> bool:
        return self.value(sa.select(sa.func.get_lock(self._lock_name(name), 0))) == 1

    def unlock(self, name: str) -> None:
        self.value(sa.select(sa.func.release_lock(self._lock_name(name))))

    def moving(self, table: sa.Table, destination: str) -> str:
        return f"RENAME TABLE {self.name_of(table)} TO {self.quote(destination)}.{self.quote(table.name)}"

    def is_permission_error(self, error: BaseException) -> bool:
        return bool(_DENIALS & set(error.args[:1]))

    def may(self, right: Right, table: sa.Table) -> bool:
        lines = [line for (line,) in self.rows(sa.text("SHOW GRANTS"))]
        return grants.allow(lines, right, self.schema_of(table) or self.default_schema, table.name)

    @property
    def grantee(self) -> str:
        name, _, host = self.value(sa.text("SELECT CURRENT_USER()")).rpartition("@")
        return f"{self.quote(name)}@{self.quote(host)}"

    def checks_of(self, table: sa.Table) -> list[str]:
        """Reflection misses those that MariaDB has beside a column."""
        if not self._is_mariadb:
            return super().checks_of(table)
        query = sa.text(
            "SELECT check_clause FROM information_schema.check_constraints "
            "WHERE constraint_schema = coalesce(:schema, database()) AND table_name = :table"
        )
        return [clause for (clause,) in self.rows(query, {"schema": table.schema, "table": table.name})]

    def _lock_rows(self, table: sa.Table, rows: sa.FromClause, *conditions: Condition) -> int:
        """LOCK TABLES would commit. This waits for a row that is being inserted, but keeps no later one out."""
        return self.value(sa.select(sa.func.count()).select_from(rows).where(*conditions).with_for_update())

    def has_triggers(self, table: sa.Table) -> bool:
        query = sa.text(
            "SELECT 1 FROM information_schema.triggers "
            "WHERE event_object_schema = coalesce(:schema, database()) AND event_object_table = :table"
        )
        return bool(self.rows(query, {"schema": table.schema, "table": table.name}))

    def default_sql(self, column: sa.Column[Any]) -> str | None:
        default = super().default_sql(column)
        return default and re.sub(r" ON UPDATE \w+(\(\d*\))?$", "", default)

    def is_data_error(self, error: BaseException) -> bool:
        state, number = getattr(error, "sqlstate", None), error.args[0] if error.args else 0
        if state is None:  # so it is not the server's
            return False
        return number in _OF_DATA or not (number in _OF_SURROUNDINGS or state.startswith(_STATES_OF_SURROUNDINGS))

    def reason(self, error: BaseException) -> str:
        if error.args[:1] == (_NOT_WITHIN_XA,):
            return "it would commit by itself, as TRUNCATE, START TRANSACTION and COMMIT do, even in a procedure."
        return _without_row(str(error.args[-1])) if error.args else super().reason(error)

    def collation_of(self, column: sa.ColumnElement[Any]) -> str | None:
        """Text of another character set needs none, as it is compared as ours."""
        name = self.value(sa.select(sa.func.collation(sa.func.max(column))).where(sa.text("1 = 0")))
        return name if name.startswith("utf8mb4") else None

    def compares_as_stored(self, column: sa.ColumnElement[Any]) -> bool:
        return self.collation_of(column) is not None

    def sql_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        if column.kind == "text":
            collation = ("utf8mb4_nopad_bin" if self._is_mariadb else "utf8mb4_0900_bin") if key else None
            if column.size and column.size <= 16_000:
                return mysql.VARCHAR(column.size, collation=collation)
            return mysql.LONGTEXT(collation=collation)
        if column.kind in ("timestamp", "timestamptz"):
            return mysql.DATETIME(fsp=6)
        return mysql.TIME(fsp=6) if column.kind == "time" else super().sql_type(column, key)

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        column = super().column_type(held)
        if (isinstance(held, mysql.TINYINT) and held.display_width == 1) or (
            isinstance(held, mysql.BIT) and held.length == 1
        ):
            return ColumnType("boolean")
        if isinstance(held, mysql.BIT):
            return ColumnType("integer", held.length, unsigned=True)
        if isinstance(held, mysql.SET | sa.Enum):  # the server would take a number for a place in the list
            members = "|".join(map(re.escape, held.enums if isinstance(held, sa.Enum) else held.values))
            return ColumnType(
                "text", allowed=members if isinstance(held, sa.Enum) else f"(?:{members})(?:,(?:{members}))*"
            )
        if column.kind == "integer":
            return ColumnType("integer", _BITS.get(type(held), column.size), unsigned=getattr(held, "unsigned", False))
        if isinstance(held, sa.Float) and getattr(held, "scale", None) is not None:  # FLOAT(7,2) rounds
            return ColumnType(
                "decimal", held.precision, held.scale, exact_digits=6 if isinstance(held, mysql.FLOAT) else 15
            )
        if isinstance(held, mysql.FLOAT):
            return ColumnType("float", 32)
        if column.kind in ("timestamp", "time"):
            return ColumnType(column.kind, scale=getattr(held, "fsp", None) or 0)
        return ColumnType("text", _TEXT_BYTES[type(held)], unit="bytes") if type(held) in _TEXT_BYTES else column

    def table_options(self) -> dict[str, Any]:
        return {"mysql_engine": "InnoDB", "mysql_charset": "utf8mb4"}

    def check_table(self, table: sa.Table) -> None:
        engine = table.kwargs.get("mysql_engine", "InnoDB")
        if engine.lower() in ("myisam", "aria", "memory", "csv", "archive"):
            raise Refused(f"{table.name} is a {engine} table, which cannot roll back. Alter it to ENGINE=InnoDB.")

    def index_options(self, columns: Sequence[sa.Column[Any]], in_load_order: bool) -> dict[str, Any]:
        return {"mysql_length": {column.name: size for column in columns if (size := _prefix(column))}}

    @cached_property
    def _requires_keys(self) -> bool:
        names = "'sql_require_primary_key', 'innodb_force_primary_key'"
        return bool(self.rows(sa.text(f"SHOW VARIABLES WHERE variable_name IN ({names}) AND value = 'ON'")))

    @property
    def _own_key(self) -> list[str]:
        """Where the server takes no table without a primary key, the definition of one that nobody sees."""
        definition = f"{_INVISIBLE_KEY} BIGINT UNSIGNED NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"
        return [definition] if self._requires_keys else []

    def reflected(self, name: str, schema: str | None, **options: Any) -> sa.Table:
        """Such a key is left out, as a copy of the table's columns could not have both it and its own."""
        table = super().reflected(name, schema, **options)
        query = sa.text(
            "SELECT 1 FROM information_schema.columns WHERE table_schema = coalesce(:schema, database()) "
            "AND table_name = :table AND column_name = :column AND extra LIKE '%INVISIBLE%'"
        )
        if _INVISIBLE_KEY in table.c and self.rows(query, {"schema": schema, "table": name, "column": _INVISIBLE_KEY}):
            return super().reflected(
                name, schema, include_columns=[c.name for c in table.c if c.name != _INVISIBLE_KEY]
            )
        return table

    def creating(self, table: sa.Table) -> str:
        return (
            super().creating(table).replace("(\n\t", "".join(["(\n\t", *(f"{key},\n\t" for key in self._own_key)]), 1)
        )

    def creating_like(self, table: sa.Table, columns: Sequence[sa.Column[Any]]) -> str:
        own = "".join(f" ({key})" for key in self._own_key)
        return f"CREATE TABLE {self.name_of(table)}{own} ENGINE=InnoDB {self.sql(no_rows(columns))}"

    def create_temporary(self, name: str, columns: Sequence[sa.Column[Any]], key: Sequence[str] = ()) -> str:
        parts = [self.quote(c.name) + (f"({_prefix(c)})" if _prefix(c) else "") for c in columns if c.name in key]
        own = [f"{self.quote(c.name)} {self.sql(c.type)} NULL" for c in columns if table_of(c) is None]
        if parts:
            own.append(f"INDEX ({', '.join(parts)})")
        copied = [column for column in columns if table_of(column) is not None]
        return self._create_temporary(name, own, no_rows(copied) if copied else None)

    def create_temporary_as(self, name: str, query: sa.Select[Any]) -> str:
        return self._create_temporary(name, [], query)

    def _create_temporary(self, name: str, definitions: list[str], query: sa.Select[Any] | None) -> str:
        definitions = [*self._own_key, *definitions]
        own = f"({', '.join(definitions)})" if definitions else ""
        copied = "" if query is None else self.sql(query)
        self.run(f"DROP TEMPORARY TABLE IF EXISTS {self.quote(name)}")  # one outlives its transaction's rollback
        self.run(f"CREATE TEMPORARY TABLE {self.quote(name)} {own} ENGINE=InnoDB CHARSET=utf8mb4 {copied}")
        return name

    def index_temporary(self, table: sa.Table, key: Sequence[str]) -> None:
        """It was made with its index, as CREATE INDEX would commit."""

    def referring_schemas(self, table: sa.Table) -> list[str]:
        query = (
            "SELECT DISTINCT constraint_schema FROM information_schema.referential_constraints WHERE "
            "referenced_table_name = :t"
        )
        return [name for (name,) in self.rows(sa.text(query), {"t": table.name})]

    def retyping(self, table: sa.Table) -> contextlib.AbstractContextManager[object]:
        if table.foreign_keys or self.references_to(table) or self.has_triggers(table):
            raise Refused(
                f"{table.name} has foreign keys or triggers, which a copy would lose. "
                "Alter its columns yourself, then reload."
            )
        return contextlib.nullcontext()

    def drop_temporary(self, table: sa.Table) -> None:
        self.run(f"DROP TEMPORARY TABLE {self.name_of(table)}")  # without the word TEMPORARY it would commit

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """A digest, as the server sorts only by the start of a long text."""
        return sa.func.sha2(column, sa.literal_column("256")) if isinstance(column.type, sa.String) else column

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        from file_etl.arrays import ahead
        from file_etl.db.encoding import delimited_rows, python_rows, with_constants

        batches = iter(batches)
        if (first := next(batches, None)) is None:
            return
        batches = itertools.chain([first], batches)
        constants = constants | dict.fromkeys(left_empty(table, [*first.schema.names, *constants]))
        if self._load_data and not any(isinstance(column.type, mysql.BIT) for column in table.c):
            for names, lines in ahead((batch.schema.names, delimited_rows(batch, zone="")) for batch in batches):
                self._load(table, names, lines, constants)
            return
        whole = (with_constants(batch, constants) for batch in batches)
        for names, rows in ahead((batch.schema.names, python_rows(batch)) for batch in whole):
            values = ", ".join(["%s"] * len(names))
            self._write(f"INSERT INTO {self.name_of(table)} {self._listed(names)} VALUES ({values})", rows)

    def _load(self, table: sa.Table, names: list[str], lines: memoryview, constants: dict[str, Any]) -> None:
        fixed = "SET " + ", ".join(f"{self.quote(name)} = %s" for name in constants) if constants else ""
        into = f"INTO TABLE {self.name_of(table)} CHARACTER SET utf8mb4 {self._listed(names)}"
        self.driver.offer = lines
        try:
            self._write(f"LOAD DATA LOCAL INFILE 'rows' {into} {fixed}", tuple(constants.values()))
        finally:
            self.driver.offer = None

    def _listed(self, names: list[str]) -> str:
        return f"({', '.join(map(self.quote, names))})"

    def _write(self, statement: str, parameters: Any) -> None:
        self.connection.exec_driver_sql(statement, parameters)
        # LOAD DATA LOCAL only warns of a value that it cut or a row that it skipped, even in strict mode.
        if warnings := self.rows(sa.text("SHOW WARNINGS LIMIT 1")):
            raise RowsRefused(f"the database would bend or skip a row: {private(_without_row(warnings[0][2]))}")


def _without_row(message: str) -> str:
    return database_words(re.sub(r" at row \d+$", "", message))
