import contextlib
import gc
import importlib.util
import os
import uuid

import hypothesis
import pytest
import sqlalchemy as sa

pytest.register_assert_rewrite("file_etl_tests.support.project")

from file_etl.defs.launch import open_instance  # noqa: E402
from file_etl_tests.support import mysql_rules  # noqa: E402
from file_etl_tests.support.instance import Dagster  # noqa: E402
from file_etl_tests.support.project import (  # noqa: E402
    Project,
    need,
)
from file_etl_tests.support.stand_in import standing_in  # noqa: E402

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ.pop("DAGSTER_HOME", None)
os.environ.pop("FILE_ETL_CONFIG", None)
os.environ.pop("FILE_ETL_UI_TOKEN", None)
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
mysql_rules.check_from_now_on()
SERVERS = ["postgres", "mariadb", "tsql", *(["mssql"] if os.environ.get("FILE_ETL_TEST_MSSQL") else [])]


def pytest_collection_finish():
    """Imports make millions of objects that are never garbage, and each collection would look through them all."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        kind = item.callspec.params.get("kind") if hasattr(item, "callspec") else None
        if kind in SERVERS:
            item.add_marker("slow")
        if kind == "mssql":
            item.add_marker("sql_server")


@contextlib.contextmanager
def new_database(kind):
    """The URL of an empty database, or None for SQLite."""
    if kind == "sqlite":
        yield None
        return
    if kind == "tsql":
        need("pyodbc", importlib.util.find_spec("pyodbc"))
        with new_database("postgres") as url, standing_in(url) as own:
            yield own
        return
    variable = f"FILE_ETL_TEST_{kind.upper()}"
    need(variable, os.environ.get(variable))
    url, name = sa.make_url(os.environ[variable]), f"test_file_etl_{uuid.uuid4().hex[:10]}"
    server = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with server.connect() as connection:
        connection.exec_driver_sql(f"create database {name}")
    try:
        yield url.set(database=name).render_as_string(hide_password=False)
    finally:
        with server.connect() as connection:
            if kind == "mssql":
                connection.exec_driver_sql(f"alter database {name} set single_user with rollback immediate")
            connection.exec_driver_sql(f"drop database {name}" + " with (force)" * (kind == "postgres"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def dagster(project):
    project.feed(columns={"n": "integer"})
    with open_instance(project.config) as instance:
        yield Dagster(project, instance)


@pytest.fixture(params=["sqlite", *SERVERS])
def kind(request):
    return request.param


@pytest.fixture
def each(kind, tmp_path):
    """A project on each database."""
    with new_database(kind) as url:
        yield Project(tmp_path, url)


@pytest.fixture
def other_schema(each, kind):
    """The name of a schema beside the default one. In MariaDB that is another database."""
    if kind == "mariadb":
        with new_database(kind) as url:
            yield sa.make_url(url).database
    else:
        each.sql("create schema restricted")
        yield "restricted"
