"""What daily snapshots cost as they pile up, and what one large snapshot costs, on PostgreSQL."""

import logging
import shutil
import sys
from datetime import date, timedelta

from benchmarks.measure import median_seconds, medians, new_project, plain_url, timed
from file_etl.commands.verify import verify
from file_etl.engine.loading.replay import compared
from file_etl.outcome import progress
from file_etl_tests.support.project import COMMAND

DAYS, KEYS, WINDOW = 40, 50_000, 30
COLUMNS = {"id": "integer", "day": "integer", "name": "text", "town": "text", "price": "decimal(10,2)"}
FEEDS = {
    "history": {"mode": "history", "key": "id", "full": True},
    "merge": {"mode": "merge", "key": "id", "full": True},
    "slices": {"mode": "replace", "per": "day"},
}
BY_HAND = (
    "create temporary table s (id bigint, day bigint, name text, town text, price decimal(10,2))",
    "\\copy s from '{file}' csv header",
    "analyze s",
    "update t set valid_to = '2024-01-02' where valid_to is null and not exists (select from s where s.id = t.id "
    "and (s.day, s.name, s.town, s.price) is not distinct from (t.day, t.name, t.town, t.price))",
    "insert into t select s.*, '2024-01-02' from s "
    "where not exists (select from t where t.id = s.id and t.valid_to is null)",
)


def name_of(day, suffix=""):
    return f"{date(2024, 1, 1) + timedelta(day - 1):%Y%m%d}{suffix}.csv"


def content(mode, day, keys=KEYS):
    """Each day another hundredth of the keys changes. Under per, each file restates the last 30 days."""

    def day_of(key):
        if mode == "slices":
            return day + key % WINDOW
        return key % 100 if key % 100 <= day else 0

    rows = (f"{key},{day_of(key)},Customer {key},Town {key % 500},{key % 1000}.25\n" for key in range(keys))
    return ",".join(COLUMNS) + "\n" + "".join(rows)


def _undo_rows(project):
    [undo] = project.values("side_table", "file_etl_tables")
    [(rows, table)] = project.sql(f"select (select count(*) from {undo}), (select count(*) from t)")
    return f"{rows:,} undo rows, {rows / table:.2f} times the table's"


def _day_costs(project, mode, day, repeats):
    """Loads a day's file and backs it out, several times, and then leaves it loaded. Times the steps alone."""
    loads, back_outs = [], []
    for turn in range(repeats + 1):
        project.drop(name_of(day, f"_{turn}"), content(mode, day) + "\n" * turn)
        loads.append(median_seconds(1, project.run))
        if turn < repeats:
            back_outs.append(median_seconds(1, lambda turn=turn: project.back_out(name_of(day, f"_{turn}"))))
    checking = median_seconds(repeats, lambda: project.do(lambda feed: compared(feed, project.deliveries()[-1])))
    return sorted(loads)[len(loads) // 2], sorted(back_outs)[len(back_outs) // 2], checking


class _Restores(logging.Handler):
    count = 0

    def emit(self, record):
        self.count += record.getMessage().endswith(" again")


def year(mode, repeats):
    late = DAYS // 2
    with new_project("postgres") as project:
        project.feed("drop/{date:%Y%m%d}*.csv", columns=COLUMNS, **FEEDS[mode])
        costs = {}
        for day in (day for day in range(1, DAYS + 1) if day != late):
            if day in (4, DAYS):
                costs[day] = _day_costs(project, mode, day, repeats)
            else:
                project.load(name_of(day), content(mode, day))
        print(f"{mode}, {DAYS} files of {KEYS:,} rows: {_undo_rows(project)}")
        for work, early, last in zip(("a load", "its back-out", "its verify"), costs[4], costs[DAYS], strict=True):
            print(f"  {work}: {early:.2f} s on day 4, {last:.2f} s on day {DAYS}; {last / early:.2f} times")
        print(f"  after a sweep of {median_seconds(1, project.sweep):.1f} s: {_undo_rows(project)}")
        progress.addHandler(restores := _Restores())
        progress.setLevel(logging.INFO)
        seconds = median_seconds(1, lambda: project.load(name_of(late), content(mode, late)))
        progress.removeHandler(restores)
        print(f"  a late file: {seconds:.1f} s, files read again: {restores.count}, then {_undo_rows(project)}")
        seconds = median_seconds(1, lambda: project.back_out(name_of(late + 1)))
        print(f"  a back-out in the middle: {seconds:.1f} s")
        assert not project.do(verify).problems


def large(folder, repeats):
    """A second snapshot of 1M keys, of which 1% have changed."""
    first, second = files = [folder / f"snapshot_{day}.csv" for day in (1, 2)]
    for day, file in enumerate(files, 1):
        file.write_text(content("history", day, 1_000_000))

    def checked(project, command, table="t"):
        result = timed(project, command)
        assert project.sql(f"select count(*) from {table}") == [(1_010_000,)]
        return result

    def ours():
        with new_project("postgres") as project:
            project.feed("drop/{date:%Y%m%d}.csv", columns=COLUMNS, **FEEDS["history"])
            shutil.copy(first, project.root / "drop" / name_of(1))
            project.cli("run")
            project.sql("analyze")
            shutil.copy(second, project.root / "drop" / name_of(2))
            return checked(project, [*COMMAND, "run"])

    def by_hand():
        with new_project("postgres") as project:

            def psql(file):
                steps = (f"--command={step.format(file=file)}" for step in BY_HAND)
                return ["psql", "--single-transaction", plain_url(project), *steps]

            period = ", valid_from timestamp, valid_to timestamp)"
            project.sql(BY_HAND[0].replace("temporary table s", "table t").removesuffix(")") + period)
            project.sql("create index on t (id)")
            timed(project, psql(first))
            project.sql("analyze")
            return checked(project, psql(second))

    def dlt():
        with new_project("postgres") as project:
            project.env["CREDENTIALS__PASSWORD"] = "unused"
            # With the default, its NOT IN takes quadratic time.
            project.sql(f"alter database {project.engine.url.database} set work_mem = '512MB'")
            command = [sys.executable, "-m", "benchmarks.peers", "scd2", plain_url(project), project.root]
            timed(project, [*command, first])
            project.sql("analyze")
            return checked(project, [*command, second], "peer.t")

    (mine, megabytes), (floor, _) = medians(repeats, ours=ours, by_hand=by_hand)
    print(f"1M keys, 1% changed: {mine:.1f} s and {megabytes:.0f} MB; by hand {floor:.1f} s; {mine / floor:.2f} times")
    print(f"  dlt's scd2, measured once: {dlt()[0]:.1f} s")
