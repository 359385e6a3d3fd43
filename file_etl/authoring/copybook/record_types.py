"""Finds which REDEFINES are types of record, and the field whose value tells them apart."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from file_etl.authoring.copybook.layout import Choice, Field, Part
from file_etl.authoring.copybook.sample import Sample
from file_etl.authoring.naming import Ask
from file_etl.errors import BadFile, listed, quoted

_MOST_VALUES, _RECORDS_A_VALUE = 30, 200
_LONGEST_TELLER = 16
_NEARLY_ALL = 0.9  # so that a bad record does not change the result
_LIKE_A_TYPE = re.compile("TYP|KIND|SEG|REC", re.IGNORECASE)
Records = dict[str, list[bytes]]  # some for each value


@dataclass
class RecordTypes:
    """A file's record types: the field that tells them apart, and each type's values and sample records."""

    choice: Choice
    discriminator: Field
    values: dict[Part, list[str]]
    samples: dict[Part, Sample]


class _Evidence(NamedTuple):
    """The signs that records are of a given type, the strongest first."""

    is_stated: bool  # by the copybook
    has_their_length: bool
    has_fields_for_all: bool  # the records are blank wherever the type has no field
    has_numbers: bool  # the records have values in the type's numeric fields


def record_types(sample: Sample, ask: Ask) -> RecordTypes | None:
    """Finds the sample's record types. Returns None if all records are of one type."""
    for choice in sorted(sample.layout.choices(), key=lambda own: own.start - own.end):
        if len(types := _types(choice, sample)) > 1 and (
            discriminator := _Finder(sample, choice, types).discriminator(ask)
        ):
            return _sorted_out(sample, choice, types, discriminator, ask)
    return None


def _is_large(choice: Choice, sample: Sample) -> bool:
    """Returns whether the choice covers at least half of the record."""
    return 2 * (choice.end - choice.start) >= sample.layout.end


def _types(choice: Choice, sample: Sample) -> list[Part]:
    """Returns the parts of a choice that may be record types.

    A single field among groups only reserves the bytes that they share, unless some records fit no group.
    """
    if all(own.numbers for own in choice.fields()):
        return []
    groups = [part for part in choice.parts if part.entry.children and not part.entry.occurs]
    if len(groups) == 1 and _is_large(choice, sample) and 0 < sample.is_whole(groups[0]).mean() < _NEARLY_ALL:
        return [part for part in choice.parts if not part.entry.is_filler or part in groups]
    return groups


@dataclass
class _Finder:
    """Finds the field whose value tells the record types of one choice apart."""

    sample: Sample
    choice: Choice
    types: list[Part]

    def discriminator(self, ask: Ask) -> Field | None:
        """Returns the field that tells the record types apart, and asks the user if the sample does not show it.

        Returns None if the groups are only views of one value, such as a date's parts.
        """
        shared = sorted(self._shared_fields(), key=_likelihood, reverse=True)
        candidates = [own for own in shared if 1 < len(self.sample.values(own).unique()) <= _MOST_VALUES]
        may_be_views = self.types[0].entry.level > 1 and any(self.sample.is_whole(own).all() for own in self.types)
        is_hinted = any(any(_likelihood(own)) for own in shared)
        if may_be_views and not is_hinted and not (candidates and _is_large(self.choice, self.sample)):
            return None
        likeliest = [own for own in candidates if _likelihood(own) == _likelihood(candidates[0])]
        if len(telling := list(filter(self._tells, likeliest))) == 1:
            return telling[0]
        if may_be_views and not telling and not _is_large(self.choice, self.sample):
            return None
        return self._asked(candidates, ask)

    def _tells(self, field: Field) -> bool:
        """Returns whether each value of the field points to one type, and not all to the same type."""
        records = _grouped(self.sample, field).items()
        verdicts = [_likeliest(self.sample.with_records(own), self.types, field, value) for value, own in records]
        return None not in verdicts and len(set(verdicts)) > 1

    def _asked(self, candidates: list[Field], ask: Ask) -> Field:
        names = [own.name for own in candidates]
        question = f"tells {listed([part.entry.name for part in self.types])} apart"
        if names and (answer := ask(f"Which field {question}?", names)):
            return candidates[names.index(answer)]
        advice = f"It may be {listed(names)}: run this in a terminal, to be asked."
        raise BadFile(f"it does not show which field {question}. {advice if names else 'Use a sample with each type.'}")

    def _shared_fields(self) -> list[Field]:
        """Returns the short fields that every type has.

        These are the fields outside the choice, and the shortest field at each offset where every type starts one.
        """
        by_start = [{own.start: own for own in part.fields()} for part in self.types]
        starts = sorted(set(by_start[0]).intersection(*by_start))
        shared = [min((own[start] for own in by_start), key=lambda own: own.form.size) for start in starts]
        inside = set(self.choice.fields())
        fields = [*(own for own in self.sample.layout.fields() if own not in inside), *shared]
        return [one for one in fields if one.form.size <= _LONGEST_TELLER and not (one.numbers or one.form.unsupported)]


def _likelihood(field: Field) -> tuple[bool, bool]:
    """Returns a sort key: whether the field is named like a record type, and whether it has declared values."""
    return bool(_LIKE_A_TYPE.search(field.name)), bool(field.entry.conditions or field.entry.value)


def _sorted_out(sample: Sample, choice: Choice, types: list[Part], discriminator: Field, ask: Ask) -> RecordTypes:
    """Assigns each value of `teller` to a record type, and asks the user where the sample does not show which."""
    records = _by_value(sample, discriminator)
    values: dict[Part, list[str]] = {part: [] for part in types}
    for value, own in records.items():
        part = _likeliest(sample.with_records(own), types, discriminator, value) or _asked(
            discriminator, value, types, ask
        )
        values[part].append(value)
    if absent := [part.entry.name for part in types if not values[part]]:
        raise BadFile(
            f"it has no record that is plainly of the type {listed(absent)}, so its {discriminator.name} is not known. "
            "Use a sample that has each type, or take that one out of the copybook."
        )
    samples = {part: sample.with_records([one for value in values[part] for one in records[value]]) for part in types}
    return RecordTypes(choice, discriminator, values, samples)


def _grouped(sample: Sample, field: Field) -> Records:
    records: Records = {}
    for value, record in zip(sample.values(field).fill_null("").to_pylist(), sample.records, strict=True):
        records.setdefault(value, []).append(record)
    return records


def _by_value(sample: Sample, discriminator: Field) -> Records:
    """Returns some records for each value of `teller`. Reads the whole file, so that a rare type is not missed."""
    records: Records = {}
    for block in sample.in_blocks():
        for value, own in _grouped(block, discriminator).items():
            records[value] = (records.get(value, []) + own)[:_RECORDS_A_VALUE]
        if len(records) > _MOST_VALUES:
            raise BadFile(
                f"{discriminator.name} has more than {_MOST_VALUES} values, so it tells no types of record apart."
            )
    return records


def _likeliest(sample: Sample, types: list[Part], discriminator: Field, value: str) -> Part | None:
    """Returns the type with the best evidence for the records that have `value`, or None if no type stands out.

    Any record may fit a type that has only text, so being the only type that fits is not enough.
    """
    evidence = {
        part: _evidence(sample, part, discriminator, _is_stated(part, types, discriminator, value)) for part in types
    }
    fitting = [part for part in types if evidence[part].is_stated or sample.is_whole(part).mean() >= _NEARLY_ALL]
    best = [part for part in fitting if evidence[part] == max(map(evidence.__getitem__, fitting))]
    return best[0] if len(best) == 1 and any(evidence[best[0]]) else None


def _is_stated(part: Part, types: list[Part], discriminator: Field, value: str) -> bool:
    """Returns whether the copybook ties `value` to this record type.

    It does so by a VALUE within the type, or by a level 88 that shares a word with this type's name alone.
    """
    entries = [own.entry for own in part.fields() if own.start == discriminator.start]
    if any(value == own.value or [value] in own.conditions.values() for own in entries):
        return True
    words = _words(part.entry.name).difference(*(_words(own.entry.name) for own in types if own is not part))
    return any(value in values and words & _words(name) for name, values in discriminator.entry.conditions.items())


def _words(name: str) -> set[str]:
    return set(re.findall(r"[A-Z]{3,}", name.upper())) - {"REC", "RECORD"}


def _evidence(sample: Sample, part: Part, discriminator: Field, is_stated: bool) -> _Evidence:
    fields = list(part.fields())
    fillers = [
        own for own in fields if own.entry.is_filler and not own.entry.value and own.start != discriminator.start
    ]
    choice_end = next(own.end for own in sample.layout.choices() if part in own.parts)
    unused = [sample.is_blank(part.end, choice_end), *(sample.is_blank(own.start, own.end) for own in fillers)]
    numbers = [
        own for own in fields if own.form.stored in ("zoned", "leading", "packed") and own.start != discriminator.start
    ]
    return _Evidence(
        is_stated,
        sample.read.get("record_length") == "variable" and bool(np.all(sample.lengths == part.end)),
        np.logical_and.reduce(unused).mean() >= _NEARLY_ALL,
        any(sample.has(own).any() for own in numbers),
    )


def _asked(discriminator: Field, value: str, types: list[Part], ask: Ask) -> Part:
    names, which = [part.entry.name for part in types], f"a record whose {discriminator.name} is {quoted(value)}"
    if answer := ask(f"Of which type is {which}?", names):
        return types[names.index(answer)]
    raise BadFile(f"it does not show whether {which} is {' or '.join(names)}. Run this in a terminal, to be asked.")
