"""What became of each task and component of a package."""

import contextlib
import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from file_etl.authoring.ssis.package import Element, name_of


class Unsupported(Exception):
    """Part of a package cannot be converted. The message says what a person must do."""


class Fate(enum.StrEnum):
    CARRIED = "carried over"
    DIFFERS = "differs"
    NEEDLESS = "needless"
    LEFT = "left"


class Finding(NamedTuple):
    name: str
    fate: Fate
    said: str

    def __str__(self) -> str:
        return f"{self.name}: {self.said}"


@dataclass
class Report:
    _findings: dict[Element | str, list[Finding]] = field(default_factory=dict)

    def carried(self, what: Element | str, how: str) -> None:
        self._add(what, Fate.CARRIED, how)

    def differs(self, what: Element | str, how: str) -> None:
        """Records that `what` is carried over, but does not give just what SSIS gives."""
        self._add(what, Fate.DIFFERS, how)

    def needless(self, what: Element | str, why: str) -> None:
        self._add(what, Fate.NEEDLESS, why)

    def leave(self, what: Element | str, why: str) -> None:
        """Records that `what` is left for a person to convert."""
        self._add(what, Fate.LEFT, why)

    def _add(self, what: Element | str, fate: Fate, said: str) -> None:
        finding, own = (
            Finding(what if isinstance(what, str) else name_of(what), fate, said),
            self._findings.setdefault(what, []),
        )
        if finding not in own:
            own.append(finding)

    @contextlib.contextmanager
    def attempt(self, what: Element | str) -> Iterator[None]:
        """Catches Unsupported in the block, and records `what` as left for a person."""
        try:
            yield
        except Unsupported as error:
            self.leave(what, str(error))

    def __contains__(self, what: Element) -> bool:
        return what in self._findings

    def is_left(self, what: Element) -> bool:
        return any(own.fate is Fate.LEFT for own in self._findings.get(what, ()))

    def is_needless(self, what: Element) -> bool:
        return {own.fate for own in self._findings.get(what, ())} == {Fate.NEEDLESS}

    @property
    def findings(self) -> list[Finding]:
        """All findings. Where a task or component has work left, or else differs, its other findings are omitted."""

        def gravest(own: list[Finding]) -> list[Finding]:
            return [f for f in own if f.fate is Fate.LEFT] or [f for f in own if f.fate is Fate.DIFFERS] or own

        return [one for own in self._findings.values() for one in gravest(own)]

    @property
    def differences(self) -> list[str]:
        return [str(finding) for finding in self.findings if finding.fate is Fate.DIFFERS]

    @property
    def left(self) -> list[str]:
        return [str(finding) for finding in self.findings if finding.fate is Fate.LEFT]
