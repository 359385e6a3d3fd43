"""Parses connection strings, and writes them as database URLs without the password."""

import contextlib
import re
from typing import NamedTuple
from urllib.parse import quote

from file_etl.authoring.ssis.package import Element, data_of, name_of
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.scope import Scope, reference_of, variable_name

_PAIR = re.compile(r"""\s*([^=;]+?)\s*=\s*("(?:[^"]|"")*"|'(?:[^']|'')*'|[^;]*)""")
_DRIVER = "driver=ODBC+Driver+18+for+SQL+Server"


def settings_in(text: str) -> dict[str, str]:
    return {key.lower(): value.strip().strip("\"'") for key, value in _PAIR.findall(text)}


class Server(NamedTuple):
    """The database that a connection manager points to."""

    name: str  # of its connection
    host: str
    database: str
    user: str

    @classmethod
    def of(cls, component: Element, scope: Scope, task: Element) -> "Server":
        return cls.named(reference_of(component), scope, task)

    @classmethod
    def named(cls, reference: str | None, scope: Scope, task: Element) -> "Server":
        connection = scope.connection(reference)
        saved = data_of(connection).get("ConnectionString", "")
        with contextlib.suppress(Unsupported):  # as for one that joins a password in. Its last result has the rest
            saved = scope.connection_string(connection, task)
        given = settings_in(saved)

        def first(*keys: str) -> str:
            return next((given[key] for key in keys if given.get(key)), "")

        host, database = first("data source", "server", "dsn"), first("initial catalog", "database")
        return cls(name_of(connection), host, database, first("user id", "uid"))

    def is_same(self, other: "Server") -> bool:
        return (self.host.lower(), self.database.lower()) == (other.host.lower(), other.database.lower())

    @property
    def url(self) -> str:
        host = {".": "localhost", "(local)": "localhost"}.get(self.host, self.host).replace(",", ":")
        if not self.user:
            return f"mssql://@{host}/{self.database}?{_DRIVER}&Trusted_Connection=yes"
        password = f"${{{variable_name(self.name + '_password')}}}"
        return f"mssql://{quote(self.user)}:{password}@{host}/{self.database}?{_DRIVER}"
