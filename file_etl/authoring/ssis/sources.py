"""Converts flat file and Excel sources to `read` keys and fields."""

import contextlib
import itertools
import re
from dataclasses import dataclass, field

from sqlglot import exp

from file_etl.authoring.ssis.connections import settings_in
from file_etl.authoring.ssis.files import Files
from file_etl.authoring.ssis.package import (
    Element,
    ancestry,
    data_of,
    is_true,
    lineage_of,
    name_of,
    number,
    output_columns,
    outputs_of,
    property_of,
    unescaped,
)
from file_etl.authoring.ssis.report import Report, Unsupported
from file_etl.authoring.ssis.scope import Scope
from file_etl.authoring.ssis.types import Locale, encoding_of, locale_of, type_of
from file_etl.authoring.ssis.values import Computed, FileField, Read, Stamp, Term, Value
from file_etl.authoring.yaml_lines import Keys
from file_etl.config.columns import TEXT

_LINE_ENDS = ("\r\n", "\n", "\r")
_NO_SEPARATOR = "\x1f"  # for a file of one column, whose lines are taken whole
_MARK_AS_READ = "ï»¿"  # a byte-order mark in a code page


@dataclass
class Source:
    files: Files
    read: Keys = field(default_factory=dict)
    fields: list[FileField] = field(default_factory=list)
    values: dict[str, Value] = field(default_factory=dict)  # by lineage id
    locale: Locale | None = None

    @property
    def has_header(self) -> bool:
        return self.read.get("header") is not False and not self.is_fixed

    @property
    def is_fixed(self) -> bool:
        return any(own.at for own in self.fields)

    @property
    def differences(self) -> str:
        """Says how a feed reads these files otherwise than SSIS does."""
        is_so = {
            "An empty field that is loaded as it is becomes NULL.": not all(
                own.is_null_if_empty for own in self.fields
            ),
            "A text loses its padding, unless an expression reads text.": self.is_fixed,
            "Its locale is not known, so a date that can be read in two ways fails the file.": not self.locale
            and "sheet" not in self.read,
            "If a number column is loaded as text, its decimal sign is a point, and a word in it is kept.": any(
                own.is_cell and own.type.kind == "float" for own in self.fields
            ),
            "A row of only empty fields is skipped.": True,
            "A short row, or a header with other names, fails the file.": True,
        }
        return " ".join(what for what, applies in is_so.items() if applies)


def flat_file(component: Element, scope: Scope, report: Report) -> Source:
    connection, task = scope.connection_of(component), ancestry(component)[1]
    data = data_of(connection)
    path = scope.connection_string(connection, task, any_day=True)
    source, columns = Source(Files.at(path, scope, task)), data.findall("FlatFileColumns/FlatFileColumn")
    if not columns:
        raise Unsupported(f"its connection {name_of(connection)} has no columns.")
    source.fields = [FileField(name_of(column), TEXT) for column in columns]
    with report.attempt(component):
        code_page = 1200 if is_true(data.get("Unicode")) else number(data.get("CodePage")) or 1252
        if (encoding := encoding_of(code_page)) != "utf-8" and not source.fields[0].header.startswith(_MARK_AS_READ):
            source.read["encoding"] = encoding
    with contextlib.suppress(Unsupported):
        source.locale = locale_of(number(data.get("LocaleID") or component.get("localeId")))
    with report.attempt(component):
        (_delimited if data.get("Format", "Delimited") == "Delimited" else _fixed)(source, data, columns)
    if number(data.get("DataRowsToSkip")):
        report.leave(component, "it skips rows below the header. Set read.header to the number of all those lines.")
    _connect(source, component, is_true(property_of(component, "RetainNulls")))
    _spell_headers(source, r"Column (\d+)", 1)
    if source.has_header and len(source.fields) > 1 and source.fields[-1].header == f"column_{len(source.fields)}":
        _drop_last(source)
    return source


def _delimited(source: Source, data: Element, columns: list[Element]) -> None:
    *marks, end = (unescaped(column.get("ColumnDelimiter")) for column in columns)
    delimiter, qualifier = marks[0] if marks else _NO_SEPARATOR, unescaped(data.get("TextQualifier"))
    source.read |= {"format": "delimited"} if re.search(r"(?i)\.(xml|json|html?|xlsx?)$", source.files.pattern) else {}
    source.read["delimiter"] = "tab" if delimiter == "\t" else delimiter
    if qualifier != '"':
        source.read["quote"] = qualifier if len(qualifier) == 1 else ""
    if not is_true(data.get("ColumnNamesInFirstDataRow")):
        source.read["header"] = False
    if skipped := number(data.get("HeaderRowsToSkip")):
        source.read["skip_rows"] = skipped
    if len(set(marks)) > 1 or (end or unescaped(data.get("RowDelimiter"))).removeprefix(delimiter) not in _LINE_ENDS:
        raise Unsupported("its columns have several separators, or its rows do not end with a line end.")
    if len(qualifier) > 1 and qualifier != "<none>":
        raise Unsupported("its text qualifier has more than one character.")


def _fixed(source: Source, data: Element, columns: list[Element]) -> None:
    widths = [number(column.get("ColumnWidth")) for column in columns]
    is_ragged = bool(unescaped(columns[-1].get("ColumnDelimiter")))
    for own, width, end in zip(source.fields, widths, itertools.accumulate(widths), strict=True):
        own.at = f"{end - width + 1}-{end}"
    if is_ragged:
        source.fields[-1].at = f"{sum(widths[:-1]) + 1}-"
    elif not unescaped(data.get("RowDelimiter")):
        source.read["record_length"] = sum(widths)
    if skipped := number(data.get("HeaderRowsToSkip")) + is_true(data.get("ColumnNamesInFirstDataRow")):
        source.read["skip_rows"] = skipped
    if is_true(data.get("Unicode")):
        raise Unsupported("it is fixed-width in UTF-16. The file must be sent in UTF-8 or a code page.")
    if is_ragged and unescaped(columns[-1].get("ColumnDelimiter")) not in _LINE_ENDS:
        raise Unsupported("its rows do not end with a line end.")


def excel(component: Element, scope: Scope, report: Report) -> Source:
    connection, task = scope.connection_of(component), ancestry(component)[1]
    text = scope.connection_string(connection, task, any_day=True)
    path = scope.setting(connection, "ExcelFilePath", settings_in(text).get("data source"), task, any_day=True)
    source = Source(Files.at(path, scope, task), {"header": False} if re.search(r"(?i)HDR\s*=\s*NO", text) else {})
    with report.attempt(component):
        source.read["sheet"] = _sheet(component, scope, task)
    source.fields = [FileField(name_of(own), TEXT, is_cell=True) for own in _external_columns(component).values()]
    _connect(source, component, retains_nulls=True)
    _spell_headers(source, r"F(\d+)", 0)
    return source


def _sheet(component: Element, scope: Scope, task: Element) -> str:
    mode = number(property_of(component, "AccessMode"))
    text = scope.of_component(
        component, ("OpenRowset", "OpenRowsetVariable", "SqlCommand", "SqlCommandVariable")[mode % 4]
    )
    text = scope.text(text, task) if mode % 2 else text
    if found := re.fullmatch(r"(?is)\s*(?:select\s+\*\s+from\s+)?[\[`']*([^$]+)\$[\]`']*[\s;]*", text):
        return found[1].replace("''", "'")
    raise Unsupported("it reads a range or a query, and not a whole sheet. Set read.sheet, skip_rows and until.")


def _external_columns(component: Element) -> dict[str | None, Element]:
    own = (one for output in outputs_of(component) for one in output.iter("externalMetadataColumn"))
    return {one.get("refId"): one for one in own}


def _connect(source: Source, component: Element, retains_nulls: bool) -> None:
    """Links each output column to its field of the file, in `source.values`."""
    fields, external = {own.header: own for own in source.fields}, _external_columns(component)
    for column in output_columns(component):
        name, lineage = name_of(column), lineage_of(column)
        if name == property_of(component, "FileNameColumnName"):
            source.values[lineage] = Stamp(name, TEXT, "path")
        elif own := fields.get(name_of(external.get(column.get("externalMetadataColumnId"), column))):
            own.type, own.is_null_if_empty, own.locale = type_of(column), retains_nulls, source.locale or own.locale
            source.values[lineage] = Read(name.removeprefix(_MARK_AS_READ), own.type, own)


def _spell_headers(source: Source, unnamed: str, offset: int) -> None:
    """Cleans the headers, and renames those that SSIS numbered, such as `Column 0` or `F1`, to `column_1`."""
    for place, own in enumerate(source.fields, 1):
        own.header = own.header.removeprefix(_MARK_AS_READ).strip().strip('"')
        if (found := re.fullmatch(unnamed, own.header)) and int(found[1]) + offset == place:
            own.header = f"column_{place}"


def _drop_last(source: Source) -> None:
    """Removes the last field, and makes the columns that read it NULL.

    SSIS takes a separator at the end of each line for one more column, and our reader does not.
    """
    last = source.fields.pop()
    for lineage, value in source.values.items():
        if isinstance(value, Read) and value.field is last:
            source.values[lineage] = Computed(value.name, value.type, Term(exp.Null(), value.type.kind, (), True))
