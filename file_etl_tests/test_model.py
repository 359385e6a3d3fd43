"""Random drops, re-sends, late and bad files, back-outs and reloads, against a model of the one rule.

FILE_ETL_TEST_EXAMPLES sets the number of histories for each database and mode.
"""

import os
import tempfile
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from file_etl_tests.conftest import new_database
from file_etl_tests.project import Project

STEPS = 25
START = [("a", "start")]
MODES = {
    "append": {"resent": "append", "allow_same_content": True},
    "refuse": {},
    "corrections": {"resent": "replace", "allow_same_content": True},
    "replace": {"mode": "replace"},
    "keep_latest": {"keep_latest": True},
    "merge": {"mode": "merge", "key": "k"},
}
CONTENTS = [(("a", "1"),), (("a", "2"), ("b", "2")), (("b", "3"), ("c", "3")), (("c", "4"),), "bad"]
DROP = st.tuples(
    st.just("drop"), st.sampled_from(["20240101", "20240102a", "20240102b", "20240103"]), st.sampled_from(CONTENTS)
)
STEP = st.one_of(
    DROP, st.tuples(st.sampled_from(["back out", "reload"]), st.integers(0, 99)), DROP, st.just(("reload all",))
)


@dataclass(eq=False)
class File:
    id: int
    name: str
    rows: object
    fate: str = "failed"  # or stands, duplicate, out

    @property
    def rank(self):
        return self.name[:8], self.id


class Model:
    def __init__(self, mode):
        self.mode, self.files = mode, []

    def standing(self):
        return sorted((f for f in self.files if f.fate == "stands"), key=lambda f: f.rank)

    def twins(self, file):
        return [f for f in self.files if (f.name, f.rows) == (file.name, file.rows)]

    def table(self):
        """A table is its starting rows plus its standing deliveries, applied in order."""
        files = self.standing()
        if self.mode in ("replace", "keep_latest") and files:
            return sorted(files[-1].rows)
        if self.mode == "corrections":
            files = {f.name: f for f in files}.values()
        rows = [*START, *(row for f in files for row in f.rows)]
        return sorted(dict(rows).items() if self.mode == "merge" else rows)

    def fate(self, file):
        def is_repeat_of(twin):
            low, high = sorted((twin.rank, file.rank))
            return self.mode in ("append", "refuse", "corrections") or not any(
                low < f.rank < high for f in self.standing()
            )

        if any(twin.fate == "out" or (twin.fate == "stands" and is_repeat_of(twin)) for twin in self.twins(file)):
            return "duplicate"
        clashes = self.mode == "refuse" and any(f.name == file.name or f.rows == file.rows for f in self.standing())
        return "failed" if file.rows == "bad" or clashes else "stands"


def play(project, mode, steps):
    project.sql("create table t (k varchar(9), v varchar(9))")
    project.sql("insert into t values ('a', 'start')")
    project.feed("drop/{date:%Y%m%d}*.csv", **MODES[mode])
    model = Model(mode)
    for action, *args in steps:
        good = [
            f
            for f in model.files
            if f.rows != "bad" and f.fate in (("stands",) if action == "back out" else ("stands", "out"))
        ]
        if action == "drop":
            if args[1] == "bad" and mode == "keep_latest" and any(f.name[:8] > args[0][:8] for f in model.standing()):
                args[1] = CONTENTS[0]  # it would stand unread, which has a test of its own
            file = File(len(model.files) + 1, f"{args[0]}.csv", args[1])
            project.drop(
                file.name, "k,v\n" + ("1,2,3\n" if file.rows == "bad" else "".join(f"{k},{v}\n" for k, v in file.rows))
            )
            project.run()
            file.fate = model.fate(file)
            model.files.append(file)
        elif action == "reload all":
            project.reload_all()
            failed = sorted((f for f in model.files if f.fate == "failed"), key=lambda f: f.rank)
            for file in failed:
                file.fate = model.fate(file)
        elif good:
            file = good[args[0] % len(good)]
            (project.back_out if action == "back out" else project.reload)(f"{file.name}~{file.id}")
            group = sorted(
                (f for f in model.twins(file) if f.fate == ("stands" if action == "back out" else "out")),
                key=lambda f: f.rank,
            )
            for twin in group:
                twin.fate = "out" if action == "back out" else "reviving"
            for twin in group if action == "reload" else ():
                twin.fate = model.fate(twin).replace("failed", "out")
        assert sorted(project.rows("k, v")) == model.table()
    assert project.differences() == []


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=int(os.environ.get("FILE_ETL_TEST_EXAMPLES", "4")))
@given(steps=st.lists(STEP, min_size=STEPS, max_size=STEPS))
def test_a_table_is_its_starting_rows_plus_its_standing_files(kind, mode, steps):
    with tempfile.TemporaryDirectory() as folder, new_database(kind) as url:
        play(Project(folder, url), mode, steps)
