"""A range of days for `backout` and `reload`, in one feed or in all of them."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from graphlib import TopologicalSorter
from typing import NamedTuple

from file_etl.config.keys import Config
from file_etl.engine.context import FeedContext, open_feed, open_read_only
from file_etl.engine.dependencies import needs_in
from file_etl.errors import ConfigError, quoted
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import State
from file_etl.outcome import Result

_MARGIN = timedelta(days=2)  # beyond any time zone
_EARLIEST, _LATEST = date(1900, 1, 1), date(9999, 1, 1)


class Days(NamedTuple):
    """Both days are included."""

    first: date
    last: date

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"

    def deliveries(self, context: FeedContext, *states: State) -> list[Delivery]:
        """Returns a feed's deliveries of these days that are in one of the states, oldest first."""
        first, last = (datetime.combine(min(max(day, _EARLIEST), _LATEST), time()) for day in self)
        near = context.ledger.in_states(context.feed.name, states, where.timed_between(first - _MARGIN, last + _MARGIN))
        return [delivery for delivery in near if self.first <= delivery.day <= self.last]


def days_asked(feed: str, first: str, last: str, all_feeds: bool, *others: object) -> Days | None:
    """Returns the range that a command was given, or None. `others` are its other ways of choosing files."""
    if bool(feed) == all_feeds:
        raise ConfigError("Give either a feed or --all-feeds.")
    if not (first or last or all_feeds):
        if not any(others):
            raise ConfigError("Say which files: name one, or give a range of days by --from and --to.")
        return None
    if any(others) or not (first and last):
        raise ConfigError("A range needs both --from and --to, and no other choice of files.")
    days = Days(_day(first), _day(last))
    if days.last < days.first:
        raise ConfigError(f"The range ends on {days.last}, before it starts.")
    return days


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ConfigError(f"{quoted(text)} is no day. Write it like 2030-01-31.") from None


def needed_first(config: Config) -> list[str]:
    """Returns the names of all feeds, each after those that it needs."""
    return list(TopologicalSorter(needs_in(config)).static_order())


def dry_run_in_turn(config: Config, names: list[str], act: Callable[[FeedContext], list[Delivery] | None]) -> Result:
    """Tries a command on each feed as if it had been run on those before. `act` returns the files that would change."""
    result = Result()
    with result.catching(), open_read_only(config) as warehouse:
        for name in names:
            with open_feed(FeedContext, config, config.feed(name), warehouse) as context:
                with result.catching():
                    warehouse.changed_first += act(context) or []
                result.add(context.outcome, context.ledger)
    return result
