"""Adds the feeds and exports of packages to a config's text."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from file_etl.authoring import config_file, naming
from file_etl.authoring.config_file import Section
from file_etl.authoring.ssis.control import Control
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.feeds import Feed
from file_etl.authoring.ssis.package import Element, name_of, read_xml
from file_etl.authoring.ssis.report import Report, Unsupported
from file_etl.authoring.ssis.scope import Project
from file_etl.authoring.ssis.tsql import is_same_table
from file_etl.authoring.yaml_lines import Keys, comments, lines_of
from file_etl.config.columns import column_names
from file_etl.config.file import parse_config
from file_etl.config.keys import Config
from file_etl.db import database_url
from file_etl.errors import BadFile, ConfigError

T = TypeVar("T")
_OF_A_BUILD = {"bin", "obj"}  # folders in which Visual Studio keeps copies


@dataclass
class Imported:
    package: str
    report: Report = field(default_factory=Report)
    feeds: list[str] = field(default_factory=list)
    exports: list[str] = field(default_factory=list)


def packages_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    found = [own for own in sorted(path.rglob("*")) if own.suffix.lower() == ".dtsx" and own.is_file()]
    if found := [own for own in found if _OF_A_BUILD.isdisjoint(own.relative_to(path).parts)]:
        return found
    raise ConfigError(f"There is no package at {path}. Give a .dtsx file, or a folder that has some.")


class Importer:
    def __init__(self, config_path: Path, folder: str | None) -> None:
        self.path = config_path
        self.text = config_file.text_of(config_path)
        self.config = parse_config(self.text, config_path)
        self.sql = Dialect(database_url(self.config).get_backend_name())
        if folder and "://" not in folder:
            folder = self.config.relative(Path(os.path.abspath(os.path.expanduser(folder))).as_posix())
        self.folder = folder
        self._folders: dict[str, str] = {}  # that each new feed had in its package

    def add(self, path: Path, shown_as: str) -> Imported:
        """Converts one package, adds its feeds to `text`, and returns their names with the report."""
        imported = Imported(shown_as)
        try:
            control = Control(read_xml(path), Project.read(path.parent), self.sql, self.folder, imported.report)
            control.carry()
            self._add_all(control, path.stem, imported)
        except (Unsupported, BadFile) as error:
            imported.report.leave(path.name, str(error))
        except RecursionError:
            imported.report.leave(path.name, "an expression is nested too deeply, or a variable is made from itself.")
        if not (imported.feeds or imported.exports or imported.report.left):
            imported.report.leave(path.name, "it takes no files, so there is no feed for it.")
        return imported

    def _add_all(self, control: Control, subject: str, imported: Imported) -> None:
        """Adds a package's feeds and exports to the config text. One that is not valid is written as a comment.

        All are validated first, as a problem with one disables them all.
        """
        keys = self._keys(control, subject)
        text, mistaken = self.text, set()
        for (section, name), own in keys.items():
            tried = config_file.with_entry(text, section, name, list(lines_of(own)))
            try:
                config = parse_config(tried, self.path)
                mistake = getattr(config, section)[name].mistake
            except ConfigError as error:
                mistake = str(error)
            if mistake:
                imported.report.leave(name, f"the {section[:-1]} is written as a comment. {mistake}")
                mistaken.add((section, name))
                continue
            text = tried
            getattr(imported, section).append(name)
            if section == "feeds":
                self._check_doubles(config, name, imported.report)
        for (section, name), own in keys.items():
            lines = list(lines_of(_heading(control, imported) | own))
            self.text = config_file.with_entry(self.text, section, name, lines, (section, name) in mistaken)
        self.config = parse_config(self.text, self.path)

    def _keys(self, control: Control, subject: str) -> dict[tuple[Section, str], Keys]:
        """Names the package's feeds and exports, and returns the keys of each."""
        names = _named(subject, {feed: next(iter(feed.tables), "") for feed in control.feeds}, self.config.feeds)
        self._folders |= {name: feed.files.folder.lower() for feed, name in names.items()}
        keys: dict[tuple[Section, str], Keys] = {}
        for feed, name in names.items():
            keys["feeds", name] = feed.keys(self.folder) | _after("needs", feed.tasks[0], names, control)
        details = {export: name_of(export.destination) for export in control.exports}
        for export, name in _named(subject, details, self.config.exports).items():
            notify = {"notify": export.notify} if export.notify else {}
            keys["exports", name] = export.keys | _after("after", export.task, names, control) | notify
        return keys

    def _check_doubles(self, config: Config, name: str, report: Report) -> None:
        """Reports a conflict between the new feed and an enabled feed that has the same `files`."""
        new = config.feeds[name]
        for other in config.feeds.values():
            if other is new or not other.enabled or other.files != new.files:
                continue
            pairs = itertools.product(new.tables.values(), other.tables.values())
            is_shared = any(is_same_table(ours.table, theirs.table) for ours, theirs in pairs)
            if is_shared or "move" in (other.take, new.take):
                report.leave(name, f"the feed {other.name} takes the same files. Keep one, or rows would be doubled.")
            elif self._folders.get(other.name, self._folders[name]) != self._folders[name]:
                report.leave(
                    name, f"--folder gives it the files of {other.name}, whose folder was another. Edit files."
                )


def _named(subject: str, details: dict[T, str], taken: Iterable[str]) -> dict[T, str]:
    """Names each feed or export after its package and, if there are several, after its detail."""
    subjects = (f"{subject} {detail if len(details) > 1 else ''}" for detail in details.values())
    return dict(zip(details, column_names(map(naming.feed_name, subjects), taken), strict=True))


def _after(key: str, task: Element, names: dict[Feed, str], control: Control) -> Keys:
    earlier = [name for other, name in names.items() if control.order.is_before(other.tasks[0], task)]
    return {key: earlier} if earlier else {}


def _heading(control: Control, imported: Imported) -> Keys:
    """Returns the comments at the top of a feed, and `enabled: false` if work is left to do by hand."""
    where = f", which uses {control.servers[0][1].url}" if control.servers else "."
    keys = comments(f"From {imported.package}{where}", *_left(imported.report))
    return keys | ({"enabled": False} if imported.report.left else {})


def _left(report: Report) -> Iterator[str]:
    return (f"LEFT {said}" for said in report.left)
