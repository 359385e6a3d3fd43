"""What PostgreSQL says of its tables and of the login's rights."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from file_etl.config.columns import ColumnType
from file_etl.db.catalog import Catalog, spelled
from file_etl.db.statements import Right

_DOMAINS = sa.text(
    "SELECT column_name, data_type, character_maximum_length, numeric_precision, numeric_scale, datetime_precision "
    "FROM information_schema.columns WHERE domain_name IS NOT NULL "
    "AND table_schema = coalesce(:schema, current_schema()) AND table_name = :table"
)
_TRIGGERS = sa.text(
    "SELECT c.relhasrules OR c.relhassubclass OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT "
    "tgisinternal) FROM pg_class c WHERE c.oid = to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:table)))"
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


class PostgresCatalog(Catalog):
    def has_privilege(self, right: Right, table: sa.Table) -> bool:
        place = {
            "schema": self.dialect.schema_of(table) or self.database.default_schema,
            "table": table.name,
            "right": right,
        }
        found = self.database.rows(sa.text(_RIGHTS.format(_RIGHT_TESTS.get(right, _MAY_USE))), place)
        return bool(found and found[0][0])

    def lacking_grants(self, table: sa.Table) -> list[str]:
        """Adds grants on sequences, which a serial column needs and an identity does not."""
        place = {"schema": self.dialect.schema_of(table) or self.database.default_schema, "table": table.name}
        sequences = [name.replace("%", "%%") for (name,) in self.database.rows(_UNUSABLE_SEQUENCES, place)]
        return super().lacking_grants(table) + [f"GRANT USAGE ON SEQUENCE {s} TO {self.grantee}" for s in sequences]

    def view_named(self, name: str, schema: str | None) -> str | None:
        materialized = sa.inspect(self.database.connection).get_materialized_view_names
        return super().view_named(name, schema) or spelled(name, materialized(schema))

    def has_index_named(self, name: str, beside: sa.Table) -> bool:
        return bool(self.database.rows(sa.text("SELECT 1 FROM pg_class WHERE relname = :name"), {"name": name}))

    def has_triggers(self, table: sa.Table) -> bool:
        """A partition may have triggers of its own, so a table with partitions counts."""
        return self.database.rows(_TRIGGERS, {"schema": table.schema, "table": table.name})[0][0]

    def column_types(self, table: sa.Table) -> dict[str, ColumnType]:
        """Looks up each domain's base type, which decides its rounding and which reflection does not give in full."""
        types = super().column_types(table)
        if not any(isinstance(column.type, postgresql.DOMAIN) for column in table.c):
            return types
        for domain in self.database.rows(_DOMAINS, {"schema": table.schema, "table": table.name}):
            types[domain.column_name] = _base_type(domain)
        return types
