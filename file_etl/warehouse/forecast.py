"""What a load is predicted to do, found without writing to any table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from file_etl.db.expressions import number
from file_etl.db.statements import Change, Condition
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.tables import TableName
from file_etl.warehouse.queries import file_of


@dataclass
class Forecast:
    leaving: Sequence[Delivery] = ()  # the deliveries whose rows would have been removed by then
    is_put_in: bool = True  # False if the file would be superseded on arrival

    changes: list[Change] = field(default_factory=list)
    bad_rows: list[str] = field(default_factory=list)  # the reasons for the first bad rows
    staged: list[str] = field(default_factory=list)  # where its copies would go
    caveats: list[str] = field(default_factory=list)  # about what could not be foreseen
    claimed: dict[TableName, sa.Select[Any]] = field(default_factory=dict)  # the slices that go with an earlier table's

    def is_leaving(self, rows: sa.Table) -> Condition:
        """Returns the condition that a row belongs to a delivery that the load would remove."""
        if not self.leaving or "_file_id" not in rows.c:
            return sa.false()
        return file_of(rows).in_([number(delivery.id) for delivery in self.leaving])
