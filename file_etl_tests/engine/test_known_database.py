"""A project's files go to no other database than its own, unless it is told so."""

import shutil

import pytest

from file_etl.config import last_good
from file_etl_tests.conftest import new_database
from file_etl_tests.support.project import Project


@pytest.fixture
def mistyped(project):
    project.feed()
    project.load("a.csv", "v\n1\n")
    project.login = project.url.replace("warehouse", "warehose")
    project.feed()
    project.drop("b.csv", "v\n2\n")
    return project


@pytest.mark.parametrize("command", ["run", "status", "check", "verify", "sweep"])
def test_a_mistyped_database_is_refused_and_not_made(mistyped, command):
    assert "file-etl run --new-database" in mistyped.call(command, exits=1)
    assert mistyped.names("drop") == ["b.csv"]
    assert not list(mistyped.root.glob("warehose*"))


def test_new_database_moves_the_project_for_good(mistyped):
    mistyped.call("run", "--new-database")
    assert Project(mistyped.root, mistyped.login).values("v") == ["2"]
    mistyped.login = None
    mistyped.feed()
    assert "another ledger" in mistyped.call("run", exits=1)


def test_ddl_and_try_work_before_the_move(mistyped):
    assert "CREATE TABLE" in mistyped.call("ddl")
    assert "insert 1 row" in mistyped.call("try", "t", mistyped.root / "drop/b.csv")


def test_a_database_is_known_by_its_ledger_wherever_it_is(mistyped):
    shutil.copy(mistyped.root / "warehouse.db", mistyped.root / "warehose.db")
    mistyped.call("run")
    assert Project(mistyped.root, mistyped.login).values("v") == ["1", "2"]


def test_a_project_without_files_may_change_its_database(project):
    project.feed()
    project.call("run")
    project.login = project.url.replace("warehouse", "other")
    project.feed()
    project.call("run")


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_another_database_on_a_server_gets_no_ledger(each, kind):
    each.feed()
    each.load("a.csv", "v\n1\n")
    with new_database(kind) as each.login:
        each.feed()
        assert "no ledger" in each.call("run", exits=1)
        assert Project(each.root, each.login).snapshot()[1] == {}


def test_a_service_follows_a_new_password_but_no_other_database(project, monkeypatch):
    def use(url):
        project.configure(database=url)
        last_good.keep(project.config.path)
        return last_good.running_config(project.config.path)

    monkeypatch.setenv(last_good._PINNED, "")  # so that it is taken away after the test
    project.configure(database="postgresql://etl:first@db/warehouse")
    last_good.pin_database(project.config)
    assert use("postgresql://etl:second@db/warehouse").unreadable is None
    running = use("postgresql://etl:second@db/warehose")
    assert running.database == "postgresql://etl:second@db/warehouse"
    assert "only when `up` is started again" in running.unreadable
