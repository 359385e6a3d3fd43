"""Measures the table in docs/performance.md: python -m benchmarks [--repeats N] [--data FOLDER] [CASE...]"""

import argparse
import functools
import os
import tempfile
from pathlib import Path

import dagster as dg

from benchmarks import data, exports, facts, hard_cases, modes, service, snapshots, sql
from benchmarks.measure import (
    dlt,
    duckdb,
    empty_job,
    median_seconds,
    medians,
    new_project,
    ours,
    own_loader,
    pandas,
    timed,
    until_queryable,
)
from file_etl import build_definitions
from file_etl.commands import run
from file_etl.defs.launch import open_instance
from file_etl_tests.support.project import COMMAND

M = 1_000_000
KINDS = "postgres", "sqlite", "mariadb"


def sample(count, form="plain", start=0):
    path = options.data / f"{form}_{count}_{start}.csv"
    return path if path.exists() else data.write(path.with_suffix(".new"), count, form, start).rename(path)


def against_own_loader(kind, rows, **more):
    file = sample(rows)
    mine, floor, *others = medians(
        options.repeats, ours=lambda: ours(kind, [file], rows), floor=lambda: own_loader(kind, file, rows), **more
    )
    print(
        f"{rows // M}M rows into {kind}: {mine[0]:.1f} s and {mine[1]:.0f} MB; its own loader {floor[0]:.1f} s; "
        f"{mine[0] / floor[0]:.2f} times"
    )
    for name, (seconds, _) in zip(more, others, strict=True):
        print(f"  {name}: {seconds:.1f} s, {seconds / mine[0]:.2f} times as long")


def postgres():
    forms = {
        form: functools.partial(ours, "postgres", [sample(2 * M, form)], 2 * M, form) for form in ("fixed", "european")
    }
    against_own_loader("postgres", 2 * M, dlt=lambda: dlt([sample(2 * M)], 2 * M), **forms)


def document(form):
    rows = 300_000
    file = sample(rows, form)
    mine, peer = medians(
        options.repeats, ours=lambda: ours("postgres", [file], rows, form), peer=lambda: pandas(form, file, rows)
    )
    print(f"{rows:,} {form} records: {mine[0]:.1f} s and {mine[1]:.0f} MB; pandas {peer[0]:.1f} s and {peer[1]:.0f} MB")
    rows = int(rows * 1.01e9 / file.stat().st_size)
    file = sample(rows, form)
    seconds, megabytes = ours("postgres", [file], rows, form)
    print(
        f"  {file.stat().st_size / 1e9:.2f} GB, {rows:,} records, measured once: {seconds:.0f} s and {megabytes:.0f} MB"
    )


def small_files():
    files = [sample(200, start=200 * n) for n in range(1000)]
    empty = {storage: functools.partial(empty_job, 1000, storage) for storage in ("stock", "quick")}
    mine, *others = medians(options.repeats, ours=lambda: ours("postgres", files, 200_000), **empty)
    print(f"1,000 files: {mine[0]:.1f} s")
    for storage, (seconds, _) in zip(empty, others, strict=True):
        print(f"  an empty job on {storage} storage: {seconds:.1f} s; ours is {mine[0] / seconds:.2f} times that")
    peer, _ = dlt(files, 200_000)
    print(f"  dlt, measured once: {peer:.0f} s, {peer / mine[0]:.1f} times as long")


def with_sql(rows):
    file = sample(rows)
    mine, floor = medians(options.repeats, ours=lambda: sql.ours(file, rows), floor=lambda: sql.by_hand(file, rows))
    print(
        f"{rows // M}M rows with two expressions and a lookup: {mine[0]:.1f} s and {mine[1]:.0f} MB; "
        f"by hand {floor[0]:.1f} s; {mine[0] / floor[0]:.2f} times"
    )


def idle():
    for kind in "postgres", "sqlite":
        for label, take, count in (
            ("100,000 deliveries", "move", 100_000),
            ("10,000 sources left by take: copy", "copy", 10_000),
        ):
            with new_project(kind) as project:
                project.feed(take=take, expect={"cron": "0 7 * * *"})
                project.drop("first.csv", "v\n1\n")
                project.cli("run")
                project.cli("run")  # which compares all partitions once, as the first has made the assets
                for n in range(count):
                    project.drop(f"{n}.csv", f"v\n{n}\n")
                project.do(run.find_files)
                # Loading them all would take an hour, so they are given the record of the one that was loaded.
                names = "state", "shown", "in_drop", "details", "settings", "archive", "row_count", "reject_count"
                copied = ", ".join(f"{name} = (select {name} from file_etl_deliveries where id = 1)" for name in names)
                project.sql(f"update file_etl_deliveries set {copied}")
                for file in (project.root / "drop").iterdir() if take == "move" else ():
                    file.unlink()
                _idle(project, f"{label} in {kind}")


def _idle(project, label):
    definitions = build_definitions(project.root / "file_etl.yaml")
    sensor = definitions.resolve_sensor_def("file_etl_sensor")
    with open_instance(project.config) as instance:
        tick = median_seconds(
            options.repeats,
            lambda: sensor.evaluate_tick(dg.build_sensor_context(instance=instance, definitions=definitions)),
        )
    plain, listed = medians(
        options.repeats,
        plain=lambda: timed(project, [*COMMAND, "status"]),
        json=lambda: timed(project, [*COMMAND, "status", "--json"]),
    )
    print(
        f"{label}: a tick {tick:.2f} s; status {plain[0]:.2f} s and with --json {listed[0]:.2f} s, as whole processes"
    )


def one_load():
    files = [sample(200, start=200 * n) for n in range(1000)]
    (mine, _), (peer, _) = medians(
        options.repeats, ours=lambda: until_queryable(files, 200_000), dlt=lambda: dlt(files, 200_000, "one")
    )
    print(f"1,000 files until the last row: {mine:.1f} s; dlt's single load {peer:.1f} s; {mine / peer:.2f} times")


def against_duckdb(rows):
    file = sample(rows)
    (mine, _), (peer, _) = medians(
        options.repeats, ours=lambda: ours("postgres", [file], rows), duckdb=lambda: duckdb(file, rows)
    )
    print(f"{rows // M}M rows: {mine:.1f} s; DuckDB {peer:.1f} s; {mine / peer:.2f} times")


def sweep():
    with new_project("sqlite") as project:
        project.configure(sweep={"roots": ["logs"], "age_by": "modified"})
        project.cli("sweep")
        project.sql("insert into file_sweeper values ('logs', '*.log', 7, 1)")
        for n in range(100_000):
            project.drop(f"{n % 100}/{n}.log", "", "logs", age_days=n % 15)
        [(whole, _)] = medians(options.repeats, ours=lambda: timed(project, [*COMMAND, "sweep", "--dry-run", "--json"]))
        planning = median_seconds(options.repeats, lambda: project.sweep(dry_run=True))
        print(f"planning a sweep of 100,000 files: {planning:.1f} s; the whole command {whole:.1f} s")


CASES = {
    "postgres": postgres,
    "sqlite": lambda: against_own_loader("sqlite", 2 * M),
    "postgres_20m": lambda: against_own_loader("postgres", 20 * M),
    "sql": lambda: with_sql(2 * M),
    "sql_20m": lambda: with_sql(20 * M),
    "facts": lambda: facts.measure(sample(2 * M), 2 * M, options.repeats),
    "export": lambda: exports.measure(sample(2 * M), 2 * M, options.repeats),
    "export_20m": lambda: exports.measure(sample(20 * M), 20 * M, options.repeats),
    "mariadb": lambda: against_own_loader("mariadb", 2 * M),
    **{case.__name__: case for case in (small_files, one_load, idle, sweep)},
    "duckdb": lambda: against_duckdb(2 * M),
    "duckdb_20m": lambda: against_duckdb(20 * M),
    **{f"year_{mode}": lambda mode=mode: snapshots.year(mode, options.repeats) for mode in snapshots.FEEDS},
    "scd2": lambda: snapshots.large(options.data, options.repeats),
    **{f"refused_{kind}": lambda kind=kind: hard_cases.refused_rows(kind, options.repeats) for kind in KINDS},
    **{f"lookup_{kind}": functools.partial(hard_cases.unindexed_lookup, kind) for kind in KINDS},
    "long_record": hard_cases.long_record,
    "burst": lambda: service.burst(40),
    **{f"up_{n}": lambda n=n: service.measure(n, 2 * options.repeats + 1) for n in (1, 40, 400)},
    **{form: functools.partial(document, form) for form in data.DOCUMENTS},
    **{f"modes_{kind}": lambda k=kind: modes.measure(k, options.repeats) for kind in KINDS},
    "merge_mariadb": lambda: modes.measure("mariadb", options.repeats, ["merge"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data", type=Path, help="a folder in which to keep the sample files between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.data = (options.data or Path(scratch)).absolute()
        os.makedirs(options.data, exist_ok=True)
        for name in options.cases or CASES:
            CASES[name]()
