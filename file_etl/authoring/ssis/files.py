"""Converts a package's file paths to the patterns and templates of a config."""

import ntpath
import os
import re
from dataclasses import dataclass

from file_etl.authoring.ssis import stand_ins
from file_etl.authoring.ssis.package import Element, is_true, name_of
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.scope import Scope, loops_around


@dataclass(frozen=True)
class Files:
    """The files that a task reads: one path, or the files of a Foreach loop."""

    folder: str  # as the package has it
    name: str  # of one file, with stand-ins
    pattern: str
    loop: Element | None
    subfolders: bool = False

    @classmethod
    def at(cls, path: str, scope: Scope, task: Element) -> "Files":
        folder, name = ntpath.split(path.strip('"'))
        loops = loops_around(task)
        if not name:
            raise Unsupported("its file is not named. It may be given when the package is run.")
        if stand_ins.are_in(folder):
            raise Unsupported("its folder changes with the date or the file. Name the one above, and set subfolders.")
        if not loops:
            return cls(folder, name, stand_ins.spelled(name, {}, "date"), None)
        if len(loops) > 1:
            raise Unsupported("it lies within two loops.")
        looped_folder, looped_name = scope.looped_file(loops[0])
        if name != looped_name:
            raise Unsupported(f"its file is not the one that {name_of(loops[0])} finds.")
        pattern = stand_ins.spelled(scope.enumerated(loops[0], "FileSpec", "FileSpec") or "*.*", {}, "date")
        return cls(
            folder or looped_folder, name, pattern, loops[0], is_true(scope.enumerated(loops[0], "Recurse", "Recurse"))
        )

    @property
    def path(self) -> str:
        return ntpath.join(self.folder, self.name)

    def is_at(self, path: str) -> bool:
        return ntpath.normpath(path.strip('"')).lower() == ntpath.normpath(self.path).lower()

    def key(self, instead: str | None) -> str:
        """Returns the value of the feed's `files` key. `instead`, if given, replaces the package's folder."""
        folder = instead or stand_ins.spelled(forward(self.folder), {}, "date")
        return f"{folder.rstrip('/')}/{self.pattern}" if folder else self.pattern

    def template(self, path: str, instead: str | None) -> str:
        """Returns a destination path as a template for `archive` or `stage`.

        If `instead` replaces the source folder, a path in or beside that folder moves with it.
        """
        stem, extension = ntpath.splitext(self.name)
        names = {self.name: "{name}", stem: "{stem}", stand_ins.EXTENSION: "{ext}"} if stand_ins.are_in(stem) else {}
        path = forward(stand_ins.spelled(path.strip('"'), names, "now"))
        path = path.replace("{stem}" + extension, "{name}")
        if not instead or not is_of_windows(path):
            return path
        folder = forward(self.folder)
        for old, new in (folder, instead), (folder.rpartition("/")[0], os.path.normpath(f"{instead}/..")):
            if path.lower().startswith(f"{old.lower()}/") and "://" not in instead:
                return os.path.normpath(new + path[len(old) :]).replace(os.sep, "/")
        return path


def forward(path: str) -> str:
    return ntpath.normpath(path).replace("\\", "/") if path else ""


def is_of_windows(path: str) -> bool:
    return bool(re.match(r"[A-Za-z]:|//", path))
