"""Which paths of a JSON or XML document hold lists of records. `add` and the advice on read.records need that."""

from dataclasses import dataclass, field

from file_etl.errors import BadFile, listed, quoted
from file_etl.reading.raw import MAX_COLUMNS, AmbiguousLayout


@dataclass
class Outline:
    counts: dict[str, int] = field(default_factory=dict)  # of all paths that have fields of their own, in order
    lists: set[str] = field(default_factory=set)
    values: set[str] = field(default_factory=set)  # the paths of texts, numbers and attributes
    root_fields: int = 0  # in XML, how many kinds of element the root holds

    def count(self, path: str) -> None:
        if path in self.counts or len(self.counts) < MAX_COLUMNS:
            self.counts[path] = self.counts.get(path, 0) + 1

    def add_list(self, path: str) -> None:
        if len(self.lists) < MAX_COLUMNS:
            self.counts.setdefault(path, 1)
            self.lists.add(path)

    def add_value(self, path: str) -> None:
        if len(self.values) < 10 * MAX_COLUMNS:
            self.values.add(path)

    @property
    def paths(self) -> list[str]:
        return [path for path in self.counts if path in self.lists]

    def ambiguity(self, problem: str, otherwise: str = "") -> BadFile:
        """Returns the error for a missing or wrong read.records. It lists the paths that could hold the records."""
        if not self.paths:
            return BadFile(f"{problem}, and no list of records. It may be an error message.{otherwise}")
        outermost = [path for path in self.paths if not any(path.startswith(f"{other}/") for other in self.paths)]
        likeliest = max(outermost, key=self.counts.__getitem__) or "."
        found = listed([quoted(path or ".") for path in self.paths])
        return AmbiguousLayout(
            f"{problem}. It has lists at {found}. Set read.records.{otherwise}", {"records": likeliest}
        )
