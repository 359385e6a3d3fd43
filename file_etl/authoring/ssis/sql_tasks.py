"""Converts Execute SQL Tasks to a mode, or to statements before and after the load."""

import re
from dataclasses import dataclass
from decimal import Decimal

from file_etl.authoring.ssis import stand_ins, tsql
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.feeds import Feed
from file_etl.authoring.ssis.order import Order
from file_etl.authoring.ssis.package import Element, data_of
from file_etl.authoring.ssis.report import Report, Unsupported
from file_etl.authoring.ssis.scope import START_TIMES, Scope, is_same, loops_around
from file_etl.authoring.ssis.syntax import Variable
from file_etl.authoring.ssis.values import Stream
from file_etl.config import sql_text

_GAP = r"(?:\s|;|--[^\n]*|/\*.*?\*/|(?m:^GO\b)|SET\s+NOCOUNT\s+ON\b)*+"
_END = r"(?=(?:\s|--[^\n]*|/\*.*?\*/)*+(?:;|$|(?:GO|TRUNCATE|DELETE|DROP|CREATE|INSERT|EXEC|EXECUTE|IF|END)\b))"
_BRACKETS = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
# A test of whether a table is there, with its BEGIN, whose END then follows the statement.
_BY_ID = rf"OBJECT_ID\s*{_BRACKETS}\s*IS(?:\s+NOT)?\s+NULL"
_BY_CATALOG = rf"(?:NOT\s+)?EXISTS\s*(?=\([^()]*\b(?:sys\w*|INFORMATION_SCHEMA)\b){_BRACKETS}"
_IF = rf"(?:IF\s+(?P<guard>{_BY_ID}|{_BY_CATALOG}){_GAP}(?P<begin>BEGIN\b{_GAP})?)?"
_FI = rf"(?(begin){_GAP}END\b)(?!{_GAP}ELSE\b)"
_EMPTY = r"TRUNCATE\s+TABLE|DELETE(?:\s+FROM)?|DROP\s+TABLE(?:\s+IF\s+EXISTS)?"
_EMPTYING = re.compile(rf"(?is){_GAP}{_IF}(?:{_EMPTY})\b\s*(?>(?P<name>{tsql.NAME})){_END}{_FI}")
_CREATING = re.compile(rf"(?is){_GAP}{_IF}CREATE\s+TABLE\b\s*(?P<name>{tsql.NAME})\s*(?P<columns>{_BRACKETS}){_FI}")
_OF_EMPTYING_ONCE = (
    "Empty the table once before the first load, as no file removes the rows that SSIS left in it. A file's rows stay "
    "after it has left the folder, and one that comes again replaces its own."
)
_OURS = "file_etl_parameter_"  # which is an ordinary name while the SQL is translated


@dataclass
class SqlTask:
    task: Element
    sql: Dialect
    scope: Scope
    order: Order
    report: Report
    database: str  # of its connection

    def carry(self, feeds: list[Feed]) -> None:
        """Adds the task's SQL to a feed, as its mode, `before_load` or `after_load`."""
        data = data_of(self.task)
        if data.get("ResultType", "None").removeprefix("ResultSetType_") != "None":
            raise Unsupported("it puts a query's result into variables. Use a lookup, or a subquery.")
        later = [feed for feed in feeds if self._is_before(feed.tasks)]
        earlier = [feed for feed in feeds if all(self.order.is_before(own, self.task) for own in feed.tasks)]
        script = self._without_preparations(tsql.without_database(self._script(), self.database), feeds)
        if re.fullmatch(rf"(?is){_GAP}", script):
            return
        places = [*((feed, "after_load") for feed in earlier), *((feed, "before_load") for feed in later)]
        if len(places) > 1:
            places = [(feed, key) for feed, key in places if tsql.names_any(script, feed.tables)]
        if len(places) != 1:
            raise Unsupported("it does not plainly belong before or after the load of one feed.")
        self._add(script, *places[0])

    def _is_before(self, tasks: list[Element]) -> bool:
        return all(self.order.is_before(self.task, own) for own in tasks)

    def _script(self) -> str:
        data = data_of(self.task)
        text = self.scope.setting(self.task, "SqlStatementSource", data.get("SqlStatementSource"), self.task)
        match data.get("SqlStmtSourceType", "DirectInput"):
            case "Variable":
                text = self.scope.text(text, self.task)
            case "FileConnection":
                raise Unsupported("its SQL is in a file. Name that under before_load or after_load.")
        if not text.strip():
            raise Unsupported("it has no statement.")
        return f"EXEC {text}" if data.get("IsStoredProc") == "True" else text

    def _without_preparations(self, script: str, feeds: list[Feed]) -> str:
        """Converts the leading statements that empty or create a table that is then loaded. Returns the rest."""
        while found := _EMPTYING.match(script) or _CREATING.match(script):
            name, guard = self.sql.table(parts := tsql.name_parts(found["name"])), found["guard"]
            if len(parts) > 2 or (guard and not tsql.names_any(guard, parts[-1:])):  # it may leave our table alone
                break
            later = [feed for feed in feeds if self._is_before(feed.tasks_using(name))]
            filling = [(feed, table) for feed in later if (table := feed.table_named(name))]
            if not filling:
                break
            script = script[found.end() :]
            for feed, table in filling:
                if found.re is _CREATING:
                    self._creation(found["columns"], feed, table)
                else:
                    self._emptying(feed, table, is_shared=len(filling) > 1)
        return script

    def _emptying(self, feed: Feed, table: str, is_shared: bool) -> None:
        """A table that `is_shared` with another feed cannot be emptied for each file."""
        if any(tsql.names_any(own, [table]) for own in feed.statements.get("before_load", ())):
            raise Unsupported(f"earlier SQL uses {table} before this empties it, and mode: replace empties it first.")
        if self._runs_for_each_file(feed) and not is_shared:
            feed.emptied_for_each_file.add(table)
            self.report.differs(self.task, "as mode: replace. A file with no rows fails, unless min_rows is 0.")
        else:
            feed.emptied_once.add(table)
            self.report.differs(self.task, f"as resent: replace. {_OF_EMPTYING_ONCE}")

    def _creation(self, statement: str, feed: Feed, table: str) -> None:
        """Reports a CREATE TABLE as needless. Raises Unsupported if it defines more than the loaded columns."""
        loaded = next(own for flow in feed.flows for _, own in flow.tables if own.name == table)
        count = re.sub(r"\(\s*\d+\s*,", "", statement).count(",") + 1
        if count > len(loaded.columns) or re.search(
            r"(?i)\b(identity|default|primary|unique|check|references)\b", statement
        ):
            raise Unsupported(
                f"it makes {table} with more than the columns that are loaded. Make the table once, by hand."
            )
        self.report.needless(self.task, "a table that is not there is made, with the columns that are loaded.")

    def _runs_for_each_file(self, feed: Feed) -> bool:
        return feed.files.loop is None or feed.files.loop in loops_around(self.task)

    def _add(self, script: str, feed: Feed, key: str) -> None:
        for found in _EMPTYING.finditer(script):
            if feed.table_named(self.sql.table(tsql.name_parts(found["name"]))):
                raise Unsupported("it empties the table that is loaded, amid other work. Use mode: replace.")
        for name in (name for flow in feed.flows for name in flow.unfilled):
            if tsql.names_any(" ".join(sql_text.tables_in(script)), [name]):
                raise Unsupported(f"it reads {name}, which gets no rows. Bad rows are in file_etl_rejects.")
        statements = tsql.statements_for(self.sql, self._with_parameters(script, feed))
        feed.statements.setdefault(key, []).extend(re.sub(_OURS, ":", own) for own in statements)
        self.report.carried(
            self.task, f"as {key}. A back-out does not undo it, or run it again. For that, add after_backout."
        )
        has_paths = any("path" in table.get("stamp", {}).values() for table in feed.tables.values())
        if has_paths and f"{_OURS}file_name" in "".join(statements) and tsql.names_any(script, feed.tables):
            raise Unsupported("the rows have the file's path, and :file_name is its name. Use _file_id = :file_id.")
        if not self._runs_for_each_file(feed):
            raise Unsupported(f"it ran once for all files, and as {key} it runs for each. See that it doubles nothing.")
        if self.order.runs_even_after_failure(self.task):
            raise Unsupported(f"it also ran after a failure, and as {key} it does not.")

    def _with_parameters(self, script: str, feed: Feed) -> str:
        """Returns the script with its parameters and the file's name filled in.

        OLE DB numbers its question marks from 0 and ODBC from 1, while ADO.NET has names.
        """
        bindings = data_of(self.task).findall("ParameterBinding")
        if any(own.get("ParameterDirection", "Input") != "Input" for own in bindings):
            raise Unsupported("it puts a procedure's result into a variable.")
        values = {own.get("ParameterName", ""): self._bound(own.get("DtsVariableName", ""), feed) for own in bindings}
        numbered = [values[name] for name in sorted(values, key=lambda name: (len(name), name))]
        pieces: list[str] = []
        for token in sql_text.tokens(script):
            if token.text == "?" and numbered:
                pieces.append(numbered.pop(0))
            elif pieces[-1:] == ["@"] and (value := values.get(f"@{token.text}")):
                pieces[-1] = value
            elif token.kind == "text" and stand_ins.are_in(token.text):
                is_national = pieces[-1:] == ["N"]
                pieces[len(pieces) - is_national :] = [self._literal(token.text[1:-1].replace("''", "'"), feed)]
            else:
                pieces.append(token.text)
        if stand_ins.are_in(script := "".join(pieces)):
            raise Unsupported("its SQL is built from the date, or a piece of the file's name.")
        return script

    def _bound(self, variable: str, feed: Feed) -> str:
        """Returns the SQL for a variable that is bound to a parameter."""
        tables = [table for flow in feed.flows for _, table in flow.tables]
        for flow in feed.flows:
            for name, stream in flow.counts.items():
                if is_same(variable, name) and len(tables) == 1 and _has_same_rows(stream, tables[0].stream):
                    return f"{_OURS}rows"
        if variable in (f"System::{name}" for name in START_TIMES):
            return "CURRENT_TIMESTAMP"
        value = self.scope.value(Variable(variable), self.task)
        if isinstance(value, str):
            return self._literal(value, feed)
        if not isinstance(value, int | Decimal):
            raise Unsupported(f"{variable} is a date, which cannot be carried over.")
        return str(int(value) if isinstance(value, bool) else value)

    def _literal(self, text: str, feed: Feed) -> str:
        """Returns a text as T-SQL, with the `file_name` parameter in place of the file's path or name."""
        if text in (feed.files.path, feed.files.name):
            return f"{_OURS}file_name"
        pieces = (
            text.replace(feed.files.path, feed.files.name).split(feed.files.name) if stand_ins.are_in(text) else [text]
        )
        return f" + {_OURS}file_name + ".join("N'" + piece.replace("'", "''") + "'" for piece in pieces)


def _has_same_rows(counted: Stream, loaded: Stream) -> bool:
    is_sifted = loaded.sets_aside and (counted.checked, counted.faults) != (loaded.checked, loaded.faults)
    return counted.where == loaded.where and not is_sifted
