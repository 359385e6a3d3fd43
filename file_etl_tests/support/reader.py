"""Reads bytes as a load would, with no database."""

import io

import pytest

from file_etl.config.table_keys import Table
from file_etl.errors import BadFile
from file_etl.reading.binding import Destination
from file_etl.reading.containers import matching, unpacked
from file_etl.reading.pgp import Secrets
from file_etl.reading.raw import AmbiguousLayout
from file_etl.reading.rows import Rows


class Read:
    def __init__(self, content, name="a.csv", password=None, **keys):
        spec = Table.model_validate({"table": "t", **keys})
        file = io.BytesIO(content.encode() if isinstance(content, str) else content)
        with (
            unpacked(file, name, Secrets(password)) as members,
            Rows(matching(members, spec.member), spec, Destination(), {}) as rows,
        ):
            records = [record for batch in rows for record in batch.to_pylist()]
            self.rejects = [(reject.line, reject.reason) for reject in rows.rejects]
        self.layouts = rows.layouts
        self.columns, self.notes = list(rows.columns), rows.notes
        self.lines = [record.pop("_line") for record in records]
        self.rows = [tuple(record.values()) for record in records]


def refusal(content, name="a.csv", **keys):
    with pytest.raises(BadFile) as refused:
        Read(content, name, **keys)
    assert "unexpected fault" not in str(refused.value)
    return str(refused.value)


def advised(content, name="a.csv", read=None, **keys):
    """Reads a file that is refused, by the keys that the refusal advises."""
    with pytest.raises(AmbiguousLayout) as refused:
        Read(content, name, read=read or {}, **keys)
    remedy = refused.value.remedy
    assert remedy and all(f"read.{key}" in str(refused.value) for key in remedy), refused.value
    return Read(content, name, read={**(read or {}), **remedy}, **keys)
