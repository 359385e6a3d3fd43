"""The sweep's rules, which another application may change at any time."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from file_etl.config.columns import folded
from file_etl.errors import Refused
from file_etl.ledger.tables import TableName
from file_etl.warehouse.databases.base import Database
from file_etl.warehouse.target import reflect


class RuleRow(NamedTuple):
    """As it stands in the table, unchecked."""

    file_path: Any
    pattern: Any
    days_to_keep: Any
    include_subfolders: Any


def read_rules(database: Database, name: str | None) -> list[RuleRow]:
    with database.schema_change():
        table = rules_table(database, name)
        columns = {folded(column.name): sa.type_coerce(column, sa.types.NullType) for column in table.c}
        if missing := [field for field in RuleRow._fields if folded(field) not in columns]:
            raise Refused(f"The sweep's table {table.name} has no column {missing[0]}. Nothing was deleted.")
        return [
            RuleRow(*row) for row in database.rows(sa.select(*(columns[folded(field)] for field in RuleRow._fields)))
        ]


def rules_table(database: Database, name: str | None) -> sa.Table:
    """The table of rules, which is made on first use."""
    for choice in [name] if name else ["fileSweeper", "file_sweeper"]:
        if (table := reflect(database, TableName.parse(choice, database.default_schema))) is not None:
            return table
    schema, _, bare = choice.rpartition(".")
    table = sa.Table(
        bare,
        sa.MetaData(),
        sa.Column("file_path", sa.Unicode(1000), nullable=False),
        sa.Column("pattern", sa.Unicode(255), nullable=False),
        sa.Column("days_to_keep", sa.Integer, nullable=False),
        sa.Column("include_subfolders", sa.Boolean, server_default=sa.false()),
        schema=schema or None,
        **database.table_options(),
    )
    table.create(database.connection)
    return table
