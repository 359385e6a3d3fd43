"""What SQL Server says of its tables and of the login's rights."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mssql

from file_etl.db.catalog import Catalog, Reference
from file_etl.db.statements import Right, unique_keys
from file_etl.errors import Refused

_WITH_PLACES = mssql.DATETIME2, mssql.DATETIMEOFFSET, mssql.TIME
_REFERENCES = sa.text(
    "SELECT k.object_id, OBJECT_SCHEMA_NAME(k.parent_object_id), OBJECT_NAME(k.parent_object_id), "
    "k.delete_referential_action_desc, COL_NAME(c.parent_object_id, c.parent_column_id), "
    "COL_NAME(c.referenced_object_id, c.referenced_column_id) FROM sys.foreign_keys k "
    "JOIN sys.foreign_key_columns c ON c.constraint_object_id = k.object_id "
    "WHERE k.referenced_object_id = OBJECT_ID(:table)"
)
_COLUMNS = sa.text("SELECT name, scale, generated_always_type FROM sys.columns WHERE object_id = OBJECT_ID(:table)")
_CHECKS = sa.text(
    "SELECT definition FROM sys.check_constraints WHERE is_disabled = 0 AND parent_object_id = OBJECT_ID(:table)"
)
_TRIGGERS = sa.text(
    "SELECT 1 FROM sys.triggers WHERE parent_id = OBJECT_ID(:table) "
    "UNION SELECT 1 FROM sys.indexes WHERE ignore_dup_key = 1 AND object_id = OBJECT_ID(:table)"
)
# Only from SQL Server 2022 on can UNMASK be granted for a column. Earlier ones answer NULL to that question.
_MASKED = sa.text(
    "SELECT name FROM sys.columns WHERE is_masked = 1 AND object_id = OBJECT_ID(:table) "
    "AND HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 0 "
    "AND COALESCE(HAS_PERMS_BY_NAME(:table, 'OBJECT', 'UNMASK', QUOTENAME(name), 'COLUMN'), 0) = 0"
)
_HIDDEN_DEFINITIONS = sa.text(
    "SELECT 1 FROM sys.default_constraints WHERE definition IS NULL AND parent_object_id = OBJECT_ID(:table) "
    "UNION SELECT 1 FROM sys.check_constraints WHERE definition IS NULL AND parent_object_id = OBJECT_ID(:table) "
    "UNION SELECT 1 FROM sys.computed_columns WHERE definition IS NULL AND object_id = OBJECT_ID(:table)"
)
_IS_GENERATED = "is generated"  # in a column's info


class SqlServerCatalog(Catalog):
    nulls_are_distinct = False

    def _object_named(self, name: str, schema: str | None, kind: str) -> str | None:
        """Looks up one table or view. Listing all would wait behind another session's uncommitted CREATE TABLE."""
        whole = f"{self.dialect.quote(schema or self.database.default_schema)}.{self.dialect.quote(name)}"
        query = sa.text("SELECT OBJECT_NAME(OBJECT_ID(:name, :kind))")
        return self.database.rows(query, {"name": whole, "kind": kind})[0][0]

    def table_named(self, name: str, schema: str | None) -> str | None:
        return self._object_named(name, schema, "U")

    def view_named(self, name: str, schema: str | None) -> str | None:
        return self._object_named(name, schema, "V")

    def references_to(self, table: sa.Table) -> list[Reference]:
        keys: dict[int, Reference] = {}
        for key, schema, child, action, own, theirs in self._ask(_REFERENCES, table):
            keys.setdefault(key, Reference(schema, child, {}, action)).columns[own] = theirs
        return list(keys.values())

    def reflected(self, name: str, schema: str | None, **options: Any) -> sa.Table:
        """Adds what reflection omits.

        That is each time's precision, to which the server would silently round; the columns of a temporal table's
        period; and the UNIQUE constraints, which it knows only as indexes.
        """
        table = super().reflected(name, schema, **options)
        for own, places, is_generated in self._ask(_COLUMNS, table):
            if own in table.c and isinstance(kind := table.c[own].type, _WITH_PLACES):
                kind.precision = places
            if own in table.c and is_generated:
                table.c[own].info[_IS_GENERATED] = True
        for names in {*self.unique_columns(table)} - {*map(tuple, unique_keys(table))}:
            table.append_constraint(sa.UniqueConstraint(*names))
        return table

    def indexes_in_the_way(self, table: sa.Table, altered: Collection[str]) -> list[sa.Index]:
        ours = (index for index in table.indexes if str(index.name).startswith("file_etl_ix_"))
        return [index for index in ours if any(name in index.columns for name in altered)]

    def check_table(self, table: sa.Table) -> None:
        self.check_readable([table])
        if self._ask(_HIDDEN_DEFINITIONS, table):
            grant = f"GRANT VIEW DEFINITION ON {self.dialect.name_of(table)} TO {self.grantee}"
            raise Refused(f"This login may not see the defaults and checks of {table.name}. Have an owner run: {grant}")

    def check_readable(self, tables: Iterable[sa.Table]) -> None:
        for table in tables:
            for (name,) in self._ask(_MASKED, table):
                raise Refused(
                    f"{table.name}.{name} is masked for this login, so the mask would be copied in place of its "
                    f"values. Have an owner run: GRANT UNMASK TO {self.grantee}"
                )

    def _ask(self, query: sa.TextClause, table: sa.Table) -> Sequence[Any]:
        return self.database.rows(query, {"table": self.dialect.name_of(table)})

    def collation_of(self, column: sa.ColumnElement[Any]) -> str | None:
        return getattr(column.type, "collation", None)

    def has_privilege(self, right: Right, table: sa.Table) -> bool:
        has = sa.func.has_perms_by_name
        if right == "CREATE":
            schema = self.dialect.quote(self.dialect.schema_of(table) or self.database.default_schema)
            tests = [
                has(schema, "SCHEMA", "ALTER"),
                has(sa.func.quotename(sa.func.db_name()), "DATABASE", "CREATE TABLE"),
            ]
        else:
            tests = [has(self.dialect.name_of(table), "OBJECT", right)]
        return all(self.database.rows(sa.select(*tests))[0])

    def checks_of(self, table: sa.Table) -> list[str]:
        return [text for (text,) in self._ask(_CHECKS, table)]

    def has_triggers(self, table: sa.Table) -> bool:
        """Also counts an index with IGNORE_DUP_KEY, which drops rows with no error."""
        return bool(self._ask(_TRIGGERS, table))

    def is_computed(self, column: sa.Column[Any]) -> bool:
        is_row_version = isinstance(column.type, mssql.TIMESTAMP)
        return super().is_computed(column) or is_row_version or _IS_GENERATED in column.info
