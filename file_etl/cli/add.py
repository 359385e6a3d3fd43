"""`file-etl add`: guesses a feed's settings from a sample once, shows the guesses, and writes them to the config."""

import collections
import contextlib
import os
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import typer

from file_etl.authoring import adding, config_file, naming
from file_etl.authoring.copybook.layout import read_copybook
from file_etl.authoring.copybook.tables import copybook_tables
from file_etl.authoring.lines.findings import Kind
from file_etl.authoring.yaml_lines import cautions, lines_of
from file_etl.cli import output
from file_etl.config.file import config_path, parse_config
from file_etl.config.table_keys import Table
from file_etl.errors import BadFile, ConfigError, Refused, counted, printable, shortened
from file_etl.files.folders import claims
from file_etl.reading.binding import Destination
from file_etl.reading.containers import Member, matching, unpacked
from file_etl.reading.pgp import Secrets
from file_etl.reading.rows import Rows

_BAD_NAME = "A feed's name starts with a letter and has up to 50 letters, digits and underscores."


def add_feed(sample: Path, name: str | None, given_config: Path | None, copybook: Path | None = None) -> int:
    """Adds a feed for files like the sample. Returns the exit status: 1 if the feed has something to check."""
    path, sample = config_path(given_config), Path(os.path.abspath(sample))
    if not sample.is_file():
        raise ConfigError(f"There is no file {sample}.")
    text = config_file.text_of(path)
    config = parse_config(text, path)
    name = name or naming.feed_name(naming.subject_of(sample.name))
    if name.lower() in map(str.lower, config.feeds):
        raise ConfigError(f"{path.name} already has a feed {name}. Choose another name with --name.")
    if owner := next((feed for feed in config.feeds.values() if claims(config, feed, sample.as_posix())), None):
        raise Refused(f"The feed {owner.name} already takes {sample.name}. Nothing was added.")
    describe = partial(adding.guessed_tables, ask=_ask)
    if copybook:
        describe = partial(copybook_tables, read_copybook(copybook), ask=_ask)
    try:
        with open(sample, "rb") as file, unpacked(file, sample.name, Secrets()) as members:
            keys, kinds = adding.feed_keys(config, name, sample, members, describe, _ask)
            lines = list(lines_of(keys))
            text = config_file.with_entry(text, "feeds", name, lines)
            feed = parse_config(text, path).feeds.get(name)
            if feed is None or feed.mistake:
                raise ConfigError(feed.mistake if feed and feed.mistake else _BAD_NAME)
            if not claims(config, feed, sample.as_posix()):
                raise Refused(
                    f"No feed takes a name like {sample.name}, which looks like an unfinished upload. Rename it."
                )
            for spec, own in zip(feed.tables.values(), kinds, strict=True):
                _show_kinds(spec.table, own)
                # A feed that is to be checked need not load as it stands.
                with contextlib.suppress(*(() if "enabled" not in keys else (BadFile,))):
                    _preview(spec, members)
    except BadFile as error:
        raise Refused(f"{sample.name}: {error} Nothing was added.") from None
    config_file.save(path, text)
    output.say(f"Added to {path}:\n\n  {name}:\n" + "".join(f"    {line}\n" for line in lines))
    for caution in dict.fromkeys(cautions(keys)):
        output.warn(caution)
    if "enabled" in keys:
        output.say(f"The feed is not enabled. Settle each CHECK, try it with: file-etl try {name} {sample.name}")
        output.say("Then remove enabled: false.")
        return 1
    output.say(
        f"The feed watches {sample.parent}, the sample's folder. It moves each matching file there, "
        "the sample too, to the archive."
    )
    output.say("To load now: file-etl run    To keep watching: file-etl up")
    return 0


def _ask(question: str, choices: Sequence[str]) -> str | None:
    """Asks the user to pick one of the choices. Returns None if there is no terminal, or the user skips it."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return None
    while (
        answer := typer.prompt(
            printable(f"{question} ({', '.join(choices)}, or Enter to decide later)"), "", show_default=False
        ).strip()
    ) not in ("", *choices):
        pass
    return answer or None


def _show_kinds(table: str, kinds: Sequence[Kind]) -> None:
    """Prints each kind of line with its count, an example and its fate, unless there are only a header and rows."""
    kinds = sorted((kind for kind in kinds if kind.lines), key=lambda kind: kind.lines[0].number)
    if any(kind.name not in ("header", "rows") for kind in kinds):
        output.say(f"{table}: its lines")
        rows = [
            (kind.name, f"{kind.count:,}", kind.fate, first.number, shortened(" ".join(first.written.split()), 60))
            for kind in kinds
            for first in kind.lines[:1]
        ]
        output.table(["kind", "count", "what becomes of it", "line", "example"], rows)
        output.say()


def _preview(spec: Table, members: list[Member]) -> None:
    """Prints a table's first rows. Reads the whole sample with the new config, to prove that the feed loads."""
    plain = spec.model_copy(update={"stamp": {}, "transform": None})
    with Rows(matching(members, spec.member), plain, Destination(), {}) as rows:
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
        if not re.match("Skipped (title|footer|heading|\\d)|Left out", note):  # the kinds have said that
            output.say(note)
    output.say()
