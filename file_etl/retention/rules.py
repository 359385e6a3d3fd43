"""Reads the sweep's rules from their table, which another application may change at any time."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from file_etl.config.columns import folded
from file_etl.db.connection import Database
from file_etl.db.statements import Change
from file_etl.errors import Refused
from file_etl.ledger.tables import TableName
from file_etl.warehouse.target import reflect

_DEFAULT = "file_sweeper"


class RuleRow(NamedTuple):
    """A row of the sweep's table, not yet validated."""

    file_path: Any
    pattern: Any
    days_to_keep: Any
    include_subfolders: Any


def read_rules(database: Database, name: str | None) -> list[RuleRow]:
    """Returns the rows of the sweep's table, or none if the default table is yet to be created."""
    if (table := rules_table(database, name)) is None:
        return []
    columns = {folded(column.name): sa.type_coerce(column, sa.types.NullType) for column in table.c}
    if missing := [field for field in RuleRow._fields if folded(field) not in columns]:
        raise Refused(f"The sweep's table {table.name} has no column {missing[0]}. Nothing was deleted.")
    return [RuleRow(*row) for row in database.rows(sa.select(*(columns[folded(field)] for field in RuleRow._fields)))]


def rules_table(database: Database, name: str | None) -> sa.Table | None:
    """Returns the sweep's table, or None if the default table does not exist.

    Raises Refused if a table that the config names is missing, as a typo would otherwise silently stop all sweeping.
    """
    usual = ["fileSweeper", _DEFAULT, f"{database.ledger_schema or ''}.{_DEFAULT}"]
    for choice in [name] if name else usual:
        if (table := reflect(database, TableName.parse(choice, database.default_schema))) is not None:
            return table
    if name:
        raise Refused(
            f"sweep.table: there is no table {name}. Mend the name, or make it with the columns "
            f"{', '.join(RuleRow._fields)}. Nothing was deleted."
        )
    return None


def rules_changes(database: Database, name: str | None) -> list[Change]:
    """Returns the statement that creates the default sweep table in the ledger's schema, if that table is needed."""
    if name or rules_table(database, None) is not None:
        return []
    table = sa.Table(
        _DEFAULT,
        sa.MetaData(),
        sa.Column("file_path", sa.Unicode(1000), nullable=False),
        sa.Column("pattern", sa.Unicode(255), nullable=False),
        sa.Column("days_to_keep", sa.Integer, nullable=False),
        sa.Column("include_subfolders", sa.Boolean, server_default=sa.false()),
        schema=database.ledger_schema,
        **database.dialect.table_options(),
    )
    return [Change("CREATE", table, database.dialect.create_table_sql(table))]
