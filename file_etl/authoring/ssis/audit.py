"""Finds the tasks that only keep a record of loads, or ask it whether a file is new. The ledger does both."""

import re

from lxml import etree

from file_etl.authoring.ssis import tsql
from file_etl.authoring.ssis.package import Element, data_of, kind_of
from file_etl.config import sql_text
from file_etl.config.columns import snake_case

LEDGER = "The ledger records each file, with its rows, times and errors."
_SIGNS = {"log", "logs", "logging", "audit", "tracking"}
# A name with any other word, such as CallLog or usp_LogAndMergeOrders, may be that of real work.
_OTHER_WORDS = (
    "usp sp p tbl tb t etl ssis dw package packages job task process run execution batch file files import load error "
    "errors event events status history table detail details message row rows count insert add write update start "
    "begin end finish"
)
_ASKS_FOR_A_FILE = re.compile(r"(?is)\s*SELECT\s+COUNT\b.*\bWHERE\s+\S*file\S*\s*=\s*[?@]\w*[\s;]*")
_IS_NEW = re.compile(r"\(?\s*@\[?[\w:]+\]?\s*(==\s*0|<\s*1)\s*\)?")
_WRITTEN = re.compile(
    rf"(?i)\b(?:INSERT(?:\s+INTO)?|UPDATE|DELETE(?:\s+FROM)?|MERGE(?:\s+INTO)?|EXEC(?:UTE)?|INTO|TABLE)\s+(?!SET\b|VALUES\b)({tsql.NAME})"
)


class Audit:
    def __init__(self, package: Element, loaded: list[str]) -> None:
        """`loaded` are the tables that the package loads, which are no record whatever they are named."""
        self._package = package
        self._loaded = loaded

    def only_records(self, task: Element) -> bool:
        """Whether a task only writes to tables, or calls procedures, that are named like a log."""
        return self._only_writes_record(task) and not self._users_of_results(task)

    def only_serves_record(self, task: Element) -> bool:
        """Whether a task is a query whose result nothing uses but the tasks that record."""
        return _is_query(task) and not self._users_of_results(task)

    def checks_for_repeat(self, task: Element) -> list[Element]:
        """Returns the paths between tasks that are taken for a new file, if a query only looks it up in the record."""
        users, read = self._users_of_results(task), sql_text.tables_in(_sql_of(task))
        asks_record = bool(read) and all(map(self._is_record, read))
        if not (_is_query(task) and asks_record and _ASKS_FOR_A_FILE.fullmatch(_sql_of(task))):
            return []
        only_steers = all(own.tag == "PrecedenceConstraint" for own in users)
        return [own for own in users if only_steers and _IS_NEW.fullmatch(own.get("Expression", "").strip())]

    def _is_record(self, name: str) -> bool:
        words = set(snake_case(tsql.name_parts(name)[-1]).split("_"))
        is_so_named = bool(words & _SIGNS) and words <= {*_SIGNS, *_OTHER_WORDS.split()}
        return is_so_named and not tsql.names_any(name, self._loaded)

    def _users_of_results(self, task: Element) -> list[Element]:
        """Returns all that uses the variables that a task sets, apart from other tasks that only record."""
        bindings = (own for own in data_of(task) if own.get("ParameterDirection", "Output") != "Input")
        names = [re.escape(own.get("DtsVariableName", "").rpartition("::")[2]) for own in bindings]
        if not names:
            return []
        use = re.compile(rf"(::|@\[?)({'|'.join(names)})\b")
        mentions = (
            own
            for own in self._package.iter(etree.Element)
            if use.search(" ".join([own.text or "", *map(str, own.values())]))
        )
        users = [
            own if own.tag == "PrecedenceConstraint" else next(own.iterancestors("Executable"), own) for own in mentions
        ]
        return [own for own in users if own is not task and not self._only_writes_record(own)]

    def _only_writes_record(self, task: Element) -> bool:
        written, is_dynamic = _WRITTEN.findall(sql := _sql_of(task)), re.search(r"(?i)\bEXEC(UTE)?\s*\(", sql)
        return bool(written) and all(map(self._is_record, written)) and not is_dynamic


def _sql_of(task: Element) -> str:
    """Returns a task's SQL without its comments and texts, or nothing if that SQL is not written in the task."""
    data = data_of(task)
    if kind_of(task) != "executesqltask" or data.get("SqlStmtSourceType", "DirectInput") != "DirectInput":
        return ""
    tokens = sql_text.tokens(data.get("SqlStatementSource", ""))
    return "".join(" " if token.kind in ("comment", "text") else token.text for token in tokens)


def _is_query(task: Element) -> bool:
    sql = _sql_of(task)
    return (
        bool(re.match(r"(?i)\s*SELECT\b", sql))
        and not _WRITTEN.search(sql)
        and data_of(task).find("ResultBinding") is not None
    )
