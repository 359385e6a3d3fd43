"""The one list of what needs a person, as `status` and the attention page show it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from file_etl.config.keys import Config
from file_etl.errors import counted, listed
from file_etl.monitoring.checks import BLOCKS, PROJECT, Check, Findings, cause_in, name_of

Report = Mapping[str, Findings]  # by the subject's name, as `name_of` gives it


@dataclass
class Finding:
    """One problem, with all the feeds and exports that have it."""

    check: Check
    cause: str
    subjects: list[str] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)

    @property
    def heading(self) -> str:
        return f"{listed(self.subjects, 5)}, {self.check.label}" + " (warning)" * self.check.only_warns

    @property
    def text(self) -> str:
        return self.cause + (f"{BLOCKS}{', '.join(dict.fromkeys(self.blocked))}." if self.blocked else "")

    def __str__(self) -> str:
        return f"{self.heading}: {self.text}"


def findings_in(report: Report) -> list[Finding]:
    """Returns each problem once, failures before warnings."""
    merged: dict[tuple[Check, str], Finding] = {}
    for subject, found in report.items():
        for check, problem in ((check, problem) for check, problems in found.items() for problem in problems):
            cause = cause_in(problem, subject)
            finding = merged.setdefault((check, cause), Finding(check, cause))
            finding.subjects += [] if subject in finding.subjects else [subject]
            finding.blocked += filter(None, problem.partition(BLOCKS)[2].removesuffix(".").split(", "))
    return sorted(merged.values(), key=lambda finding: finding.check.only_warns)


def headline(config: Config, report: Report) -> str:
    needy = {subject for subject, found in report.items() if any(found.values())}
    kinds = {
        "feed": report.keys() & config.feeds.keys(),
        "export": report.keys() & map(name_of, config.exports.values()),
    }
    parts = ["the project"] * (PROJECT in needy)
    parts += [f"{len(own & needy):,} of {counted(len(own), noun)}" for noun, own in kinds.items() if own & needy]
    if not parts:
        return "No feed needs a person."
    return f"{' and '.join(parts)} {'needs' if len(needy) == 1 else 'need'} a person.".capitalize()
