"""`file-etl rejects`: a file's bad rows as CSV, to be sent back or opened in a spreadsheet."""

import csv
import io
import json
import re
import sys
import tempfile
from collections.abc import Iterator

from file_etl.cli import output
from file_etl.commands import rejects
from file_etl.config.keys import Config
from file_etl.errors import BadFile, printable
from file_etl.ledger.rejects import StoredReject

# A spreadsheet would run the first as a formula, unless it is the second.
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"\s*[-+]\s?[$€£¥]?(?:\d[\d.,' ]*|[.,]\d+)(?:[eE][-+]?\d+)?%?\s*")


def print_rejects(config: Config, feed: str, file: str) -> int:
    """Prints a file's bad rows as CSV, and returns the exit status."""
    headers: dict[str, str] = {}
    parts: dict[tuple[str, str | None], int] = {}  # each table and member, with its turn
    places: list[tuple[int, int, int]] = []  # of each row: that turn, its line, and where the spool has it
    has_members = has_text = False
    with tempfile.TemporaryFile() as spool:

        def keep(bad_rows: Iterator[StoredReject], known: dict[str, str]) -> None:
            nonlocal has_members, has_text
            for bad in bad_rows:
                headers.update({name: known.get(name) or name for name in bad.record if name not in headers})
                has_members, has_text = has_members or bool(bad.member), has_text or not bad.record
                places.append((parts.setdefault((bad.table_name, bad.member), len(parts)), bad.line, spool.tell()))
                spool.write(json.dumps(bad).encode() + b"\n")

        def in_order() -> Iterator[StoredReject]:
            for *_, offset in sorted(places):
                spool.seek(offset)
                yield StoredReject(*json.loads(spool.readline()))

        try:
            warnings, status = rejects.collect_bad_rows(config, feed, file, keep), 0
        except BadFile as error:  # the bad rows up to there are printed all the same
            warnings, status = [str(error)], 1
        wanted = {"table": len(config.feed(feed).tables) > 1, "member": has_members, "text": has_text}
        own = [name for name in ("table", "member", "text", "line", "reason") if wanted.get(name, True)]
        _write(in_order(), headers, own)
    for warning in warnings:
        output.warn(warning)
    return status


def _write(bad_rows: Iterator[StoredReject], headers: dict[str, str], own: list[str]) -> None:
    """Writes bad rows to stdout as CSV, with the extra columns in `own` last.

    The file's columns come first, so that a corrected row can be sent again as it is.
    """
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    writer = csv.writer(sys.stdout)
    taken = {header.lower() for header in headers.values()}
    writer.writerow(map(_safe, [*headers.values(), *(f"_{name}" if name in taken else name for name in own)]))
    for bad in bad_rows:
        values = {
            "table": bad.table_name,
            "member": bad.member or "",
            "text": "" if bad.record else bad.text,
            "line": str(bad.line),
            "reason": re.sub(r"^line \d+[,:] ", "", bad.reason),
        }
        writer.writerow(map(_safe, [*(bad.record.get(name, "") for name in headers), *(values[name] for name in own)]))


def _safe(cell: str) -> str:
    """Escapes a cell that a spreadsheet would run as a formula, and control characters if stdout is a terminal."""
    text = f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
    return printable(text) if sys.stdout.isatty() else text
