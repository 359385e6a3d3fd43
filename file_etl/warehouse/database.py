"""What the ledger and the tables need of a database. Each database's module fills in its own ways."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.columns import ColumnType
from file_etl.errors import BadFile, Outage, shortened

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
Batches = Iterable["pa.RecordBatch"]
WAIT_SECONDS = 30  # for a lock that another application holds
CONNECT_SECONDS = 10


class Busy(Outage):
    """Raised in place of waiting, to a caller that asked not to."""


class Reference(NamedTuple):
    """A foreign key to some table."""

    schema: str | None
    table: str
    columns: dict[str, str]  # its own, and those that they refer to
    on_delete: str


class _SchemaChange(Exception):
    def __init__(self, change: Callable[[], object], undo: Callable[[], object]) -> None:
        self.change, self.undo = change, undo


class Database(ABC):
    """One connection. It holds the locks and does the writing, so whoever loses a lock can no longer write."""

    transactional_ddl = True
    connection: sa.Connection

    def __init__(self, url: sa.URL, wait: bool = True) -> None:
        self.url = url
        self.wait = wait
        self.cache: dict[Any, Any] = {}  # what is known of tables and settings, until a rollback or a schema change
        self.stand_ins: dict[str, str] = {}  # tables that are being rebuilt under another name
        self.may_cascade = False  # a delete may take rows of other tables with it
        self._in_transaction = False

    # What differs between databases

    @abstractmethod
    def open(self) -> None:
        """Sets `connection`."""

    @abstractmethod
    def try_lock(self, name: str) -> bool:
        """Takes a lock that lasts until `unlock`, or until its holder closes or dies."""

    @abstractmethod
    def unlock(self, name: str) -> None: ...

    @abstractmethod
    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        """Writes rows by the fastest way that stays in the transaction. Each row also gets the constants."""

    @abstractmethod
    def blames_data(self, error: BaseException) -> bool:
        """Whether a driver's error is the fault of the rows, not of the surroundings."""

    def sql_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        if column.kind == "decimal":
            return sa.Numeric(column.size, column.scale)
        if column.kind == "text" and column.size:
            return sa.String(column.size)
        types: dict[str, TypeEngine[Any]] = {
            "integer": sa.BigInteger(), "float": sa.Double(), "boolean": sa.Boolean(), "date": sa.Date(),
            "time": sa.Time(), "timestamp": sa.DateTime(), "timestamptz": sa.DateTime(timezone=True),
        }  # fmt: skip
        return types.get(column.kind, sa.Text())

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        """What a column of an existing table can hold."""
        match held:
            case sa.Boolean():
                return ColumnType("boolean")
            case sa.Integer():
                return ColumnType(
                    "integer",
                    64 if isinstance(held, sa.BigInteger) else 16 if isinstance(held, sa.SmallInteger) else 32,
                )
            case sa.Float():
                return ColumnType("float", 32 if isinstance(held, sa.REAL) else 64)
            case sa.Numeric():
                return ColumnType("decimal", held.precision, (held.scale or 0) if held.precision else None)
            case sa.DateTime():
                return ColumnType(
                    "timestamptz" if held.timezone else "timestamp", scale=getattr(held, "precision", None)
                )
            case sa.Date():
                return ColumnType("date")
            case sa.Time() if not held.timezone:
                return ColumnType("time", scale=getattr(held, "precision", None))
            case sa.String() if not isinstance(held, sa.Enum):
                return ColumnType("text", held.length)
        return ColumnType("other")

    def column_types(self, table: sa.Table) -> dict[str, ColumnType]:
        return {column.name: self.column_type(column.type) for column in table.c}

    def added_type(self, table: sa.Table, wanted: TypeEngine[Any]) -> TypeEngine[Any]:
        return wanted

    def references_to(self, table: sa.Table) -> list[Reference]:
        inspector, found = sa.inspect(self.connection), []
        home = table.schema or inspector.default_schema_name
        for schema in self.referring_schemas(table):
            for (_, child), keys in inspector.get_multi_foreign_keys(schema=schema).items():
                found += [
                    Reference(
                        schema,
                        child,
                        dict(zip(key["constrained_columns"], key["referred_columns"], strict=True)),
                        key["options"].get("ondelete") or "",
                    )
                    for key in keys
                    if (key["referred_schema"] or inspector.default_schema_name, key["referred_table"])
                    == (home, table.name)
                ]
        return found

    def referring_schemas(self, table: sa.Table) -> list[str]:
        return [name for name in sa.inspect(self.connection).get_schema_names() if name.lower() != "information_schema"]

    def retyping(self, table: sa.Table) -> contextlib.AbstractContextManager[object]:
        """Surrounds a change of column types. Where that remakes the table, it keeps what is attached, or refuses."""
        return contextlib.nullcontext()

    def table_options(self) -> dict[str, Any]:
        return {}

    def check_table(self, table: sa.Table) -> None:  # noqa: B027
        """Refuses a table that could not keep the promises."""

    def index_options(self, columns: Sequence[sa.Column[Any]], in_load_order: bool) -> dict[str, Any]:
        return {}

    def empty_copy(self, name: str, columns: Sequence[sa.Column[Any]], temporary: bool, key: Sequence[str] = ()) -> str:
        """Makes a table with these columns' types and none of their constraints. Returns its name."""
        self.ddl(f"CREATE {'TEMPORARY ' * temporary}TABLE {self.quote(name)} AS {self.sql(no_rows(columns))}")
        return name

    def drop_temporary(self, table: sa.Table) -> None:
        self.ddl(f"DROP TABLE {self.name_of(table)}")

    def index_temporary(self, table: sa.Table, key: Sequence[str]) -> None:
        """Once it is filled. Without an index, stale statistics on the other side make a join quadratic."""
        self.ddl(f"CREATE INDEX {table.name}_key ON {self.name_of(table)} ({', '.join(map(self.quote, key))})")
        self.ddl(f"ANALYZE {self.name_of(table)}")

    def ready_indexes(self, *tables: sa.Table) -> None:  # noqa: B027
        """Before looking rows up in tables that may have grown, where the database would otherwise scan them."""

    def same_key(self, left: sa.ColumnElement[Any], right: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        """Equality with case included, in a form that still uses an index."""
        is_text = isinstance(left.type, sa.String)
        return sa.and_(left == right, self.exact(left) == self.exact(right)) if is_text else left == right

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """An expression to group by that is equal only for equal values, whatever the collation."""
        return column

    def delete_matching(self, table: sa.Table, other: sa.Table, key: Sequence[str]) -> sa.Delete:
        """Deletes the row versions that the other table holds too."""
        same_file = sa.func.coalesce(table.c._file_id, 0) == sa.func.coalesce(other.c._file_id, 0)
        return table.delete().where(same_file, *(self.same_key(table.c[name], other.c[name]) for name in key))

    def insert_whole_rows(self, table: sa.Table, rows: sa.Select[Any]) -> None:
        """Inserts rows with the identities that they had before."""
        self.execute(table.insert().from_select(list(rows.selected_columns.keys()), rows, include_defaults=False))

    def begin(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def close(self) -> None:
        self.connection.close()

    # What is the same for all

    def connect(self, **options: Any) -> sa.Connection:
        return sa.create_engine(self.url, poolclass=sa.NullPool, hide_parameters=True, **options).connect()

    def lock(self, name: str, wait: bool | None = None) -> None:
        while not self.try_lock(name):
            if not (self.wait if wait is None else wait):
                raise Busy(f"Another process is at work on {name}.")
            time.sleep(0.05)

    def execute(self, statement: sa.Executable, parameters: Any = None) -> sa.CursorResult[Any]:
        return self.connection.execute(statement, parameters)

    def rows(self, statement: sa.Executable, parameters: Any = None) -> Sequence[Any]:
        """Reads without leaving a transaction open."""
        rows = self.execute(statement, parameters).all()
        if not self._in_transaction:
            self.connection.commit()
        return rows

    def value(self, statement: sa.Executable) -> Any:
        rows = self.rows(statement)
        return rows[0][0] if rows else None

    def count(self, source: sa.FromClause, *conditions: sa.ColumnElement[bool]) -> int:
        return self.value(sa.select(sa.func.count()).select_from(source).where(*conditions))

    def ddl(self, sql: str) -> None:
        self.connection.exec_driver_sql(sql)

    def quote(self, name: str) -> str:
        return self.connection.dialect.identifier_preparer.quote_identifier(name)

    def name_of(self, table: sa.Table) -> str:
        return ".".join(self.quote(part) for part in (table.schema, table.name) if part)

    def sql(self, element: Any) -> str:
        return str(element.compile(dialect=self.connection.dialect))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        if self._in_transaction:
            yield
            return
        self._in_transaction = True
        try:
            with self.begin():
                try:
                    yield
                    self.connection.commit()
                except BaseException:
                    self.cache.clear()
                    with contextlib.suppress(sa.exc.DBAPIError):  # the first error says more
                        self.connection.rollback()
                    raise
        finally:
            self._in_transaction = False

    def atomically(self, work: Callable[[], T]) -> T:
        """Runs work in one transaction. If the database refuses the rows, that is the file's fault.

        Where a schema change would commit, the work is rolled back, the change made, and the work started again.
        If the file then fails, the change is taken back by hand.
        """
        made: list[_SchemaChange] = []
        try:
            while True:
                try:
                    with self._blaming_the_file(), self.transaction():
                        return work()
                except _SchemaChange as needed:
                    made.append(needed)
                    with self._blaming_the_file(), self.transaction():
                        needed.change()
        except BadFile:
            for change in reversed(made):
                with self.transaction():
                    change.undo()
            raise

    @contextlib.contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, self.connection.dialect.loaded_dbapi.Error) as error:
            if self.blames_data(getattr(error, "orig", None) or error):
                raise BadFile(f"the database refused the rows: {explained(error)}") from None
            raise

    def change_schema(self, change: Callable[[], object], undo: Callable[[], object]) -> None:
        """Only within `atomically`."""
        if not self.transactional_ddl:
            raise _SchemaChange(change, undo)
        change()


def no_rows(columns: Sequence[sa.Column[Any]]) -> sa.Select[Any]:
    """The outer join makes every column nullable and no column an identity."""
    one = sa.select(sa.literal_column("1").label("one")).subquery("one")
    never = sa.text("1 = 0")
    return sa.select(*columns).select_from(one.outerjoin(columns[0].table, never)).where(never)


def explained(error: BaseException) -> str:
    """The driver's own words, without the statement."""
    return shortened(" ".join(str(getattr(error, "orig", None) or error).split()), 500)
