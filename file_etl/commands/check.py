"""Finds what a load would trip over: in the config, its SQL, the folders, the tables and the rights."""

import contextlib
import io
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import sqlalchemy as sa

from file_etl.commands import ddl
from file_etl.config import sql_text
from file_etl.config.columns import TEXT
from file_etl.config.export_keys import Export
from file_etl.config.keys import Config, Feed
from file_etl.config.locations import is_url, parent
from file_etl.config.variables import expanded
from file_etl.db import connect, unopened
from file_etl.db.connection import Database
from file_etl.db.statements import Change
from file_etl.engine.context import FeedContext, open_feed, open_read_only
from file_etl.engine.guards import former_feeds, known_database, settings
from file_etl.engine.loading.transforms import Transforms
from file_etl.engine.statements import FeedStatements, read_statements
from file_etl.errors import ConfigError, FileEtlError, Outage, Refused, counted, explained
from file_etl.exporting import query
from file_etl.files import watch
from file_etl.ledger import schema
from file_etl.ledger.migrations import has_table, ledger_changes, stored_id
from file_etl.monitoring import checks, notice_sender
from file_etl.retention.rules import read_rules, rules_changes
from file_etl.storage.stores import Stores
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.flags import about_unnamed_flag
from file_etl.warehouse.sql.screening import FileColumns, Screen
from file_etl.warehouse.warehouse import Warehouse
from file_etl.writing.pgp import encrypting

_SAMPLE_VALUES = {"file_id": 0, "file_name": "", "file_date": date(2000, 1, 1), "rows": 0, "feed": ""}


@dataclass
class CheckReport:
    """The problems and notes for one feed, or for what all feeds share."""

    problems: list[FileEtlError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_cut_short: bool = False  # as the database could not be used

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        """Records an error in the block as a problem, or as a note if it is `ddl.Unknown`."""
        try:
            yield
        except ddl.Unknown as unknown:
            self.notes.append(f"{unknown} So it was not checked.")
        except FileEtlError as error:
            if str(error) not in map(str, self.problems):
                self.problems.append(error)


def check(config: Config, offline: bool) -> tuple[CheckReport, dict[str, CheckReport]]:
    """Returns a report on what all feeds share, and one on each feed and export. `offline` checks only files."""
    shared, reports = CheckReport(), {checks.name_of(subject): CheckReport() for subject in config.feeds_and_exports}
    for export in config.exports.values():
        report = reports[checks.name_of(export)]
        with report.catching():
            if _check_keys(export, report):
                query.sql_of(config, export, unopened(config))
    for feed in config.feeds.values():
        _check_own_files(config, feed, reports[feed.name])
    if offline:
        return shared, reports
    for report in reports.values():
        report.is_cut_short = True
    with shared.catching(), open_read_only(config, any_database=True) as warehouse:
        _check_shared(config, warehouse.database, shared)
        needs = ddl.SchemaChanges(warehouse)
        for feed in ddl.in_order(config, list(config.feeds)):
            if not feed.mistake:
                with reports[feed.name].catching(), open_feed(FeedContext, config, feed, warehouse) as context:
                    _check_feed(context, needs, reports[feed.name])
            reports[feed.name].is_cut_short = False
        for export in config.exports.values():
            report = reports[checks.name_of(export)]
            if not export.mistake:
                with report.catching():
                    _check_export(config, export, warehouse, report)
            report.is_cut_short = False
    return shared, reports


# Offline


def _check_own_files(config: Config, feed: Feed, report: CheckReport) -> None:
    if not _check_keys(feed, report):
        return
    for spec in feed.tables.values():
        with report.catching():
            Transforms(config).of(spec)
    if feed.statements:
        with report.catching():
            read_statements(config, feed, unopened(config))


def _check_keys(subject: Feed | Export, report: CheckReport) -> bool:
    """Checks what feeds and exports have in common, and returns whether the config has no mistake."""
    if not subject.enabled:
        report.notes.append("It is paused.")
    if subject.mistake:
        report.problems.append(ConfigError(subject.mistake))
    elif wrong := notice_sender.unusable(subject.notify):
        report.problems.append(ConfigError(f"{subject.name}: URL {wrong[0]} of notify is none that Apprise knows."))
    return not subject.mistake


# The database


def _check_shared(config: Config, database: Database, report: CheckReport) -> None:
    """Checks the database's identity, the ledger, the sweep's table and the right to make temporary tables."""
    with report.catching():
        known_database.refuse_other(config, stored_id(database))
    with report.catching():
        if database.ledger_schema:
            database.catalog.refuse_missing_schema(database.ledger_schema, "ledger_schema")
        _check_changes(database, "the ledger", ledger_changes(database), report)
    with report.catching():
        _check_rights(database, [table for table in schema.metadata.sorted_tables if has_table(database, table)])
    with report.catching(), _as_problem(database, "The sweep's table cannot be read"):
        read_rules(database, config.sweep.table)
        _check_changes(database, "the sweep's table", rules_changes(database, config.sweep.table), report)
    with report.catching(), _as_problem(database, "Temporary tables cannot be made"), database.transaction():
        database.loader.temporary("checked", [sa.Column("n", sa.BigInteger)])


def _check_feed(context: FeedContext, needs: ddl.SchemaChanges, report: CheckReport) -> None:
    scan = _check_folders(context, report)
    with _as_problem(context.database, context.feed.name):
        if why := settings.unsettled(context):
            raise ddl.Unknown(why)
        for table in context.tables():
            _check_rights(context.database, [own for own in _tables_of(table) if own is not None])
        settings.check_settings(context)
        former_feeds.refuse_same_sources(context, scan.ready)
        for table in context.tables():
            with report.catching():
                _check_table(context, table, needs, report)
        _check_statements(context, needs, report)


def _tables_of(table: FeedTable) -> list[sa.Table | None]:
    return [table.target.table, table.target.undo] if table.target.exists else []


def _check_table(context: FeedContext, table: FeedTable, needs: ddl.SchemaChanges, report: CheckReport) -> None:
    of_file = ddl.columns_of_next_file(context, table)
    columns = of_file or ddl.expected_columns(context, table)
    is_unknown = not (of_file or table.target.exists or table.spec.read_columns)
    ddl.refuse_unmade_references(context, table)
    if table.spec.has_sql:
        _check_sql(table, _with_any_name(table, columns) if is_unknown else columns)
    report.notes += about_unnamed_flag(
        table, [*(of_file.read if of_file else table.writers()), *table.spelled(list(table.spec.columns))]
    )
    for name in table.spec.inferred_tables:
        if (reference := context.warehouse.reference(context.warehouse.name(name))) is not None:
            _check_rights(context.database, [reference])
    if is_unknown:
        _check_may_create(table, report)
    else:
        needs.add(context, table, columns)
        _check_changes(context.database, str(table.name), needs.of_table(table.name), report)


def _check_may_create(table: FeedTable, report: CheckReport) -> None:
    if not table.database.catalog.has_privilege(
        "CREATE", sa.Table(table.name.name, sa.MetaData(), schema=table.name.schema or None)
    ):
        raise Refused(
            f"{table.feed}: {table.name} does not exist, and this login may not make it. "
            "Declare its columns, and have an owner run what `file-etl ddl` prints."
        )
    report.notes.append(f"The first file makes {table.name}.")


def _with_any_name(table: FeedTable, columns: FileColumns) -> FileColumns:
    """Returns the columns, plus a text column for each other name in the table's SQL.

    It is for a table whose files' columns are unknown, so that any name may be a column.
    """
    spec = table.spec
    texts = [expanded(sql) for sql in (*spec.conditions, *(c.sql for c in spec.columns.values())) if sql]
    names = {t.text.strip('"`').lower() for text in texts for t in sql_text.tokens(text) if t.kind == "name"}
    more = sorted(name for name in names - {*map(str.lower, [*columns.read, *spec.columns])} if not name[0].isdigit())
    read = columns.read | dict.fromkeys(more, TEXT)
    return replace(columns, read=read, unstored=[*columns.unstored, *more], assumed=more)


def _check_sql(table: FeedTable, columns: FileColumns) -> None:
    """Runs the table's SQL on zero rows, to find errors in it."""
    with table.database.transaction(), Screen(table, columns).judging([], True, None):
        pass


def _check_statements(context: FeedContext, needs: ddl.SchemaChanges, report: CheckReport) -> None:
    """Checks the feed's statements, and stops at the first of each key that cannot be checked.

    That statement may create something that the later ones use.
    """
    if not context.feed.statements:
        return
    tables = [context.table(spec) for feed in context.config.feeds.values() for spec in feed.tables.values()]
    to_come = [name for table in tables for name in needs.names_to_come(table)]
    for key, statements in FeedStatements(context).statements.items():
        for at, statement in enumerate(statements):
            is_early = sql_text.mentioned("".join(token.text for token in statement.tokens), to_come)
            with context.database.transaction():
                if is_early or not statement.check(_SAMPLE_VALUES):
                    report.notes.append(f"Not checked: {counted(len(statements) - at, 'statement')} of {key}.")
                    break


def _check_changes(database: Database, what: str, changes: Sequence[Change], report: CheckReport) -> None:
    """Notes the pending schema changes. Raises Refused if the login may not make them."""
    made = {database.dialect.name_of(change.table) for change in changes if change.right == "CREATE"}
    asked = [
        c
        for c in changes
        if c.right == "CREATE" or (c.right == "ALTER" and database.dialect.name_of(c.table) not in made)
    ]
    if not all(database.catalog.has_privilege(change.right, change.table) for change in asked):
        raise Refused(f"This login may not make {what} ready. {database.dialect.request_to_owner(changes)}")
    if changes:
        report.notes.append(f"Still to be made or altered: {what}, by {counted(len(changes), 'statement')}.")


def _check_rights(database: Database, tables: Sequence[sa.Table]) -> None:
    if grants := [
        database.dialect.as_script(grant) for table in tables for grant in database.catalog.lacking_grants(table)
    ]:
        raise Refused("\n".join(["This login lacks rights. It needs:", *grants]))


@contextlib.contextmanager
def _as_problem(database: Database, place: str) -> Iterator[None]:
    """Turns a database error into Refused and rolls back, so that the other checks can go on."""
    try:
        yield
    except database.errors as error:
        database.connection.rollback()
        raise Refused(f"{place}: {database.failure(error)}") from None


def _check_export(config: Config, export: Export, warehouse: Warehouse, report: CheckReport) -> None:
    with contextlib.closing(Stores(config, [export])) as stores:
        report.problems += map(Outage, _unwritable(config, stores, export.name, export.output_folders))
    if export.encrypt_to:
        with report.catching(), encrypting(io.BytesIO(), export.encrypt_to, f"{config.path} check {os.getpid()}"):
            pass
    with connect(config, read_only=True) as database:
        sql = query.sql_of(config, export, database)
        tables = [spec.table for feed in config.feeds.values() for spec in feed.tables.values()]
        for table in (warehouse.name(table) for table in tables):
            if sql_text.mentioned(sql, [table.name]) and not warehouse.target(table).exists:
                raise ddl.Unknown(f"Its query reads {table}, which the first file makes.")
        with database.extractor.snapshot(), query.as_query_error(database):
            database.extractor.check(sql)


# Folders


def _check_folders(context: FeedContext, report: CheckReport) -> watch.FolderScan:
    feed, scan = context.feed, watch.FolderScan()
    with report.catching():
        scan = watch.scan(context)
    folders = feed.output_folders + ([feed.folder] if feed.take == "move" and not scan.problems else [])
    problems = [*scan.problems, *_unwritable(context.config, context.stores, feed.name, folders)]
    if feed.pgp_key and not os.access(feed.pgp_key, os.R_OK):
        problems.append(f"{feed.name}: its pgp_key, {feed.pgp_key}, cannot be read.")
    if feed.pgp_key and not shutil.which("gpg"):
        problems.append(f"{feed.name}: pgp_key needs gpg on the PATH.")
    report.problems += map(Outage, problems)
    return scan


def _unwritable(config: Config, stores: Stores, name: str, folders: list[str]) -> Iterator[str]:
    for folder in folders:
        if why := _why_unwritable(stores, folder):
            yield f"{name}: {config.relative(folder)} cannot be written to. {why}"


def _why_unwritable(stores: Stores, folder: str) -> str | None:
    """Returns why the folder cannot be written to, or None. For a remote folder, only tests that it can be reached.

    A missing folder is no problem, as the first load creates it.
    """
    if is_url(folder):
        try:
            stores.at(folder).entry(f"{folder}/file_etl")
        except OSError as error:
            return explained(error)
        return None
    while folder and not os.path.lexists(folder) and parent(folder) != folder:
        folder = parent(folder)
    if not os.path.isdir(folder + "/"):
        return f"{folder} is no folder."
    return None if os.access(folder + "/", os.W_OK | os.X_OK) else f"This user may not write to {folder or '/'}."
