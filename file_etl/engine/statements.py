"""When a feed's statements run. For each file, `after_load` and `after_backout` alternate, so no effect is doubled."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Literal

from file_etl.config.keys import Config, Feed
from file_etl.config.variables import expanded
from file_etl.db.connection import Database
from file_etl.engine.context import FeedContext
from file_etl.errors import ConfigError, NeedsForce, explained
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import in_order
from file_etl.ledger.plan import Event, Plan
from file_etl.ledger.records import Effect
from file_etl.warehouse.feed_table import SafetyChecks
from file_etl.warehouse.sql.statements import Statement, statements_in

Key = Literal["before_load", "after_load", "after_backout"]
KEYS: tuple[Key, ...] = ("before_load", "after_load", "after_backout")


class NoAfterBackout(NeedsForce):
    pass


def takes_effect(plan: Plan, delivery: Delivery) -> bool:
    """Of one that is put in: as against only coming back, after it had given way to a newer file."""
    fact = plan.facts.get(delivery.id)
    return delivery.details.effect == "none" or (fact is not None and fact.event is Event.READ)


def read_statements(config: Config, feed: Feed, database: Database) -> dict[Key, list[Statement]]:
    """Raises ConfigError for a file that cannot be read, and for a statement that would commit. It sends nothing."""
    found: dict[Key, list[Statement]] = {key: [] for key in KEYS}
    for key in KEYS:
        place = f"{feed.name}: {key}"
        for item in getattr(feed, key):
            found[key] += statements_in(database, place, _script(config, place, item))
        for statement in found[key]:
            statement.refuse_commit()
    return found


def _script(config: Config, place: str, item: str) -> str:
    if (path := config.sql_file(item)) is None:
        return expanded(item)
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{place} cannot be read. {explained(error)}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{place}: {item} is not UTF-8. Save it again in that encoding.") from None


class FeedStatements:
    """Today's config supplies the statements."""

    def __init__(self, context: FeedContext) -> None:
        self.context = context
        self.feed = context.feed

    @cached_property
    def statements(self) -> dict[Key, list[Statement]]:
        return read_statements(self.context.config, self.feed, self.context.database)

    def check(self) -> None:
        _ = self.statements

    @property
    def of_load(self) -> Effect:
        return "after_load" if self.feed.after_load else "plain"

    def is_undone_by_statement(self, delivery: Delivery) -> bool:
        """A file that was loaded before the feed had its `after_load` has nothing to be undone."""
        return delivery.details.effect == "after_load" or (
            delivery.details.effect == "plain" and not self.feed.after_load
        )

    def withdrawn(self, plan: Plan) -> list[Delivery]:
        """Those that are backed out or corrected, or have become duplicates."""
        return in_order([*plan.concerned_by(Event.BACKED_OUT), *plan.demoted, *self.context.mode.corrected_in(plan)])

    def refuse_to_leave(self, plan: Plan, safety: SafetyChecks) -> None:
        """Refuses a plan for which `after_backout` is due, if the feed has none."""
        if self.feed.after_backout or not safety.spares_effects:
            return
        reloaded = [delivery for delivery in plan.put_in if takes_effect(plan, delivery)]
        for delivery in *self.withdrawn(plan), *reloaded:
            if delivery.details.effect == "after_load":
                raise NoAfterBackout(
                    f"after_load has run for {delivery.key}, and {self.feed.name} has no after_backout to undo that."
                )

    def wants_rows_out(self, delivery: Delivery) -> bool:
        """A reload updates rows with a key in place. But after_backout is to find them gone, if that loses nothing."""
        if not (self.feed.after_backout and self.is_undone_by_statement(delivery)):
            return False
        return not any(table.unwritten_by(delivery) or table.target.references for table in self.context.tables())

    def undo(self, delivery: Delivery) -> None:
        if self.is_undone_by_statement(delivery):
            self.run("after_backout", delivery, lambda: delivery.row_count)

    def run(self, key: Key, delivery: Delivery, rows: Callable[[], int | None]) -> None:
        """`rows` is asked only if a statement wants it."""
        statements = self.statements[key]
        wants_rows = any("rows" in statement.parameters for statement in statements)
        values = {
            "file_id": delivery.id,
            "file_name": delivery.name,
            "file_date": delivery.date_in(self.feed.pattern),
            "rows": rows() or 0 if wants_rows else None,
            "feed": delivery.feed,
        }
        for statement in statements:
            statement.run(values)
