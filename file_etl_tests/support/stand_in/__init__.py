"""A stand-in for SQL Server, so that the tests run file_etl's own code for it. This is no real server.

It takes the place of pyodbc's connection. Each statement is parsed and held to SQL Server's documented rules (`rules`),
and is then translated (`translation`) and run by PostgreSQL, on which `setup.sql` imitates the catalog and the types.
"""

import contextlib
import os
from pathlib import Path
from unittest import mock

import sqlalchemy as sa

HERE = Path(__file__).parent
HOST = "@stand-in/"  # in its URLs


def install():
    """Has this process send all that is meant for SQL Server to the stand-in, until the result is closed."""
    import pyodbc

    from file_etl_tests.support.stand_in.driver import Connection
    from file_etl_tests.support.stand_in.reflection import Dialect

    stack = contextlib.ExitStack()
    stack.enter_context(mock.patch.object(pyodbc, "connect", Connection))
    stack.enter_context(mock.patch.dict(sa.dialects.registry.impls, {"mssql.pyodbc": lambda: Dialect}))
    return stack


@contextlib.contextmanager
def standing_in(postgres_url):
    """Yields a SQL Server URL for an empty PostgreSQL database. Child processes get the stand-in too."""
    with sa.create_engine(postgres_url, poolclass=sa.NullPool).begin() as connection:
        connection.connection.cursor().execute((HERE / "setup.sql").read_text())
    search_path = os.pathsep.join(map(str, [HERE / "site", HERE.parents[2]]))
    with install(), mock.patch.dict(os.environ, PYTHONPATH=search_path):
        yield f"mssql+pyodbc://me{HOST}{sa.make_url(postgres_url).database}?driver=none"
