"""Turns an error into the failure of one delivery, with a reason for people."""

import contextlib
from collections.abc import Iterator

from file_etl.db.connection import Database
from file_etl.db.errors import RowsRefused
from file_etl.errors import BadFile
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.plan import Event, Fact
from file_etl.ledger.records import Failure, Step


class FileFailed(BadFile):
    """A BadFile error that names the delivery and the step at which a plan failed."""

    def __init__(self, delivery: Delivery, step: Step, error: BadFile) -> None:
        super().__init__(str(error), error.bad_rows, error.lacks_reference)
        self.delivery = delivery
        self.step = step


@contextlib.contextmanager
def as_failure_of(database: Database, delivery: Delivery, step: Step, may_retry: bool = False) -> Iterator[None]:
    """Turns any fault of the file into FileFailed. With `may_retry`, lets RowsRefused through for a retry.

    The retry finds the rows that the database refused.
    """
    try:
        with database.as_file_error():
            yield
    except BadFile as error:
        if isinstance(error, FileFailed) or (may_retry and isinstance(error, RowsRefused) and database.in_transaction):
            raise
        raise FileFailed(delivery, step, error) from None


def refusal(delivery: Delivery, error: BadFile) -> Fact:
    """Returns the fact that marks a delivery as failed with this error."""
    step = error.step if isinstance(error, FileFailed) else "staged"
    failure = Failure(step=step, bad_rows=error.bad_rows, lacks_reference=error.lacks_reference)
    return Fact(Event.REFUSED, delivery, failure_reason(delivery, error), failure)


def failure_reason(delivery: Delivery, error: BadFile, spared: str = "loaded") -> str:
    """Returns the message for a failed file, which ends with "Nothing was <spared>."."""
    problem = str(error).rstrip(".")
    separator = " " if problem.startswith("line ") else ": "
    return f"{delivery.name}{separator}{problem}. Nothing was {spared}."


def no_longer_reads(delivery: Delivery, error: BadFile) -> str:
    """Returns the message for a file whose replay failed."""
    return (
        f"{delivery.key} no longer reads as it did: {error} "
        f"(To read it by today's config: {delivery.command('reload')})"
    )
