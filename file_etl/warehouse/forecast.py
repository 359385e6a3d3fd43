"""What is learnt of a load by looking, with no write to a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from file_etl.db.expressions import number
from file_etl.db.statements import Change, Condition
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.tables import TableName


@dataclass
class Forecast:
    leaving: Sequence[Delivery] = ()  # whose rows would be out by then
    is_put_in: bool = True  # or else it would be superseded as it comes

    changes: list[Change] = field(default_factory=list)
    bad_rows: list[str] = field(default_factory=list)  # the reasons of the first
    staged: list[str] = field(default_factory=list)  # where its copies would go
    caveats: list[str] = field(default_factory=list)  # about what could not be foreseen
    claimed: dict[TableName, sa.Select[Any]] = field(default_factory=dict)  # the slices that go with an earlier table's

    def is_leaving(self, rows: sa.Table) -> Condition:
        if not self.leaving or "_file_id" not in rows.c:
            return sa.false()
        return sa.func.coalesce(rows.c._file_id, number(0)).in_([number(delivery.id) for delivery in self.leaving])
