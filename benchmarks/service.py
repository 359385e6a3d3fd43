"""What `file-etl up` costs while nothing comes, and how long a small file then waits."""

import contextlib
import statistics
import time

import psutil

from benchmarks.measure import new_project, timed
from file_etl_tests.support.project import COMMAND, wait_for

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


def burst(count):
    """Each feed gets a small file at once: under `run`, and then under `up`. Each has loaded one before."""
    names = [f"feed{n}" for n in range(count)]
    with new_project("postgres") as project:

        def drop(number):
            for name in names:
                project.drop(f"{number}.csv", f"v\n{number}\n", f"drop/{name}")

        def is_loaded(number):
            return project.sql("select count(*) from file_etl_deliveries where state = 'loaded'") == [(count * number,)]

        project.configure(feeds={name: {"files": "drop/{feed}/*.csv"} for name in names})
        drop(1)
        project.cli("run")
        drop(2)
        alone, _ = timed(project, [*COMMAND, "run"])
        print(f"{count} feeds get a file: run takes {alone:.1f} s, {alone / count:.2f} s a feed")
        with project.up() as ui:
            wait_for(lambda: _has_checks(ui, names[-1]), 900, 5)
            time.sleep(20)
            idle, stored, start = _megabytes(ui), _stored(project), time.perf_counter()
            drop(3)
            most = idle
            while not is_loaded(3):
                most = max(most, _megabytes(ui))
                time.sleep(0.5)
            seconds = time.perf_counter() - start
            print(f"  up takes {seconds:.1f} s, {seconds / alone:.2f} times that, in {most:.0f} MB ({idle:.0f} idle)")
            time.sleep(20)
        print(f"  Dagster stores {(_stored(project) - stored) / count / 1000:.0f} KB a file")


def _megabytes(ui):
    """Of all its processes, with each shared page counted once."""
    parent, total = psutil.Process(ui.server.pid), 0
    for process in parent, *parent.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def _stored(project):
    return sum(path.stat().st_size for path in (project.root / ".file_etl").rglob("*.db"))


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
    return cpu, sessions, _stored(project)


def _wait(project, feed, number, due):
    time.sleep(max(due - time.perf_counter(), 0))
    start = time.perf_counter()
    project.drop(f"{number}.csv", f"v\n{number}\n", f"drop/{feed}")
    wait_for(lambda: str(number) in project.values("v", feed), every=0.1)
    return time.perf_counter() - start
