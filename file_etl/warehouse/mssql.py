"""SQL Server, written from Microsoft's and pyodbc's documentation. It has not been run against a server."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mssql
from sqlalchemy.types import TypeEngine

from file_etl.columns import ColumnType
from file_etl.errors import BadFile, quoted
from file_etl.warehouse.database import CONNECT_SECONDS, WAIT_SECONDS, Batches, Database, no_rows

_BINARY = "Latin1_General_100_BIN2"
_KEY_CHARACTERS = 400  # nvarchar(max) cannot be indexed
_PARAMETER_ROWS = 5000
# ODBC's numbers for SQL_WVARCHAR, SQL_BIGINT, SQL_DOUBLE, SQL_BIT, SQL_DECIMAL
_WVARCHAR, _BIGINT, _DOUBLE, _BIT, _DECIMAL = -9, -5, 8, -7, 3


class SqlServer(Database):
    def open(self) -> None:
        self.connection = self.connect(connect_args={"timeout": CONNECT_SECONDS})
        # With ANSI_WARNINGS off, a text that is too long would be cut in silence.
        self.ddl(f"SET XACT_ABORT ON; SET ANSI_WARNINGS ON; SET LOCK_TIMEOUT {WAIT_SECONDS * 1000}")
        self.connection.commit()

    def _application_lock(self, call: str, name: str) -> int:
        """The procedures answer with their return code, which is negative for a failure."""
        batch = f"SET NOCOUNT ON; DECLARE @r int; EXEC @r = {call}, @LockOwner = 'Session'; SET NOCOUNT OFF; SELECT @r"
        return self.value(sa.text(batch).bindparams(name=f"file_etl {name}"))

    def try_lock(self, name: str) -> bool:
        return (
            self._application_lock("sp_getapplock @Resource = :name, @LockMode = 'Exclusive', @LockTimeout = 0", name)
            >= 0
        )

    def unlock(self, name: str) -> None:
        self._application_lock("sp_releaseapplock @Resource = :name", name)

    def blames_data(self, error: BaseException) -> bool:
        # The SQLSTATE comes first. 2628 is a cut text, 1702 too many columns, 50000 a trigger's own error.
        state, message = str(error.args[0]) if error.args else "", str(error)
        return state.startswith(("22", "23")) or any(f"({number})" in message for number in (2628, 1702, 50000))

    def sql_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        if column.kind == "text":
            size = column.size or (_KEY_CHARACTERS if key else None)
            return mssql.NVARCHAR(size if size and size <= 4000 else None, collation=_BINARY if key else None)
        types: dict[str, TypeEngine[Any]] = {
            "timestamp": mssql.DATETIME2(precision=6),
            "timestamptz": mssql.DATETIMEOFFSET(precision=6),
            "time": mssql.TIME(precision=6),
            "date": mssql.DATE(),
            "float": sa.Float(53),
        }
        return types.get(column.kind) or super().sql_type(column, key)

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        match held:
            case mssql.TINYINT():
                return ColumnType("integer", 8, unsigned=True)
            case mssql.MONEY() | mssql.SMALLMONEY():
                return ColumnType("decimal", 19 if isinstance(held, mssql.MONEY) else 10, 4)
            case mssql.DATETIMEOFFSET():
                return ColumnType("timestamptz", scale=held.precision)
            case mssql.SMALLDATETIME():  # whole minutes
                return ColumnType("timestamp", scale=-1)
            case sa.DATETIME():  # steps of 1/300 s, so hundredths are exact
                return ColumnType("timestamp", scale=2)
            case mssql.XML():
                return ColumnType("other")
        column = super().column_type(held)
        return replace(column, unit="units") if column.kind == "text" else column

    def empty_copy(self, name: str, columns: Sequence[sa.Column[Any]], temporary: bool, key: Sequence[str] = ()) -> str:
        name = "#" * temporary + name
        self.ddl(f"SELECT * INTO {self.quote(name)} FROM ({self.sql(no_rows(columns))}) AS model")
        return name

    def index_temporary(self, table: sa.Table, key: Sequence[str]) -> None:
        self.ddl(f"CREATE INDEX file_etl_key ON {self.name_of(table)} ({', '.join(map(self.quote, key))})")

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """A digest, as every collation ignores spaces at the end."""
        if isinstance(column.type, sa.String):
            return sa.func.hashbytes(sa.literal_column("'SHA2_256'"), sa.cast(column, mssql.NVARCHAR(None)))
        return column

    def insert_whole_rows(self, table: sa.Table, rows: sa.Select[Any]) -> None:
        names = ", ".join(map(self.quote, rows.selected_columns.keys()))
        statement = f"INSERT INTO {self.name_of(table)} ({names}) {self.sql(rows)}"
        if any(column.identity is not None for column in table.c):
            switch = f"SET IDENTITY_INSERT {self.name_of(table)}"
            statement = f"{switch} ON; {statement}; {switch} OFF"
        self.ddl(statement)

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        """Sends arrays of one-row parameter sets, so the limit of 2,100 parameters counts columns, not rows."""
        from file_etl.arrays import ahead
        from file_etl.warehouse.encoding import python_rows, with_constants

        if not self.connection.in_transaction():
            self.connection.begin()
        cursor: Any = self.connection.connection.cursor()
        cursor.fast_executemany = True
        for batch in ahead(_dates_as_text(with_constants(batch, constants)) for batch in batches):
            names = batch.schema.names
            self._check_code_page(table, batch)
            statement = (
                f"INSERT INTO {self.name_of(table)} ({', '.join(map(self.quote, names))}) VALUES "
                f"({', '.join('?' * len(names))})"
            )
            for at in range(0, len(batch), _PARAMETER_ROWS):
                part = batch.slice(at, _PARAMETER_ROWS)
                # Stated sizes spare the driver asking the server, which it cannot do for a temporary table.
                cursor.setinputsizes([_parameter(array) for array in part.columns])
                cursor.executemany(statement, python_rows(part))
        cursor.close()

    def _check_code_page(self, table: sa.Table, batch: Any) -> None:
        """A varchar column turns a character that its code page lacks into ?, with no error."""
        import pyarrow.compute as pc

        for name in batch.schema.names:
            held = table.c[name].type
            if not isinstance(held, sa.String) or isinstance(held, sa.Unicode | sa.UnicodeText):
                continue
            foreign = batch[name].filter(pc.invert(pc.string_is_ascii(batch[name]))).unique().to_pylist()
            if letters := "".join(sorted({c for value in foreign for c in value if not c.isascii()}))[:2000]:
                narrowed = sa.cast(
                    sa.collate(sa.literal(letters, sa.Unicode), held.collation or "DATABASE_DEFAULT"), sa.VARCHAR(8000)
                )
                kept = self.value(sa.select(sa.cast(narrowed, mssql.NVARCHAR(4000))))
                if lost := "".join(c for c in letters if c not in kept):
                    raise BadFile(f"the column {name} cannot hold {quoted(lost)}. Alter it to nvarchar.")


def _dates_as_text(batch: Any) -> Any:
    """ISO 8601 text with a T is read alike under every language, and by all of SQL Server's date types."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from file_etl.arrays import as_text

    def text(array: Any) -> Any:
        # The old datetime type takes no more than three digits after the point, even zeros.
        return pc.replace_substring_regex(pc.replace_substring(as_text(array), " ", "T"), r"(\.\d{3})000", r"\1")

    return pa.record_batch([text(a) if pa.types.is_temporal(a.type) else a for a in batch.columns], batch.schema.names)


def _parameter(array: Any) -> tuple[int, int, int]:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_decimal(array.type):
        return _DECIMAL, array.type.precision, array.type.scale
    if pa.types.is_string(array.type):
        longest = pc.max(pc.binary_length(array)).as_py() or 1
        return _WVARCHAR, longest if longest <= 4000 else 0, 0  # 0 is nvarchar(max)
    return {pa.int64(): _BIGINT, pa.float64(): _DOUBLE, pa.bool_(): _BIT}[array.type], 0, 0
