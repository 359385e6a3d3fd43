"""What a table should hold, worked out from the whole history at every step, with no database.

A row is (k, v, x). Only some files have the column x, whose default is "d". Under history it also has its period.
Where the mode allows, a row whose v is D deletes its key, and one whose v is B is bad.

Of the files that were accepted, one is a duplicate if sending it was needless: the last file before it that stands is
its twin. Under append that is so after any earlier twin, unless it is a correction of another file of its name.
"""

from dataclasses import dataclass

DEFAULT = "d"
MERGING = ("merge", "changes", "full")
HISTORIES = ("history", "full_history")
FULL = ("full", "full_history")


class WouldBeRefused(Exception):
    pass


@dataclass(eq=False)
class File:
    id: int
    name: str
    rows: object  # or "bad"
    fate: str = "failed"  # or stands, duplicate, out
    rule: str = "refuse"
    x: str | None = None  # "own", "null" or "left", once it has been read
    is_broken: bool = False  # by something that can be mended

    @property
    def rank(self):
        return self.name[:8], self.id

    @property
    def day(self):
        return f"{self.name[:4]}-{self.name[4:6]}-{self.name[6:8]}"

    @property
    def key(self):
        return f"{self.name}~{self.id}"

    @property
    def keys(self):
        return [row[0] for row in self.rows]


class Model:
    def __init__(self, mode, resent, same_content):
        self.mode = mode  # append, replace, keep_latest, slices, or one of those above
        self.resent = resent
        self.same_content = same_content
        self.files = []
        self.reached = set()  # the hard cases that have come up
        self.starting = {"a": ("start", "s")}
        self.beside = (
            set()
        )  # under replace or full, the starting rows that were written since the last file came into effect
        self.edited = set()  # (file, k) of the rows that were corrected by hand
        self.deleted = set()  # (file, k) of those that were deleted by hand
        self.under_deleted = {}  # under merge, for each deleted key: the starting row and the files that lay below

    @property
    def replaces(self):
        return self.mode in ("replace", "keep_latest")

    def standing(self):
        return sorted((f for f in self.files if f.fate == "stands"), key=lambda f: f.rank)

    def twins(self, file):
        return [f for f in self.files if (f.name, f.rows) == (file.name, file.rows)]

    def in_effect(self):
        files = []
        for file in self.standing():
            if self.replaces:
                files = []
            elif self.mode == "append" and file.rule == "replace":
                files = [f for f in files if f.name != file.name]
            files.append(file)
        return files

    def table(self):
        """A table is its starting rows plus its standing deliveries, applied in order. A row starts with its file."""
        files = self.in_effect()
        if self.mode in HISTORIES:
            return self._history(files)
        if self.mode in ("slices", "changes", "full"):
            return self._newest(files)
        rows = [
            (None, k, *row) for k, row in self.starting.items() if not (self.replaces and files) or k in self.beside
        ]
        for file in files:
            rows += [(file, *self._row(file, *row)) for row in file.rows if (file, row[0]) not in self.deleted]
        return list({row[1]: row for row in rows}.values()) if self.mode == "merge" else rows

    def _newest(self, files):
        """Each k is a key, or a slice."""
        rows = {k: (None, k, *row) for k, row in self.starting.items()}
        for file in files:
            if self.mode == "full":
                rows = {k: row for k, row in rows.items() if k in file.keys or k in self.beside}
            for k, v, *x in file.rows:
                if (file, k) in self.deleted or (v == "D" and self.mode != "slices"):
                    rows.pop(k, None)
                elif v != "B" or self.mode == "slices":
                    rows[k] = file, *self._row(file, k, v, *x)
        return list(rows.values())

    def _history(self, files):
        said = {k: {None: (None, *row)} for k, row in self.starting.items()}  # the last word at each time
        for file in files:
            for k in said.keys() - set(file.keys) if self.mode in FULL else ():
                said[k][file.day] = None
            for k, v, *x in file.rows:
                if v != "B":
                    said.setdefault(k, {})[file.day] = None if v == "D" else (file, *self._row(file, k, v, *x)[1:])
        versions = []
        for k, words in said.items():
            current = None
            for day, word in words.items():
                is_same = word and current and word[1] == current[2] and (word[0].x == "left" or word[2] == current[3])
                if current and not is_same:
                    current[5], current = day, None
                if word and not is_same:
                    versions.append(current := [word[0], k, *word[1:], day, None])
        return list(map(tuple, versions))

    def _row(self, file, k, v, x=None):
        if file.x == "left":
            x = self.starting[k][1] if self.mode in MERGING and k in self.starting else DEFAULT
        return k, "edited" if (file, k) in self.edited else v, x

    @property
    def is_untouched(self):
        return not (self.edited or self.deleted or (self.replaces and self.beside and self.in_effect()))

    # Files

    def _needless(self, accepted):
        """Goes through the files in order. Of twins that say the same, one that stands already keeps its place."""
        needless, kept = [], []
        for file in sorted(accepted, key=lambda f: f.rank):
            twins = self.twins(file)
            rivals = [f for f in kept if self.mode != "append" or f.name == file.name]
            said = rivals[-1:] if self.mode != "append" or file.rule == "replace" else rivals
            twin = next((f for f in reversed(said) if f in twins), None)
            if any(t.fate == "out" for t in twins) and not any(t.fate in ("stands", "back") for t in twins):
                needless.append(file)
            elif twin and file.fate in ("stands", "back") and twin.fate not in ("stands", "back"):
                kept[kept.index(twin)] = file
                needless.append(twin)
            elif twin:
                needless.append(file)
            else:
                kept.append(file)
        return needless

    def _accepted(self):
        return [f for f in self.files if f.fate in ("stands", "duplicate", "new", "back")]

    def _judge_repeats(self):
        accepted = self._accepted()
        needless = self._needless(accepted)
        for file in accepted:
            was, file.fate = file.fate, "duplicate" if file in needless else "stands"
            if file.fate == "duplicate":
                file.x = None
            self.reached.add(f"{was} -> {file.fate}")

    def _is_refused(self, file):
        if file in self._needless(self._accepted()):
            return False
        loaded = self.in_effect() if self.mode == "append" else []
        if file.rule == "refuse" and any(f.name == file.name for f in loaded):
            return True
        if not self.same_content and any(f.rows == file.rows and f.name != file.name for f in loaded):
            return True
        return file.rows == "bad" or file.is_broken

    def admit_and_load(self, *files, fate="new", reads_superseded=True):
        """Says whether they were accepted."""
        before, were = self.in_effect(), [(file.fate, file.rule) for file in files]
        for file in files:
            file.fate = fate
            if self.mode == "append" and file.rule == "refuse":
                file.rule = self.resent
        if any(map(self._is_refused, files)):
            for file, was in zip(files, were, strict=True):
                file.fate, file.rule = was
            return False
        self._judge_repeats()
        if any(file.fate == "stands" and file.rank < newer.rank for file in files for newer in before):
            self.reached.add("late")
        for file in (file for file in files if file.fate == "stands"):
            for newer in before if file.rule == "replace" else ():
                if newer.name == file.name and newer.rank > file.rank and newer.rule == "refuse":
                    newer.rule = "replace"
        self._judge_repeats()
        checked = [f for f in files if f.fate == "stands" and reads_superseded and self.mode != "keep_latest"]
        for file in files:
            file.x = None if file in self.in_effect() else file.x
        for file in sorted(checked, key=lambda f: f.rank):
            if file not in self.in_effect():
                self._read(file)
        self._settle(before)
        return True

    def back_out(self, file, force):
        before, edited = self.in_effect(), {f for f, _ in self._kept_edits()}
        for twin in self.twins(file):
            twin.fate = "out" if twin.fate == "stands" else twin.fate
        self._judge_repeats()
        guarded = [f for f in before if f.fate == "duplicate" or (f.fate == "out" and self.mode in MERGING)]
        if not force and edited & set(guarded):
            raise WouldBeRefused
        self._settle(before)
        for heir in self.standing():
            if heir.x == "null" and not any(f.x == "own" and f.rank < heir.rank for f in self.standing()):
                heir.x = "left"
                self.reached.add("a column left with its file")

    def bring_back(self, file):
        self.admit_and_load(*(twin for twin in self.twins(file) if twin.fate == "out"), fate="back")

    def reload(self, file):
        if file in self.in_effect():
            self._read(file)
            self._put(file, again=True)
        elif self.mode != "keep_latest":
            self._read(file)

    def reload_all(self, force):
        if self._kept_edits() and not force:
            raise WouldBeRefused
        for file in self.standing():
            if file not in self.in_effect():
                file.x = None
        for file in self.in_effect():
            self.reload(file)
        self._retry_failed()

    def change_mode(self, mode):
        standing, duplicates = self.standing(), [f for f in self.files if f.fate == "duplicate"]
        self.mode = mode
        self.beside, self.edited, self.deleted, self.under_deleted = set(), set(), set(), {}
        for file in *standing, *duplicates:
            file.fate, file.x = "pending", None
        for file in reversed(standing) if self.replaces else standing:
            if not self.admit_and_load(file, fate="back", reads_superseded=False):
                raise WouldBeRefused
        before = self.in_effect()
        for file in duplicates:
            file.fate = "duplicate"
        self._judge_repeats()
        self._settle(before)
        self._retry_failed()

    def _retry_failed(self):
        failed = sorted((f for f in self.files if f.fate == "failed"), key=lambda f: f.rank)
        for file in reversed(failed) if self.mode == "keep_latest" else failed:
            self.admit_and_load(file)

    def _read(self, file):
        earlier = [f for f in self.standing() if f.rank < file.rank and f.x]
        if len(file.rows[0]) == 3:
            file.x = "own"
        else:
            file.x = "null" if earlier and earlier[-1].x != "left" else "left"

    def _settle(self, before):
        after = self.in_effect()
        self.edited = {(f, k) for f, k in self.edited if f in after}
        self.deleted = {(f, k) for f, k in self.deleted if f in after}
        for file in after:
            if file not in before:
                if not file.x:
                    self._read(file)
                else:
                    self.reached.add("replayed")
                self._put(file, again=False)

    def _put(self, file, again):
        self.beside = set()
        self.edited -= {(file, k) for k in file.keys}
        self.deleted -= {(file, k) for k in file.keys}
        for k in file.keys:
            start, files = self.under_deleted.pop(k, (None, []))
            if again and k not in self.starting:  # a reload puts a deleted row back on top of the older versions
                self.deleted -= {(f, k) for f in files if f.rank < file.rank}
                self.starting |= {k: start} if start else {}

    def _kept_edits(self):
        dormant = {(f, k) for k, (_, files) in self.under_deleted.items() for f in files}
        return self.edited - (self.deleted - dormant)

    # By hand

    def insert(self, k, v):
        self.starting[k] = v, DEFAULT
        self.beside.add(k)

    def edit(self, file, k):
        if file is None:
            self.starting[k] = "edited", self.starting[k][1]
        else:
            self.edited.add((file, k))

    def delete(self, file, k):
        if file is None:
            del self.starting[k]
        elif self.mode == "merge":
            below = [f for f in self.in_effect() if f is not file and k in f.keys and (f, k) not in self.deleted]
            self.under_deleted[k] = self.starting.pop(k, None), below
            self.deleted |= {(f, k) for f in (file, *below)}
        else:
            self.deleted.add((file, k))
