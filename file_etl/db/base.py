"""What users' tables need of a database. Each database's module fills in its own ways."""

import contextlib
import re
import warnings
from abc import abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.config import sql_text
from file_etl.config.columns import ColumnType
from file_etl.db.expressions import Expressions, Verbatim
from file_etl.db.session import Right, Session, driver_error, spelled
from file_etl.errors import BadFile, Outage, explained, private

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
Batches = Iterable["pa.RecordBatch"]
Condition = sa.ColumnElement[bool]
CONNECT_SECONDS = 10
_ATTEMPTS = 5
_ROW_RIGHTS: tuple[Right, ...] = ("SELECT", "INSERT", "UPDATE", "DELETE")
IS_OURS = "file_etl"  # in the info of a undo table or a temporary one


class ConcurrentWrite(Outage):
    """Another application wrote a row that no lock could keep out. The transaction is worth trying again."""


class RowsRefused(BadFile):
    """The database will not take some row as it is, and which one is not known."""


class Reference(NamedTuple):
    """A foreign key to some table."""

    schema: str | None
    table: str
    columns: dict[str, str]  # its own, and those that they refer to
    on_delete: str


class _SchemaChange(Exception):
    def __init__(self, change: Callable[[], object], undo: Callable[[], object]) -> None:
        self.change = change
        self.undo = undo


class Database(Session):
    """Its `insert` imports Arrow only when it is called, which would otherwise add a third to the time of `status`."""

    sql_dialect: str  # as sqlglot calls it
    enforces_types = True  # False where any column takes any value
    expressions = Expressions()
    forbids_commit = False  # users' statements run in its transactions, and must not commit them

    @property
    def is_absent(self) -> bool:
        """Whether opening it would make it."""
        return False

    # Rows

    @abstractmethod
    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        """Writes rows by the fastest way that stays in the transaction. Each row also gets the constants."""

    @abstractmethod
    def is_data_error(self, error: BaseException) -> bool:
        """Whether a driver's error may be the rows' doing. Any may, but one of the connection, a resource or the SQL.

        A file fails only if it then does so once more.
        """

    def reason(self, error: BaseException) -> str:
        """A driver's error in the server's words, without a place in our own stream of rows."""
        return explained(error)

    def lock_rows(self, table: sa.Table, rows: sa.FromClause, *conditions: Condition) -> int | None:
        """Waits for other writers of some of a table's rows, and keeps them out until the commit.

        Where that cannot also keep out new rows that would match, it returns the number of rows that it locked.
        """
        return None if self.read_only else self._lock_rows(table, rows, *conditions)

    @abstractmethod
    def _lock_rows(self, table: sa.Table, rows: sa.FromClause, *conditions: Condition) -> int | None: ...

    def same_key(self, left: sa.ColumnElement[Any], right: sa.ColumnElement[Any]) -> Condition:
        """Equality with case included, in a form that still uses an index."""
        if isinstance(left.type, sa.String):
            return sa.and_(left == right, self.exact(left) == self.exact(right))
        return left == right

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """An expression to group by that is equal only for equal values, whatever the collation."""
        return column

    def delete_joined(self, table: sa.Table, other: sa.FromClause, *conditions: Condition) -> sa.Delete:
        """Deletes the rows for which some row of the other table meets the conditions."""
        return table.delete().where(*conditions)

    def insert_from(self, table: sa.Table, names: Sequence[str], rows: sa.Select[Any]) -> int:
        """Inserts a query's rows into these columns, and returns their number."""
        return self.write(or_abort(table.insert()).from_select(list(names), rows, include_defaults=False))

    def insert_whole_rows(self, table: sa.Table, rows: sa.Select[Any]) -> None:
        """Inserts rows with the identities that they had before."""
        self.execute(table.insert().from_select(list(rows.selected_columns.keys()), rows, include_defaults=False))

    def ready_indexes(self, *tables: sa.Table) -> None:
        """Call it before looking rows up in tables that may have grown, which the database might otherwise scan."""

    def refresh_statistics(self, table: sa.Table) -> None:
        """Call it after writing many rows that later statements join, to a table that no other feed uses."""

    # Types

    def sql_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        """The type of a new column."""
        if column.kind == "decimal":
            return sa.Numeric(column.size, column.scale)
        if column.kind == "text" and column.size:
            return sa.String(column.size)
        types: dict[str, TypeEngine[Any]] = {
            "integer": sa.BigInteger(), "float": sa.Double(), "boolean": sa.Boolean(), "date": sa.Date(),
            "time": sa.Time(), "timestamp": sa.DateTime(), "timestamptz": sa.DateTime(timezone=True),
        }  # fmt: skip
        return types.get(column.kind, sa.Text())

    def new_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        """As `sql_type`, but for a column that is to be like another."""
        return Verbatim(column.native) if column.native else self.sql_type(column, key)

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        """What a column of an existing table can hold."""
        match held:
            case sa.Boolean():
                return ColumnType("boolean")
            case sa.BigInteger():
                return ColumnType("integer", 64)
            case sa.SmallInteger():
                return ColumnType("integer", 16)
            case sa.Integer():
                return ColumnType("integer", 32)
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
        """The type to give a column that is added to this table."""
        return wanted

    # Finding tables

    def table_named(self, name: str, schema: str | None) -> str | None:
        """As the database spells it."""
        return spelled(name, sa.inspect(self.connection).get_table_names(schema))

    def view_named(self, name: str, schema: str | None) -> str | None:
        return spelled(name, sa.inspect(self.connection).get_view_names(schema))

    def reflected(self, name: str, schema: str | None, **options: Any) -> sa.Table:
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # of types that are sent as text
            return sa.Table(
                name, sa.MetaData(), schema=schema, autoload_with=self.connection, resolve_fks=False, **options
            )

    # What is attached to a table

    @abstractmethod
    def has_triggers(self, table: sa.Table) -> bool:
        """Whether the database may do more or less than a statement on this table says."""

    def is_identity(self, column: sa.Column[Any]) -> bool:
        return column.autoincrement is True

    def is_computed(self, column: sa.Column[Any]) -> bool:
        return column.computed is not None

    def default_sql(self, column: sa.Column[Any]) -> str | None:
        """A column's default, as the database prints it."""
        if not isinstance(column.server_default, sa.DefaultClause) or self.is_identity(column):
            return None
        return getattr(column.server_default.arg, "text", None)

    def references_to(self, table: sa.Table) -> list[Reference]:
        inspector, found = sa.inspect(self.connection), []
        wanted = table.schema or self.default_schema, table.name
        for schema in self.referring_schemas(table):
            for (_, child), keys in inspector.get_multi_foreign_keys(schema=schema).items():
                for key in keys:
                    if (key["referred_schema"] or self.default_schema, key["referred_table"]) == wanted:
                        columns = dict(zip(key["constrained_columns"], key["referred_columns"], strict=True))
                        found.append(Reference(schema, child, columns, key["options"].get("ondelete") or ""))
        return found

    def referring_schemas(self, table: sa.Table) -> list[str]:
        return [name for name in sa.inspect(self.connection).get_schema_names() if name.lower() != "information_schema"]

    def unique_columns(self, table: sa.Table) -> list[tuple[str, ...]]:
        """Of each unique constraint and index, but for one with a condition, an expression or a prefix."""
        indexes = [index for index in table.indexes if index.unique and len(index.columns) == len(index.expressions)]
        plain = [index for index in indexes if not any(key.endswith(("_where", "_length")) for key in index.kwargs)]
        return sorted({*map(tuple, unique_keys(table)), *(tuple(index.columns.keys()) for index in plain)})

    def checks_of(self, table: sa.Table) -> list[str]:
        """The conditions of its CHECK constraints."""
        return [
            check["sqltext"] for check in sa.inspect(self.connection).get_check_constraints(table.name, table.schema)
        ]

    @abstractmethod
    def may(self, right: Right, table: sa.Table) -> bool:
        """Whether the login has a right, found out without using it. CREATE is asked of a table that is to be made."""

    def lacking_grants(self, table: sa.Table) -> list[str]:
        """The statements that would let the login read and write a table's rows."""
        lacking = [right for right in _ROW_RIGHTS if not self.may(right, table)]
        return [f"GRANT {', '.join(lacking)} ON {self.name_of(table)} TO {self.grantee}"] if lacking else []

    @property
    def grantee(self) -> str:
        """The login, as a GRANT names it."""
        return self.quote(self.user or "")

    def check_table(self, table: sa.Table) -> None:
        """Refuses a table that could not keep the promises."""

    # Making and changing tables

    def table_options(self) -> dict[str, Any]:
        return {}

    def index_options(self, columns: Sequence[sa.Column[Any]], in_load_order: bool) -> dict[str, Any]:
        return {}

    def creating(self, table: sa.Table) -> str:
        return self.sql(sa.schema.CreateTable(table))

    def has_index_named(self, name: str, beside: sa.Table) -> bool:
        """Of any table, where the tables of a schema share their indexes' names."""
        return any(index.name == name for index in beside.indexes)

    def creating_like(self, table: sa.Table, columns: Sequence[sa.Column[Any]]) -> str:
        """The statement that makes a table with these columns' types and none of their constraints."""
        return f"CREATE TABLE {self.name_of(table)} AS {self.sql(no_rows(columns))}"

    def create_temporary(self, name: str, columns: Sequence[sa.Column[Any]], key: Sequence[str] = ()) -> str:
        """As `creating_like`, but a column may be of no table. Returns the name by which statements know it."""
        return self.create_temporary_as(name, no_rows(columns))

    def create_temporary_as(self, name: str, query: sa.Select[Any]) -> str:
        self.run(f"CREATE TEMPORARY TABLE {self.quote(name)} AS {self.sql(query)}")
        return name

    def temporary(self, purpose: str, columns: Sequence[sa.Column[Any]], key: Sequence[str] = ()) -> sa.Table:
        name = self.create_temporary(f"file_etl_{purpose}", columns, key)
        return sa.Table(name, sa.MetaData(), *(sa.Column(c.name, c.type) for c in columns), info={IS_OURS: True})

    def describe(self, query: sa.Select[Any]) -> dict[str, TypeEngine[Any]]:
        """The columns of a query that has no rows."""
        name = self.create_temporary_as("file_etl_described", query)
        types = self.types_of(name)
        self.drop_temporary(sa.Table(name, sa.MetaData()))
        return types

    def types_of(self, table: str) -> dict[str, TypeEngine[Any]]:
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # of types that are sent as text
            return {column["name"]: column["type"] for column in sa.inspect(self.connection).get_columns(table)}

    def collation_of(self, column: sa.ColumnElement[Any]) -> str | None:
        """The one that other text must be given to be compared with this column, where the database asks for that."""
        return None

    def compares_as_stored(self, column: sa.ColumnElement[Any]) -> bool:
        """Whether our text is compared with this column by the rules that its own constraints follow."""
        return True

    def index_temporary(self, table: sa.Table, key: Sequence[str]) -> None:
        """Indexes it once it is filled. Otherwise stale statistics on the other side make a join quadratic."""
        self.run(f"CREATE INDEX {table.name}_key ON {self.name_of(table)} ({', '.join(map(self.quote, key))})")
        self.run(f"ANALYZE {self.name_of(table)}")

    def drop_temporary(self, table: sa.Table) -> None:
        self.run(f"DROP TABLE {self.name_of(table)}")

    def retyping(self, table: sa.Table) -> contextlib.AbstractContextManager[object]:
        """Surrounds a change of column types. Where that remakes the table, it keeps what is attached, or refuses."""
        return contextlib.nullcontext()

    # Users' statements

    def tokens(self, sql: str) -> Iterator[sql_text.Token]:
        return sql_text.tokens(sql)

    def guarded(self, sql: str) -> str:
        """A user's expression, made to raise an error for a division by zero or a cast of a word to a number."""
        return sql

    def ends_statement(self, before: Sequence[sql_text.Token], token: sql_text.Token) -> bool:
        return token == ("sign", ";")

    def commits(self, words: str) -> bool:
        """Whether a statement would end the transaction. `words` are its first ones, in capitals."""
        return bool(re.match(r"(COMMIT|END|ABORT|BEGIN|START TRANSACTION|VACUUM)\b|ROLLBACK\b(?!.* TO\b)", words))

    def explaining(self, words: Sequence[str]) -> str | None:
        """What to put before a statement to have it checked and not run, if that can be done."""
        return "EXPLAIN " if words[0] in ("SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "WITH") else None

    def has_routine(self, name: str) -> bool:
        """Whether the login can see a procedure of that name, in any schema."""
        query = sa.text("SELECT 1 FROM INFORMATION_SCHEMA.ROUTINES WHERE lower(ROUTINE_NAME) = :name")
        return bool(self.rows(query, {"name": name.lower()}))

    def parameter(self, value: object) -> tuple[str, object]:
        """What stands for a value in a statement, and the value as the driver takes it."""
        return "%s" if self.uses_percent_parameters else "?", value

    def run_user_statement(self, statement: str, parameters: Sequence[object]) -> None:
        """Reads all its results, as an error that follows one is raised only then."""
        with contextlib.closing(self.connection.connection.cursor()) as cursor:
            cursor.execute(statement, parameters)
            while hasattr(cursor, "nextset") and cursor.nextset():
                pass

    @contextlib.contextmanager
    def forbidding_commit(self, forbids_commit: bool) -> Iterator[None]:
        self.forbids_commit = forbids_commit
        try:
            yield
        finally:
            self.forbids_commit = False

    # The transaction of a load

    def atomically(self, work: Callable[[], T]) -> T:
        """Runs work in one transaction, and perhaps more than once. If the database refuses rows, it raises BadFile.

        Where a schema change would commit, the work is rolled back, the change made, and the work started again.
        If the file then fails, the change is taken back by hand.
        """
        if self.in_transaction:
            return work()
        made: list[_SchemaChange] = []
        attempts = 0
        try:
            while True:
                try:
                    with self.as_file_error(), self.transaction():
                        return work()
                except _SchemaChange as needed:
                    made.append(needed)
                    with self.as_file_error(), self.schema_change():
                        needed.change()
                except ConcurrentWrite:
                    if (attempts := attempts + 1) == _ATTEMPTS:
                        raise
        except BadFile:
            for change in reversed(made):
                with self.schema_change():
                    change.undo()
            raise

    @property
    def errors(self) -> tuple[type[Exception], ...]:
        """What a statement may raise, through SQLAlchemy or straight from the driver."""
        return sa.exc.DBAPIError, self.connection.dialect.loaded_dbapi.Error

    @contextlib.contextmanager
    def as_file_error(self, what: str = "the database refused the rows") -> Iterator[None]:
        try:
            yield
        except self.errors as error:
            if self.is_data_error(driver_error(error)):
                raise RowsRefused(f"{what}: {private(self.reason(driver_error(error)))}") from None
            raise

    def refusal_of(self, work: Callable[[], object]) -> RowsRefused | None:
        """Does some work. If the database refuses its rows, it undoes that work alone, and returns why."""
        with self.savepoint() as undo:
            try:
                with self.as_file_error("the database refused it"):
                    work()
            except RowsRefused as refusal:
                try:
                    undo()
                except self.errors:  # a trigger has rolled the whole transaction back
                    raise BadFile(str(refusal)) from None
                return refusal
        return None

    def change_schema(self, change: Callable[[], object], undo: Callable[[], object]) -> None:
        """Makes a change that the work within `atomically` needs."""
        if not self.transactional_ddl:
            raise _SchemaChange(change, undo)
        change()


def or_abort(statement: Any) -> Any:
    """Overrules a SQLite table's ON CONFLICT IGNORE or REPLACE, which would drop rows."""
    return statement.prefix_with("OR ABORT", dialect="sqlite")


def unique_keys(table: sa.Table) -> list[list[str]]:
    """The columns of its primary key, and of each unique constraint."""
    constraints = [c for c in table.constraints if isinstance(c, sa.PrimaryKeyConstraint | sa.UniqueConstraint)]
    return [constraint.columns.keys() for constraint in constraints if len(constraint.columns)]


def left_empty(table: sa.Table, filled: Container[str]) -> list[str]:
    """The other columns, if the table is ours. MariaDB must be told NULL for one that was copied from a NOT NULL."""
    return [column.name for column in table.c if column.name not in filled] if table.info.get(IS_OURS) else []


def table_of(column: Any) -> sa.FromClause | None:
    """The one that a column belongs to, under this name or another."""
    return getattr(column.element if isinstance(column, sa.Label) else column, "table", None)


def no_rows(columns: Sequence[sa.Column[Any]]) -> sa.Select[Any]:
    """Selects the columns and no row. The outer join makes every column nullable and no column an identity."""
    source: sa.FromClause = sa.select(sa.literal_column("1").label("one")).subquery("one")
    never = sa.text("1 = 0")
    for table in dict.fromkeys(table for table in map(table_of, columns) if table is not None):
        source = source.outerjoin(table, never)
    values = [sa.cast(sa.null(), c.type).label(c.name) if table_of(c) is None else c for c in columns]
    return sa.select(*values).select_from(source).where(never)
