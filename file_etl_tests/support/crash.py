"""Runs a step in a child process that is killed at its nth durable act."""

import contextlib
import multiprocessing
import os

import psutil
import sqlalchemy as sa

import file_etl.engine.loading.load  # noqa: F401  so that each child starts with it imported
from file_etl.db.mysql.connection import MySql
from file_etl.storage import local
from file_etl_tests.support import stand_in

_SLOW_TO_IMPORT = [
    "file_etl_tests.support.project", "file_etl_tests.support.stand_in.driver",
    "file_etl_tests.support.stand_in.reflection", "file_etl.db.postgres.connection", "file_etl.db.mssql.connection",
    "file_etl.warehouse.sql.typecheck", "sqlglot.dialects.postgres", "pandas", "alembic.operations",
]  # fmt: skip


def _child(project, step, args, nth):
    count = 0

    def tick():
        nonlocal count
        count += 1
        if count == nth:
            psutil.Process().kill()

    def counted(call, is_durable=lambda *args: True):
        def wrapper(*args, **options):
            durable = is_durable(*args)
            result = call(*args, **options)
            if durable:
                tick()
            return result

        return wrapper

    wrote = []

    @sa.event.listens_for(sa.Engine, "after_cursor_execute")
    def note(connection, cursor, statement, *_):
        if statement.lstrip().upper().startswith(("INSERT", "UPDATE", "DELETE")):
            wrote.append(True)

    def is_write(_):
        """A kill comes both just before and just after each commit that has something to commit."""
        if was := bool(wrote):
            wrote.clear()
            tick()
        return was

    for name in "fsync", "link", "rename", "replace", "unlink":
        setattr(os, name, counted(getattr(os, name)))
    local._renamed_unless_taken = counted(local._renamed_unless_taken)
    sa.Connection.commit = counted(sa.Connection.commit, is_write)
    MySql.run = counted(MySql.run, lambda _, sql: sql.startswith(("ALTER", "RENAME", "CREATE TABLE", "DROP TABLE")))
    with stand_in.install() if stand_in.HOST in project.url else contextlib.nullcontext():
        getattr(project, step)(*args)


def killed_at(nth, project, step, *args):
    """False if the step ended before that."""
    if "forkserver" in multiprocessing.get_all_start_methods():
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, *_SLOW_TO_IMPORT])
    else:
        context = multiprocessing.get_context("spawn")
    child = context.Process(target=_child, args=(project, step, args, nth))
    child.start()
    child.join()
    assert child.exitcode != 1, "the step raised an exception"
    return child.exitcode != 0
