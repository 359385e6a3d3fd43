"""What a command reports: its progress, its outcome for one feed, and its result over all feeds."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from file_etl.errors import FileEtlError
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.states import State

progress = logging.getLogger("file_etl.progress")


class Verdict(NamedTuple):
    """A deletion plan's decision on one file: delete or keep, and why."""

    path: str
    action: str  # delete or keep
    reason: str
    file_id: int | None = None  # of the delivery whose archive copy it is
    signature: str | None = None  # of the file that was judged, if it must still be that file

    @property
    def deletes(self) -> bool:
        return self.action == "delete"

    def kept(self, reason: str) -> "Verdict":
        """Returns a copy of this verdict that keeps the file, for the given reason."""
        return self._replace(action="keep", reason=reason)


@dataclass
class Outcome:
    """What a command did to one feed."""

    touched: dict[int, State] = field(default_factory=dict)  # each changed delivery, with the state that it had before
    failures: dict[int, str] = field(default_factory=dict)  # a failed reload is here, though its file still stands
    problems: list[str] = field(default_factory=list)  # faults of the environment, not of a file
    notes: list[str] = field(default_factory=list)

    @property
    def messages(self) -> list[str]:
        return [*self.failures.values(), *self.problems]

    def add(self, later: "Outcome") -> None:
        for file_id, state in later.touched.items():
            self.touched.setdefault(file_id, state)
        self.failures |= later.failures
        self.problems += later.problems
        self.notes += later.notes


@dataclass
class Result:
    """What a command did to all its feeds."""

    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # of files
    deliveries: list[Delivery] = field(default_factory=list)  # that were changed
    plan: list[Verdict] = field(default_factory=list)
    exit_status: int = 0

    def add(self, outcome: Outcome, ledger: Ledger) -> None:
        self.notes += outcome.notes
        self.problems += outcome.problems
        self.failures += outcome.failures.values()
        self.deliveries += ledger.by_ids(outcome.touched)

    def fail(self, error: FileEtlError) -> None:
        """Records an error as a problem, and raises the exit status to at least the error's."""
        self.problems.append(str(error))
        self.exit_status = max(self.exit_status, error.exit_status)

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        """Catches a FileEtlError from the block, and records it in this result."""
        try:
            yield
        except FileEtlError as error:
            self.fail(error)
