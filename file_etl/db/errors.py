"""The errors that file_etl's database code raises, as opposed to those of a driver."""

from file_etl.errors import BadFile, Outage


def driver_error(error: BaseException) -> BaseException:
    """Returns the driver's own error, without SQLAlchemy's wrapper."""
    return getattr(error, "orig", None) or error


class Busy(Outage):
    """Another process holds a lock, and the caller asked not to wait, or to wait no longer."""


class InUse(Outage):
    def __init__(self) -> None:
        super().__init__("A table is to be altered, but another session goes on using it. The next pass tries again.")


class BrokenTransaction(Outage):
    def __init__(self) -> None:
        super().__init__(
            "The database ended a transaction before its time, and its driver did not say so. "
            "Nothing of it was recorded, and the next pass tries again."
        )


class ConcurrentWrite(Outage):
    """Another application wrote a row that no lock could keep out. The transaction is worth trying again."""


class RowsRefused(BadFile):
    """The database refused at least one row. Which row is not known."""
