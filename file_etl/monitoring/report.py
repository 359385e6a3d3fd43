"""The one list of what needs a person, as `status` and the attention page show it."""

from collections.abc import Mapping
from typing import NamedTuple

from file_etl.config.keys import Config
from file_etl.errors import counted, listed
from file_etl.monitoring.checks import Check, Findings, cause_in

Report = Mapping[str, Findings]  # by the subject's name, as `name_of` gives it


class Finding(NamedTuple):
    """One problem, with all the feeds and exports that have it."""

    subjects: list[str]
    check: Check
    cause: str

    @property
    def heading(self) -> str:
        return f"{listed(self.subjects, 5)}, {self.check.label}" + " (warning)" * self.check.only_warns

    def __str__(self) -> str:
        return f"{self.heading}: {self.cause}"


def findings_in(report: Report) -> list[Finding]:
    """Returns each problem once, failures before warnings."""
    merged: dict[tuple[Check, str], list[str]] = {}
    for subject, found in report.items():
        for check, problems in found.items():
            for problem in problems:
                merged.setdefault((check, cause_in(problem, subject)), []).append(subject)
    findings = [Finding(subjects, check, cause) for (check, cause), subjects in merged.items()]
    return sorted(findings, key=lambda finding: finding.check.only_warns)


def headline(config: Config, report: Report) -> str:
    needy = {subject for subject, found in report.items() if any(found.values())}
    feeds = {subject for subject in report if subject in config.feeds}
    exports = {subject for subject in report if subject.removeprefix("export ") != subject}
    parts = [
        f"{len(own & needy):,} of {counted(len(own), noun)}"
        for noun, own in {"feed": feeds, "export": exports}.items()
        if own & needy
    ]
    if not parts:
        return "No feed needs a person."
    return f"{' and '.join(parts)} {'needs' if len(needy) == 1 else 'need'} a person."
