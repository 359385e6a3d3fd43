"""Tries a table's keys on the sample with a load's own reader, to profile its columns and to prove the keys."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from file_etl.authoring import nesting
from file_etl.authoring.lines.findings import Questions, about
from file_etl.authoring.lines.sample import SampleLine
from file_etl.authoring.lines.tables import FoundTable
from file_etl.authoring.profile import Profile
from file_etl.config.column_keys import Column
from file_etl.config.columns import column_names
from file_etl.config.table_keys import Read, Table
from file_etl.errors import BadFile
from file_etl.reading.binding import Destination
from file_etl.reading.containers import Member
from file_etl.reading.context import ReadContext
from file_etl.reading.raw import AmbiguousLayout, Reject
from file_etl.reading.rows import Rows
from file_etl.reading.source import open_source, rows_in
from file_etl.storage.store import File

# The keys that say how text is split. A refusal that names one of them is followed, as no choice of rows rests on it.
SPLITTING_KEYS = {"encoding", "format", "quote", "escape"}


@dataclass
class Trial:
    """What a reading of the sample gave."""

    columns: list[Profile]
    context: ReadContext
    lines: np.ndarray  # of the rows
    bad: list[Reject]  # the first few


def profiled(file: File, name: str, read: dict[str, Any], names: list[str] | None = None) -> Trial:
    """Reads a whole sample. `names` are those of its columns, if it has no header. Raises what a load would."""
    declared = {name: Column.model_validate({}) for name in column_names(names or ())}
    spec = Table(table="t", read=Read(**read), new_columns="ignore", columns=declared)
    context = ReadContext(spec)
    source = open_source(file, name, context)
    found = nesting.names_for(source.headers) if source.sparse else column_names(source.headers)
    columns = [Profile(own, header) for own, header in zip(found, source.headers, strict=True)]
    lines, bad = [np.zeros(0, np.int64)], list[Reject]()
    for raw in rows_in(source, context, found):
        for reject in raw.bad:
            if reject.remedy and reject.remedy.keys() <= SPLITTING_KEYS:
                raise AmbiguousLayout(reject.reason, reject.remedy)
        lines.append(raw.lines)
        bad = [*bad, *raw.bad][:100]
        for column, array in zip(columns, raw.columns, strict=True):
            column.see(array)
    hints = context.hints
    for at, column in enumerate(columns):
        column.is_string, column.is_number, column.is_float = (
            at in hints.strings,
            at in hints.numbers,
            at in hints.floats,
        )
    return Trial(columns, context, np.concatenate(lines), bad)


def tried(file: File, name: str, table: FoundTable, read: dict[str, Any], questions: Questions) -> Trial:
    """Reads a table by its keys, with its header pinned. Adds a question wherever a load disagrees with `add`.

    If a load takes for a total what the user has called a row, adds `skip_footer: 0` to `read`.
    """
    pinned = {"skip_rows": table.header_line - 1, "header": read.get("header", 1)} if table.header_line else {}
    try:
        trial = profiled(file, name, read | pinned, table.names)
    except BadFile as error:
        if isinstance(error, AmbiguousLayout) and error.remedy and error.remedy.keys() <= SPLITTING_KEYS:
            raise
        if questions.has_confirmed_rows and "skip_footer" not in read:
            read["skip_footer"] = 0
            return tried(file, name, table, read, questions)
        relaxed = {key: value for key, value in (read | pinned).items() if key != "until"} | {"skip_footer": 0}
        trial = profiled(file, name, relaxed, table.names)
        questions.check(f"A load refuses the sample: {error}")
        return trial
    if not questions.unanswered:
        _compare(trial, table, questions)
    return trial


def _compare(trial: Trial, table: FoundTable, questions: Questions) -> None:
    def loaded(lines: list[SampleLine]) -> np.ndarray:
        return np.isin([line.number for line in lines], trial.lines)

    others = [line for kind in table.kinds if not kind.are_rows for line in kind.lines]
    if trial.bad:
        questions.check(f"A load refuses the sample: {trial.bad[0].reason}")
    elif lost := [line for line, is_in in zip(table.rows, loaded(table.rows), strict=True) if not is_in]:
        questions.check(f"{about(lost)} is a row, but these keys leave it out.")
    elif extra := [line for line, is_in in zip(others, loaded(others), strict=True) if is_in]:
        questions.check(f"{about(extra)} is no row, but these keys load it.")
    elif (expected := sum(row.count for row in table.rows)) != len(trial.lines):
        questions.check(f"The sample seems to have {expected:,} rows, but these keys load {len(trial.lines):,}.")


def keys_for_header(file: File, name: str, keys: dict[str, Any], header_line: int) -> dict[str, Any] | None:
    """Returns the fewest further `read` keys by which a load finds the header at its line, or None if none do."""
    position = {"skip_rows": header_line - 1}
    height = {} if "header" in keys["read"] else {"header": 1}
    for more in {}, position, height, position | height:
        spec = Table.model_validate({"table": "t", **keys, "read": keys["read"] | more})
        member = Member(name, None, lambda: contextlib.nullcontext(file))
        with contextlib.suppress(BadFile), Rows([member], spec, Destination(), {}) as rows:
            if rows.header_line == header_line:
                return more
    return None
