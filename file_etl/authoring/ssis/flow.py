"""Follows a data flow from one source to its destinations."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from file_etl.authoring.ssis import conversions, dimensions, stand_ins, tsql, unions
from file_etl.authoring.ssis.bad_rows import DESTINATIONS, Paths
from file_etl.authoring.ssis.connections import Server
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.expressions import Translator, expression_of
from file_etl.authoring.ssis.lookups import look_up
from file_etl.authoring.ssis.package import (
    IGNORE,
    REDIRECT,
    Element,
    ancestry,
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

_FAST_LOADS = (3, 4)  # the values of AccessMode
_OF_REDIRECTS = " Any bad row is set aside, even one for which SSIS would fail the load."
_OF_CONVERSIONS = (
    "as types and sql. An empty text becomes NULL. Too many decimal places make a bad row if they are read, and are "
    "rounded if they are computed, with halves away from zero. An integer may have 64 bits, whatever its type was."
)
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
    unfilled: list[str] = field(default_factory=list)  # the package's tables of bad rows
    counts: dict[str, Stream] = field(default_factory=dict)  # by the variable that a Row Count sets
    _seen: set[Element] = field(default_factory=set)
    _accounted_for: set[Element] = field(default_factory=set)  # outputs whose rows a mode takes care of
    _arrivals: dict[Element, dict[Element, Stream]] = field(default_factory=dict)  # at each input of a union

    def follow_from(self, source: Element, stream: Stream) -> None:
        """Converts a source and all that is below it. A union waits until all that is above it has been converted."""
        self._follow(source, stream)
        while waiting := [own for own in self._arrivals if own not in self._seen]:
            lower = {one for own in waiting for output in outputs_of(own) for one in self.paths.below(output)}
            union = next((own for own in waiting if own not in lower), waiting[0])
            self._follow(union, next(iter(self._arrivals[union].values())))

    def uses(self, table: str) -> bool:
        """Returns whether the flow fills a table, or looks it up."""
        is_filled = any(tsql.is_same_table(own.name, table) for _, own in self.tables)
        return is_filled or any(tsql.names_any(query, [table]) for _, query in self.references)

    def _follow(self, component: Element, stream: Stream) -> None:
        if component in self._seen:
            return
        self._seen.add(component)
        if any(REDIRECT in _dispositions(own) for own in component.iter()):
            stream = replace(stream, sets_aside=True)
        outputs = self._passing(component, stream)
        with self.report.attempt(component):
            outputs = _COMPONENTS.get(kind_of(component), Flow._other)(self, component, stream)
        for output in component.iterfind("outputs/output"):
            following, entry = self.paths.after(output), self.paths.input_after(output)
            if output not in outputs:
                self._bad_rows(output)
            elif following is not None and entry is not None and kind_of(following) in unions.KINDS:
                self._arrivals.setdefault(following, {})[entry] = outputs[output]
            elif following is not None:
                self._follow(following, outputs[output])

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
        if output in self._accounted_for:
            return
        if not self.paths.only_quarantines(output):
            if (following := self.paths.after(output)) is not None:
                self.report.leave(following, f"it takes the rows of {name_of(output)}, but here {_REJECTS}")
            return
        for component in self.paths.below(output):
            if kind_of(component) in DESTINATIONS:
                self.unfilled.append(tsql.name_parts(property_of(component, "OpenRowset") or name_of(component))[-1])
                self.report.differs(component, f"it gets no rows: {_REJECTS}")
            else:
                self.report.needless(component, _REJECTS)

    def _translator(self, component: Element, stream: Stream) -> Translator:
        """A component converts text by its own locale, or else its task's or package's, and not by the file's."""
        given = [component.get("localeId"), *(own.get("LocaleID") for own in ancestry(self.task))]
        locale = None
        with contextlib.suppress(Unsupported, StopIteration):
            locale = locale_of(next(lcid for lcid in map(number, given) if lcid > 0))
        return Translator(self.sql, self.scope, self.task, self.source.files, stream, locale)

    # Components that give columns

    def _read(self, component: Element, stream: Stream) -> Outputs:
        cut = [own for own in output_columns(component) if own.get("truncationRowDisposition") == IGNORE]
        for column in cut:
            if isinstance(value := stream.value(column.get("lineageId")), Read) and value.type.kind == "text":
                value.field.type = value.type = TEXT
        self._report_ignored_failures(component, output_columns(component))
        self.report.differs(component, f"as files, read and columns. {self.source.differences}")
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
        if translator.reads_clock:
            self.report.differs(component, "as sql and stamps. Its time is that of the load, in UTC.")
        if any(values[lineage_of(own)].type.kind not in ("text", "boolean") for own in nodes):
            self.report.differs(component, _OF_CONVERSIONS)
        sifting = [values[lineage_of(own)] for own in nodes if REDIRECT in _dispositions(own)]
        checked = (*stream.checked, *(own for own in sifting if not isinstance(own, Unknown)))
        faults = (*stream.faults, *translator.faults)
        return self._passing(component, replace(stream, values=values, faults=faults, checked=checked))

    def _look_up(self, component: Element, stream: Stream) -> Outputs:
        server = Server.of(component, self.scope, self.task)
        outputs = look_up(component, stream, self.sql, self.scope, self.paths, server.database)
        self.servers.append((component, server))
        self.references.append((component, self.scope.of_component(component, "SqlCommand")))
        why = "Several answers fail the file, and the reference's collation says whether case counts."
        self.report.differs(component, f"as a lookup. {why}")
        return outputs

    # Components that pass rows on

    def _split(self, component: Element, stream: Stream) -> Outputs:
        self.report.carried(component, "as where and reject_when.")
        return split(component, self._translator(component, stream), self.paths)

    def _multicast(self, component: Element, stream: Stream) -> Outputs:
        self.report.carried(component, "as a table for each destination.")
        return {own: replace(stream, copy=(*stream.copy, own)) for own in outputs_of(component)}

    def _unite(self, component: Element, stream: Stream) -> Outputs:
        stream = unions.united(component, self._arrivals[component], self.sql)
        self.report.carried(component, "as one where for the branches of a file, and as a feed for each file.")
        return self._passing(component, stream)

    def _compare_with_dimension(self, component: Element, stream: Stream) -> Outputs:
        """Follows only the new rows. The mode does what the wizard's other outputs do."""
        dimension = dimensions.dimension_of(component, stream, self.sql)
        if (new := next((own for own in outputs_of(component) if name_of(own) == "New Output"), None)) is None:
            raise Unsupported("it has no output for new rows.")
        others = [own for own in outputs_of(component) if own is not new]
        for own in {one for output in others for one in self.paths.below(output)} - set(self.paths.below(new)):
            if dimensions.is_wizards_own(own, dimension, self.sql):
                self.report.carried(own, "by the mode.")
            else:
                self.report.leave(
                    own, "it takes the rows that a dimension has already, which the mode keeps to itself."
                )
        self._accounted_for.update(others)
        mode = "history, with track" if dimension.tracked else "merge"
        self.report.differs(component, f"as mode: {mode}. {dimensions.DIFFERENCES}")
        return {new: replace(stream, dimension=dimension)}

    def _count(self, component: Element, stream: Stream) -> Outputs:
        if not stream.dimension:  # or else it counts only the new rows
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
        dimension = stream.dimension
        of_the_mode = [dimension.current, *dimension.period] if dimension else []
        external = {own.get("refId"): own for own in component.iterfind("inputs/input/externalMetadataColumns/*")}
        for column in input_columns(component):
            target = external.get(column.get("externalMetadataColumnId"), column)
            name, value = self.sql.spelled(name_of(target)), stream.value(column.get("lineageId"))
            if name in of_the_mode:
                continue
            if dimension and (why := dimensions.why_only_for_new_rows(dimension, table.name, stream, name, value)):
                self.report.leave(component, why)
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
        self.servers.insert(0, (component, Server.of(component, self.scope, self.task)))
        if differences := _differences_of_fast_load(component) + _OF_REDIRECTS * table.stream.sets_aside:
            self.report.differs(component, f"as the table {table.name}.{differences}")
        else:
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


def _differences_of_fast_load(destination: Element) -> str:
    if number(property_of(destination, "AccessMode")) not in _FAST_LOADS:
        return ""
    options = property_of(destination, "FastLoadOptions").upper()
    is_alike = {
        "fires triggers": "FIRE_TRIGGERS" in options,
        "checks constraints": "CHECK_CONSTRAINTS" in options,
        "gives an identity column the file's values": is_true(property_of(destination, "FastLoadKeepIdentity")),
        "keeps NULL in a column that has a default": is_true(property_of(destination, "FastLoadKeepNulls")),
    }
    unlike = [what for what, is_so in is_alike.items() if not is_so]
    return f" Unlike its fast load, a load here {', '.join(unlike)}." if unlike else ""


def _dispositions(element: Element) -> tuple[str | None, ...]:
    return element.get("errorRowDisposition"), element.get("truncationRowDisposition")


_COMPONENTS: dict[str, Callable[[Flow, Element, Stream], Outputs]] = {
    "flatfilesource": Flow._read, "excelsource": Flow._read, "dataconvert": Flow._convert,
    "derivedcolumn": Flow._derive, "lookup": Flow._look_up, "conditionalsplit": Flow._split,
    "multicast": Flow._multicast, "rowcount": Flow._count, "sort": Flow._sort,
    "scd": Flow._compare_with_dimension, **dict.fromkeys(unions.KINDS, Flow._unite),
    **dict.fromkeys(DESTINATIONS, Flow._load),
}  # fmt: skip
