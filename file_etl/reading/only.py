"""`read.only` as a mapping: takes the records that have one of the given values in each of the given columns."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.config.columns import actual_name
from file_etl.errors import BadFile
from file_etl.reading.context import ReadContext
from file_etl.reading.raw import Raw, Reject


def wanted_values(context: ReadContext) -> dict[str, list[str]]:
    only = context.spec.read.only
    return only if isinstance(only, dict) else {}


def is_wanted(context: ReadContext, name: str, values: pa.Array) -> np.ndarray:
    """Returns a mask of the values that read.only accepts for a column.

    Values are compared as text, without padding. In a column of numbers, leading zeros are padding too.
    """
    column = context.spec.columns.get(actual_name(name, context.spec.columns))
    both = [pc.ascii_trim(array, " \t\0") for array in (values.fill_null(""), pa.array(wanted_values(context)[name]))]
    if column and column.declared.kind in ("integer", "decimal"):
        both = [pc.replace_substring_regex(array, r"^0+(\d)", r"\1") for array in both]
    return pc.is_in(*both).to_numpy(zero_copy_only=False)


def only_wanted(batches: Iterator[Raw], context: ReadContext, names: list[str]) -> Iterator[Raw]:
    """Filters batches to the records that read.only accepts, if it is a mapping. Counts the others in `context`."""
    if not wanted_values(context):
        return batches
    if lacking := [name for name in wanted_values(context) if actual_name(name, names) not in names]:
        raise BadFile(f"it lacks the column {lacking[0]}, which read.only asks for.")
    places = {name: names.index(actual_name(name, names)) for name in wanted_values(context)}
    separator = context.layout.delimiter or ","

    def is_of_another_type(reject: Reject) -> bool:
        """Whether a bad row is of a record type that read.only leaves out, which may have any number of fields."""
        own = {name: pa.array([*reject.cells[at : at + 1], ""][:1]) for name, at in places.items()}
        return bool(reject.cells) and not all(is_wanted(context, name, value)[0] for name, value in own.items())

    def chosen(raw: Raw) -> Raw:
        mask = np.logical_and.reduce([is_wanted(context, name, raw.columns[at]) for name, at in places.items()])
        others = {reject.line: reject.text for reject in raw.bad if is_of_another_type(reject)}
        if context.from_line:
            others |= {int(raw.lines[at]): separator.join(raw.row(at)) for at in np.flatnonzero(~mask).tolist()}
        else:
            context.left_out += int(np.count_nonzero(~mask))
        for number, text in others.items():
            context.leave_out(text, number)
        kept = raw.keeping(mask)
        kept.bad = [reject for reject in raw.bad if reject.line not in others]
        return kept

    return map(chosen, batches)
