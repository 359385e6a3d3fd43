"""Readies a table's expressions and conditions for the database: with their variables' values, checked and guarded."""

from collections.abc import Collection, Iterator, Mapping

from file_etl.config.columns import ColumnType, actual_name
from file_etl.config.variables import expanded
from file_etl.db.expressions import Value
from file_etl.errors import Refused, quoted
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.sql import user_sql

Types = Mapping[str, ColumnType]
_UNREADABLE = "file_etl cannot read this SQL to check its types. Write it another way, or put it in a function"


class UserExpressions:
    """Prepares and type-checks the SQL expressions and conditions in a table's config."""

    def __init__(
        self, table: FeedTable, read: Types, computed: Types, is_lenient: bool = False, assumed: Collection[str] = ()
    ) -> None:
        """With `is_lenient`, the SQL runs as it did before format 3. The file may not have the `assumed` columns."""
        self._table = table
        self._read = read
        self._computed = computed
        self._is_lenient = is_lenient
        self._assumed = assumed

    def value(self, written: str) -> Value:
        """Returns a user's expression with its variables expanded and, unless lenient, with the dialect's guards."""
        if self._is_lenient:
            return user_sql.expression(expanded(written))
        try:
            return user_sql.expression(self._table.database.dialect.guarded(expanded(written)))
        except Refused as error:
            raise self._refusal(f"{_place(written)}, {error}") from None

    def check(self, with_tables: bool) -> None:
        """Raises Refused for the first of `problems`, unless the SQL is run leniently."""
        if not self._is_lenient:
            for problem in self.problems(with_tables):
                raise self._refusal(problem)

    def problems(self, with_tables: bool) -> Iterator[str]:
        """Yields a message for each expression that would give a wrong result. Call it within `user_sql.as_written`.

        Only `with_tables` does it look at the tables of subqueries, and report SQL that it cannot parse. Use that after
        the database has accepted the SQL, as the database explains a typing mistake better.
        """
        for written, visible, is_condition in self._expressions():
            from file_etl.warehouse.sql.typecheck import Typecheck, Unreadable  # here, as that takes 0.1 s

            columns_of = self._columns_of if with_tables else lambda table: {}
            check = Typecheck(
                self._table.database.dialect.sql_dialect, visible, columns_of, self._assumed, self._undeclared
            )
            try:
                problem = check.problem(expanded(written), is_condition)
            except Unreadable:
                problem = _UNREADABLE if with_tables else None
            if problem:
                yield f"{_place(written)}, {problem}"

    @property
    def _undeclared(self) -> set[str]:
        """The file's columns that get no type from the config, or from a table that the user made."""
        table = self._table
        declared = [name for name, column in table.spec.columns.items() if column.type]
        typed = [actual_name(name, self._read) for name in (*declared, *table.spec.stamp)]
        return self._read.keys() - {*typed, *(() if table.target.made else table.target.columns)}

    def _expressions(self) -> Iterator[tuple[str, Types, bool]]:
        """Yields each expression, the columns that it can use, and whether it is a condition."""
        spec, visible = self._table.spec, self._read
        for column, (name, kind) in zip(spec.computed_columns.values(), self._computed.items(), strict=True):
            if column.sql:
                yield column.sql, visible, False
            visible = {**visible, name: kind}
        yield from ((condition, visible, True) for condition in spec.conditions)

    def _columns_of(self, table: str) -> Types:
        types = user_sql.columns_of_query(self._table.warehouse, f"SELECT * FROM {table}")
        return {name: self._table.database.dialect.column_type(kind) for name, kind in types.items()}

    def _refusal(self, problem: str) -> Refused:
        return Refused(f"{self._table.feed}: {problem}. The feed waits until that is mended.")


def _place(written: str) -> str:
    return f"in {quoted(' '.join(written.split()))}"
