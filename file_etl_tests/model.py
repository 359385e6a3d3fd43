"""What a table should hold, worked out from the whole history at every step, with no database.

A row is (k, v, x). Only some files have the column x, whose default is "d". Under history it also has its period.
Where the mode allows, a row whose v is D deletes its key, and one whose v is B is bad.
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

    def judge(self, file, brought_back=False):
        def is_repeat_of(twin):
            low, high = sorted((twin.rank, file.rank))
            return self.mode == "append" or not any(low < f.rank < high for f in self.standing())

        twins = [twin for twin in self.twins(file) if twin is not file]
        if any((t.fate == "out" and not brought_back) or (t.fate == "stands" and is_repeat_of(t)) for t in twins):
            return "duplicate"
        if self.mode == "append":
            loaded = self.in_effect()
            if self.resent == file.rule == "refuse" and any(f.name == file.name for f in loaded):
                return "failed"
            if not self.same_content and any(f.rows == file.rows for f in loaded):
                return "failed"
        return "failed" if file.rows == "bad" else "stands"

    def take_in(self, file, brought_back=False, reads_superseded=True):
        before = self.in_effect()
        file.fate = self.judge(file, brought_back)
        if file.fate != "stands":
            return
        if self.mode == "append" and file.rule == "refuse":
            file.rule = self.resent
        if file.rule == "replace":
            for newer in before:
                if newer.name == file.name and newer.rank > file.rank and newer.rule == "refuse":
                    newer.rule = "replace"
        if file in self.in_effect() or (reads_superseded and self.mode != "keep_latest"):
            self._read(file)
        self._settle(before)

    def back_out(self, file, force):
        group = [twin for twin in self.twins(file) if twin.fate == "stands"]
        if self.mode in MERGING and not force and any(f in group for f, _ in self._kept_edits()):
            raise WouldBeRefused
        before = self.in_effect()
        for twin in group:
            twin.fate = "out"
        self._settle(before)
        for heir in self.standing():
            if heir.x == "null" and not any(f.x == "own" and f.rank < heir.rank for f in self.standing()):
                heir.x = "left"

    def bring_back(self, file):
        group = sorted((twin for twin in self.twins(file) if twin.fate == "out"), key=lambda f: f.rank)
        if self.judge(group[0], brought_back=True) != "failed":
            for twin in group:
                self.take_in(twin, brought_back=True)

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
        standing = self.standing()
        self.mode = mode
        self.beside, self.edited, self.deleted, self.under_deleted = set(), set(), set(), {}
        for file in standing:
            file.fate, file.x = "pending", None
        for file in reversed(standing) if self.replaces else standing:
            self.take_in(file, brought_back=True, reads_superseded=False)
            if file.fate == "failed":
                raise WouldBeRefused
        self._retry_failed()

    def _retry_failed(self):
        failed = sorted((f for f in self.files if f.fate == "failed"), key=lambda f: f.rank)
        for file in reversed(failed) if self.mode == "keep_latest" else failed:
            self.take_in(file)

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
