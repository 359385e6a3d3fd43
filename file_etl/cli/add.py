"""`file-etl add`: guesses once, in the open, and writes the guesses down."""

import collections
import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import typer
import yaml

from file_etl.authoring import guess, naming
from file_etl.cli import output
from file_etl.config.columns import column_names, folded, snake_case
from file_etl.config.file import config_path, parse_config, read_config_text
from file_etl.config.keys import Config, Feed
from file_etl.errors import BadFile, ConfigError, Refused, counted, printable, shortened
from file_etl.reading.binding import Destination
from file_etl.reading.containers import Member, Secrets, matching, unpacked
from file_etl.reading.rows import Rows
from file_etl.steps.folders import claims

_BAD_NAME = "A feed's name starts with a letter and has up to 50 letters, digits and underscores."
_NEW_CONFIG = "database: sqlite:///warehouse.db\n\nfeeds:\n"


def add_feed(sample: Path, name: str | None, given_config: Path | None) -> None:
    path, sample = config_path(given_config), Path(os.path.abspath(sample))
    if not sample.is_file():
        raise ConfigError(f"There is no file {sample}.")
    text = read_config_text(path) if path.exists() else _NEW_CONFIG
    config = parse_config(text, path)
    name = name or _feed_name(sample.name)
    if name.lower() in map(str.lower, config.feeds):
        raise ConfigError(f"{path.name} already has a feed {name}. Choose another name with --name.")
    if owner := next((feed for feed in config.feeds.values() if claims(config, feed, sample.as_posix())), None):
        raise Refused(f"The feed {owner.name} already takes {sample.name}. Nothing was added.")
    try:
        with open(sample, "rb") as file, unpacked(file, sample.name, Secrets()) as members:
            lines = list(_feed_lines(config, name, sample, members))
            text = _with_feed(text, name, lines)
            feed = parse_config(text, path).feeds.get(name)
            if feed is None or feed.mistake:
                raise ConfigError(feed.mistake if feed and feed.mistake else _BAD_NAME)
            if not claims(config, feed, sample.as_posix()):
                raise Refused(
                    f"No feed takes a name like {sample.name}, which looks like an unfinished upload. Rename it."
                )
            _preview(feed, members)
    except BadFile as error:
        raise Refused(f"{sample.name}: {error} Nothing was added.") from None
    _save(path, text)
    output.say(f"Added to {path}:\n\n  {name}:\n" + "".join(f"    {line}\n" for line in lines))
    output.say(
        f"The feed watches {sample.parent}, the sample's folder. It moves each matching file there, "
        "the sample too, to the archive."
    )
    output.say("To load now: file-etl run    To keep watching: file-etl up")


def _ask(question: str, choices: Sequence[str]) -> str | None:
    """None where nobody is there to answer, or they don't know."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return None
    while (
        answer := typer.prompt(
            printable(f"{question} ({', '.join(choices)}, or Enter to decide later)"), "", show_default=False
        ).strip()
    ) not in ("", *choices):
        pass
    return answer or None


def _feed_name(file_name: str) -> str:
    ascii_only = unicodedata.normalize("NFKD", naming.subject_of(file_name)).encode("ascii", "ignore").decode()
    return snake_case(ascii_only).lstrip("0123456789_")[:40].rstrip("_") or "files"


def _scalar(value: object) -> str:
    """Plain where any YAML reader would take it for the same text."""
    if not isinstance(value, str):
        return str(value).lower()
    is_plain = re.fullmatch(r"[^\W\d][\w ./*()-]*(?<! )|decimal\(\d+,\d+\)", value) and yaml.safe_load(value) == value
    if "\\" in value and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return value if is_plain else json.dumps(value, ensure_ascii=not value.isprintable())


def _comment(text: str) -> str:
    return "# " + shortened(text, 300).replace("\u2028", " ").replace("\u2029", " ")


def _feed_lines(config: Config, name: str, sample: Path, members: list[Member]) -> Iterator[str]:
    pattern = naming.guess_pattern(sample.name, _ask)
    yield f"files: {_scalar(config.relative(f'{sample.parent.as_posix()}/{pattern.text}'))}"
    yield from map(_comment, pattern.doubts)
    if "{date" not in pattern.text:
        if resent := _ask(
            "If a file comes again under the same name with other rows, "
            "should it replace the earlier one or append to it?",
            ["replace", "append"],
        ):
            yield f"resent: {resent}"
        else:
            yield _comment(
                "A second file with the same name is refused. Set resent: replace for corrections, or resent: "
                "append for new exports."
            )
    tables: list[tuple[str, str | None, guess.Guess]] = []
    left_out = []
    for member in matching(members, None):
        try:
            tables += [
                (found.subject or naming.subject_of(member.name), member.path, found)
                for found in guess.guess_tables(member, _ask)
            ]
        except BadFile as error:
            if not member.path:
                raise
            left_out.append(f"{member.path} is left out: {error}")
    yield from map(_comment, left_out)
    if not tables:
        raise BadFile(f"none of its members can be read. {left_out[0]}")
    if len(tables) == 1 and not tables[0][1]:
        yield from _table_lines(tables[0][2])
        return
    yield "tables:"
    taken = [spec.table for feed in config.feeds.values() for spec in feed.tables.values()]
    paths = [member.path or "" for member in members]
    for table, (_, member_path, found) in zip(
        column_names([subject for subject, _, _ in tables], taken), tables, strict=True
    ):
        yield f"  {_scalar(table)}:"
        if member_path:
            yield f"    member: {_scalar(naming.member_pattern(member_path, paths))}"
        yield from (f"    {line}" for line in _table_lines(found))


def _table_lines(found: guess.Guess) -> Iterator[str]:
    yield from map(_comment, found.doubts)
    if found.allow_missing:
        yield "missing_columns: allow  # records may leave fields out"
    if found.may_be_empty:
        yield "min_rows: 0  # a file may have none of these records"
    if found.read:
        yield "read:"
        yield from (f"  {key}: {_scalar(value)}" for key, value in found.read.items())
    yield "columns:"
    for name, kind in found.columns.items():
        path = found.paths.get(name, name)
        is_plain = folded(path) == folded(name) and "/" not in path
        yield f"  {_scalar(name)}: " + (kind if is_plain else f"{{type: {_quoted(kind)}, from: {_quoted(path)}}}")


def _quoted(text: str) -> str:
    """Within {braces}, more signs are special."""
    return text if text.isalpha() and _scalar(text) == text else json.dumps(text, ensure_ascii=not text.isprintable())


def _with_feed(text: str, name: str, lines: list[str]) -> str:
    """Adds text and rewrites none, so comments and layout stay."""
    text = text if text.endswith("\n") or not text else text + "\n"
    root = yaml.compose(text)
    pairs = root.value if root else []
    at = next((n for n, (key, _) in enumerate(pairs) if key.value == "feeds"), None)
    existing, indent = text.splitlines(keepends=True), 2
    if isinstance(root, yaml.MappingNode) and root.flow_style:
        raise Refused("The config is written on one line, in {braces}. Write it in indented form, and add again.")
    if at is None:
        existing.append("feeds:\n")
        end = len(existing)
    else:
        key, feeds = pairs[at]
        if isinstance(feeds, yaml.MappingNode) and feeds.value:
            if feeds.flow_style:
                raise Refused("The config's feeds are written in {braces}. Write them in indented form, and add again.")
            indent = feeds.value[0][0].start_mark.column
        elif feeds.start_mark.index < feeds.end_mark.index:  # {} or null
            existing = (text[: feeds.start_mark.index] + text[feeds.end_mark.index :]).splitlines(keepends=True)
        end = pairs[at + 1][0].start_mark.line if at + 1 < len(pairs) else len(existing)
        while end > key.start_mark.line + 1 and (
            not existing[end - 1].strip() or existing[end - 1].startswith(("#", "..."))
        ):
            end -= 1
    gap = "" if existing[end - 1].lstrip().startswith("feeds") else "\n"
    block = f"{gap}{' ' * indent}{_scalar(name)}:\n" + "".join(f"{' ' * (indent + 2)}{line}\n" for line in lines)
    return "".join([*existing[:end], block, *existing[end:]])


def _preview(feed: Feed, members: list[Member]) -> None:
    """Reads the whole sample by the config as it will be, so the feed that is written is one that loads."""
    for spec in feed.tables.values():
        with Rows(
            matching(members, spec.member), spec.model_copy(update={"stamp": {}, "transform": None}), Destination(), {}
        ) as rows:
            collections.deque(rows, 0)
        output.say(f"{spec.table}: {counted(rows.count, 'row')}, starting")
        names = list(rows.columns)[: len(rows.preview[0]) if rows.preview else None]
        if sys.stdout.isatty() and len(names) > 6:  # on its side, to fit
            output.table(
                ["column", "type", "row 1", "row 2"],
                [
                    [name, rows.columns[name], *[*(row[at] for row in rows.preview), None, None][:2]]
                    for at, name in enumerate(names)
                ],
            )
        else:
            output.table(names, rows.preview)
        for note in rows.notes:
            output.say(note)
        output.say()


def _save(path: Path, text: str) -> None:
    path = path.resolve()
    before = path.read_bytes() if path.exists() else b""
    new = path.with_name(f".{path.name}.new")
    path.parent.mkdir(parents=True, exist_ok=True)
    new.touch(path.stat().st_mode if before else 0o666)  # it may hold a password
    new.write_text(
        text,
        encoding="utf-8-sig" if before.startswith(b"\xef\xbb\xbf") else "utf-8",
        newline="\r\n" if b"\r\n" in before else "\n",
    )
    os.replace(new, path)
