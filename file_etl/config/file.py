"""Finds file_etl.yaml and turns it into a Config, or into a message that says where it is wrong."""

import functools
import glob
import os
import re
from pathlib import Path
from typing import NamedTuple

import pydantic

from file_etl.config.document import Document
from file_etl.config.export_reader import read_exports
from file_etl.config.feed_reader import FeedReader, hide_url
from file_etl.config.keys import Config, Feed, ownership_conflicts
from file_etl.config.locations import resolve
from file_etl.config.order import mistakes_in_needs
from file_etl.errors import ConfigError

DEFAULT_NAME = "file_etl.yaml"


class _Included(NamedTuple):
    path: Path
    text: str = ""
    problem: str | None = None  # why it cannot be read


def config_path(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(os.path.abspath(given or os.environ.get("FILE_ETL_CONFIG") or DEFAULT_NAME))


def load_config(given: str | os.PathLike[str] | None = None) -> Config:
    path = config_path(given)
    return parse_config(read_config_text(path), path)


def read_config_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise ConfigError(f"There is no {path}. Name one with --config, or make one: file-etl add FILE") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8. Save it again in that encoding.") from None


def parse_config(text: str, path: Path) -> Config:
    """Parses a config's text, and the files that it includes.

    A mistake within one feed, or in an included file, is recorded on a feed. Any other mistake raises ConfigError.
    """
    return _config(text, path, tuple(map(_read_included, _included_paths(_document(text, path)))))


@functools.lru_cache(maxsize=4)  # every sensor tick reads the config afresh
def _document(text: str, path: Path) -> Document:
    return Document(text, path)


def _included_paths(document: Document) -> list[Path]:
    patterns, root = document.keys.get("include", []), document.path.parent.as_posix()
    paths = []
    for pattern in patterns if isinstance(patterns, list) else [patterns]:
        if not isinstance(pattern, str):
            raise document.error(("include",), "write a pattern such as feeds/*.yaml, or a list of them.")
        # A folder that is not mounted must not make its feeds vanish.
        fixed = resolve(re.sub(r"[^/\\]*[*?].*", "", pattern), root)
        if not os.path.exists(fixed):
            raise document.error(("include",), f"there is no {fixed}.")
        whole = resolve(pattern.replace("[", "[[]"), glob.escape(root))
        paths += sorted(map(Path, glob.glob(whole, recursive=True)))
    return [path for path in dict.fromkeys(paths) if path != document.path]


def _read_included(path: Path) -> _Included:
    try:
        return _Included(path, read_config_text(path))
    except ConfigError as error:
        return _Included(path, problem=str(error))


@functools.lru_cache(maxsize=4)
def _config(text: str, path: Path, included: tuple[_Included, ...]) -> Config:
    document = _document(text, path)
    main = FeedReader(document, path.parent.as_posix().rstrip("/"), {}, {})
    main.refuse_unknown(document.keys, [*Config.key_names(), *Config.more_keys], ())
    hide_url(document.keys.get("database"))
    readers, unreadable = _readers(main, included)
    feeds = _feeds(readers, unreadable)
    keys = {key: value for key, value in document.keys.items() if key not in Config.more_keys}
    derived = {"path": path, "included": [file.path for file in included], "feeds": feeds, "logins": main.logins}
    try:
        return Config.model_validate(keys | derived | {"exports": read_exports(readers, feeds)})
    except pydantic.ValidationError as error:
        raise main.explained(error, ()) from None


def _readers(main: FeedReader, included: tuple[_Included, ...]) -> tuple[list[FeedReader], dict[Path, str]]:
    """Returns a reader for the main file and for each included one, and why any others cannot be read."""
    readers, unreadable = [main], {}
    for file in included:
        try:
            readers.append(_reader_of(file, main))
        except ConfigError as error:
            unreadable[file.path] = str(error)
    return readers, unreadable


def _feeds(readers: list[FeedReader], unreadable: dict[Path, str]) -> dict[str, Feed]:
    """Builds the feeds of the main and included files, and marks each feed that has a table conflict or bad `needs`."""
    main = readers[0]
    feeds: dict[str, Feed] = {}
    documents: dict[str, Document] = {}
    for reader in readers:
        for name in reader.written:
            feed = reader.feed(name, taken=feeds)
            feeds[feed.name], documents[feed.name] = feed, reader.document
    for path, mistake in unreadable.items():  # one feed stands for all that the file may have
        feed = main.held_up(path.stem, {"table": "false", "notify": main.defaults.get("notify", [])}, feeds, mistake)
        feeds[feed.name] = feed
    conflicts = [(feed, (), f"{problem}.") for feed, problem in ownership_conflicts(feeds.values(), str.lower)]
    of_needs = [(feed, ("needs",), problem) for feed, problem in mistakes_in_needs(feeds)]
    for feed, key, problem in *conflicts, *of_needs:
        if not feeds[feed.name].mistake:
            feeds[feed.name] = feed.with_mistake(str(documents[feed.name].error(("feeds", feed.name, *key), problem)))
    return feeds


def _reader_of(file: _Included, main: FeedReader) -> FeedReader:
    if file.problem:
        raise ConfigError(file.problem)
    reader = FeedReader(Document(file.text, file.path), main.root, main.logins, main.defaults)
    reader.refuse_unknown(reader.document.keys, ["feeds", "exports", "defaults"], ())
    reader.document.mapping(reader.document.keys.get("exports"), ("exports",))
    return reader
