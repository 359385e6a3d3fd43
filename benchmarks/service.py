"""What `file-etl up` costs while nothing comes, and how long a small file then waits."""

import statistics
import time

import psutil

from benchmarks.measure import new_project
from file_etl_tests.support.project import wait_for

MINUTES = 2


def measure(count, files):
    names = [f"feed{n}" for n in range(count)]
    with new_project("postgres") as project:
        project.configure(feeds={name: {"files": "drop/{feed}/*.csv"} for name in names})
        for name in names:
            (project.root / "drop" / name).mkdir()
        with project.up() as ui:
            wait_for(lambda: _has_checks(ui, names[-1]), 900, 5)
            time.sleep(40)
            before = _totals(project, ui)
            time.sleep(60 * MINUTES)
            cpu, connections, size = (
                (now - then) / MINUTES for now, then in zip(_totals(project, ui), before, strict=True)
            )
            print(f"{count} idle, a minute: {cpu:.1f} CPU s, {connections:.0f} connections, {size / 1e6:.3f} MB stored")
            # The sensor looks every 5 s, so the files come at even steps through that time.
            starts = [time.perf_counter() + n * (15 + 5 / files) for n in range(files)]
            if waits := [_wait(project, names[n % count], n, start) for n, start in enumerate(starts)]:
                print(f"  a small file waits {statistics.median(waits):.1f} s, at worst {max(waits):.1f} s")


def _has_checks(ui, feed):
    checks = "assetChecksOrError {... on AssetChecks {checks {executionForLatestMaterialization {status}}}}"
    node = ui.ask(f'{{assetNodeOrError(assetKey: {{path: ["{feed}_loaded"]}}) {{... on AssetNode {{{checks}}}}}}}')
    found = node["assetNodeOrError"].get("assetChecksOrError", {}).get("checks", [])
    return any(check["executionForLatestMaterialization"] for check in found)


def _totals(project, ui):
    """Of all its processes, ended ones too; of sessions; and of bytes in Dagster's storage."""
    parent = psutil.Process(ui.server.pid)
    cpu = sum(sum(process.cpu_times()[:4]) for process in (parent, *parent.children(recursive=True)))
    [(sessions,)] = project.sql("select sessions from pg_stat_database where datname = current_database()")
    return cpu, sessions, sum(path.stat().st_size for path in (project.root / ".file_etl").rglob("*.db"))


def _wait(project, feed, number, due):
    time.sleep(max(due - time.perf_counter(), 0))
    start = time.perf_counter()
    project.drop(f"{number}.csv", f"v\n{number}\n", f"drop/{feed}")
    wait_for(lambda: str(number) in project.values("v", feed), every=0.1)
    return time.perf_counter() - start
