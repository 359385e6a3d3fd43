"""What MariaDB or MySQL says of its tables and of the login's rights."""

import contextlib
import re
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from file_etl.db.catalog import Catalog
from file_etl.db.mysql import grants
from file_etl.db.mysql.dialect import INVISIBLE_KEY
from file_etl.db.statements import Right
from file_etl.errors import Refused

if TYPE_CHECKING:
    from file_etl.db.mysql.connection import MySql


class MySqlCatalog(Catalog):
    database: "MySql"

    def has_privilege(self, right: Right, table: sa.Table) -> bool:
        lines = [line for (line,) in self.database.rows(sa.text("SHOW GRANTS"))]
        return grants.allow(lines, right, self.dialect.schema_of(table) or self.database.default_schema, table.name)

    @property
    def grantee(self) -> str:
        name, _, host = self.database.value(sa.text("SELECT CURRENT_USER()")).rpartition("@")
        return f"{self.dialect.quote(name)}@{self.dialect.quote(host)}"

    def checks_of(self, table: sa.Table) -> list[str]:
        """Queries MariaDB's catalog directly, as reflection misses its column-level CHECK constraints."""
        if not self.database.is_mariadb:
            return super().checks_of(table)
        query = sa.text(
            "SELECT check_clause FROM information_schema.check_constraints "
            "WHERE constraint_schema = coalesce(:schema, database()) AND table_name = :table"
        )
        return [clause for (clause,) in self.database.rows(query, {"schema": table.schema, "table": table.name})]

    def has_triggers(self, table: sa.Table) -> bool:
        query = sa.text(
            "SELECT 1 FROM information_schema.triggers "
            "WHERE event_object_schema = coalesce(:schema, database()) AND event_object_table = :table"
        )
        return bool(self.database.rows(query, {"schema": table.schema, "table": table.name}))

    def default_sql(self, column: sa.Column[Any]) -> str | None:
        default = super().default_sql(column)
        return default and re.sub(r" ON UPDATE \w+(\(\d*\))?$", "", default)

    def collation_of(self, column: sa.ColumnElement[Any]) -> str | None:
        """Returns a utf8mb4 column's collation. Text of another character set needs none, as it is compared as ours."""
        name = self.database.value(sa.select(sa.func.collation(sa.func.max(column))).where(sa.text("1 = 0")))
        return name if name.startswith("utf8mb4") else None

    def compares_as_stored(self, column: sa.ColumnElement[Any]) -> bool:
        return self.collation_of(column) is not None

    def check_table(self, table: sa.Table) -> None:
        engine = table.kwargs.get("mysql_engine", "InnoDB")
        if engine.lower() in ("myisam", "aria", "memory", "csv", "archive"):
            raise Refused(f"{table.name} is a {engine} table, which cannot roll back. Alter it to ENGINE=InnoDB.")

    def reflected(self, name: str, schema: str | None, **options: Any) -> sa.Table:
        """Leaves out the invisible primary key, as a copy of the table could not have both that key and its own."""
        table = super().reflected(name, schema, **options)
        query = sa.text(
            "SELECT 1 FROM information_schema.columns WHERE table_schema = coalesce(:schema, database()) "
            "AND table_name = :table AND column_name = :column AND extra LIKE '%INVISIBLE%'"
        )
        if INVISIBLE_KEY in table.c and self.database.rows(
            query, {"schema": schema, "table": name, "column": INVISIBLE_KEY}
        ):
            return super().reflected(name, schema, include_columns=[c.name for c in table.c if c.name != INVISIBLE_KEY])
        return table

    def referring_schemas(self, table: sa.Table) -> list[str]:
        query = (
            "SELECT DISTINCT constraint_schema FROM information_schema.referential_constraints WHERE "
            "referenced_table_name = :t"
        )
        return [name for (name,) in self.database.rows(sa.text(query), {"t": table.name})]

    def retyping(self, table: sa.Table) -> contextlib.AbstractContextManager[object]:
        if table.foreign_keys or self.references_to(table) or self.has_triggers(table):
            raise Refused(
                f"{table.name} has foreign keys or triggers, which a copy would lose. "
                "Alter its columns yourself, then reload."
            )
        return contextlib.nullcontext()
