"""Builds the config keys of a table for each record type."""

import collections
import functools
from collections.abc import Iterator
from dataclasses import replace

from file_etl.authoring.adding import Described
from file_etl.authoring.copybook.layout import Choice, Field, Part, Varying
from file_etl.authoring.copybook.record_types import RecordTypes, record_types
from file_etl.authoring.copybook.sample import EBCDIC, Sample, column_of, sample_of
from file_etl.authoring.naming import Ask
from file_etl.authoring.yaml_lines import Caution, Comment, Keys, comments
from file_etl.config.columns import column_names
from file_etl.config.table_keys import Table
from file_etl.errors import BadFile, listed
from file_etl.reading.binding import Destination
from file_etl.reading.containers import Member
from file_etl.reading.rows import Rows
from file_etl.reading.values.stored import counts

_MOST_COLUMNS = 1000 - 4  # the lineage columns count too
_NO_FOOTER = {"skip_footer": 0}  # or bad records at the end would be taken for a footer
LoadResult = tuple[Field, str | None]  # and why it is not loaded


def copybook_tables(layout: Part, member: Member, ask: Ask) -> list[Described]:
    """Returns the name and table keys of each record type in the member. A lone type has no name."""
    sample = sample_of(member, layout)
    if (types := record_types(sample, ask)) is None:
        return [Described(None, _sharing(layout, sample) | _table(sample, list(_fields(layout, sample, {})), {}))]
    return [Described(part.entry.name, _table_of_type(types, part)) for part in types.values]


def _sharing(layout: Part, sample: Sample) -> Keys:
    """Returns a caution for each set of redefining groups that all fit every record.

    Such groups may be record types that the sample cannot tell apart.
    """
    said = "share their bytes, and each is loaded from every record. If a record is only one of them, use read.only."
    groups = (
        [part.entry.name for part in choice.parts if part.entry.children and sample.is_whole(part).all()]
        for choice in layout.choices()
    )
    return {Caution(f"{' and '.join(names)} {said}"): None for names in groups if len(names) > 1}


def _table_of_type(types: RecordTypes, part: Part) -> Keys:
    sample, discriminator = types.samples[part], types.discriminator
    fields = list(_fields(sample.layout, sample, {types.choice: part}))
    same = [
        own
        for own, _ in fields
        if (own.start, own.form) == (discriminator.start, discriminator.form) and not own.entry.is_filler
    ]
    if same:
        discriminator = same[0]
    else:
        discriminator = replace(discriminator, entry=replace(discriminator.entry, name="RECORD-TYPE"))
        fields.insert(0, (discriminator, None))
    said = f"The sample has these values of {discriminator.name}. "
    said += "A record with any other goes to no table, and is counted."
    return comments(said) | _table(sample, fields, {discriminator: types.values[part]})


def _fields(item: Field | Part | Choice, sample: Sample, chosen: dict[Choice, Part]) -> Iterator[LoadResult]:
    """Yields each field of the item, with the reason why it is not loaded, or None."""
    if isinstance(item, Field):
        yield item, _why_not(item, sample)
    elif isinstance(item, Part):
        for own in item.items:
            yield from _fields(own, sample, chosen)
    elif item in chosen:
        yield from _fields(chosen[item], sample, chosen)
    else:
        yield from _views(item, sample, chosen)


def _views(choice: Choice, sample: Sample, chosen: dict[Choice, Part]) -> Iterator[LoadResult]:
    """Yields the fields of every alternative of a REDEFINES, each with the reason why it is not loaded, or None.

    An alternative is loaded if the sample fits it. Any bytes read as a binary number, so binary fields are loaded only
    from the first alternative that fits.
    """
    fitting = [part for part in choice.parts if sample.is_whole(part).all()] or choice.parts[:1]
    for part in choice.parts:
        for own, why in _fields(part, sample, chosen):
            if why or part is fitting[0] or (part in fitting and own.form.stored not in ("binary", "unsigned")):
                yield own, why
            elif part not in fitting and (sample.is_whole(part) & ~sample.is_blank(choice.start, part.end)).any():
                yield own, f"only some records have it. For those, what {fitting[0].entry.name} gives is no real value"
            else:
                yield own, "the sample does not bear out this reading of its bytes"


def _why_not(field: Field, sample: Sample) -> str | None:
    """Returns why the field cannot be loaded, or None if it can."""
    if field.form.unsupported:
        return f"it is {field.form.unsupported}, which is not supported"
    if field.entry.usage == "COMP-5" and sample.encoding != EBCDIC:
        return "it is COMP-5 in a file that is not a mainframe's, so the order of its bytes is not known"
    if field.moves_with and not _stays_in_place(field.moves_with, sample):
        return f"its place moves with {field.moves_with.counter.name}, which is not supported"
    return None


@functools.lru_cache(1)
def _stays_in_place(varying: Varying, sample: Sample) -> bool:
    """Returns whether the sample shows that the fields after an OCCURS DEPENDING ON keep fixed offsets.

    Some programs write all of an OCCURS. Its unused occurrences are then blank, and the record has its full length.
    """
    moved = [own for own in sample.layout.fields() if own.moves_with == varying and not own.entry.is_filler]
    if not moved or not all(sample.fits(own).all() for own in moved):
        return False
    end, turn = max(own.end for own in moved), (varying.end - varying.start) // varying.most
    used, is_shown = counts(sample.values(varying.counter)), False
    for count in set(used[used < varying.most].tolist()):
        gap = (varying.most - count) * turn
        if not sample.is_blank(varying.end - gap, varying.end)[used == count].all():
            return False
        is_shown |= not sample.is_blank(max(end - gap, varying.end), end)[used == count].all()
    return is_shown


def _table(sample: Sample, fields: list[LoadResult], only: dict[Field, list[str]]) -> Keys:
    fields = [(own, why) for own, why in fields if not own.entry.is_filler]
    names = _names([own for own, why in fields if not why])
    if not 0 < len(names) <= _MOST_COLUMNS:
        raise BadFile(f"the copybook gives {len(names):,} columns, and a table has from 1 to {_MOST_COLUMNS}.")
    read = {key: value for key, value in sample.read.items() if value != "utf-8"}
    if only:
        read["only"] = {names[discriminator]: values for discriminator, values in only.items()}
    keys: Keys = {}
    if sample.encoding == EBCDIC:
        keys |= comments("The sample is EBCDIC. Of its kinds, cp500 and cp1140 differ from this in some signs.")
    elif "encoding" in read:
        keys |= comments("The encoding is a guess.")
    columns = _columns(fields, names)
    if for_bad_records := _for_bad_records(sample, read | _NO_FOOTER, columns):
        read |= _NO_FOOTER
    return keys | ({"read": read} if read else {}) | for_bad_records | {"columns": columns}


def _names(fields: list[Field]) -> dict[Field, str]:
    """Returns a column name for each field. A name that several entries share gets its group's name in front."""
    entries = collections.Counter(entry.name.upper() for entry in {own.entry for own in fields})
    headers = []
    for own in fields:
        group = [own.groups[-1].name] if entries[own.entry.name.upper()] > 1 else []
        headers.append(" ".join([*group, own.entry.name, *map(str, own.numbers)]).lower())
    return dict(zip(fields, column_names(headers), strict=True))


def _columns(fields: list[LoadResult], names: dict[Field, str]) -> Keys:
    columns: Keys = {}
    told = set()
    for own, why in fields:
        if (why or own.form.ambiguity) and own.entry not in told:
            told.add(own.entry)
            place = f"{own.entry.name}, at {column_of(own)['at']}{' and so on' if own.numbers else ''},"
            columns[Caution(f"{place} is not loaded: {why}." if why else f"{place} {own.form.ambiguity}.")] = None
        if why:
            continue
        keys = column_of(own)
        if lacking := [count.name for count, _ in own.counts if count not in names]:
            raise BadFile(f"{own.name} depends on {listed(lacking)}, which cannot be read.")
        if own.counts:
            keys["depends_on"] = {names[count]: least for count, least in own.counts}
        if own.form.zeros:
            digits = column_names([f"{names[own]} digits"], [*names.values(), *columns])[0]
            columns[digits] = keys | {"load": False}
            keys = {"type": own.form.type_with_zeros, "sql": f"{digits} * {10**own.form.zeros}"}
        columns[names[own]] = keys
    return columns


def _for_bad_records(sample: Sample, read: Keys, columns: Keys) -> Keys:
    """Reads the sample, and returns a `max_rejects` that lets it load if a few of its records are bad.

    Raises BadFile if many are, as the copybook then does not describe this file.
    """
    own = {name: keys for name, keys in columns.items() if not isinstance(name, Comment)}
    spec = Table.model_validate({"table": "sample", "read": read, "columns": own})
    with Rows([sample.member], spec, Destination(), {}, unlimited=True) as rows:
        collections.deque(rows, 0)
    if not (bad := rows.rejects.count):
        return {}
    said = (
        f"{bad:,} of the sample's {bad + rows.count:,} records do not fit the copybook. First, {rows.rejects.first[0]}"
    )
    if bad >= rows.count or bad > max(2, rows.count / 100):
        raise BadFile(said)
    return {Caution(said): None, "max_rejects": bad}
