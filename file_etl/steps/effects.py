"""When a feed's statements run. For each file, `after_load` and `after_backout` alternate, so no effect is doubled."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Literal

from file_etl.errors import ConfigError, NeedsForce, explained
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.records import Effect
from file_etl.steps.feeds import LockedFeed
from file_etl.warehouse.sql.statements import Statement, statements_in

Key = Literal["before_load", "after_load", "after_backout"]
KEYS: tuple[Key, ...] = ("before_load", "after_load", "after_backout")


class NoAfterBackout(NeedsForce):
    pass


class Effects:
    """Today's config supplies the statements."""

    def __init__(self, locked: LockedFeed) -> None:
        self.locked = locked
        self.feed = locked.feed

    @cached_property
    def statements(self) -> dict[Key, list[Statement]]:
        """Raises ConfigError for a file that cannot be read, and for a statement that would commit."""
        found: dict[Key, list[Statement]] = {key: [] for key in KEYS}
        for key in KEYS:
            for item in getattr(self.feed, key):
                found[key] += statements_in(self.locked.database, f"{self.feed.name}: {key}", self._script(key, item))
            for statement in found[key]:
                statement.refuse_commit()
        return found

    def check(self) -> None:
        _ = self.statements

    def _script(self, key: Key, item: str) -> str:
        if (path := self.locked.config.sql_file(item)) is None:
            return item
        try:
            return Path(path).read_text(encoding="utf-8-sig")
        except OSError as error:
            raise ConfigError(f"{self.feed.name}: {key} cannot be read. {explained(error)}") from None
        except UnicodeDecodeError:
            raise ConfigError(
                f"{self.feed.name}: {key}: {item} is not UTF-8. Save it again in that encoding."
            ) from None

    @property
    def of_load(self) -> Effect:
        return "after_load" if self.feed.after_load else "plain"

    def is_undone_by_statement(self, delivery: Delivery) -> bool:
        """A file that was loaded before the feed had its `after_load` has nothing to be undone."""
        return delivery.details.effect == "after_load" or (
            delivery.details.effect == "plain" and not self.feed.after_load
        )

    def refuse_to_leave(self, delivery: Delivery) -> None:
        if delivery.details.effect == "after_load" and not self.feed.after_backout:
            raise NoAfterBackout(
                f"after_load has run for {delivery.key}, and {self.feed.name} has no after_backout to undo that."
            )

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
