"""Converts a data flow from a table or a query to a flat file, to an export."""

import ntpath
import re
from dataclasses import dataclass, field

from file_etl.authoring.ssis import stand_ins, tsql
from file_etl.authoring.ssis.bad_rows import Paths
from file_etl.authoring.ssis.connections import Server
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.files import forward
from file_etl.authoring.ssis.package import (
    Element,
    data_of,
    input_columns,
    is_true,
    kind_of,
    lineage_id,
    lineage_of,
    name_of,
    number,
    output_columns,
    property_of,
    unescaped,
)
from file_etl.authoring.ssis.report import Report, Unsupported
from file_etl.authoring.ssis.scope import Scope, loops_around
from file_etl.authoring.ssis.types import encoding_of, type_of
from file_etl.authoring.yaml_lines import Keys

SOURCES = ("oledbsource", "datareadersourceadapter", "adonetsource")
_PASSING = {"rowcount": "the ledger counts each export's rows.", "multicast": "each destination is an export."}


@dataclass(eq=False)
class Export:
    task: Element
    destination: Element
    keys: Keys
    notify: list[str] = field(default_factory=list)


@dataclass
class ExportFlow:
    sql: Dialect
    scope: Scope
    report: Report
    task: Element
    paths: Paths
    folder: str | None  # that stands for the package's own

    def exports_from(self, source: Element) -> list[Export]:
        """Returns an export for each flat file that the source's rows reach."""
        below = self.paths.good_below(source)
        if not (destinations := [own for own in below if kind_of(own) == "flatfiledestination"]):
            raise Unsupported("it reads a database, and its rows reach no flat file. Its work may fit after_load.")
        if loops_around(self.task):
            raise Unsupported("it lies within a loop, and an export writes one file each time.")
        external = {own.get("refId"): own for own in source.iter("externalMetadataColumn")}
        names = {
            lineage_of(own): name_of(external.get(own.get("externalMetadataColumnId"), own))
            for own in output_columns(source)
        }
        selected = list(names.values())
        for component in (own for own in below if own not in destinations):
            names |= self._passed_on(component, names)
        query = tsql.without_database(self._query(source), Server.of(source, self.scope, self.task).database)
        self.report.carried(source, "as an export's query.")
        return [self._export(own, query, selected, names) for own in destinations]

    def _passed_on(self, component: Element, names: dict[str, str]) -> dict[str, str]:
        """Returns the columns that a component adds, each with the query's column that it equals."""
        if why := _PASSING.get(kind_of(component)):
            self.report.needless(component, why)
            return {}
        added = {own: lineage_id(property_of(own, "SourceInputColumnLineageID")) for own in output_columns(component)}
        if kind_of(component) != "dataconvert" or not all(
            type_of(own).kind == "text" and own.get("truncationRowDisposition") != "IgnoreFailure" and source in names
            for own, source in added.items()
        ):
            raise Unsupported(f"{name_of(component)} changes its rows on their way to a file. Write an export by hand.")
        self.report.needless(component, "an export writes every value as text.")
        return {lineage_of(own): names[source] for own, source in added.items()}

    def _query(self, source: Element) -> str:
        """Returns the source's query, in T-SQL."""
        mode, setting = number(property_of(source, "AccessMode")), self.scope.of_component
        if mode in (1, 3):
            text = self.scope.text(
                setting(source, "OpenRowsetVariable" if mode == 1 else "SqlCommandVariable"), self.task
            )
        else:
            text = (
                setting(source, "SqlCommand")
                if mode
                else setting(source, "OpenRowset") + setting(source, "TableOrViewName")
            )
        if stand_ins.are_in(text) or property_of(source, "ParameterMapping"):
            raise Unsupported("its query has parameters, or changes with the date. Write those in SQL.")
        return text if mode > 1 else f"SELECT * FROM {text}"

    def _export(self, destination: Element, query: str, selected: list[str], names: dict[str, str]) -> Export:
        connection = self.scope.connection_of(destination)
        data = data_of(connection)
        fields = data.findall("FlatFileColumns/FlatFileColumn")
        external = {own.get("refId"): name_of(own) for own in destination.iter("externalMetadataColumn")}
        mapped = {external.get(own.get("externalMetadataColumnId")): own for own in input_columns(destination)}
        if any(own.get("lineageId") not in names for own in mapped.values()):
            raise Unsupported(f"{name_of(destination)} takes a column that the query does not give.")
        columns = [
            (names[mapped[own].get("lineageId", "")] if own in mapped else None, own) for own in map(name_of, fields)
        ]
        keys: Keys = {"query": tsql.projected(self.sql, query, selected, columns), "to": self._path(connection)}
        if not fields or data.get("Format", "Delimited") != "Delimited":
            self.report.leave(destination, "it writes fixed-width rows. Pad and join the columns in the query.")
        elif write := _write_keys(data, fields):
            keys["write"] = write
        if property_of(destination, "Overwrite") and not is_true(property_of(destination, "Overwrite")):
            self.report.leave(destination, "it adds to its file, and an export writes a new one. Put {id} in to.")
        if property_of(destination, "Header"):
            self.report.leave(destination, "it writes a text above the rows, which an export cannot.")
        self.report.differs(
            destination,
            "as an export. It quotes only the values that need it, and writes dates as ISO, booleans as true and "
            "false, and numbers with a point. To start it by itself, add cron or after.",
        )
        return Export(self.task, destination, keys | {"overwrite": True})

    def _path(self, connection: Element) -> str:
        folder, name = ntpath.split(self.scope.connection_string(connection, self.task).strip('"'))
        if not name:
            raise Unsupported("its file is not named. It may be given when the package is run.")
        if re.search(r"(?i)\.(xlsx?|jsonl?|xml|html|parquet)$", name):
            raise Unsupported("it writes delimited text under the extension of another format.")
        name = stand_ins.spelled(name, {}, "now")
        folder = self.folder or stand_ins.spelled(forward(folder), {}, "now")
        return f"{folder.rstrip('/')}/{name}" if folder else name


def _write_keys(data: Element, fields: list[Element]) -> Keys:
    *marks, end = (unescaped(own.get("ColumnDelimiter")) for own in fields)
    if len(set(marks)) > 1:
        raise Unsupported("its columns have several separators.")
    encoding = "utf-16" if is_true(data.get("Unicode")) else encoding_of(number(data.get("CodePage")) or 1252)
    keys: Keys = {"delimiter": marks[0].replace("\t", "tab")} if marks else {}
    keys |= {} if encoding == "utf-8" else {"encoding": encoding}
    keys |= {} if is_true(data.get("ColumnNamesInFirstDataRow")) else {"header": False}
    return keys | {"line_end": end or unescaped(data.get("RowDelimiter")) or "\r\n"}
