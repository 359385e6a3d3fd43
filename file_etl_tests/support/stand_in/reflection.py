"""SQLAlchemy's dialect for SQL Server, which describes the stand-in's tables as it would a real server's."""

import re

import sqlalchemy as sa
from sqlalchemy.dialects import mssql
from sqlalchemy.dialects.mssql.pyodbc import MSDialect_pyodbc
from sqlalchemy.engine.default import DefaultDialect

from file_etl_tests.support.stand_in.translation import TEMPORARY

_PLAIN = {
    "bigint": mssql.BIGINT, "integer": mssql.INTEGER, "ms_smallint": mssql.SMALLINT, "ms_bit": mssql.BIT,
    "date": mssql.DATE, "ms_datetime": mssql.DATETIME, "timestamp without time zone": mssql.DATETIME2,
    "timestamp with time zone": mssql.DATETIMEOFFSET, "time without time zone": mssql.TIME, "real": mssql.REAL,
    "double precision": mssql.FLOAT, "bytea": mssql.VARBINARY, "uuid": mssql.UNIQUEIDENTIFIER,
    "text": mssql.NVARCHAR, "numeric": mssql.NUMERIC,
}  # fmt: skip
_COLUMNS = """
    select attname, format_type(atttypid, atttypmod), collname, attnotnull, pg_get_expr(adbin, adrelid),
        attidentity <> '', attgenerated <> ''
    from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
    left join pg_collation c on c.oid = attcollation
    where attrelid = %s and attnum > 0 and not attisdropped order by attnum"""
_INDEXES = """
    select split_part(object_name(indexrelid), '@', 1), indisprimary, indisunique,
        array(select col_name(indrelid, n) from unnest(indkey) as n)
    from pg_index where indrelid = %s"""
_FOREIGN_KEYS = """
    select conname, array(select col_name(conrelid, n) from unnest(conkey) as n), object_schema_name(confrelid),
        object_name(confrelid), array(select col_name(confrelid, n) from unnest(confkey) as n)
    from pg_constraint where contype = 'f' and conrelid = %s"""


def _ask(connection, query, *parameters):
    driver = connection.connection.driver_connection

    def spelled(value):
        return list(map(spelled, value)) if isinstance(value, list | tuple) else driver.spellings.get(value, value)

    return spelled(driver.own.execute(query, parameters).fetchall())


def _id(connection, name, schema):
    if name.startswith("#"):
        return _ask(connection, "select to_regclass(quote_ident(%s))::oid", TEMPORARY + name[1:])[0][0]
    return _ask(connection, "select object_id(%s)", f"[{schema or 'dbo'}].[{name}]")[0][0]


def _type(words, collation):
    if found := re.fullmatch(r"(n?varchar)_(\w+)", words):
        collation = "Latin1_General_100_BIN2" if "bin2" in collation else "SQL_Latin1_General_CP1_CI_AS"
        return getattr(mssql, found[1].upper())(None if found[2] == "max" else int(found[2]), collation=collation)
    sizes = map(int, re.findall(r"\d+", words)) if words.startswith("numeric") else ()
    return _PLAIN[re.sub(r"\(.*\)", "", words)](*sizes)


class Dialect(MSDialect_pyodbc):
    supports_statement_cache = True
    has_multi_table = DefaultDialect.has_multi_table
    get_multi_columns = DefaultDialect.get_multi_columns
    get_multi_pk_constraint = DefaultDialect.get_multi_pk_constraint
    get_multi_foreign_keys = DefaultDialect.get_multi_foreign_keys
    get_multi_indexes = DefaultDialect.get_multi_indexes
    get_multi_table_comment = DefaultDialect.get_multi_table_comment

    def has_table(self, connection, name, schema=None, **options):
        return _id(connection, name, schema) is not None

    def get_schema_names(self, connection, **options):
        return [name for (name,) in _ask(connection, "select nspname from pg_namespace")]

    def get_table_names(self, connection, schema=None, **options):
        return [
            name
            for (name,) in _ask(connection, "select tablename from pg_tables where schemaname = %s", schema or "dbo")
        ]

    def get_view_names(self, connection, schema=None, **options):
        query = "select viewname from pg_views where schemaname = %s"
        return [name for (name,) in _ask(connection, query, schema or "dbo")]

    def get_view_definition(self, connection, name, schema=None, **options):
        return _ask(connection, "select pg_get_viewdef(%s::oid)", _id(connection, name, schema))[0][0]

    def get_table_comment(self, connection, name, schema=None, **options):
        return {"text": None}

    def get_columns(self, connection, name, schema=None, **options):
        if (table := _id(connection, name, schema)) is None:
            raise sa.exc.NoSuchTableError(name)
        columns = []
        for name, words, collation, is_needed, default, is_identity, is_computed in _ask(connection, _COLUMNS, table):
            default = default and f"({re.sub(r'::[a-z_]+( varying)?', '', default)})"
            column = {"name": name, "type": _type(words, collation), "nullable": not is_needed}
            column |= {"autoincrement": is_identity, "default": None if is_computed else default}
            column |= {"identity": {}} if is_identity else {"computed": {"sqltext": default}} if is_computed else {}
            columns.append(column)
        return columns

    def get_pk_constraint(self, connection, name, schema=None, **options):
        indexes = _ask(connection, _INDEXES, _id(connection, name, schema))
        return {"name": None, "constrained_columns": next((own[3] for own in indexes if own[1]), [])}

    def get_indexes(self, connection, name, schema=None, **options):
        """A UNIQUE constraint is only among these."""
        indexes = _ask(connection, _INDEXES, _id(connection, name, schema))
        return [{"name": own[0], "unique": own[2], "column_names": own[3]} for own in indexes if not own[1]]

    def get_foreign_keys(self, connection, name, schema=None, **options):
        fields = "name", "constrained_columns", "referred_schema", "referred_table", "referred_columns"
        keys = _ask(connection, _FOREIGN_KEYS, _id(connection, name, schema))
        return [dict(zip(fields, key, strict=True), options={}) for key in keys]
