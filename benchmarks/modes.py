"""What a small file costs a large table, in each mode."""

import itertools

import sqlalchemy as sa

from benchmarks.measure import median_seconds, new_project

MODES = {
    "merge": {"mode": "merge", "key": "id"},
    "slices": {"mode": "replace", "per": "id"},
    "changes": {"mode": "merge", "key": "id", "delete_when": "note = 'D'"},
    "history": {"mode": "history", "key": "id"},
}
# A merge that saves the rows that it overwrites, and its undoing, as one would write them for MariaDB.
BY_HAND = (
    "insert into saved select t.* from incoming straight_join t on t.id = incoming.id",
    "update incoming straight_join t on t.id = incoming.id set t.note = incoming.note, t._file_id = 1000, "
    "t._file_name = 'by hand', t._line = incoming.line, t._loaded_at = now()",
    "commit",
    "update saved straight_join t on t.row_id = saved.row_id set t.note = saved.note, t._file_id = saved._file_id, "
    "t._file_name = saved._file_name, t._line = saved._line, t._loaded_at = saved._loaded_at",
    "delete from saved",
    "commit",
)


def measure(kind, repeats, names=tuple(MODES)):
    """Each mode in turn, on one table of each size. Each file is backed out, so the next mode finds the same rows."""
    small, large = _times(kind, 6, repeats, names), _times(kind, 7, repeats, names)
    for work in small:
        print(
            f"{kind}, {work}: {small[work]:.2f} s on 1M, {large[work]:.2f} s on 10M; "
            f"{large[work] / small[work]:.2f} times"
        )


def _times(kind, places, repeats, modes):
    """10,000 keys spread evenly over the table, which is the worst case for its cache."""
    ids, names = range(0, 10**places, 10 ** (places - 4)), (f"{n}.csv" for n in itertools.count())
    with new_project(kind) as project:
        _fill(project, kind, places)

        def drop():
            name = next(names)
            project.drop(name, "id,note\n" + "".join(f"{i},{name if n % 2 else 'D'}\n" for n, i in enumerate(ids)))
            return name

        def as_commands():
            name = drop()
            project.cli("run")
            assert "10,000 rows came back" in project.cli("backout", "t", name).stdout

        def as_steps():
            name = drop()
            project.run()
            assert "10,000 rows came back" in project.back_out(name).notes[0]

        times = {}
        for mode in modes:
            project.feed(**MODES[mode])
            as_commands()  # which adds the lineage columns, the indexes and the undo table
            project.sql("analyze table t" if kind == "mariadb" else "analyze t")
            times[f"{mode} and back out, as commands"] = median_seconds(repeats, as_commands)
            times[f"{mode} and back out, the steps alone"] = median_seconds(repeats, as_steps)
            if (kind, mode) == ("mariadb", "merge"):
                project.sql("create table saved as select * from t limit 0")
                times["merge and back out, by hand"] = median_seconds(repeats, lambda: _by_hand(project, ids))
        return times


def _fill(project, kind, places):
    digits = "(select 0 d" + "".join(f" union all select {d}" for d in range(1, 10)) + ")"
    number = " + ".join(f"d{n}.d * {10**n}" for n in range(places))
    sources = ", ".join(f"{digits} d{n}" for n in range(places))
    moment = "datetime(6)" if kind == "mariadb" else "timestamp"
    project.sql(
        f"create table t (row_id {project.identity_column}, id bigint, note varchar(40), "
        f"valid_from {moment}, valid_to {moment})"
    )
    project.sql(f"insert into t (id, note) select {number}, 'starting row' from {sources} order by 1")


def _by_hand(project, ids):
    with sa.create_engine(project.url, poolclass=sa.NullPool).connect() as connection:
        connection.exec_driver_sql("create temporary table incoming (id bigint, note varchar(40), line integer)")
        connection.exec_driver_sql(
            "insert into incoming values (%s, %s, %s)", [(i, "new", n) for n, i in enumerate(ids)]
        )
        for statement in BY_HAND:
            assert connection.exec_driver_sql(statement).rowcount == (0 if statement == "commit" else len(ids))
