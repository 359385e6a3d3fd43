"""Converts a package's control flow: each task becomes part of a feed, or the report says why it does not."""

import copy
import functools

from lxml import etree

from file_etl.authoring.ssis import exports, sources, tsql
from file_etl.authoring.ssis.audit import LEDGER, Audit
from file_etl.authoring.ssis.bad_rows import Paths
from file_etl.authoring.ssis.connections import Server
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.exports import Export, ExportFlow
from file_etl.authoring.ssis.feeds import Feed
from file_etl.authoring.ssis.file_tasks import FileTask
from file_etl.authoring.ssis.flow import Flow
from file_etl.authoring.ssis.mail import mail_url
from file_etl.authoring.ssis.order import Order, is_disabled
from file_etl.authoring.ssis.package import Element, data_of, is_true, kind_of, number
from file_etl.authoring.ssis.report import Report, Unsupported
from file_etl.authoring.ssis.scope import Project, Scope
from file_etl.authoring.ssis.sql_tasks import SqlTask
from file_etl.authoring.ssis.tables import TableKeys
from file_etl.authoring.ssis.values import Stream

_SOURCES = {"flatfilesource": sources.flat_file, "excelsource": sources.excel}
_CONTAINERS = ("sequence", "foreachloop", "forloop")
_FORMAT_OF_2012 = 6
_ADVICE = {
    "scripttask": "a script must be written anew, if a feed's keys do not do its work.",
    "executepackagetask": "it runs another package. Import that, and put feeds in order with needs.",
    "executeprocess": "it runs a program. A feed unpacks zips, decrypts, and reads from SFTP by itself.",
}


class Control:
    """Converts one package's tasks to feeds."""

    def __init__(self, package: Element, project: Project, sql: Dialect, folder: str | None, report: Report) -> None:
        self.package = package
        self.sql = sql
        self.folder = folder
        self.report = report
        self.scope = Scope(package, project)
        self.order = Order(package)
        self.feeds: list[Feed] = []
        self.exports: list[Export] = []
        self.servers: list[tuple[Element, Server]] = []  # the first is the one that is loaded

    def carry(self) -> None:
        """Converts every enabled task, filling `feeds` and the report."""
        self._refuse_unreadable()
        tasks = list(self.package.iterdescendants("Executable"))
        for task in filter(is_disabled, tasks):
            self.report.needless(task, "it is disabled.")
        in_turn = sorted((task for task in tasks if not is_disabled(task)), key=functools.partial(self._turn, tasks))
        for task in in_turn:
            with self.report.attempt(task):
                self._task_or_its_record(task)
        self.order.leave_conditions(self.report)
        self._check_modes()
        self._check_servers()
        self._check_the_rest(tasks)

    def _refuse_unreadable(self) -> None:
        if self.package.tag == "EncryptedData":
            raise Unsupported("it is encrypted. Save it with the protection level DontSaveSensitive.")
        if self.package.tag != "Executable":
            raise Unsupported("it is not an SSIS package.")
        versions = [own.text for own in self.package.iterfind("Property") if own.get("Name") == "PackageFormatVersion"]
        if any(number(own) < _FORMAT_OF_2012 for own in versions):
            raise Unsupported("it is of a release before SSIS 2012. Upgrade it with the SSIS Package Upgrade Wizard.")

    def _turn(self, tasks: list[Element], task: Element) -> tuple[int, int]:
        """Returns a sort key: data flows come first, and mail tasks and containers last.

        Data flows make the feeds that other tasks add to. Mail tasks and containers apply to all of those feeds.
        """
        kind = kind_of(task)
        stage = 0 if kind == "pipeline" else 2 if kind in (*_CONTAINERS, "sendmailtask") else 1
        return stage, sum(self.order.is_before(other, task) for other in tasks)

    def _task_or_its_record(self, task: Element) -> None:
        """Converts a task. One that cannot be converted is left out, if the ledger does its work."""
        statements = {feed: copy.deepcopy(feed.statements) for feed in self.feeds}
        try:
            self._task(task)
        except Unsupported:
            audit = Audit(self.package, [table for feed in self.feeds for table in feed.tables])
            if paths := audit.checks_for_repeat(task):
                self._replace_check(task, paths)
            elif audit.only_records(task):
                self.report.differs(task, f"it is left out, so its log gets no rows. {LEDGER}")
            elif audit.only_serves_record(task):
                self.report.needless(task, f"only a log takes its result. {LEDGER}")
            else:
                raise
            self.scope.heeded.update(task.iterfind("PropertyExpression"))
            self.servers = [own for own in self.servers if own[0] is not task]  # a log may be in another database
            for feed, own in statements.items():
                feed.statements = own

    def _replace_check(self, task: Element, paths: list[Element]) -> None:
        """Has the ledger keep a file out that was loaded before, in place of a query and the paths that it steers."""
        for feed in (feed for feed in self.feeds if self.order.is_before(task, feed.tasks[0])):
            feed.takes_a_name_once = True
            self.order.settle(paths, on_the_way_to=feed.tasks[0])
        self.report.differs(task, "the ledger skips a file that comes again. Other rows under its name fail that file.")

    def _task(self, task: Element) -> None:
        kind, handler = kind_of(task), next(task.iterancestors("EventHandler"), None)
        if kind == "sendmailtask":
            self._mail(task)
        elif kind in _CONTAINERS:
            self._container(task)
        elif kind == "filesystemtask" and (handler is None or self.order.is_for_failure(task)):
            FileTask(task, self.scope, self.order, self.report, self.folder).carry(self.feeds)
        elif handler is not None or self.order.is_for_failure(task):
            raise Unsupported(
                "it runs on an event or a failure. The ledger records each, and notify tells of failures."
            )
        elif kind == "pipeline":
            self._data_flow(task)
        elif kind == "executesqltask":
            self._sql(task)
        elif _watches_files(task):
            self.report.needless(task, "`file-etl up` watches the folder, and waits until a file is whole.")
        else:
            raise Unsupported(_ADVICE.get(kind, "this kind of task is not carried over."))

    def _sql(self, task: Element) -> None:
        database = ""
        with self.report.attempt(task):
            self.servers.append((task, server := Server.named(data_of(task).get("Connection"), self.scope, task)))
            database = server.database
        loading = [own for own in self.feeds if own.flows]
        SqlTask(task, self.sql, self.scope, self.order, self.report, database).carry(loading)

    def _container(self, task: Element) -> None:
        if kind_of(task) == "sequence":
            self.report.needless(task, "it only groups tasks.")
        elif any(feed.files.loop is task for feed in self.feeds):
            self.scope.enumerated(task, "FileNameRetrieval", "FileNameRetrievalType")
            self.report.carried(task, "as the pattern in files.")
        elif kind_of(task) == "forloop" and any(map(_watches_files, task.iter("Executable"))):
            self.report.needless(task, "`file-etl up` goes on watching.")
        else:
            raise Unsupported("it does not loop over the files of a feed.")

    def _mail(self, task: Element) -> None:
        url = mail_url(task, self.scope)
        told: list[Feed | Export] = [*self.feeds, *self.exports]
        for own in told:
            own.notify = list(dict.fromkeys([*own.notify, url]))
        if self.order.is_for_failure(task):
            self.report.carried(task, "as notify, which names the file and the cause.")
        elif data_of(task).get("FileAttachments"):
            raise Unsupported("it mails a file, and notify tells only of trouble.")
        else:
            why = "the ledger and the UI show each load. Its recipients are under notify, and hear only of trouble."
            self.report.needless(task, why)

    def _data_flow(self, task: Element) -> None:
        paths = Paths(data_of(task))
        starts = [own for own in paths.components if kind_of(own) in _SOURCES]
        queries = [own for own in paths.components if kind_of(own) in exports.SOURCES]
        if not starts and not (queries and any(kind_of(own) == "flatfiledestination" for own in paths.components)):
            raise Unsupported("it reads no flat file or workbook, and exports none. Its work may fit after_load.")
        for query in queries:
            with self.report.attempt(query):
                self.exports += ExportFlow(self.sql, self.scope, self.report, task, paths, self.folder).exports_from(
                    query
                )
                self.servers.append((query, Server.of(query, self.scope, task)))
        for start in starts:
            with self.report.attempt(start):
                source = _SOURCES[kind_of(start)](start, self.scope, self.report)
                flow = Flow(self.sql, self.scope, self.report, task, paths, source)
                flow.follow_from(start, Stream(source.values))
                self._add_flow(flow, is_one_of_several=len(starts) > 1)
        self.report.carried(task, "as a feed." if starts else "as an export.")
        for component in paths.components:
            if component not in self.report:
                self.report.leave(component, "no rows come to it from a source that is carried over.")

    def _add_flow(self, flow: Flow, is_one_of_several: bool) -> None:
        """Adds a flow's tables to the feed for its files. Flows that read the same files share one feed."""
        if not flow.tables:
            raise Unsupported("its rows reach no table.")
        if not (feed := next((own for own in self.feeds if own.files == flow.source.files), None)):
            self.feeds.append(feed := Feed(flow.source.files, []))
        feed.tasks.append(flow.task)
        feed.flows.append(flow)
        self.servers += flow.servers
        for component, query in flow.references:
            filled_first = flow.tables if is_one_of_several else flow.tables[:-1]
            if tsql.names_any(query, [table.name for _, table in filled_first]):
                self.report.leave(
                    component, "it looks up a table that the same flow fills, and would find its own rows."
                )
        for component, table in flow.tables:
            with self.report.attempt(component):
                if feed.table_named(table.name):
                    raise Unsupported(f"it is the second destination for {table.name}. Join their conditions in one.")
                feed.tables[table.name] = TableKeys(table, self.sql).keys()

    def _check_modes(self) -> None:
        """Reports each feed in which only some of the tables are emptied before the load."""
        for feed in self.feeds:
            emptied = feed.emptied_for_each_file or feed.emptied_once
            if emptied and emptied != set(feed.tables):
                self.report.leave(feed.tasks[0], "only some of its tables are emptied first, and a feed has one mode.")
            if len(feed.modes) > 1 or (emptied and feed.modes != {None}):
                self.report.leave(feed.tasks[0], "its tables are loaded in different ways, and a feed has one mode.")

    def _check_servers(self) -> None:
        """Reports each task or component that uses another database than the one that is loaded."""
        for user, server in self.servers:
            if not server.is_same(loaded := self.servers[0][1]):
                why = f"it uses {server.name}, another database than {loaded.name}. A config has only one."
                self.report.leave(user, why)

    def _check_the_rest(self, tasks: list[Element]) -> None:
        """Reports unused property expressions and configurations, which could change what the package does.

        Also reports log providers as needless.
        """
        connections = [*self.package.iterfind("ConnectionManagers/*"), *self.scope.project.connections]
        used = [
            own
            for own in connections
            if own in self.scope.used and own.get("CreationName") in ("FLATFILE", "FILE", "EXCEL")
        ]
        for owner in self.package, *used, *(task for task in tasks if not self.report.is_left(task)):
            for own in *owner.iterfind("PropertyExpression"), *owner.iterfind("ForEachEnumerator/PropertyExpression"):
                matters = own.get("Name") == "Disable" or not self.report.is_needless(owner)
                if matters and own not in self.scope.heeded:
                    self.report.leave(owner, f"an expression sets its {own.get('Name')}.")
        if is_true(self.package.get("EnableConfig", "True")):
            for own in self.package.iterfind("Configurations/Configuration"):
                self.report.leave(own, "this configuration sets values from outside. The package's own were used.")
        for own in self.package.iterfind("LogProviders/LogProvider"):
            self.report.needless(own, "the ledger and Dagster log each load.")


def _watches_files(task: Element) -> bool:
    text = etree.tostring(task, encoding="unicode").lower() if kind_of(task) == "wmieventwatchertask" else ""
    return bool(text) and ("cim_" in text or "select" not in text)
