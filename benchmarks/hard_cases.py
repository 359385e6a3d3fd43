"""Loads that could cost far more than their size: refused rows, a lookup with no index, and too long a record."""

import os
import subprocess

from benchmarks.measure import medians, new_project, timed
from file_etl_tests.support.project import COMMAND


def refused_rows(kind, repeats):
    """100,000 rows, of which half of 5,000 break a CHECK and half a UNIQUE constraint."""

    def load(is_clean):
        def row(n):
            is_bad = not is_clean and n % 20 == 19
            return f"{n - 1 if is_bad and n % 40 == 19 else n},{-1 if is_bad and n % 40 == 39 else 1}\n"

        with new_project(kind) as project:
            project.sql("create table t (id bigint unique, n bigint check (n > 0))")
            project.feed(max_rejects=5000)
            project.cli("run")
            project.drop("a.csv", "id,n\n" + "".join(map(row, range(100_000))))
            result = timed(project, [*COMMAND, "run"])
            assert project.sql("select count(*) from t") == [(100_000 if is_clean else 95_000,)]
            return result

    (clean, _), (bad, _) = medians(repeats, clean=lambda: load(True), bad=lambda: load(False))
    print(f"{kind}, 5,000 refused of 100,000 rows: {bad:.1f} s; a clean file {clean:.1f} s; {bad / clean:.2f} times")


def unindexed_lookup(kind):
    digits = "(select 0 d" + "".join(f" union all select {d}" for d in range(1, 10)) + ")"
    number = " + ".join(f"d{n}.d * {10**n}" for n in range(7))
    code = f"'c' || ({number})" if kind == "sqlite" else f"concat('c', {number})"
    with new_project(kind) as project:
        project.sql("create table codes (code varchar(20), id bigint)")
        sources = ", ".join(f"{digits} d{n}" for n in range(7))
        project.sql(f"insert into codes select {code}, {number} from {sources} where d6.d < 2")
        project.feed(columns={"code_id": {"lookup": "codes.id", "match": {"code": "code"}}})
        project.cli("run")
        project.drop("a.csv", "code\n" + "".join(f"c{20 * n}\n" for n in range(100_000)))
        seconds, _ = timed(project, [*COMMAND, "run"])
        assert project.sql("select count(distinct code_id) from t") == [(100_000,)]
        print(f"{kind}, 100,000 lookups by text in 2M rows with no index: {seconds:.1f} s")


def long_record():
    for shape, item in ("objects", '{"a":1,"b":"x"}'), ("numbers", "1"):
        with new_project("sqlite") as project:
            project.feed(read={"records": "rows"})
            project.drop("a.json", '{"rows":[{"v":[' + f"{item}," * (40_000_000 // (len(item) + 1)) + "0]}]}")
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            child = subprocess.Popen([*COMMAND, "run"], cwd=project.root, env=project.env, **quiet)
            _, child.returncode, usage = os.wait4(child.pid, 0)
            assert "limit of 16 MB" in project.deliveries()[0].reason
            print(f"a JSON record of 40 MB, of {shape}: refused within {usage.ru_maxrss / 1024:.0f} MB")
