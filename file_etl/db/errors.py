"""What a database can raise, as against its driver."""

from typing import TYPE_CHECKING

from file_etl.errors import BadFile, Outage

if TYPE_CHECKING:
    pass


def driver_error(error: BaseException) -> BaseException:
    return getattr(error, "orig", None) or error


class Busy(Outage):
    """Raised in place of waiting, to a caller that asked not to."""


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
    """The database will not take some row as it is, and which one is not known."""
