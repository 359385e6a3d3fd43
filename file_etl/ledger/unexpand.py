"""Takes the values of variables out of what format 2 stored, as far as today's config tells which they are."""

from typing import Any

import sqlalchemy as sa

from file_etl.config.keys import Config, Feed
from file_etl.config.table_keys import Table
from file_etl.config.variables import expanded, values_in
from file_etl.errors import unexpanded
from file_etl.ledger import schema, variables
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.records import ExpandedVariables, PassProblems, TableSettings
from file_etl.ledger.schema import D
from file_etl.ledger.states import State


def unexpand_variables(config: Config, ledger: Ledger) -> None:
    """Replaces variables' values with ${NAME} in what format 2 stored.

    A feed that has a config error, or that the config lacks, is left for a later command.
    """

    def due() -> list[Feed]:
        names = ledger.read_record(ExpandedVariables, "").feeds
        return [feed for name in names if (feed := config.feeds.get(name)) and not feed.mistake]

    if not due():
        return
    ledger.database.lock("the ledger", wait=True)
    with ledger.database.transaction():
        feeds = due()
        for feed in feeds:
            _unexpand(ledger, feed)
        left = {*ledger.read_record(ExpandedVariables, "").feeds} - {feed.name for feed in feeds}
        ledger.write_record(ExpandedVariables(feeds=sorted(left)), "")
    ledger.database.unlock("the ledger")


def _unexpand(ledger: Ledger, feed: Feed) -> None:
    texts = [*feed.statements, *(sql for spec in feed.tables.values() for sql in spec.sql_texts)]
    written = {expanded(sql): sql for sql in texts if values_in(sql)}
    if not written:
        return
    for key, settings in ledger.settings_in_use(feed.name, State).items():
        tables = [_table_settings(ledger, table, written) for table in settings.tables]
        ledger.replace_settings(key, settings.changed(tables=tables))
    for delivery in ledger.in_states(feed.name, [State.FAILED, State.BACKED_OUT]):
        if failure := delivery.details.failure:
            details = delivery.details.changed(failure=failure.changed(bad_rows=[*map(unexpanded, failure.bad_rows)]))
            ledger.update(delivery, details, reason=unexpanded(delivery.reason or "") or None, reported=False)
    own, events, rejects = sa.select(D.id).where(D.feed == feed.name), schema.events, schema.rejects
    _unexpand_reasons(ledger, events, events.c.file_id.in_(own), events.c.state == State.FAILED.value)
    _unexpand_reasons(ledger, rejects, rejects.c.file_id.in_(own), rejects.c.column_name.is_(None))
    problems = ledger.read_record(PassProblems, feed.name).problems
    ledger.write_record(PassProblems(problems=[*map(unexpanded, problems)]), feed.name)


def _unexpand_reasons(ledger: Ledger, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> None:
    page, last = sa.select(table.c.id, table.c.reason).where(*conditions).order_by(table.c.id).limit(1000), 0
    while rows := ledger.database.rows(page.where(table.c.id > last)):
        reasons = {row.id: unexpanded(row.reason) for row in rows if row.reason}
        if changed := [
            {"which": row.id, "reason": reasons[row.id]} for row in rows if reasons.get(row.id) != row.reason
        ]:
            ledger.database.execute(table.update().where(table.c.id == sa.bindparam("which")), changed)
        last = rows[-1].id


def _table_settings(ledger: Ledger, old: TableSettings, written: dict[str, str]) -> TableSettings:
    def sql(text: str | None) -> str | None:
        return text and (written.get(text) or unexpanded(text, only_whole=True))

    keys: dict[str, Any] = old.spec.model_dump()
    keys |= {name: sql(keys[name]) for name in ("where", "delete_when")}
    keys["reject_when"] = {unexpanded(reason): sql(condition) for reason, condition in keys["reject_when"].items()}
    for column in keys["columns"].values():
        column["sql"] = sql(column["sql"])
        if column["lookup"]:
            column["lookup"]["query"] = sql(column["lookup"]["query"])
    spec = Table.model_validate(keys)
    return old.changed(spec=spec, variables=variables.digests(ledger, spec) | old.variables)
