"""A load with two expressions and a lookup, into PostgreSQL: by file_etl, and by hand."""

import shutil

from benchmarks import data
from benchmarks.measure import new_project, plain_url, timed
from file_etl_tests.support.project import COMMAND

REFERENCE = (
    "create table zips (zip text primary key, id bigint); "
    "insert into zips select lpad(n::text, 5, '0'), n from generate_series(0, 99999) n; analyze zips"
)
COMPUTED = {
    "total": {"type": "decimal(16,2)", "sql": "amount * quantity"},
    "region": {"sql": "substr(zip, 1, 2)"},
    "zip_id": {"lookup": "zips.id", "match": {"zip": "zip"}},
}


def _checked(project, command, rows):
    result = timed(project, command)
    assert project.sql("select count(zip_id) from t") == [(rows,)]
    return result


def ours(file, rows):
    with new_project("postgres") as project:
        project.sql(REFERENCE)
        project.feed(columns=data.COLUMNS | COMPUTED)
        project.cli("run")
        shutil.copy(file, project.root / "drop")
        return _checked(project, [*COMMAND, "run"], rows)


def by_hand(file, rows):
    with new_project("postgres") as project:
        bare = data.BARE_TABLE.format(timestamp="timestamp")
        project.sql(REFERENCE)
        project.sql(bare.removesuffix(")") + ", total decimal(16,2), region text, zip_id bigint)")
        steps = [
            bare.replace("table t", "temporary table s"),
            f"\\copy s from '{file}' csv header",
            "insert into t select s.*, amount * quantity, substr(zip, 1, 2), zips.id from s left join zips using (zip)",
        ]
        command = ["psql", "--single-transaction", plain_url(project), *(f"--command={step}" for step in steps)]
        return _checked(project, command, rows)
