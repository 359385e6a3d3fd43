"""What every database's connection, catalog, dialect and loader must do. A new database starts by passing these."""

from datetime import date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
import sqlalchemy as sa

from file_etl.arrays import arrow_type
from file_etl.config.columns import ColumnType
from file_etl.db import connect
from file_etl.db.errors import Busy, RowsRefused

VALUES = {
    "text": 'a\tb\\c\n"é"',
    "integer": -(2**63),
    "decimal(8,2)": Decimal("-1200.50"),
    "float": 0.1,
    "boolean": True,
    "date": date(2024, 2, 29),
    "time": time(13, 5, 9, 250000),
    "timestamp": datetime(2024, 2, 29, 13, 5, 9, 250000),
}


@pytest.fixture
def database(each):
    each.feed()
    each.sql("create table parent (id integer not null primary key, code varchar(9) unique, n integer check (n > 0))")
    each.sql("create table child (id integer, foreign key (id) references parent (id) on delete cascade)")
    with connect(each.config) as database:
        yield database


@pytest.fixture
def parent(database):
    return database.catalog.reflected("parent", None)


def insert(database, table, **columns):
    database.loader.insert(table, [pa.record_batch(columns)], {})


# The connection


def test_a_lock_keeps_another_connection_out_until_it_is_released(each, database):
    database.lock("feed t")
    with connect(each.config, wait=False) as other:
        with pytest.raises(Busy):
            other.lock("feed t")
        database.unlock("feed t")
        assert other.try_lock("feed t")


def test_a_transaction_that_raises_writes_nothing(each, database, parent):
    with pytest.raises(ZeroDivisionError), database.transaction():
        insert(database, parent, id=[1])
        raise ZeroDivisionError
    assert each.rows("id", "parent") == []


def test_a_read_only_connection_commits_nothing(each, parent):
    with connect(each.config, read_only=True) as database, database.transaction():
        insert(database, parent, id=[1])
    assert each.rows("id", "parent") == []


def test_a_refused_row_is_the_file_s_fault(database, parent):
    with pytest.raises(RowsRefused):
        database.atomically(lambda: insert(database, parent, id=[1, 1]))


def test_a_refusal_undoes_only_its_own_work(each, database, parent):
    with database.transaction():
        insert(database, parent, id=[1])
        assert database.refusal_of(lambda: insert(database, parent, id=[2, 1]))
    assert each.values("id", "parent") == [1]


def test_a_mistake_in_sql_is_not_the_file_s_fault(database):
    with pytest.raises(sa.exc.DBAPIError):
        database.atomically(lambda: database.run("select 1 from nowhere"))


# The catalog


def test_a_table_is_found_in_any_case(database):
    assert database.catalog.table_named("PARENT", None) == "parent"
    assert database.catalog.table_named("nowhere", None) is None


def test_a_foreign_key_is_found_from_its_parent(database, parent):
    [reference] = database.catalog.references_to(parent)
    assert reference.table == "child"
    assert reference.on_delete.upper() == "CASCADE"


def test_constraints_are_found(database, parent):
    assert database.catalog.unique_columns(parent) == [("code",), ("id",)]
    assert len(database.catalog.checks_of(parent)) == 1


# The dialect and the loader


@pytest.mark.parametrize("declared", VALUES)
def test_a_new_column_keeps_a_value_and_null(database, declared):
    kind = ColumnType.parse(declared)
    with database.schema_change():
        new = sa.Table("t", sa.MetaData(), sa.Column("v", database.dialect.sql_type(kind)))
        database.run(database.dialect.create_table_sql(new))
    table = database.catalog.reflected("t", None)
    assert database.catalog.column_types(table)["v"].kind == kind.kind
    with database.transaction():
        insert(database, table, v=pa.array([VALUES[declared], None], arrow_type(kind)))
    assert {value for (value,) in database.rows(new.select())} == {VALUES[declared], None}


def test_keys_that_differ_in_case_are_different_keys(database, parent):
    with database.transaction():
        insert(database, parent, id=[1], code=["a"])
        keys = database.loader.temporary("keys", [parent.c.code], ["code"])
        insert(database, keys, code=["a", "A"])
        assert database.count(parent.join(keys, database.dialect.same_key(parent.c.code, keys.c.code))) == 1


def test_a_temporary_table_commits_nothing(each, database, parent):
    with pytest.raises(ZeroDivisionError), database.transaction():
        insert(database, parent, id=[1])
        keys = database.loader.temporary("keys", [parent.c.id], ["id"])
        database.loader.index_temporary(keys, ["id"])
        database.loader.drop_temporary(keys)
        raise ZeroDivisionError
    assert each.rows("id", "parent") == []
