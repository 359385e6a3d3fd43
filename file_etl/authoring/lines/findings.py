"""What `add` found in a sample: the kinds of line, and the questions that nobody answered."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from file_etl.authoring.lines.sample import SampleLine
from file_etl.authoring.naming import Ask
from file_etl.errors import counted, quoted


@dataclass
class Kind:
    """Lines of a sample that are alike, and that all become rows or are all left out."""

    name: str  # such as "subtotals"
    lines: list[SampleLine]
    are_rows: bool = False
    fate: str = ""  # what a load does with them

    @property
    def count(self) -> int:
        return sum(line.count for line in self.lines)


@dataclass
class Questions:
    """Asks which lines are rows. Without an answer, takes the guess and keeps the question, for the user to check."""

    ask: Ask
    unanswered: list[str] = field(default_factory=list)
    has_confirmed_rows: bool = False  # the user has said that some doubtful lines are rows

    def are_rows(self, lines: Sequence[SampleLine], doubt: str, guess: bool) -> bool:
        """`doubt` completes a sentence about the lines, such as "may be a total"."""
        answer = self.ask(f"{about(lines)} {doubt}. Is it a row?", ["yes", "no"])
        if not answer:
            self.check(f"{about(lines)} {doubt}. As written here, it is {'a row' if guess else 'left out'}.")
        self.has_confirmed_rows |= answer == "yes"
        return answer == "yes" if answer else guess

    def check(self, text: str) -> None:
        self.unanswered.append(text)


def about(lines: Sequence[SampleLine]) -> str:
    """Returns the subject of a sentence about some lines."""
    others = sum(line.count for line in lines) - 1
    like = f" like {counted(others, 'other line')}," if others else ""
    return f"Line {lines[0].number}, {quoted(lines[0].written.strip())},{like}"
