"""What a command has to tell, over all the feeds that it touched."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from file_etl.errors import FileEtlError
from file_etl.steps.work import Work
from file_etl.warehouse.delivery import Delivery


@dataclass
class Result:
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # of files
    deliveries: list[Delivery] = field(default_factory=list)  # that were changed
    plan: list[Any] = field(default_factory=list)
    exit_status: int = 0

    def take(self, work: Work) -> None:
        self.notes += work.outcome.notes
        self.problems += work.outcome.problems
        self.failures += work.outcome.failures.values()
        self.deliveries += work.ledger.by_ids(work.outcome.touched)

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except FileEtlError as error:
            self.problems.append(str(error))
            self.exit_status = max(self.exit_status, error.exit_status)
