"""`file-etl rejects`."""

import contextlib
import io
import sys

from file_etl.cli import output
from file_etl.commands.rejects import collect_bad_rows
from file_etl.commands.rejects_csv import RejectsCsv
from file_etl.config.keys import Config
from file_etl.errors import BadFile, printable


def print_rejects(config: Config, feed: str, file: str) -> int:
    """Prints a file's bad rows as CSV, and returns the exit status."""
    with contextlib.closing(RejectsCsv(len(config.feed(feed).tables) > 1)) as bad_rows:
        try:
            warnings, status = collect_bad_rows(config, feed, file, bad_rows.add), 0
        except BadFile as error:  # the bad rows up to there are printed all the same
            warnings, status = [str(error)], 1
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        bad_rows.write(sys.stdout, printable if sys.stdout.isatty() else str)
    for warning in warnings:
        output.warn(warning)
    return status
