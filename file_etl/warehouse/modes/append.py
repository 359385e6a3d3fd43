"""Append: the table holds every file's rows, but for those of a file that was corrected by a re-sent one."""

from collections.abc import Sequence

import sqlalchemy as sa

from file_etl.config.keys import Resent
from file_etl.db.statements import Condition
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import AS_FOUND, Ledger
from file_etl.ledger.plan import Plan, Slot
from file_etl.ledger.states import State
from file_etl.warehouse.modes.base import Mode


class Append(Mode):
    def slot(self, delivery: Delivery) -> Slot | None:
        return Slot(delivery.feed, delivery.identity) if self.feed.tables else None

    def displaces(self, delivery: Delivery) -> bool:
        return delivery.resent == "replace"

    @property
    def displacing(self) -> Condition:
        return where.under_rule("replace")

    def corrected_in(self, plan: Plan) -> list[Delivery]:
        return [delivery for delivery, _ in plan.supersede]

    def owners(self) -> Condition:
        """Returns a condition that every delivery meets, because feeds that append may share a table."""
        return sa.true()

    def rivals(self, delivery: Delivery) -> Slot:
        return Slot(delivery.feed, delivery.identity)

    def overwrites(self, delivery: Delivery) -> bool:
        """Whether a delivery is a correction, or only a staged copy. Both overwrite earlier files of their name."""
        return self.displaces(delivery) or not self.feed.tables

    def resent_rule(self, delivery: Delivery) -> Resent:
        """Returns the rule that a delivery arrived under. `refuse` decides nothing, so then today's rule applies."""
        return self.feed.resent if delivery.resent == "refuse" else delivery.resent

    def clash(self, ledger: Ledger, delivery: Delivery, same_bytes: Sequence[Delivery]) -> str | None:
        if not self.feed.tables or ledger.is_known_unique(delivery):
            return None
        if self.resent_rule(delivery) == "refuse":
            same_name = where.named_like(delivery), where.in_state(State.LOADED), ~where.is_delivery(delivery)
            if others := ledger.select(*same_name, order=AS_FOUND, limit=1):
                return (
                    f"{others[0].key} has the same name and other content. "
                    "Set resent to replace if a re-sent file is a correction, or to append if it is the next export."
                )
        renamed = [other for other in same_bytes if other.identity != delivery.identity]
        copies = [other for other in renamed if other.state is State.LOADED and other.row_count]
        if copies and not self.feed.allow_same_content:
            return f"it has the same content as {copies[0].key}. To load its rows again, set allow_same_content: true."
        return None
