"""MariaDB and MySQL, where DDL commits, values may be cut with only a warning, and text compares without case."""

import contextlib
import os
import re
import tempfile
from collections.abc import Sequence
from typing import IO, Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.types import TypeEngine

from file_etl.columns import ColumnType
from file_etl.errors import BadFile, Refused, shortened
from file_etl.warehouse.database import CONNECT_SECONDS, WAIT_SECONDS, Batches, Database, no_rows

_PREFIX = 150  # characters of a long text column that an index holds
_BITS: dict[type, int] = {mysql.TINYINT: 8, mysql.MEDIUMINT: 24}
_TEXT_BYTES = {mysql.TINYTEXT: 255, mysql.TEXT: 65_535, mysql.MEDIUMTEXT: 16_777_215}
# Too many columns, too long a row, a bad column name, a cut value, a bad date, no default, a SIGNAL, a CHECK.
_DATA_ERRORS = {1117, 1118, 1166, 1060, 1265, 1292, 1364, 1644, 3819, 4025}


def _prefix(column: sa.Column[Any]) -> int | None:
    return (
        _PREFIX
        if isinstance(column.type, sa.String)
        and (column.type.length or 999) > _PREFIX
        and not isinstance(column.type, sa.Enum)
        else None
    )


class MySql(Database):
    transactional_ddl = False

    def open(self) -> None:
        # LOAD DATA LOCAL wants a file's name, and only /dev/fd gives one to a file that a kill cannot leave behind.
        local = self.url.query.get("local_infile") != "0" and os.path.isdir("/dev/fd")
        self.url = self.url.difference_update_query(["local_infile"]).update_query_dict({"charset": "utf8mb4"})
        self.connection = self.connect(
            isolation_level="READ COMMITTED", connect_args={"local_infile": local, "connect_timeout": CONNECT_SECONDS}
        )
        self.ddl(
            "SET sql_mode = 'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', "
            f"lock_wait_timeout = {WAIT_SECONDS}, innodb_lock_wait_timeout = {WAIT_SECONDS}"
        )
        self._load_data = local and bool(self.value(sa.text("SELECT @@local_infile")))

    def _lock_name(self, name: str) -> sa.ColumnElement[str]:
        """Locks belong to the whole server, and their names have at most 64 characters."""
        return sa.func.sha2(f"file_etl {self.url.database} {name}", 256)

    def try_lock(self, name: str) -> bool:
        return self.value(sa.select(sa.func.get_lock(self._lock_name(name), 0))) == 1

    def unlock(self, name: str) -> None:
        self.value(sa.select(sa.func.release_lock(self._lock_name(name))))

    def blames_data(self, error: BaseException) -> bool:
        import pymysql

        return isinstance(error, pymysql.DataError | pymysql.IntegrityError) or bool(_DATA_ERRORS & set(error.args[:1]))

    def sql_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        if column.kind == "text":
            is_mariadb = getattr(self.connection.dialect, "is_mariadb", False)
            collation = ("utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin") if key else None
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

    def empty_copy(self, name: str, columns: Sequence[sa.Column[Any]], temporary: bool, key: Sequence[str] = ()) -> str:
        parts = [self.quote(c.name) + (f"({_prefix(c)})" if _prefix(c) else "") for c in columns if c.name in key]
        index = f"(INDEX ({', '.join(parts)}))" if parts else ""
        if temporary:  # one that was made in a transaction outlives its rollback
            self.ddl(f"DROP TEMPORARY TABLE IF EXISTS {self.quote(name)}")
        self.ddl(
            f"CREATE {'TEMPORARY ' * temporary}TABLE {self.quote(name)} {index} ENGINE=InnoDB "
            f"{self.sql(no_rows(columns))}"
        )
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
        query = (
            "SELECT 1 FROM information_schema.triggers WHERE event_object_schema = coalesce(:s, "
            "database()) AND event_object_table = :t"
        )
        if (
            table.foreign_keys
            or self.references_to(table)
            or self.rows(sa.text(query), {"s": table.schema, "t": table.name})
        ):
            raise Refused(
                f"{table.name} has foreign keys or triggers, which a copy would lose. "
                "Alter its columns yourself, then reload."
            )
        return contextlib.nullcontext()

    def drop_temporary(self, table: sa.Table) -> None:
        self.ddl(f"DROP TEMPORARY TABLE {self.name_of(table)}")  # without the word TEMPORARY it would commit

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """A digest, as the server sorts only by the start of a long text."""
        return sa.func.sha2(column, sa.literal_column("256")) if isinstance(column.type, sa.String) else column

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        from file_etl.arrays import ahead
        from file_etl.warehouse.encoding import python_rows, with_constants

        into = self.name_of(table)
        if self._load_data and not any(isinstance(column.type, mysql.BIT) for column in table.c):
            fixed = ", ".join(f"{self.quote(name)} = %s" for name in constants)
            for names, file in ahead((batch.schema.names, _as_file(batch)) for batch in batches):
                with file:
                    source = f"LOAD DATA LOCAL INFILE '/dev/fd/{file.fileno()}'"
                    self._write(
                        f"{source} INTO TABLE {into} CHARACTER SET utf8mb4 {self._listed(names)} SET {fixed}",
                        tuple(constants.values()),
                    )
        else:
            for names, rows in ahead(
                (b.schema.names, python_rows(b)) for b in (with_constants(batch, constants) for batch in batches)
            ):
                self._write(f"INSERT INTO {into} {self._listed(names)} VALUES ({', '.join(['%s'] * len(names))})", rows)

    def _listed(self, names: list[str]) -> str:
        return f"({', '.join(map(self.quote, names))})"

    def _write(self, statement: str, parameters: Any) -> None:
        try:
            self.connection.exec_driver_sql(statement, parameters)
        except AttributeError as error:  # PyMySQL, having lost its socket, still tries to end a file on it
            raise error.__context__ or error from None
        # LOAD DATA LOCAL only warns of a value that it cut or a row that it skipped, even in strict mode.
        if warnings := self.rows(sa.text("SHOW WARNINGS LIMIT 1")):
            raise BadFile(f"the database would bend or skip a row: {shortened(warnings[0][2], 300)}")


def _as_file(batch: Any) -> IO[bytes]:
    from file_etl.warehouse.encoding import delimited_rows

    file = tempfile.TemporaryFile()  # noqa: SIM115  the caller closes it
    file.write(delimited_rows(batch, zone=""))
    file.seek(0)
    return file
