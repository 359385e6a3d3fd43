"""Adds the feeds of packages to a config's text."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from file_etl.authoring import config_file, naming
from file_etl.authoring.ssis.control import Control
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.feeds import Feed
from file_etl.authoring.ssis.package import read_xml
from file_etl.authoring.ssis.report import Report, Unsupported
from file_etl.authoring.ssis.scope import Project
from file_etl.authoring.yaml_lines import Keys, comments, lines_of
from file_etl.config.columns import column_names
from file_etl.config.file import parse_config
from file_etl.config.keys import Config
from file_etl.db import database_url
from file_etl.errors import BadFile, ConfigError

_OF_A_BUILD = {"bin", "obj"}  # folders in which Visual Studio keeps copies


@dataclass
class Imported:
    package: str
    report: Report = field(default_factory=Report)
    feeds: list[str] = field(default_factory=list)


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
            self._add_feeds(control, path.stem, imported)
        except (Unsupported, BadFile) as error:
            imported.report.leave(path.name, str(error))
        except RecursionError:
            imported.report.leave(path.name, "an expression is nested too deeply, or a variable is made from itself.")
        if not imported.feeds and not imported.report.left:
            imported.report.leave(path.name, "it takes no files, so there is no feed for it.")
        return imported

    def _add_feeds(self, control: Control, subject: str, imported: Imported) -> None:
        """Adds a package's feeds to the config text. A feed that is not valid is written as a comment.

        All are validated first, as a problem with one disables all of the package's feeds.
        """
        subjects = [
            f"{subject} {next(iter(feed.tables), '') if len(control.feeds) > 1 else ''}" for feed in control.feeds
        ]
        names = dict(zip(control.feeds, column_names(map(naming.feed_name, subjects), self.config.feeds), strict=True))
        keys = {name: feed.keys(self.folder) | _needs(feed, names, control) for feed, name in names.items()}
        self._folders |= {name: feed.files.folder.lower() for feed, name in names.items()}
        text, mistaken = self.text, set()
        for name, own in keys.items():
            tried = config_file.with_feed(text, name, list(lines_of(own)))
            try:
                config = parse_config(tried, self.path)
                mistake = config.feeds[name].mistake
            except ConfigError as error:
                mistake = str(error)
            if mistake:
                imported.report.leave(name, f"the feed is written as a comment. {mistake}")
                mistaken.add(name)
            else:
                text = tried
                self._check_doubles(config, name, imported.report)
        for name, own in keys.items():
            lines = list(lines_of(_heading(control, imported) | own))
            self.text = config_file.with_feed(self.text, name, lines, as_comment=name in mistaken)
        imported.feeds = [name for name in keys if name not in mistaken]
        self.config = parse_config(self.text, self.path)

    def _check_doubles(self, config: Config, name: str, report: Report) -> None:
        """Reports a conflict between the new feed and an enabled feed that has the same `files`."""
        new = config.feeds[name]
        for other in config.feeds.values():
            if other is new or not other.enabled or other.files != new.files:
                continue
            is_shared = {spec.table for spec in new.tables.values()} & {spec.table for spec in other.tables.values()}
            if is_shared or "move" in (other.take, new.take):
                report.leave(name, f"the feed {other.name} takes the same files. Keep one, or rows would be doubled.")
            elif self._folders.get(other.name, self._folders[name]) != self._folders[name]:
                report.leave(
                    name, f"--folder gives it the files of {other.name}, whose folder was another. Edit files."
                )


def _needs(feed: Feed, names: dict[Feed, str], control: Control) -> Keys:
    earlier = [name for other, name in names.items() if control.order.is_before(other.tasks[0], feed.tasks[0])]
    return {"needs": earlier} if earlier else {}


def _heading(control: Control, imported: Imported) -> Keys:
    """Returns the comments at the top of a feed, and `enabled: false` if work is left to do by hand."""
    where = f", which loads {control.servers[0][1].url}" if control.servers else "."
    keys = comments(f"From {imported.package}{where}", *_left(imported.report))
    return keys | ({"enabled": False} if imported.report.left else {})


def _left(report: Report) -> Iterator[str]:
    return (f"LEFT {said}" for said in report.left)
