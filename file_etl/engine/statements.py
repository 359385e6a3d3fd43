"""Runs a feed's SQL statements. For each file, `after_load` and `after_backout` alternate, so no effect is doubled."""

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
    """A file's `after_load` must be undone, but the feed has no `after_backout`."""

    pass


def takes_effect(plan: Plan, delivery: Delivery) -> bool:
    """Returns whether the statements run for a delivery that the plan puts in.

    They do not run for a file that only comes back after a newer file had superseded it.
    """
    fact = plan.facts.get(delivery.id)
    return delivery.details.effect == "none" or (fact is not None and fact.event is Event.READ)


def read_statements(config: Config, feed: Feed, database: Database) -> dict[Key, list[Statement]]:
    """Returns the feed's parsed statements for each key, without sending any to the database.

    Raises ConfigError for an SQL file that cannot be read, and for a statement that would commit.
    """
    found: dict[Key, list[Statement]] = {key: [] for key in KEYS}
    for key in KEYS:
        place = f"{feed.name}: {key}"
        for item in getattr(feed, key):
            found[key] += statements_in(database, place, read_script(config, place, item))
        for statement in found[key]:
            statement.refuse_commit()
    return found


def read_script(config: Config, place: str, item: str) -> str:
    """Returns the SQL of one config item: the text of the file that it names, or the item with variables expanded."""
    if (path := config.sql_file(item)) is None:
        return expanded(item)
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{place} cannot be read. {explained(error)}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{place}: {item} is not UTF-8. Save it again in that encoding.") from None


class FeedStatements:
    """Runs a feed's `before_load`, `after_load` and `after_backout`, as today's config has them."""

    def __init__(self, context: FeedContext) -> None:
        self.context = context
        self.feed = context.feed

    @cached_property
    def statements(self) -> dict[Key, list[Statement]]:
        return read_statements(self.context.config, self.feed, self.context.database)

    def check(self) -> None:
        """Raises ConfigError if a statement cannot be read, or would commit."""
        _ = self.statements

    @property
    def of_load(self) -> Effect:
        """The effect to record for a file that is loaded now."""
        return "after_load" if self.feed.after_load else "plain"

    def is_undone_by_statement(self, delivery: Delivery) -> bool:
        """Returns whether `after_backout` must run to undo the delivery's load.

        A file that was loaded before the feed had its `after_load` has nothing to undo.
        """
        return delivery.details.effect == "after_load" or (
            delivery.details.effect == "plain" and not self.feed.after_load
        )

    def withdrawn(self, plan: Plan) -> list[Delivery]:
        """Returns the deliveries that the plan backs out, corrects or turns into duplicates, oldest first."""
        return in_order([*plan.concerned_by(Event.BACKED_OUT), *plan.demoted, *self.context.mode.corrected_in(plan)])

    def require_after_backout(self, plan: Plan, safety: SafetyChecks) -> None:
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
        """Returns whether a reload should delete the delivery's rows before `after_backout` runs.

        A reload updates keyed rows in place, but `after_backout` should find them gone if deleting them loses nothing.
        """
        if not (self.feed.after_backout and self.is_undone_by_statement(delivery)):
            return False
        return not any(table.unwritten_by(delivery) or table.target.references for table in self.context.tables())

    def undo(self, delivery: Delivery) -> None:
        """Runs `after_backout` for the delivery, if its load has an effect to undo."""
        if self.is_undone_by_statement(delivery):
            self.run("after_backout", delivery, lambda: delivery.row_count)

    def run(self, key: Key, delivery: Delivery, rows: Callable[[], int | None]) -> None:
        """Runs the statements of one key for a delivery. Calls `rows` only if a statement uses the row count."""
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
