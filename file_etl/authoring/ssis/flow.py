"""Follows a data flow from one source to its destinations."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from file_etl.authoring.ssis import conversions, stand_ins, tsql
from file_etl.authoring.ssis.bad_rows import Paths
from file_etl.authoring.ssis.connections import Server
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.expressions import Translator, expression_of
from file_etl.authoring.ssis.lookups import look_up
from file_etl.authoring.ssis.package import (
    IGNORE,
    REDIRECT,
    Element,
    input_columns,
    is_true,
    kind_of,
    lineage_id,
    lineage_of,
    name_of,
    number,
    output_columns,
    outputs_of,
    property_of,
)
from file_etl.authoring.ssis.report import Report, Unsupported
from file_etl.authoring.ssis.scope import Scope
from file_etl.authoring.ssis.sources import Source
from file_etl.authoring.ssis.splits import split
from file_etl.authoring.ssis.syntax import Column, Node
from file_etl.authoring.ssis.tables import Table
from file_etl.authoring.ssis.types import locale_of, type_of
from file_etl.authoring.ssis.values import Outputs, Read, Stream, Unknown
from file_etl.config.columns import TEXT

_REJECTS = "bad rows go to file_etl_rejects, with line and reason. `file-etl rejects` prints them."


@dataclass
class Flow:
    sql: Dialect
    scope: Scope
    report: Report
    task: Element
    paths: Paths
    source: Source
    tables: list[tuple[Element, Table]] = field(default_factory=list)
    servers: list[tuple[Element, Server]] = field(default_factory=list)
    references: list[tuple[Element, str]] = field(default_factory=list)  # each Lookup, with its query
    counts: dict[str, Stream] = field(default_factory=dict)  # by the variable that a Row Count sets
    _seen: set[Element] = field(default_factory=set)

    def follow(self, component: Element, stream: Stream) -> None:
        """Converts a component, and then every component downstream of it."""
        if component in self._seen:
            return
        self._seen.add(component)
        if any(REDIRECT in _dispositions(own) for own in component.iter()):
            stream = replace(stream, sets_aside=True)
        outputs = self._passing(component, stream)
        with self.report.attempt(component):
            outputs = _COMPONENTS.get(kind_of(component), Flow._other)(self, component, stream)
        for output in component.iterfind("outputs/output"):
            if output in outputs and (following := self.paths.after(output)) is not None:
                self.follow(following, outputs[output])
            elif output not in outputs:
                self._bad_rows(output)

    def _passing(self, component: Element, stream: Stream) -> Outputs:
        """Returns the same stream for each of the component's outputs, except error outputs."""
        return dict.fromkeys(outputs_of(component), stream)

    def _other(self, component: Element, stream: Stream) -> Outputs:
        """Raises Unsupported, with advice, for a kind of component that cannot be converted."""
        advice = {
            "scriptcomponent": "a script must be written anew, as sql or a transform.",
            "flatfiledestination": "it writes good rows to a file, and a feed writes only to tables.",
            "oledbcommand": "it runs SQL for each row. Use mode: merge, or after_load.",
        }
        raise Unsupported(advice.get(kind_of(component), "this kind of component is not carried over."))

    def _bad_rows(self, output: Element) -> None:
        """Reports the components that an output of bad rows leads to."""
        for component in self.paths.below(output):
            if self.paths.only_collects(output):
                self.report.needless(component, _REJECTS)
            elif component is self.paths.after(output):
                self.report.leave(component, f"it takes the rows of {name_of(output)}, but here {_REJECTS}")

    def _translator(self, component: Element, stream: Stream) -> Translator:
        locale = locale_of(lcid) if (lcid := number(component.get("localeId"))) > 0 else None
        return Translator(self.sql, self.scope, self.task, self.source.files, stream, locale)

    # Components that give columns

    def _read(self, component: Element, stream: Stream) -> Outputs:
        cut = [own for own in output_columns(component) if own.get("truncationRowDisposition") == IGNORE]
        for column in cut:
            if isinstance(value := stream.value(column.get("lineageId")), Read) and value.type.kind == "text":
                value.field.type = value.type = TEXT
        self._report_ignored_failures(component, output_columns(component))
        self.report.carried(component, "as files, read and columns.")
        return self._computing(component, stream, {own: lambda own: Column(own.get("lineageId", "")) for own in cut})

    def _convert(self, component: Element, stream: Stream) -> Outputs:
        def source(column: Element) -> Node:
            return Column(lineage_id(property_of(column, "SourceInputColumnLineageID")))

        self._report_ignored_failures(component, output_columns(component))
        self.report.carried(component, "as the columns' types.")
        return self._computing(component, stream, dict.fromkeys(output_columns(component), source))

    def _derive(self, component: Element, stream: Stream) -> Outputs:
        replaced = [own for own in input_columns(component) if own.get("usageType") == "readWrite"]
        self._report_ignored_failures(component, [*replaced, *output_columns(component)])
        self.report.carried(component, "as sql and stamps.")
        return self._computing(component, stream, dict.fromkeys([*replaced, *output_columns(component)], expression_of))

    def _report_ignored_failures(self, component: Element, columns: list[Element]) -> None:
        """Reports each column that is not text and ignores failures: SSIS loads NULL, but here the row is bad."""
        for column in columns:
            if column.get("errorRowDisposition") == IGNORE and type_of(column).kind != "text":
                why = f"it loads NULL where {name_of(column)} fails, and here that is a bad row. Set read.nulls."
                self.report.leave(component, why)

    def _computing(
        self, component: Element, stream: Stream, nodes: dict[Element, Callable[[Element], Node]]
    ) -> Outputs:
        """Translates each column's expression, and returns the outputs with those columns added or replaced."""
        translator, values = self._translator(component, stream), dict(stream.values)
        for column, node in nodes.items():
            lineage, name = lineage_of(column), name_of(column)
            has_type = column.get("dataType") or column.get("cachedDataType")
            try:
                kind = type_of(column) if has_type else stream.value(lineage).type
                cuts = column.get("truncationRowDisposition") == IGNORE
                values[lineage] = translator.column(node(column), kind, name, cuts)
            except Unsupported as error:
                self.report.leave(component, f"for {name}, {error}")
                values[lineage] = Unknown(name, TEXT)
        sifting = [values[lineage_of(own)] for own in nodes if REDIRECT in _dispositions(own)]
        checked = (*stream.checked, *(own for own in sifting if not isinstance(own, Unknown)))
        faults = (*stream.faults, *translator.faults)
        return self._passing(component, replace(stream, values=values, faults=faults, checked=checked))

    def _look_up(self, component: Element, stream: Stream) -> Outputs:
        outputs = look_up(component, stream, self.sql, self.scope, self.paths)
        self.servers.append((component, Server.of(self.scope.connection_of(component), self.scope, self.task)))
        self.references.append((component, self.scope.of_component(component, "SqlCommand")))
        self.report.carried(component, "as a lookup.")
        return outputs

    # Components that pass rows on

    def _split(self, component: Element, stream: Stream) -> Outputs:
        self.report.carried(component, "as where and reject_when.")
        return split(component, self._translator(component, stream), self.paths)

    def _multicast(self, component: Element, stream: Stream) -> Outputs:
        self.report.carried(component, "as a table for each destination.")
        return self._passing(component, stream)

    def _count(self, component: Element, stream: Stream) -> Outputs:
        self.counts[property_of(component, "VariableName")] = stream
        self.report.needless(component, "the ledger counts each file's rows, and a statement has them as :rows.")
        return self._passing(component, stream)

    def _sort(self, component: Element, stream: Stream) -> Outputs:
        if is_true(property_of(component, "EliminateDuplicates")):
            self.report.leave(component, "it removes duplicates. Use mode: merge, with repeated_keys: last.")
        else:
            self.report.needless(component, "a table has no order. An identity numbers the rows in the file's.")
        sorted_from = {own.get("lineageId", ""): property_of(own, "SortColumnId") for own in output_columns(component)}
        values = {lineage: stream.value(before) for lineage, before in sorted_from.items()}
        return self._passing(component, replace(stream, values=values))

    def _load(self, component: Element, stream: Stream) -> Outputs:
        """Converts a destination to a table, and adds it to `tables`."""
        table = Table(self._table_name(component), self.source, stream)
        external = {own.get("refId"): own for own in component.iterfind("inputs/input/externalMetadataColumns/*")}
        for column in input_columns(component):
            target = external.get(column.get("externalMetadataColumnId"), column)
            name, value = self.sql.spelled(name_of(target)), stream.value(column.get("lineageId"))
            try:
                kind = type_of(target)
                table.columns[name] = kind, conversions.converted(self.sql, value, kind, name, stream.is_split_by_text)
            except Unsupported as error:
                table.left_out.append(f"Nothing fills {name}: {error}")
                self.report.leave(component, f"nothing fills {name}: {error}")
        if any(own.get("errorRowDisposition") == IGNORE for own in component.iterfind("inputs/input")):
            table.stream = replace(stream, sets_aside=True)
        taken = [fault for _, other in self.tables for fault in other.also_takes]
        table.also_takes = [fault for fault in stream.faults if fault.is_in_no_branch and fault not in taken]
        self.tables.append((component, table))
        self.servers.insert(0, (component, Server.of(self.scope.connection_of(component), self.scope, self.task)))
        self.report.carried(component, f"as the table {table.name}.")
        return {}

    def _table_name(self, component: Element) -> str:
        mode = number(property_of(component, "AccessMode"))
        if mode in (1, 4):
            name = self.scope.text(property_of(component, "OpenRowsetVariable"), self.task)
        else:
            names = ("OpenRowset", "TableOrViewName", "BulkInsertTableName")
            name = "".join(self.scope.of_component(component, own) for own in names)
        parts = (
            tsql.whole_table(self.scope.of_component(component, "SqlCommand")) if mode == 2 else tsql.name_parts(name)
        )
        if not parts or not parts[-1] or stand_ins.are_in(name):
            raise Unsupported("it loads a query, or a table whose name changes.")
        return self.sql.table(parts)


def _dispositions(element: Element) -> tuple[str | None, ...]:
    return element.get("errorRowDisposition"), element.get("truncationRowDisposition")


_COMPONENTS: dict[str, Callable[[Flow, Element, Stream], Outputs]] = {
    "flatfilesource": Flow._read, "excelsource": Flow._read, "dataconvert": Flow._convert,
    "derivedcolumn": Flow._derive, "lookup": Flow._look_up, "conditionalsplit": Flow._split,
    "multicast": Flow._multicast, "rowcount": Flow._count, "sort": Flow._sort,
    **dict.fromkeys(("oledbdestination", "adonetdestination", "sqlserverdestination"), Flow._load),
}  # fmt: skip
