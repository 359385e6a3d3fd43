"""Seeded random histories against a model of the one rule.

Files come, come again, come late and come bad. They are backed out and reloaded. In between, the config, the names and
the folders change, and someone writes to the table by hand.

FILE_ETL_TEST_EXAMPLES sets the least number of histories for each database and starting config. More are played until
the config's hard cases have all come up.
"""

import copy
import os
import random
import re
import shutil
import tempfile

import pytest
import sqlalchemy as sa

from file_etl.commands.reload import reload_failed
from file_etl.commands.rename import rename
from file_etl.errors import Refused
from file_etl.retention.compaction import compact
from file_etl.warehouse.compaction import compactor
from file_etl_tests.conftest import new_database
from file_etl_tests.support.model import HISTORIES, MERGING, File, Model, WouldBeRefused
from file_etl_tests.support.project import Project

pytestmark = pytest.mark.slow

STEPS = 25
MOST_EXTRA_HISTORIES = 12
STARTS = {
    "append": ("append", "append", True),
    "refuse": ("append", "refuse", False),
    "corrections": ("append", "replace", True),
    "replace": ("replace", "refuse", True),
    "keep_latest": ("keep_latest", "replace", True),
    **{mode: (mode, "append", True) for mode in ("slices", *MERGING, *HISTORIES)},
}
FATES = {"loaded": "stands", "superseded": "stands", "backed_out": "out", "duplicate": "duplicate", "failed": "failed"}
CHANGES = {"key": "k", "delete_when": "v = 'D'", "reject_when": "v = 'B'", "max_rejects": 1}
MODE_KEYS = {
    "append": {},
    "replace": {"mode": "replace"},
    "keep_latest": {"keep_latest": True},
    "merge": {"mode": "merge", "key": "k"},
    "slices": {"mode": "replace", "per": "k"},
    "changes": {"mode": "merge", **CHANGES},
    "full": {"mode": "merge", "full": True, **CHANGES},
    "history": {"mode": "history", **CHANGES},
    "full_history": {"mode": "history", "full": True, **CHANGES},
}
NAMES = ["20240101", "20240102a", "20240102b", "20240103"]
CONTENTS = [
    (("a", "1"),),
    (("a", "2"), ("b", "2")),
    (("b", "3"), ("c", "3")),
    (("c", "4"),),
    (("a", "5", "p"), ("c", "5", "q")),
    (("b", "6", "r"),),
    (("a", "D"), ("b", "2")),
    (("a", "B"), ("b", "D"), ("c", "3")),
    (("a", "start"), ("b", "B")),
    "bad",
]


def text_of(rows):
    lines = ["k,v", "1,2,3,4", "5,6,7,8"] if rows == "bad" else ["k,v,x"[: 2 * len(rows[0]) - 1], *map(",".join, rows)]
    return "\n".join(lines) + "\n"


def hard_cases(start):
    cases = {"late", "new -> duplicate", "back -> stands", "rebuilt", "a failed file mended"}
    if start not in ("append", "refuse"):
        cases |= {"duplicate -> stands", "stands -> duplicate"}
    if start in ("replace", "keep_latest", "corrections"):
        cases.add("replayed")
    if start in MERGING:
        cases.add("a back-out refused")
    if start in (*MERGING, "slices", "full_history"):
        cases.add("compacted")
    if start == "keep_latest":  # where a broken file might stand unread, which has a test of its own
        cases.remove("a failed file mended")
    return cases


def _fill_settings(mode):
    return MODE_KEYS[mode].get("mode", "replace" if mode == "keep_latest" else "append"), MODE_KEYS[mode].get("per")


class History:
    def __init__(self, project, start, seed):
        self.project = project
        self.model = Model(*STARTS[start])
        self.chance = random.Random(seed)
        self.table = "t"
        self.schema = ""
        self.archive = "archive0"
        self.log = []
        self.reached = set()  # of the hard cases, under the starting mode
        self.start = self.model.mode
        project.sql("create table t (k varchar(9), v varchar(9), x varchar(9) default 'd')")
        project.sql("insert into t values ('a', 'start', 's')")
        self.configure()

    def configure(self, **more):
        model = self.model
        feed = {
            "files": "drop/{date:%Y%m%d}*.csv",
            "table": self.schema + self.table,
            "archive": self.archive + "/{feed}/{name}",
            "missing_columns": "allow",
            "resent": model.resent,
            "allow_same_content": model.same_content,
            **MODE_KEYS[model.mode],
            **more,
        }
        self.project.configure(feeds={self.project.name: feed})

    def play(self):
        weights = {
            self.drop: 9,
            self.drop_between_twins: 3,
            self.back_out: 5,
            self.back_out_a_correction: 1,
            self.reload: 4,
            self.reload_all: 1,
            self.change_resent: 1,
            self.change_mode: 1,
            self.rename: 2,
            self.write_by_hand: 4,
        }
        for step in self.chance.choices(list(weights), list(weights.values()), k=STEPS):
            self.log.append(step.__name__)
            step()
            self.compare()
        if self.model.is_untouched:
            assert self.project.differences() == [], self.log
        return self.reached

    def compare(self):
        model = self.model
        self.project.do(compact)
        expected = sorted(((file and file.id, *values) for file, *values in model.table()), key=repr)
        assert self.rows() == expected, self.log
        deliveries = self.project.deliveries()
        assert [FATES[delivery.state] for delivery in deliveries] == [file.fate for file in model.files], self.log
        if any(delivery.compacted for delivery in deliveries):
            model.reached.add("compacted")
        self.reached |= model.reached if model.mode == self.start else model.reached & {"rebuilt"}
        model.reached.clear()

    def rows(self):
        present = [column["name"] for column in sa.inspect(self.project.engine).get_columns(self.table)]
        names = ["_file_id", "k", "v", "x", *(["valid_from", "valid_to"] if self.model.mode in HISTORIES else [])]
        rows = self.project.rows(", ".join(name if name in present else "null" for name in names), self.table)
        return sorted(((*row[:4], *(time and str(time)[:10] for time in row[4:])) for row in rows), key=repr)

    def expect(self, in_model, in_project):
        """Both are refused, or neither. Says whether they went through."""
        before = copy.deepcopy(self.model)
        try:
            in_model()
        except WouldBeRefused:
            self.model = before
            with pytest.raises(Refused, match="Nothing was changed"):
                in_project()
            return False
        in_project()
        return True

    def choose(self, *fates):
        files = [file for file in self.model.files if file.fate in fates]
        file = self.chance.choice(files) if files else None
        self.log.append(file and file.key)
        return file

    def drop(self, name=None, rows=None, is_broken=False):
        model, name, rows = self.model, name or self.chance.choice(NAMES), rows or self.chance.choice(CONTENTS)
        if model.mode == "keep_latest":  # a bad file might stand unread, which has a test of its own
            rows, is_broken = CONTENTS[0] if rows == "bad" else rows, False
        file = File(len(model.files) + 1, f"{name}.csv", rows, is_broken=is_broken)
        self.log.append((file.key, rows, is_broken))
        self.configure(min_rows=99 if is_broken else None)
        self.project.drop(file.name, text_of(rows))
        self.project.run()
        self.configure()
        model.files.append(file)
        model.admit_and_load(file)
        file.is_broken = False
        return file

    def drop_between_twins(self):
        """A file comes between two that are the same. Then it is mended if it was broken, or else backed out."""
        name, (twin, between) = self.chance.choice(NAMES), self.chance.sample(CONTENTS[:-1], 2)
        self.drop(name, twin)
        self.drop(name, between, is_broken=self.chance.random() < 0.5)
        self.drop(name, twin)
        self.compare()
        if self.model.files[-2].fate == "stands":
            self.back_out(self.model.files[-2])
            self.compare()
        if self.model.files[-2].fate != "duplicate" and self.chance.random() < 0.7:
            self.reload(self.model.files[-2])

    def back_out(self, file=None):
        force = self.chance.random() < 0.3
        if file := file or self.choose("stands"):
            model = self.model
            if not self.expect(lambda: model.back_out(file, force), lambda: self.back_out_as_foretold(file, force)):
                self.model.reached.add("a back-out refused")

    def back_out_as_foretold(self, file, force):
        """The dry run gives the counts of the real one, where that takes one file out and a merge is not compacted."""
        before = self.project.deliveries()
        foretold, done = (self.project.back_out(file.key, force=force, dry_run=dry).notes for dry in (True, False))
        pairs = zip(before, self.project.deliveries(), strict=True)
        is_hidden = self.model.mode in MERGING and any(delivery.compacted for delivery in before)
        if sum(old.in_effect and not new.in_effect for old, new in pairs) < 2 and not is_hidden:
            assert re.findall(r"(\d+) rows?", " ".join(foretold)) == re.findall(r"(\d+) rows?", " ".join(done)), (
                self.log
            )

    def back_out_a_correction(self):
        if self.model.mode in MERGING and (rows := [row for row in self.model.table() if row[0]]):
            file, k, *_ = self.chance.choice(rows)
            self.project.sql(f"update {self.table} set v = 'edited' where k = '{k}'")
            self.model.edit(file, k)
            self.back_out(file)

    def reload(self, file=None):
        if file := file or self.choose("stands", "out", "failed"):
            self.project.reload(file.key)
            if file.fate != "failed":
                (self.model.reload if file.fate == "stands" else self.model.bring_back)(file)
            elif self.model.admit_and_load(file) and file.fate == "stands":
                self.model.reached.add("a failed file mended")

    def reload_all(self):
        force = self.chance.random() < 0.3
        self.expect(lambda: self.model.reload_all(force), lambda: self.project.reload_all(force=force))

    def change_resent(self):
        self.model.resent = self.chance.choice(["refuse", "append", "replace"])
        self.log.append(self.model.resent)
        self.configure()

    def change_mode(self):
        model = self.model
        rebuilding = [
            mode for mode in MODE_KEYS if mode != "keep_latest" and _fill_settings(mode) != _fill_settings(model.mode)
        ]
        mode = self.chance.choice(rebuilding)
        self.log.append(mode)
        was, model.mode = model.mode, mode
        self.configure()
        model.mode = was
        if self.expect(lambda: model.change_mode(mode), lambda: self.project.reload_all(force=True)):
            model.reached.add("rebuilt")
        self.configure()

    def rename(self):
        project, number = self.project, len(self.log)
        what = self.chance.choice(["feed", "table", "spelling", "archive"]) if self.model.in_effect() else "spelling"
        self.log.append(what)
        old_name = project.name
        if what == "feed":
            project.name = f"feed{number}"
        elif what == "table":
            project.rename_table(self.table, f"t{number}")
            self.table = f"t{number}"
        elif what == "spelling":
            self.schema = "" if self.schema else f"{project.default_schema}."
        else:
            shutil.move(project.root / self.archive, project.root / f"archive{number}")
            self.archive = f"archive{number}"
        self.configure()
        if what == "feed":
            project.do(rename, old_name)
        assert project.run().messages == []

    def write_by_hand(self):
        model, rows = self.model, self.model.table()
        if model.mode in HISTORIES:  # which, as deleting where files delete too, has tests of its own
            return
        choices = ["insert", "edit"] if model.mode in ("changes", "full") else ["insert", "edit", "delete", "put back"]
        what = self.chance.choice(choices) if rows else "insert"
        file, k, *_ = self.chance.choice(rows) if what != "insert" else (None, f"h{len(self.log)}")
        self.log.append((what, file and file.key, k))
        where = f"k = '{k}'"
        if model.in_effect():
            where += f" and _file_id = {file.id}" if file else " and _file_id is null"
        if what == "edit":
            self.project.sql(f"update {self.table} set v = 'edited' where {where}")
            model.edit(file, k)
        if what in ("delete", "put back"):
            self.project.sql(f"delete from {self.table} where {where}")
            model.delete(file, k)
        if what == "insert" or (what == "put back" and model.mode == "merge"):
            self.project.sql(f"insert into {self.table} (k, v) values ('{k}', 'hand')")
            model.insert(k, "hand")


@pytest.mark.parametrize("start", STARTS)
def test_a_table_is_its_starting_rows_plus_its_standing_files(kind, start, monkeypatch):
    monkeypatch.setattr(compactor, "_TIMES_THE_TABLE", 0)
    least, reached = int(os.environ.get("FILE_ETL_TEST_EXAMPLES", 3 if kind == "sqlite" else 2)), set()
    # Which paths a history takes does not depend on the database, so only the quickest goes on until it has met all.
    wanted = hard_cases(start) if kind == "sqlite" else set()
    for number in range(least + MOST_EXTRA_HISTORIES):
        if number >= least and reached >= wanted:
            break
        with tempfile.TemporaryDirectory() as folder, new_database(kind) as url:
            reached |= History(Project(folder, url), start, f"{kind} {start} {number}").play()
    assert wanted - reached == set()


@pytest.mark.parametrize("start", ["corrections", "replace", "merge", "slices", "history"])
@pytest.mark.parametrize("seed", range(3))
def test_a_repeat_s_line_ends_never_change_which_file_wins(tmp_path, start, seed):
    mode, resent, _ = STARTS[start]
    chance, projects = random.Random(f"{start} {seed}"), [Project(tmp_path / name) for name in ("same", "other")]
    keys = {"resent": resent, "allow_same_content": True, **MODE_KEYS[mode]}
    for number in range(12):
        name, rows, is_broken = chance.choice("pq"), chance.choice(CONTENTS[:3]), chance.random() < 0.3
        if is_broken:  # it is like no other file, or else it would be a duplicate in only one of the projects
            rows = (("a", f"late {number}"),)
        mends = chance.random() < 0.4
        for project, blank_lines in zip(projects, ("", "\r\n" * number), strict=True):
            project.feed(**keys, min_rows=99 if is_broken else None)
            project.drop(f"{name}.csv", text_of(rows) + blank_lines)
            project.run()
            project.feed(**keys)
            if mends:
                project.do(reload_failed)
        now = "t where valid_to is null" if mode == "history" else "t"
        same, other = (p.sql(f"select k, v from {now} order by k, v") if p.rows("k") else [] for p in projects)
        assert same == other
