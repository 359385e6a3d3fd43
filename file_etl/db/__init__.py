"""Opens the database that a URL names, and turns its failures into messages. Each database has a package here."""

import contextlib
import pkgutil
from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from file_etl.config.keys import Config
from file_etl.config.locations import resolve
from file_etl.db.connection import Database
from file_etl.errors import ConfigError, Outage, explained


class Backend(NamedTuple):
    module: str  # which is also the name of the extra that installs its driver
    class_name: str
    driver: str


_POSTGRES = Backend("postgres", "Postgres", "postgresql+psycopg")
_MYSQL = Backend("mysql", "MySql", "mysql+pymysql")
DATABASES = {
    "sqlite": Backend("sqlite", "Sqlite", "sqlite+pysqlite"),
    "postgresql": _POSTGRES,
    "postgres": _POSTGRES,
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "mssql": Backend("mssql", "SqlServer", "mssql+pyodbc"),
}


def database_url(config: Config) -> sa.URL:
    try:
        url = sa.make_url(config.database)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError("database: write a URL such as postgresql://user:${PASSWORD}@host/name") from None
    backend = url.get_backend_name()
    if backend not in DATABASES:
        raise ConfigError(f"database: {backend} is not one of sqlite, postgresql, mysql, mariadb and mssql.")
    if "@" in (url.host or ""):
        raise ConfigError("database: write an @ in the password as %40, or take the password from ${A_VARIABLE}.")
    if DATABASES[backend] is _MYSQL and not url.database:
        raise ConfigError("database: the URL needs the database's name after the host.")
    if backend == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise ConfigError("database: SQLite needs a file, such as sqlite:///warehouse.db")
        if config.ledger_schema:
            raise ConfigError("ledger_schema: SQLite has no schemas. Leave it out, or write ${LEDGER_SCHEMA:-}.")
        url = url.set(database=resolve(url.database, config.root))
    return url.set(drivername=DATABASES[backend].driver)


def shown_url(config: Config) -> str:
    """Returns the database's URL for messages, without its password and options."""
    url = database_url(config)
    return str(url.database) if url.get_backend_name() == "sqlite" else url.set(query={}).render_as_string()


def unopened(config: Config, wait: bool = True, read_only: bool = False) -> Database:
    """Returns the configured `Database`, not yet connected."""
    url = database_url(config)
    module, class_name, _ = DATABASES[url.get_backend_name()]
    try:
        return pkgutil.resolve_name(f"{__name__}.{module}.connection:{class_name}")(
            url, wait, config.ledger_schema, read_only
        )
    except ImportError as error:
        raise _no_driver(url, error) from None


def _no_driver(url: sa.URL, error: ImportError) -> ConfigError:
    extra = DATABASES[url.get_backend_name()].module
    return ConfigError(f"The database's driver is missing ({error}). Install file_etl with [{extra}].")


@contextlib.contextmanager
def connect(config: Config, wait: bool = True, read_only: bool = False) -> Iterator[Database]:
    """Yields an open database, and closes it afterwards. A driver's error becomes an Outage."""
    database = unopened(config, wait, read_only)
    url, shown = database.url, shown_url(config)
    try:
        database.open()
    except ImportError as error:
        raise _no_driver(url, error) from None
    except (TypeError, ValueError, sa.exc.ArgumentError) as error:
        raise ConfigError(f"database: the driver does not take this URL: {explained(error)}") from None
    except sa.exc.DBAPIError as error:
        raise Outage(f"The database {shown} cannot be reached: {explained(error)}") from None
    try:
        yield database
    except database.errors as error:
        raise Outage(f"The database {shown} failed: {database.failure(error)}") from None
    finally:
        with contextlib.suppress(*database.errors):
            database.close()
