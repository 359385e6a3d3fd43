"""A table of PostgreSQL as a CSV file: by `file-etl export`, and by psql."""

import shutil

from benchmarks import data
from benchmarks.measure import medians, new_project, plain_url, timed
from file_etl_tests.support.project import COMMAND


def measure(file, rows, repeats):
    with new_project("postgres") as project:
        project.sql(data.BARE_TABLE.format(timestamp="timestamp"))
        timed(project, ["psql", plain_url(project), "-c", f"\\copy t from '{file}' csv header", "-c", "vacuum t"])
        project.configure(exports={"t": {"query": "select * from t", "to": "out/t.csv"}})
        project.cli("run")

        def ours():
            for folder in "out", "archive":
                shutil.rmtree(project.root / folder, ignore_errors=True)
            result = timed(project, [*COMMAND, "export", "t"])
            assert project.sql("select min(row_count) from file_etl_exports") == [(rows,)]
            return result

        def floor():
            (project.root / "psql.csv").unlink(missing_ok=True)
            return timed(project, ["psql", plain_url(project), "-c", "\\copy t to psql.csv csv header"])

        (mine, megabytes), (theirs, _) = medians(repeats, ours=ours, floor=floor)
    print(
        f"{rows:,} rows exported: {mine:.1f} s and {megabytes:.0f} MB; psql {theirs:.1f} s; {mine / theirs:.2f} times"
    )
