"""An export's query: its text, which must only read, and the feeds that it depends on."""

import contextlib
from collections.abc import Iterator

from file_etl.config import order, sql_text
from file_etl.config.export_keys import Export
from file_etl.config.keys import Config
from file_etl.db.connection import Database
from file_etl.db.errors import driver_error
from file_etl.engine.statements import read_script
from file_etl.errors import ConfigError, Refused, private
from file_etl.warehouse.parents import Views
from file_etl.warehouse.sql.statements import statements_in

_STARTS = ("SELECT", "WITH", "VALUES", "TABLE")


def sql_of(config: Config, export: Export, database: Database) -> str:
    """Returns the export's one statement, without sending it. Raises ConfigError unless it is a query."""
    place = f"{export.name}: query"
    statements = list(statements_in(database, place, read_script(config, place, export.query)))
    if len(statements) != 1 or statements[0].words[:1] not in ([start] for start in _STARTS):
        raise ConfigError(f"{place} must be one SELECT. For anything more, select from a view or a function.")
    [statement], depth = statements, 0
    for word in (word for word in statement.words if word in database.extractor.writing_words):
        raise ConfigError(f"{place} may only read, so it cannot have {word}. If that is a name, put quotes round it.")
    for token in statement.tokens:
        if (depth := depth + (token == ("sign", "(")) - (token == ("sign", ")"))) < 0:
            raise ConfigError(f"{place} closes a bracket that it has not opened.")
        if token.kind == "comment" and token.text.startswith(("/*!", "/*M!")):
            raise ConfigError(f"{place} may only read, so it cannot have a comment that the server runs.")
    return "".join(token.text for token in statement.tokens)


def feeds_of(config: Config, export: Export, database: Database | None) -> list[str]:
    """Returns the feeds that the export comes after, or whose tables it reads. Views count if there is a database."""
    tables: list[str] = []
    with contextlib.suppress(ConfigError):
        tables = sql_text.tables_in(read_script(config, "", export.query))
    tables += Views(database).tables_behind(tables) if database else []
    read = [feed.name for table in tables for feed in order.filling(config.feeds.values(), table)]
    return [name for name in config.feeds if name in (*export.after, *read)]


@contextlib.contextmanager
def as_query_error(database: Database) -> Iterator[None]:
    """Turns a database's error into Refused, unless its connection has been lost."""
    try:
        yield
    except database.errors as error:
        if database.has_lost_connection(driver_error(error)):
            raise
        raise Refused(f"its query failed: {private(database.reason(driver_error(error)).rstrip('.'))}.") from None
