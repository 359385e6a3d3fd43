"""Reads SHOW GRANTS, as MariaDB and MySQL have no function that says whether a login has a right."""

import re
from collections.abc import Iterable

from file_etl.db.statements import Right

_NAME = r"\*|`(?:[^`]|``)*`"
_GRANT = re.compile(rf"GRANT (?P<rights>.+?) ON (?P<schema>{_NAME})\.(?P<table>{_NAME}) TO ", re.DOTALL)


def allow(grants: Iterable[str], right: Right, schema: str, table: str) -> bool:
    """Whether the lines of SHOW GRANTS give a right on a table."""
    for grant in filter(None, map(_GRANT.match, grants)):
        has_right = not {right, "ALL PRIVILEGES"}.isdisjoint(grant["rights"].split(", "))
        if has_right and _covers(grant["schema"], schema) and _covers(grant["table"], table):
            return True
    return False


def _covers(granted: str, name: str) -> bool:
    """Whether a name in a grant, which may be * or a LIKE pattern, matches `name`."""
    signs = re.findall(r"\\.|.", granted[1:-1].replace("``", "`"), re.DOTALL)
    pattern = "".join({"%": ".*", "_": "."}.get(sign) or re.escape(sign[-1]) for sign in signs)
    return granted == "*" or bool(re.fullmatch(pattern, name, re.IGNORECASE))
