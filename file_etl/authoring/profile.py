"""Infers a column's type from its values. It suggests only types that lose nothing, with room to grow."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from file_etl.config.columns import ColumnType
from file_etl.reading.values.convert import ValueFormat, cleaned, convert
from file_etl.reading.values.currencies import Currencies
from file_etl.reading.values.dates import latest_short_year

_CODE = re.compile(
    r"(^|_)(zip|zipcode|postal|postcode|plz|phone|tel|fax|mobile|fips|code|iban|account|acct|ssn|ein|sku|upc|ean|isbn"
    r"|version|release)(_|$)"
)
_IDENTIFIER = re.compile(r"(^|_)(id|ref|reference|key|no|nr|nbr|num|number|nummer|numero|número)(_\d)?$|^(id|ref)_")
_NULLS = pa.array(["NULL", "\\N"])
_MEASURE = re.compile(r"count|total|sum|qty|quantity|volume|pop|value|size|bytes|time|reading|number_of")
_MONEY = re.compile(r"amount|amt|price|cost|salary|fee|revenue|balance|payment|charge|betrag|preis|montant|prix")
_ANY_NUMBER = ColumnType("decimal", 38, 18)
_ORDERS = (None, "dmy", "mdy", "ymd")
Reading = tuple[str, str | None]  # a kind, and the decimal mark or date order that it is read by


class Profile:
    """Tracks the readings (a type with a decimal mark or date order) that fit all of a column's values so far."""

    def __init__(self, name: str, header: str) -> None:
        self.name = name
        self.header = header
        self.example = ""
        self.currencies = Currencies()
        self.readings: list[Reading] = [("boolean", None), *(("number", point) for point in ".,"), ("time", None)]
        self.readings += [(kind, order) for kind in ("date", "timestamp", "timestamptz") for order in _ORDERS]
        self.digits: dict[str | None, tuple[int, int]] = {}  # by decimal mark: most before the point, and after
        self.marked = self.money = False
        self.unsure_of_century: set[str | None] = set()  # the date orders by which a two-digit year lies far ahead
        self.nulls: set[str] = set()  # the databases' words for no value that it has
        self.lengths: set[int] = set()  # of the shortest and the longest value of each batch
        self.distinct = 0  # values, in the batch with the most
        self.is_string = self.is_number = self.is_float = False  # by the file's own types

    def see(self, array: pa.Array) -> None:
        """Takes in a batch of values, and drops the readings that do not fit them."""
        values = cleaned(array, ValueFormat(trim=True)).drop_null()
        is_null = pc.is_in(values, _NULLS)
        self.nulls.update(values.filter(is_null).unique().to_pylist())
        values = values.filter(pc.invert(is_null))
        if not len(values) or not self.readings:
            self.example = self.example or (values[0].as_py() if len(values) else "")
            return
        values = values.unique()
        self.example = self.example or values[0].as_py()

        self.lengths.update(pc.min_max(pc.binary_length(values)).as_py().values())
        self.distinct = max(self.distinct, len(values))

        def any_is(expression: str) -> bool:
            return pc.any(pc.match_substring_regex(values, expression)).as_py()

        barred = set()
        # 00501, +15550100, 12E3 and sixteen digits are codes, though they would parse.
        is_named_code = _CODE.search(self.name) and not _MONEY.search(self.name)
        if is_named_code or any_is(r"^\W*0\d|^\+\d+$|^\d+[eE]\d+$|^\d{16,}$|\d \d{3} \d{3}$"):
            barred.add("number")
        if self.currencies.problems(self.name, values):
            barred.add("number")
        words = set(pc.utf8_lower(values[:20]).to_pylist())
        if not words <= {"true", "false", "yes", "no"} or values.to_pylist() == ["NO"]:  # which may be Norway
            barred.add("boolean")
        if any_is(r"^\d+$"):
            barred |= {"time", "timestamp", "timestamptz"}
            barred |= set() if re.search("date|day|_dt$", self.name) else {"date"}
        if any_is(r"\d:\d\d"):
            barred.add("date")  # all at midnight so far, but the next file's may not be
        if any_is(r"^\d\d?\.\d\d?\.\d\d$"):
            barred.add("time")  # it may as well be a date
        self.money |= any_is(r"\p{Sc}")
        self.marked |= any_is(r"[.,]")
        self.readings = [(kind, how) for kind, how in self.readings if kind not in barred]
        self.readings = [
            reading for reading in self.readings if self._fits(values[:20], *reading) and self._fits(values, *reading)
        ]

    def _fits(self, values: pa.Array, kind: str, how: str | None) -> bool:
        """Returns whether all values convert under one reading. Also notes digit counts and doubtful centuries."""
        if kind != "number":
            if not convert(values, ColumnType(kind), ValueFormat(date_order=how, latest_year=latest_short_year()))[1]:
                return True
            if fits := not convert(values, ColumnType(kind), ValueFormat(date_order=how))[1]:
                self.unsure_of_century.add(how)
            return fits
        spelling = ValueFormat(decimal=how or ".")
        typed, problems = convert(values, _ANY_NUMBER, spelling)
        if problems:
            return False
        if self._are_references(values, typed):
            return False
        largest = pc.max(pc.abs(typed)).as_py() or 0
        places = next(
            n for n in range(19) if pc.all(pc.equal(pc.round(typed, n, "towards_zero"), typed), min_count=0).as_py()
        )
        written = pc.max(
            pc.utf8_length(pc.struct_field(pc.extract_regex(values, rf"{re.escape(how or '.')}(?P<f>\d+)"), "f"))
        ).as_py()
        before, after = self.digits.get(how, (0, 0))
        self.digits[how] = max(before, len(str(int(largest)))), min(max(after, places, written or 0), 18)
        return True

    def _are_references(self, values: pa.Array, numbers: pa.Array) -> bool:
        """Whether values differ that are equal as numbers, as the references 7001.1 and 7001.10 do."""
        is_plain = pc.match_substring_regex(values, r"^[1-9]\d{2,}\.[1-9]\d*$")
        return not _MONEY.search(self.name) and pc.all(is_plain).as_py() and len(numbers.unique()) < len(values)

    @property
    def is_identifier(self) -> bool:
        """Whether the column is named like an identifier, or has only whole numbers of one great length."""
        is_even = len(self.lengths) == 1 and min(self.lengths) > 6 and self.distinct > 2 and not self.marked
        is_quantity = self.money or _MONEY.search(self.name) or _MEASURE.search(self.name)
        return not self.is_number and bool(_IDENTIFIER.search(self.name) or (is_even and not is_quantity))

    def ways(self, *kinds: str) -> set[str | None]:
        """Returns the decimal marks or date orders by which the column can be read as one of `kinds`."""
        return {how for kind, how in self.readings if kind in kinds}

    def type(self, point: str | None, order: str | None) -> str:
        """Returns the type to suggest, given the file's decimal mark and date order."""
        if not self.example:
            return "text"
        if self.is_float and not _MONEY.search(self.name):
            return "float"
        for kind in "boolean", "date", "timestamp", "timestamptz", "time":
            if self.ways(kind) & {None, order}:
                return kind
        point = point if self.marked else next(iter(self.ways("number")), None)
        if point is None or point not in self.ways("number") or self.is_identifier:
            return "text"
        before, after = self.digits[point]
        is_money = self.money or bool(_MONEY.search(self.name))
        if not after and not is_money:
            return "integer" if before < 19 and not self.is_string else "text"
        # Money keeps its cents. Anything else may bring a longer fraction next time.
        places = max(after, 2) if is_money and after <= 2 else min(after + 2 if after <= 6 else after + 4, 18)
        return f"decimal({next(size for size in (15, 18, 38) if size == 38 or before + 3 + places <= size)},{places})"
