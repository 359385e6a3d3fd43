"""Which files a sweep deletes, and why. Nothing here does I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from file_etl.config.patterns import Pattern
from file_etl.errors import counted
from file_etl.outcome import Verdict
from file_etl.retention.rules import RuleRow

DAY = 86_400
_SWITCHES = {
    **dict.fromkeys(("1", "true", "t", "y", "yes", "-1"), True),
    **dict.fromkeys(("0", "false", "f", "n", "no", "none", ""), False),
}


@dataclass(frozen=True)
class Rule:
    folder: str
    pattern: Pattern
    days: int
    subfolders: bool

    @classmethod
    def of(cls, row: RuleRow) -> "Rule":
        """Parses a row of the sweep's table. Raises ValueError for any unclear value, as a guess would delete files."""
        folder, pattern = (str(value or "").strip() for value in (row.file_path, row.pattern))
        if not folder or not pattern or "\0" in folder:
            raise ValueError("it needs a path and a pattern")
        if "/" in pattern or "\\" in pattern:
            raise ValueError("its pattern must be a name, without a folder")
        try:
            days = Decimal(str(row.days_to_keep))
            if not 0 <= days < 10**9 or days % 1:
                raise InvalidOperation
        except InvalidOperation:
            raise ValueError(f"its days to keep must be a whole number, 0 or more, not {row.days_to_keep}") from None
        switch = row.include_subfolders
        if isinstance(switch, bytes):  # MySQL's BIT
            switch = int.from_bytes(switch)
        switch = str(switch).strip().lower()
        if switch not in _SWITCHES:
            raise ValueError(f"its subfolders switch must be true or false, not {row.include_subfolders}")
        return cls(folder, Pattern(pattern), int(days), _SWITCHES[switch])


class Candidate(NamedTuple):
    """A file that one rule matches."""

    path: str
    since: float  # when its age began
    days: int
    rule: str
    spared: str | None = None  # why no rule may delete it
    file_id: int | None = None
    signature: str | None = None


def plan_sweep(candidates: Iterable[Candidate], moment: float) -> list[Verdict]:
    """Returns one verdict per file: delete if its age in whole days exceeds a rule's limit, and nothing spares it."""
    strictest: dict[str, Candidate] = {}
    spared: dict[str, str] = {}
    for candidate in candidates:
        if candidate.spared:
            spared[candidate.path] = candidate.spared
        if candidate.days < strictest.setdefault(candidate.path, candidate).days:
            strictest[candidate.path] = candidate
    plan = []
    for path, file in sorted(strictest.items()):
        age = max(int((moment - file.since) // DAY), 0)
        action = "delete" if age > file.days and path not in spared else "keep"
        reason = (
            spared.get(path) or f"it is {counted(age, 'day')} old, and {file.rule} keeps {counted(file.days, 'day')}"
        )
        plan.append(Verdict(path, action, reason, file.file_id, file.signature))
    return plan
