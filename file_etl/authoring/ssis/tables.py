"""Converts a destination, and all that flows into it, to the config keys of one table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from file_etl.authoring.ssis import conversions, dimensions
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.sources import Source
from file_etl.authoring.ssis.types import MOMENTS, NUMBERS
from file_etl.authoring.ssis.values import Computed, Fault, FileField, LookupSource, Read, Stamp, Stream, Term, Value
from file_etl.authoring.yaml_lines import Keys, comments
from file_etl.config.columns import TEXT, ColumnType, column_names, folded
from file_etl.db.sqlite.expressions import EXACT_DIGITS


@dataclass
class Table:
    name: str
    source: Source
    stream: Stream
    columns: dict[str, tuple[ColumnType, Value]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)  # comments on the columns that nothing fills
    also_takes: list[Fault] = field(default_factory=list)  # of the rows that are in no branch

    @property
    def faults(self) -> list[Fault]:
        return [own for own in self.stream.faults if own in self.also_takes or not own.is_in_no_branch]


class TableKeys:
    def __init__(self, table: Table, sql: Dialect) -> None:
        self.table = table
        self.sql = sql
        self._names: dict[Value, str] = {}
        self._types = {name: kind for name, (kind, _) in table.columns.items()}
        self._same: dict[Value, Value] = {}  # the value that replaces each reading of a field
        self._read: dict[FileField, Read] = {}
        # A type of record is chosen before it is typed, as the other types may have anything in their fields.
        of_types = [term for term in table.stream.where if term.equals and term.equals[1].strip()]
        self._record_type = of_types[0] if of_types and not table.also_takes else None

    def keys(self) -> Keys:
        stream, where = self.table.stream, self._where()
        conditions = [*filter(None, [where]), *(fault.condition for fault in self.table.faults)]
        mapped = [value for _, value in self.table.columns.values()]
        wanted = [*(own for term in conditions for own in term.inputs), *stream.checked, *mapped]
        wanted += self._record_type.inputs if self._record_type else ()
        self._settle_readings(list(self._in_order(wanted, set())), mapped)
        wanted += self._name_loaded()
        values = list(self._in_order(wanted, set()))
        self._name_others(values)
        in_sql = {self._same.get(own, own) for term in conditions for own in term.inputs}
        in_sql |= {self._same.get(one, one) for own in values if isinstance(own, Computed) for one in own.inputs()}
        keys = dimensions.keys_of(stream.dimension) if stream.dimension else {}
        keys |= {"read": read} if (read := self._read_keys(in_sql)) else {}
        if stamps := {self._names[own]: own.stamp for own in values if isinstance(own, Stamp)}:
            keys["stamp"] = stamps
        keys["columns"] = self._columns(values, in_sql) | comments(*self.table.left_out)
        if where:
            keys["where"] = self._text(where)
        if self.table.faults:
            keys["reject_when"] = self._rejections()
        return keys | ({"max_rejects": "100%"} if stream.sets_aside else {})

    def _where(self) -> Term | None:
        """Returns the condition for the table's rows. It has the type of record too, as `only` ignores spaces."""
        if not (terms := self.table.stream.where):
            return None
        own = self.sql.all_of(terms)
        return self.sql.all_of([own, *(fault.condition for fault in self.table.also_takes)], "OR")

    def _rejections(self) -> Keys:
        reasons: dict[str, list[Term]] = {}
        for fault in self.table.faults:
            reasons.setdefault(fault.reason, []).append(fault.condition)
        return {reason: self._text(self.sql.all_of(terms, "OR")) for reason, terms in reasons.items()}

    def _in_order(self, values: Iterable[Value], seen: set[Value]) -> Iterator[Value]:
        """Yields the values and their inputs once each, every value after its inputs."""
        for value in values:
            if (value := self._same.get(value, value)) not in seen:
                seen.add(value)
                yield from self._in_order(value.inputs(), seen)
                yield value

    def _settle_readings(self, values: list[Value], mapped: list[Value]) -> None:
        """Chooses the one type that each field is read as. Its other types are computed from that.

        A field is read as the type that it is converted to, unless something needs it as another type.
        """
        for own in self.table.source.fields:
            readings = [value for value in values if isinstance(value, Read) and value.field is own]
            readings.sort(key=lambda value: value not in mapped)
            kinds = {value.type.kind for value in readings}
            is_for_some = kinds <= set(NUMBERS) and all(value.is_for_some_rows for value in readings)
            if len(kinds) == 1 and (self._record_type or not is_for_some):
                first = readings[0]
            else:
                as_it_is = [value for value in readings if value.type.kind == own.type.kind]
                first = next(
                    iter(as_it_is), Read(own.header, own.type if readings or own.type.kind != "text" else TEXT, own)
                )
            self._read[own] = first
            for value in readings:
                is_same = value.type.kind == first.type.kind
                term = conversions.as_stored(first)
                self._same[value] = first if is_same else conversions.computed(self.sql, term, value.type, value.name)

    def _name_loaded(self) -> list[Value]:
        """Names each loaded value after its column. Returns copies of the values that fill a second column."""
        copies: list[Value] = []
        for name, (kind, value) in self.table.columns.items():
            if (value := self._same.get(value, value)) in self._names:
                copies.append(value := Computed(name, kind, conversions.as_stored(value)))
            self._names[value] = name
        return copies

    def _name_others(self, values: list[Value]) -> None:
        """Gives a unique column name to each value that is not loaded."""
        others = [own for own in dict.fromkeys([*self._read.values(), *values]) if own not in self._names]
        taken = set(map(folded, self._names.values()))
        headers = [f"raw {own.name}" if folded(own.name) in taken else own.name for own in others]
        self._names |= dict(zip(others, column_names(headers, self._names.values()), strict=True))

    def _text(self, term: Term) -> str:
        return self.sql.text(term, self._name)

    def _name(self, value: Value) -> str:
        return self._names[self._same.get(value, value)]

    def _read_keys(self, in_sql: set[Value]) -> Keys:
        keys = dict(self.table.source.read)
        decimals = {own.field.locale.decimal for own in self._read.values() if own.type.kind in NUMBERS}
        orders = {own.field.locale.date_order for own in self._read.values() if own.type.kind in MOMENTS}
        if len(decimals) > 1 or len(orders) > 1:
            raise Unsupported("its fields are converted under several locales, and a table is read under one.")
        if decimals == {","}:
            keys["decimal"] = ","
        if orders and self.table.source.locale:
            keys["date_order"] = orders.pop()
        if self._record_type and self._record_type.equals:
            keys["only"] = {self._name(self._record_type.equals[0]): self._record_type.equals[1]}
        if self.table.stream.where:
            keys["skip_footer"] = 0  # as a condition may be what leaves a total out
        is_in_sql = any(isinstance(own, Read) and own.type.kind == "text" for own in in_sql)
        if is_in_sql or not self.table.source.is_fixed:
            keys["trim"] = False  # as SSIS keeps spaces
        return keys

    def _columns(self, values: list[Value], in_sql: set[Value]) -> Keys:
        is_fixed = self.table.source.is_fixed
        read = [own for own in self._read.values() if own in values or own.type != TEXT or not is_fixed]
        columns: Keys = {}
        for value in *read, *(own for own in values if not isinstance(own, Read)):
            name = self._names[value]
            keys = self._type(self._types.get(name, value.type), value, value in in_sql) | self._origin(value, name)
            keys |= {} if name in self._types else {"load": False}
            columns[name] = keys if keys.keys() - {"type"} else keys.get("type", "text")
        return columns

    def _type(self, kind: ColumnType, value: Value, is_in_sql: bool) -> Keys:
        if self.sql.name == "sqlite" and kind.kind == "decimal" and (is_in_sql or isinstance(value, Computed)):
            size = min(kind.size or 0, EXACT_DIGITS)  # as it cannot reckon with more
            kind = replace(kind, size=size, scale=min(kind.scale or 0, size))
        sizes = [own.type.size for own in self.table.stream.checked if self._same.get(own, own) is value]
        if kind.kind == "text" and (limits := list(filter(None, [kind.size, *sizes]))):
            kind = replace(kind, size=min(limits))
        is_plain = str(kind) == "text" and isinstance(value, Read)
        return {} if is_plain else {"type": str(kind)}

    def _origin(self, value: Value, name: str) -> Keys:
        """Returns the keys that say where a column's value comes from: `at`, `from`, `sql` or `lookup`."""
        if isinstance(value, Read) and value.field.at:
            return {"at": value.field.at}
        if isinstance(value, Read) and self.table.source.has_header and folded(value.field.header) != folded(name):
            return {"from": value.field.header}
        if isinstance(value, Computed):
            return {"sql": self._text(value.term)}
        if isinstance(value, LookupSource):
            keys = {"lookup": value.lookup, "match": {theirs: self._name(own) for theirs, own in value.match.items()}}
            return keys | ({"else": None} if value.may_miss else {})
        return {}
