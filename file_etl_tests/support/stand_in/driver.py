"""What pyodbc's connection and cursor would do, with the rules that depend on the session or the catalog."""

import collections
import json
import os
import re
import uuid
from datetime import date, datetime, time
from decimal import Decimal

import psycopg
import pyodbc
import pytest
import sqlalchemy as sa
import sqlglot
from sqlglot import exp

from file_etl_tests.support.stand_in.rules import MOST_PARAMETERS, BrokenRule
from file_etl_tests.support.stand_in.translation import statements_in, translated

_NUMBERS = {
    "23505": 2627, "23502": 515, "23503": 547, "23514": 547, "22001": 2628, "22003": 8115, "22012": 8134, "22P02": 245,
    "22007": 241, "22008": 242, "22011": 537, "21000": 512, "42P01": 208, "42703": 207, "42702": 209, "42883": 195,
    "42P07": 2714, "55P03": 1222, "40P01": 1205, "3B001": 6401,
}  # fmt: skip
_RULES = {
    "RULES": "", "42P21": "two collations meet (468)", "42P22": "two collations meet (468)",
    "428C9": "an identity is written (544, 8102)",
}  # fmt: skip
_PYTHON_TYPES = {
    20: int, 21: bool, 23: int, 700: float, 701: float, 1700: Decimal, 1082: date, 1083: time, 1114: datetime,
    1184: datetime,
}  # fmt: skip
_OPTIONS = "-c search_path=dbo,sys,pg_catalog -c jit=off"
_SPELLINGS = collections.defaultdict(dict)  # of each database's names, which PostgreSQL gets in lower case
_ANSWERS = {  # to what SQLAlchemy asks of a new connection
    "ProductVersion": "16.0.1000.6", "system_views": "dm_exec_sessions", "extendedproperty": 1,
    "transaction_isolation_level": "READ COMMITTED",
}  # fmt: skip
_NOT_IMITATED = re.compile(
    r"(?i)create (or alter )?(trigger|proc|function|login|user)|^exec (?!sp_)"
    r"|\bdm_(exec_(requests|sessions) where|tran_locks)"
)
_FROM_JSON = re.compile(r"(INSERT INTO .*\)) SELECT [c\d, ]+ FROM OPENJSON\( :p0 \) WITH \(.*\) ORDER BY c0", re.DOTALL)
_TYPES_OF_INDEXED = """
    select attname, format_type(atttypid, null),
        attnum = any (select unnest(indkey) from pg_index where indrelid = attrelid)
    from pg_attribute where attrelid = %s::regclass and attnum > 0"""


def _error(number, message):
    kind, state = (pyodbc.IntegrityError, "23000") if number in (515, 547, 2627) else (pyodbc.ProgrammingError, "42000")
    return kind(
        state, f"[{state}] [Microsoft][ODBC Driver 18 for SQL Server][SQL Server]{message} ({number}) (SQLExecDirectW)"
    )


class Connection:
    autocommit = False

    def __init__(self, text, **options):
        url = sa.make_url(os.environ["FILE_ETL_TEST_POSTGRES"])
        self._url = url.set(drivername="postgresql", database=re.search(r"Database=(\w+)", text)[1])
        self.own = self._connect(cursor_factory=psycopg.ClientCursor, prepare_threshold=None)
        self.aborts = False  # XACT_ABORT
        self.identity_table = None  # IDENTITY_INSERT
        self._domains = set()
        self.spellings = _SPELLINGS[self._url.database]

    def _connect(self, **options):
        return psycopg.connect(self._url.render_as_string(False), options=_OPTIONS, **options)

    def make_domains(self, names):
        for name in names - self._domains:
            kind, size = name.split("_")
            base = "text" if size == "max" else f"varchar({size})"
            check = "check (keeps_letters(value))" * (kind == "varchar")
            if not self.own.execute("select 1 from pg_type where typname = %s", [name]).fetchone():
                with self._connect(autocommit=True) as other:
                    other.execute(f"create domain sys.{name} as {base} collate database_default {check}")
        self._domains |= names

    def cursor(self):
        return Cursor(self)

    def commit(self):
        self.own.commit()

    def rollback(self):
        self.own.rollback()

    def close(self):
        self.own.close()

    def add_output_converter(self, code, function):
        pass

    def getinfo(self, code):
        return "18"


class Cursor:
    def __init__(self, connection):
        self.connection, self.own = connection, connection.own
        self.description, self.rowcount, self._rows = None, -1, []

    def execute(self, batch, parameters=()):
        self.description, self.rowcount, self._rows = None, -1, []
        if _NOT_IMITATED.search(batch):
            pytest.skip("needs a real SQL Server")
        if len(parameters) > MOST_PARAMETERS:
            raise BrokenRule(f"there are over 2,100 parameters (8003):\n{batch[:500]}")
        if "applock" in batch:
            return self._lock("pg_try_advisory_lock" if "sp_getapplock" in batch else "pg_advisory_unlock", *parameters)
        if answer := next((answer for sign, answer in _ANSWERS.items() if sign in batch), None):
            return self._answer(answer)
        if "sp_describe_first_result_set" in batch:
            batch, parameters = parameters[0], ()
        values = {f"p{n}": int(own) if isinstance(own, bool) else own for n, own in enumerate(parameters)}
        for statement in statements_in(batch):
            self._run_guarded(statement, values)
        return self

    def executemany(self, batch, each):
        for parameters in each:
            self.execute(batch, parameters)

    def _answer(self, value):
        self.description, self._rows = [("", type(value), None, 0, 0, 0, True)], [(value,)]
        return self

    def _lock(self, function, name):
        return self._answer(self.own.execute(f"select {function}(hashtext(%s))::int - 1", [name]).fetchone()[0])

    def _run_guarded(self, statement, values):
        """An error undoes its statement or, under XACT_ABORT, the transaction."""
        is_guarded = not self.connection.aborts and not re.match("SET|SAVE|ROLLBACK", statement)
        if is_guarded:
            self.own.execute("savepoint statement")
        try:
            self._run(statement, values)
        except (psycopg.Error, sqlglot.errors.SqlglotError) as error:
            self.own.execute("rollback to statement") if is_guarded else self.own.rollback()
            if (state := getattr(error, "sqlstate", None)) in _RULES:
                raise BrokenRule(f"{_RULES[state]} {error}:\n{statement}") from None
            raise _error(_NUMBERS.get(state, 102), error) from None
        if is_guarded:
            self.own.execute("release statement")

    def _run(self, statement, values):
        if statement.startswith(("CREATE TABLE", "ALTER TABLE")):
            self.connection.spellings.update({name.lower(): name for name in re.findall(r"\[([^]]+)\]", statement)})
        if statement.upper().startswith("SET "):
            self._set(*statement.split(maxsplit=2)[1:])
        elif "@@OPTIONS" in statement:
            self._answer(16384 * self.connection.aborts)
        elif found := re.fullmatch(r"(SAVE|ROLLBACK) TRANSACTION (\w+)", statement):
            self.own.execute(f"{'savepoint' if found[1] == 'SAVE' else 'rollback to'} {found[2]}")
        elif found := _FROM_JSON.fullmatch(statement):
            self._insert_json(found[1], json.loads(values["p0"]))
        elif found := re.fullmatch(r"(?i)exec sp_rename '(\w+)', '(\w+)'", statement):
            self.own.execute(f"alter table {found[1]} rename to {found[2]}")
        elif found := re.fullmatch(r"ALTER SCHEMA (\S+) TRANSFER (\S+)", re.sub(r"[][]", '"', statement)):
            self.own.execute(f"alter table {found[2]} set schema {found[1]}")
        elif found := re.fullmatch(r"DROP INDEX \[?(\w+)\]? ON .*", statement):
            query = "select oid::regclass::text from pg_class where starts_with(relname, %s)"
            self.own.execute(f"drop index {self.own.execute(query, [found[1]]).fetchone()[0]}")
        else:
            self._run_translated(translated(statement), values)

    def _set(self, option, value):
        connection = self.connection
        if option == "XACT_ABORT":
            connection.aborts = value == "ON"
        elif option == "LOCK_TIMEOUT":
            self.own.execute(f"set lock_timeout = {value}")
        elif option == "TRANSACTION":
            self.own.execute("set session characteristics as transaction isolation level repeatable read")
        elif option == "IDENTITY_INSERT":
            name, switch = value.rsplit(maxsplit=1)
            table = sqlglot.to_table(name, "tsql").name.lower()
            if switch == "ON" and connection.identity_table not in (None, table):
                raise BrokenRule("IDENTITY_INSERT is on for another table (8107)")
            connection.identity_table = table if switch == "ON" else None

    def _insert_json(self, start, rows):
        names = re.findall(r"\[(?:[^\]]|\]\])*\]", start[start.index(" (") :])
        own = translated(f"{start} VALUES ({', '.join(f':p{n}' for n in range(len(names)))})")
        texts = [
            [value if value is None else str(int(value) if isinstance(value, bool) else value) for value in row]
            for row in rows
        ]
        self._run_translated(own, *({f"p{n}": value for n, value in enumerate(row[1:])} for row in texts))

    def _run_translated(self, own, *each):
        self.connection.make_domains(own.domains)
        sql, cursor = own.sql.replace("@@", f"@{uuid.uuid4().hex[:8]}"), self.own.cursor()
        table = own.tree.find(exp.Table) if not isinstance(own.tree, exp.Insert) else own.tree.this.find(exp.Table)
        if is_numbered := isinstance(own.tree, exp.Insert) and table.name == self.connection.identity_table:
            start = f"INSERT INTO {own.tree.this.sql('postgres').replace('%', '%%')}"
            sql = sql.replace(start, f"{start} OVERRIDING SYSTEM VALUE")
        if isinstance(own.tree, exp.Alter):
            self._refuse_indexed(table, [action.name for action in own.tree.find_all(exp.AlterColumn)])
        cursor.execute(sql, each[0]) if len(each) == 1 else cursor.executemany(sql, each)
        self.rowcount = -1 if cursor.description else cursor.rowcount
        if cursor.description:
            kinds = [_PYTHON_TYPES.get(column.type_code, str) for column in cursor.description]
            described = zip(cursor.description, kinds, strict=True)
            self.description = [(c.name, kind, None, 0, c.precision, c.scale, True) for c, kind in described]
            self._rows = [tuple(map(_fetched, row, kinds)) for row in cursor.fetchall()]
        if is_numbered:
            self._follow_identity(table, [name.name for name in own.tree.this.expressions])
        if isinstance(own.tree, exp.Create) and own.tree.kind in ("TABLE", "INDEX"):
            self._refuse_indexed(table, [])

    def _refuse_indexed(self, table, altered):
        for name, kind, is_indexed in self.own.execute(_TYPES_OF_INDEXED, [table.sql("postgres")]):
            if is_indexed and kind.endswith("_max"):
                raise BrokenRule(f"{table.name}.{name} is of a max type, which cannot be indexed (1919)")
            if is_indexed and name in altered:
                raise BrokenRule(f"{table.name}.{name} is indexed, and so cannot be altered (5074)")

    def _follow_identity(self, table, written):
        """The server numbers on from the highest identity that was ever written."""
        name = table.sql("postgres")
        query = "select attname from pg_attribute where attrelid = %s::regclass and attidentity <> ''"
        [(column,)] = self.own.execute(query, [name])
        if column not in written:
            raise BrokenRule("IDENTITY_INSERT is on, and no identity is given (545)")
        self.own.execute(
            f'select setval(s, greatest((select max("{column}") from {name}), pg_sequence_last_value(s))) '
            "from cast(pg_get_serial_sequence(%s, %s) as regclass) as s",
            [name, column],
        )

    def fetchmany(self, size=1):
        rows, self._rows = self._rows[:size], self._rows[size:]
        return rows

    def fetchall(self):
        return self.fetchmany(len(self._rows))

    def fetchone(self):
        return next(iter(self.fetchmany()), None)

    def nextset(self):
        return False

    def setinputsizes(self, sizes):
        pass

    def close(self):
        pass


def _fetched(value, kind):
    return bool(value) if kind is bool and value is not None else value
