"""What MySQL refuses and MariaDB allows. Each statement of the tests on MariaDB is held to these rules."""

import pytest
import sqlalchemy as sa

from file_etl.db import connect
from file_etl_tests.support.stand_in.rules import BrokenRule

pytestmark = pytest.mark.parametrize("kind", ["mariadb"])


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("SELECT 1 FROM own, own AS other", 1137),
        ("WITH w AS (SELECT n FROM own) SELECT 1 FROM w, w AS other", 1137),
        ("DELETE FROM u WHERE EXISTS (SELECT 1 FROM u AS other WHERE other.n > u.n)", 1093),
    ],
)
def test_the_rules_are_checked(each, statement, error):
    with each.engine.connect() as connection:
        connection.exec_driver_sql("CREATE TEMPORARY TABLE `own` (n int)")
        with pytest.raises(BrokenRule, match=str(error)):
            connection.exec_driver_sql(statement)


def test_a_temporary_table_can_be_named_twice(each):
    each.configure()
    with connect(each.config) as database, database.transaction():
        own = database.loader.temporary("own", [sa.Column("n", sa.Integer)])
        database.execute(own.insert().values([{"n": 1}, {"n": 2}]))
        other = own.alias()
        assert database.write(own.insert().from_select(["n"], sa.select(own.c.n + 10))) == 2
        assert database.write(own.delete().where(own.c.n + 10 == other.c.n)) == 2
        assert database.rows(own.select().order_by(own.c.n)) == [(11,), (12,)]
