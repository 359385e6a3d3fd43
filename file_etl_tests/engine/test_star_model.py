"""Seeded random histories of a dimension and a fact feed together, against a model of the dimension's versions.

Snapshots come late and twice a day, facts come before their products, and files are backed out and reloaded. After each
step the versions, their identities, the facts and the list of stale files must all be right.

FILE_ETL_TEST_EXAMPLES sets the number of histories for each database and starting config.
"""

import os
import random
import tempfile
from dataclasses import dataclass

import pytest

from file_etl.errors import Refused
from file_etl.retention.compaction import compact
from file_etl.warehouse.compaction import compactor
from file_etl_tests.conftest import new_database
from file_etl_tests.support.project import Project
from file_etl_tests.support.star import HISTORY, MERGE, Star

pytestmark = pytest.mark.slow

STEPS = 25
SKUS, DAYS, OPEN = "abcd", range(2, 8), "9999-12-31"
DELETES = {"delete_when": "name = 'D'", "min_rows": 0}
WIZARD = {"track": "price", "current": "flag", "open_end": OPEN}
STARTS = {
    "changes": HISTORY | DELETES,
    "snapshots": HISTORY | DELETES | {"full": True},
    "tracked changes": HISTORY | DELETES | WIZARD,
    "tracked snapshots": HISTORY | DELETES | WIZARD | {"full": True},
    "upserts": MERGE,
    "merged changes": MERGE | DELETES,
    "merged snapshots": MERGE | DELETES | {"full": True},
    "soft changes": MERGE | DELETES | {"soft_delete": "flag"},
    "soft snapshots": MERGE | DELETES | {"soft_delete": "flag", "full": True},
}
STARTING, PLACEHOLDER = ("x", 1), ("unknown", None)


@dataclass
class Snapshot:
    number: int
    day: int
    rows: dict  # by sku: name and price, or None for a deletion
    stands: bool = True

    @property
    def rank(self):
        return self.day, self.number


class Dimension:
    """What the table should hold, worked out from all standing files. The product a is there from the start."""

    def __init__(self, keys):
        self.keys = dict(keys)
        self.files = []
        self.placeholders = {}  # by sku: the rank of the newest file that had deleted it by then

    @property
    def is_history(self):
        return self.keys["mode"] == "history"

    def said_of(self, sku):
        """Each standing file that speaks of a sku, with its row or None."""
        standing = sorted((file for file in self.files if file.stands), key=lambda file: file.rank)
        return [(file, file.rows.get(sku)) for file in standing if sku in file.rows or self.keys.get("full")]

    def table(self):
        """Rows of sku, name, price, flag, start and end."""
        return [(sku, *row) for sku in SKUS for row in (self._versions if self.is_history else self._row)(sku)]

    def _versions(self, sku):
        versions = [[*STARTING, None, None]] if sku == "a" else []
        for day, row in {file.day: row for file, row in self.said_of(sku)}.items():
            current = versions[-1] if versions and versions[-1][3] is None else None
            if current and row and (row[1] == current[1] if "track" in self.keys else list(row) == current[:2]):
                current[:2] = row
                continue
            if current:
                current[3] = day
            if row:
                versions.append([*row, day, None])
        if sku in self.placeholders:
            versions = versions or [[*PLACEHOLDER, None, None]]
            versions[0][2] = None
        if "current" not in self.keys:
            return [(name, price, None, start, end) for name, price, start, end in versions]
        return [(name, price, int(not end), start, end or OPEN) for name, price, start, end in versions]

    def _row(self, sku):
        said = self.said_of(sku)
        rows = [STARTING] * (sku == "a") + [row for _, row in said if row]
        is_deleted = bool(said) and said[-1][1] is None
        if "soft_delete" in self.keys:
            if rows:
                return [(*rows[-1], int(is_deleted), None, None)]
            return [(*PLACEHOLDER, 0, None, None)] if sku in self.placeholders else []
        if rows and not is_deleted:
            return [(*rows[-1], None, None, None)]
        is_empty = sku in self.placeholders and not any(row and f.rank > self.placeholders[sku] for f, row in said)
        return [(*PLACEHOLDER, None, None, None)] if is_empty else []

    def infer(self, sku):
        if sku != "a" and not any(row[0] == sku for row in self.table()):
            self.placeholders[sku] = max((file.rank for file, row in self.said_of(sku) if not row), default=(0, 0))


class History:
    def __init__(self, project, start, seed):
        self.project = project
        self.star = Star(project, ", flag integer")
        self.model = Dimension(STARTS[start])
        self.chance = random.Random(seed)
        self.infers = self.chance.random() < 0.6
        self.hides_sku = self.chance.random() < 0.5
        self.sales = {}  # the rows of each loaded file, by its name
        self.identities = {}  # by sku and start: those in the table, and those that it has had
        self.remembered = {}
        self.orphaned = set()
        self.log = []
        flag, end = (1, f"'{OPEN}'") if "current" in self.model.keys else (0 if "soft" in start else "null", "null")
        project.sql(f"insert into products (sku, name, price, flag, valid_to) values ('a', 'x', 1, {flag}, {end})")
        self.configure()

    def configure(self):
        lookup = {"else": -1} | ({"as_of": "sold_on"} if self.model.is_history else {})
        lookup |= {"infer": {"name": "unknown"}} if self.infers else {}
        self.star.configure(self.model.keys, columns={"sku": {"load": not self.hides_sku}}, **lookup)

    def play(self):
        weights = {self.snapshot: 8, self.sell: 4, self.back_out: 5, self.reload: 4, self.mend: 2}
        weights |= {self.back_out_sales: 1, self.reload_all: 1, self.rebuild: 1}
        self.compare()
        for step in self.chance.choices(list(weights), list(weights.values()), k=STEPS):
            self.log.append(step.__name__)
            step()
            self.project.do(compact)
            self.compare()
        assert self.project.differences() == []
        stale = self.star.stale()
        assert len(self.project.differences("sales")) == len(stale)
        assert self.star.stale() == stale

    # What must hold

    def rows(self):
        return self.star.versions("id, name, price, flag")

    def held(self):
        """The product ids of each sales file, in its order."""
        held = {name: [] for name in self.sales}
        for name, _, product in sorted(self.project.rows("_file_name, _line, product_id", "sales")):
            held[name.removesuffix(".csv")].append(product)
        return held

    def answers(self, name, rows):
        """What a fresh load of a sales file would find."""

        def answer(sku, day):
            valid = (row for row in rows if row[0] == sku and (row[5] or 0) <= day)
            return next((row[1] for row in valid if row[6] in (None, OPEN) or row[6] > day), -1)

        return [answer(*row) for row in self.sales[name]]

    def with_missing_rows(self):
        ids = {-1, *(row[1] for row in self.rows())}
        return {name for name, held in self.held().items() if not ids.issuperset(held)}

    def compare(self):
        rows = self.rows()
        assert [(row[0], *row[2:]) for row in rows] == self.model.table()
        self.compare_identities({(row[0], row[5]): row[1] for row in rows})
        self.orphaned &= self.with_missing_rows()
        stale, skus = set(self.orphaned), {row[0] for row in rows}
        for name, held in self.held().items() if self.model.is_history else ():
            pairs = zip(self.sales[name], held, self.answers(name, rows), strict=True)
            if any(old != new if sku in skus else self.infers and old == -1 for (sku, _), old, new in pairs):
                stale.add(name)
        assert set(self.star.stale()) == stale
        assert "unchecked" not in self.star.stale().values()

    def compare_identities(self, now):
        before, remembered = self.identities, self.remembered
        owners = {number: sku for (sku, _), number in remembered.items()}
        held = {number for own in self.held().values() for number in own}
        for (sku, start), number in now.items():
            assert owners.get(number, sku) == sku
            old = remembered.get((sku, start))
            if (sku, start) in before:
                assert number == before[sku, start]
            elif old and old not in now.values() and old not in before.values():
                assert number == old or (number in before.values() and number in held)
        self.identities = now
        remembered |= now

    # Steps

    def snapshot(self):
        skus = sorted(self.chance.sample(SKUS, self.chance.randint(1, 4)))
        rows = {sku: (self.chance.choice("xxy"), self.chance.choice([1, 1, 2])) for sku in skus}
        if "delete_when" in self.model.keys:
            rows |= {sku: None for sku in skus if self.chance.random() < 0.15}
        file = Snapshot(len(self.model.files) + 1, self.chance.choice(DAYS), rows)
        self.log.append(file)
        self.model.files.append(file)
        lines = [f"{sku},{row[0]},{row[1]}" if row else f"{sku},D," for sku, row in rows.items()]
        self.star.products(file.day, *lines, suffix=f"_{file.number}")
        if self.model.is_history:  # in which no file deletes a key's rows
            self.orphaned |= self.with_missing_rows()

    def sell(self):
        name, rows = f"s{len(self.log)}", [(self.chance.choice(SKUS), self.chance.randint(1, 8)) for _ in range(2)]
        self.log.append(rows)
        assert self.star.sales(name, *rows).messages == []
        self.sales[name] = rows
        self.looked_up(name)

    def looked_up(self, name):
        for sku, _ in self.sales[name] if self.infers else ():
            self.model.infer(sku)
        assert self.held()[name] == self.answers(name, self.rows())

    def guarded(self, act, foretell=None):
        """Does something that is refused if, and only if, it would orphan a fact. Returns whether it was done."""
        ids = {row[1] for row in self.rows()}
        was_foretold = foretell and self.is_refused(foretell)
        is_refused = self.is_refused(lambda: act(force=False))
        assert is_refused or not was_foretold
        if is_refused and self.chance.random() < 0.4:
            return False
        if is_refused:
            self.log.append("forced")
            act(force=True)
        gone = ids - {row[1] for row in self.rows()}
        orphaned = {name for name, held in self.held().items() if gone.intersection(held)}
        assert bool(orphaned) == is_refused
        self.orphaned |= orphaned
        return True

    @staticmethod
    def is_refused(act):
        try:
            assert act().messages == []
        except Refused as refusal:
            assert "has looked up" in str(refusal)
            return True
        return False

    def choose(self, files):
        file = self.chance.choice(files) if files else None
        self.log.append(file and file.number)
        return file

    def back_out(self):
        if file := self.choose([file for file in self.model.files if file.stands]):

            def act(**options):
                return self.star.back_out(file.day, f"_{file.number}", **options)

            file.stands = not self.guarded(act, lambda: act(dry_run=True))

    def reload(self):
        if file := self.choose(self.model.files + 3 * [file for file in self.model.files if not file.stands]):
            file.stands |= self.guarded(lambda force: self.star.reload(file.day, f"_{file.number}", force=force))

    def reload_all(self):
        assert self.project.reload_all().messages == []

    def rebuild(self):
        keys = self.model.keys
        if not self.model.is_history:
            return
        was = dict(keys)
        if not keys.pop("track", None):
            keys["track"] = "price"
        self.configure()
        if not self.guarded(lambda force: self.project.reload_all(force=force)):
            self.model.keys = was
            self.configure()

    def mend(self):
        stale = list(self.star.stale())
        assert self.star.mend().messages == []
        self.orphaned.clear()
        for name in stale:
            self.looked_up(name)

    def back_out_sales(self):
        if self.sales:
            self.log.append(name := self.chance.choice(list(self.sales)))
            self.project.name = "sales"
            self.project.back_out(f"{name}.csv")
            self.project.name = "products"
            del self.sales[name]


@pytest.mark.parametrize(
    ("start", "number"),
    [
        pytest.param("snapshots", 105, id="a rebuild gives an earlier start a version"),
        pytest.param("merged snapshots", 109, id="a dry run cannot see the compacted row that comes back"),
    ],
)
def test_a_rare_history(project, monkeypatch, start, number):
    monkeypatch.setattr(compactor, "_TIMES_THE_TABLE", 0)
    history = History(project, start, f"sqlite {start} {number}")
    history.play()
    assert [(row[0], *row[2:]) for row in history.rows()] == history.model.table()


@pytest.mark.parametrize("start", STARTS)
def test_facts_keep_their_keys_or_are_known_to_be_stale(kind, start, monkeypatch):
    monkeypatch.setattr(compactor, "_TIMES_THE_TABLE", 0)
    for number in range(int(os.environ.get("FILE_ETL_TEST_EXAMPLES", 1))):
        with tempfile.TemporaryDirectory() as folder, new_database(kind) as url:
            history = History(Project(folder, url), start, f"{kind} {start} {number}")
            try:
                history.play()
            finally:
                print(number, *history.log, sep="\n")  # which pytest shows if the test fails
