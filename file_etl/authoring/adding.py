"""The keys of the feed that `add` guesses for a sample."""

from collections.abc import Callable
from pathlib import Path

from file_etl.authoring import guess, naming
from file_etl.authoring.yaml_lines import Keys, comments
from file_etl.config.columns import column_names, folded
from file_etl.config.keys import Config
from file_etl.errors import BadFile
from file_etl.reading.containers import Member, matching

Describe = Callable[[Member], list[tuple[str | None, Keys]]]  # each of its tables: what it is about, and its keys


def feed_keys(config: Config, sample: Path, members: list[Member], describe: Describe, ask: naming.Ask) -> Keys:
    """Returns the config keys of a feed that loads files like the sample. Unreadable members are left out."""
    pattern = naming.guess_pattern(sample.name, ask)
    keys = {"files": config.relative(f"{sample.parent.as_posix()}/{pattern.text}")} | comments(*pattern.open_questions)
    if "{date" not in pattern.text:
        keys |= _resent(ask)
    tables: list[tuple[str, str | None, Keys]] = []
    left_out = []
    for member in matching(members, None):
        try:
            tables += [
                (subject or naming.subject_of(member.name), member.path, own) for subject, own in describe(member)
            ]
        except BadFile as error:
            if not member.path:
                raise
            left_out.append(f"{member.path} is left out: {error}")
    if not tables:
        raise BadFile(f"none of its members can be read. {left_out[0]}")
    keys |= comments(*left_out)
    if len(tables) == 1 and not tables[0][1]:
        return keys | tables[0][2]
    taken = [spec.table for feed in config.feeds.values() for spec in feed.tables.values()]
    paths = [member.path or "" for member in members]
    names = column_names([subject for subject, _, _ in tables], taken)
    specs = [({"member": naming.member_pattern(path, paths)} if path else {}) | own for _, path, own in tables]
    return keys | {"tables": dict(zip(names, specs, strict=True))}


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


def guessed_tables(member: Member, ask: naming.Ask) -> list[tuple[str | None, Keys]]:
    """Guesses the tables in a member, and returns the subject and the config keys of each."""
    return [(found.subject, _table_keys(found)) for found in guess.guess_tables(member, ask)]


def _table_keys(found: guess.Guess) -> Keys:
    keys = comments(*found.open_questions)
    if found.allow_missing:
        keys |= comments("Records may leave fields out.") | {"missing_columns": "allow"}
    if found.may_be_empty:
        keys |= comments("A file may have none of these records.") | {"min_rows": 0}
    if found.read:
        keys["read"] = dict(found.read)
    keys["columns"] = {}
    for name, kind in found.columns.items():
        path = found.paths.get(name, name)
        is_plain = folded(path) == folded(name) and "/" not in path
        keys["columns"][name] = kind if is_plain else {"type": kind, "from": path}
    return keys
