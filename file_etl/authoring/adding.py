"""The keys of the feed that `add` guesses for a sample."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from file_etl.authoring import guess, naming
from file_etl.authoring.lines.findings import Kind
from file_etl.authoring.yaml_lines import Check, Keys, comments
from file_etl.config.columns import column_names
from file_etl.config.keys import Config
from file_etl.config.table_keys import PARENT_LINE
from file_etl.errors import BadFile
from file_etl.reading.containers import Member, matching


class Described(NamedTuple):
    """One table of a member."""

    subject: str | None  # what it is about, if the member has several
    keys: Keys
    detail: str | None = None  # what tells it from the main table that has the same subject
    kinds: Sequence[Kind] = ()


Describe = Callable[[Member], list[Described]]


def feed_keys(
    config: Config, name: str, sample: Path, members: list[Member], describe: Describe, ask: naming.Ask
) -> tuple[Keys, list[Sequence[Kind]]]:
    """Returns the config keys of a feed that loads files like the sample, and the kinds of line of each table.

    Unreadable members are left out.
    """
    pattern = naming.guess_pattern(sample.name, ask)
    keys = {"files": config.relative(f"{sample.parent.as_posix()}/{pattern.text}")} | comments(*pattern.open_questions)
    if "{date" not in pattern.text:
        keys |= _resent(ask)
    tables: list[tuple[Member, Described]] = []
    left_out = []
    for member in matching(members, None):
        try:
            tables += [(member, table) for table in describe(member)]
        except BadFile as error:
            if not member.path:
                raise
            left_out.append(f"{member.path} is left out: {error}")
    if not tables:
        raise BadFile(f"none of its members can be read. {left_out[0]}")
    keys |= comments(*left_out)
    if any(isinstance(key, Check) for _, table in tables for key in table.keys):
        keys["enabled"] = False
    kinds = [table.kinds for _, table in tables]
    if len(tables) == 1 and not tables[0][0].path:
        return keys | tables[0][1].keys, kinds
    taken = [spec.table for feed in config.feeds.values() for spec in feed.tables.values()]
    paths = [member.path or "" for member in members]
    names = column_names([_table_name(name, *table) for table in tables], taken)
    specs = [({"member": naming.member_pattern(own.path, paths)} if own.path else {}) | t.keys for own, t in tables]
    return keys | {"tables": dict(zip(names, specs, strict=True))}, kinds


def _table_name(feed: str, member: Member, table: Described) -> str:
    stem = table.subject or (naming.subject_of(member.name) if member.path else feed)
    return f"{stem} {(table.detail or '')[:30]}"


def _resent(ask: naming.Ask) -> Keys:
    """Asks for the value of `resent`. Returns that key, or a comment about it if there is no answer."""
    question = (
        "If a file comes again under the same name with other rows, should it replace the earlier one or append to it?"
    )
    if resent := ask(question, ["replace", "append"]):
        return {"resent": resent}
    return comments(
        "A second file with the same name is refused. Set resent: replace for corrections, or resent: append for new "
        "exports."
    )


def guessed_tables(member: Member, ask: naming.Ask) -> list[Described]:
    return [Described(own.subject, _table_keys(own), own.detail, own.kinds) for own in guess.guess_tables(member, ask)]


def _table_keys(found: guess.Guess) -> Keys:
    keys: Keys = dict.fromkeys(Check(f"CHECK: {text}") for text in found.checks) | comments(*found.comments)
    if found.allow_missing:
        keys |= comments("Records may leave fields out.") | {"missing_columns": "allow"}
    if found.may_be_empty:
        keys |= comments("A file may have none of these records.") | {"min_rows": 0}
    if found.read:
        keys["read"] = dict(found.read)
    if found.has_parent:
        keys["stamp"] = dict.fromkeys(column_names([PARENT_LINE], found.columns), PARENT_LINE)
    return keys | {"columns": found.columns} | ({"reject_when": found.reject_when} if found.reject_when else {})
