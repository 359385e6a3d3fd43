"""Everything that the commands print. Users' text is never read as markup, or passed to the terminal raw."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from file_etl.errors import printable

_COLOURS = {"failed": "red", "loaded": "green", "staged": "green", "delete": "red", "waiting": "yellow", "late": "red"}


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def warn(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints rows as a table, with numbers aligned to the right."""
    shown = Table(box=None, pad_edge=False, header_style="bold")
    rows = list(rows)
    for at, heading in enumerate(headings):
        is_number = any(isinstance(row[at], int) for row in rows)
        shown.add_column(Text(printable(heading)), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        cells = ("" if cell is None else f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in row)
        shown.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in cells))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as capture:
        console.print(shown)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), flush=True)


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """Shows the latest progress message on a status line during the block, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    with Console(stderr=True).status("starting") as status:

        class Line(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                if record.levelno >= logging.WARNING:
                    status.console.print(Text(printable(record.getMessage())))
                status.update(
                    Text(printable(record.getMessage()).replace("\n", " "), no_wrap=True, overflow="ellipsis")
                )

        logger, handler = logging.getLogger("file_etl.progress"), Line()
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        logger.propagate = False
        try:
            yield
        finally:
            logger.removeHandler(handler)
