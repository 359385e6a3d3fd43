"""Puts copies of a delivery, or of its members, where other programs can take them.

A copy is written under a hidden name, and renamed after the commit that loads its file. Whoever next takes the feed
finishes the renames or removes the hidden files, so a copy appears whole, and once, even if it is taken away at once.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from file_etl.config.keys import Feed
from file_etl.config.locations import is_url, parent
from file_etl.config.templates import Template
from file_etl.errors import BadFile, FileEtlError, printable, quoted
from file_etl.files.context import FeedFiles
from file_etl.files.folders import claims, hidden_name, own_files
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import in_order
from file_etl.ledger.plan import Event, Plan
from file_etl.ledger.records import Details, Staging
from file_etl.ledger.states import State
from file_etl.reading.containers import Member, matching
from file_etl.storage.rights import NOBODY, Readers
from file_etl.storage.store import copy


def due(feed: Feed, plan: Plan, read: Sequence[Delivery]) -> list[Delivery]:
    """Returns the deliveries in `read` that are to be staged. If two have the same staged name, the first gets it."""
    if not feed.stage or not read:
        return []
    promoted = [delivery for delivery in plan.concerned_by(Event.PROMOTED) if delivery in read]
    others = [delivery for delivery in read if delivery not in promoted]
    oldest_first = in_order([*promoted, *_due_of(feed, plan, others)])
    return oldest_first[::-1] if feed.overwrite else oldest_first


def _due_of(feed: Feed, plan: Plan, read: Sequence[Delivery]) -> list[Delivery]:
    """Returns a list of at most one delivery to stage: the newest, preferring those that do not merely come back."""
    asked_for = [delivery for delivery in read if delivery not in plan.returning]
    newest = in_order(asked_for or read)[-1:]
    had = {path for delivery in newest for path in delivery.details.staged}
    if asked_for:
        return [] if had and newest[0].state is State.ARCHIVED else newest  # format 1 staged before it loaded
    # Other programs are not sent a copy again, unless that is all that the feed does, or it was overwritten.
    was_overwritten = any(had & leaving.details.staged.keys() for leaving in plan.take_out)
    return newest if not feed.tables or not had or was_overwritten else []


class Stager:
    """Writes copies under hidden names."""

    def __init__(self, files: FeedFiles) -> None:
        self.files = files
        self._hidden: dict[str, str] = {}
        self._copies: dict[int, dict[str, str]] = {}  # for each delivery, its copies' paths and their checksums

    def write(self, delivery: Delivery, members: list[Member], superseded_by: Delivery | None = None) -> None:
        files, relative = self.files, self.files.config.relative
        targets = _targets(files, delivery, members)
        if files.feed.overwrite:  # an old file leaves a newer one's copy alone
            newer = {*map(relative, self._hidden), *(superseded_by.details.staged if superseded_by else ())}
            targets = {target: member for target, member in targets.items() if relative(target) not in newer}
        elif taken := [target for target in targets if target in self._hidden]:
            raise BadFile(_name_taken(files, taken[0]))
        self._hidden |= {target: hidden_name(delivery, parent(target), f"{n}.part") for n, target in enumerate(targets)}
        files.ledger.write_record(Staging(file_id=delivery.id, hidden=self._hidden), delivery.feed)
        self._copies[delivery.id] = {
            relative(target): _write(files, delivery, member, self._hidden[target], target)
            for target, member in targets.items()
        }

    def commit(self, delivery: Delivery, details: Details) -> Details:
        """Marks the copies to appear if the caller's transaction commits. Returns `details` with the staged paths."""
        if delivery.id not in self._copies:
            return details
        ledger, feed = self.files.ledger, self.files.feed.name
        ledger.write_record(ledger.read_record(Staging, feed).changed(committed=True), feed)
        return details.changed(staged=self._copies[delivery.id] or details.staged)


@contextlib.contextmanager
def staging(files: FeedFiles) -> Iterator[Stager]:
    """Yields a Stager. Its copies appear when the block ends, if a transaction that called `commit` has committed."""
    try:
        yield Stager(files)
    except (FileEtlError, OSError):  # after any other, such as the database's own, the ledger cannot be asked
        with contextlib.suppress(OSError):
            finish_staging(files)
        raise
    finish_staging(files)


def finish_staging(files: FeedFiles) -> None:
    """Renames the pending hidden copies to their staged names if their load committed, and deletes them otherwise."""
    pending = files.ledger.read_record(Staging, files.feed.name)
    if not pending.file_id:
        return
    for target, part in pending.hidden.items():
        if not files.folders.in_stage(target):
            continue
        store = files.stores.at(target)
        if pending.committed and store.entry(part):
            _publish(files, pending.file_id, part, target)
        store.remove(part)
    files.ledger.write_record(Staging(), files.feed.name)


def _write(files: FeedFiles, delivery: Delivery, member: Member, part: str, target: str) -> str:
    """Writes a member to the hidden name `part`, and returns its checksum. Raises BadFile if `target` is taken."""
    store = files.stores.at(target)
    with member.open() as file, store.write(part, _readers(files, delivery, member, part).outgoing) as written:
        sha256, _ = copy(file, written)
    store.sync(parent(target))
    _refuse_taken(files, target, sha256)
    return sha256


def _readers(files: FeedFiles, delivery: Delivery, member: Member, part: str) -> Readers:
    """Returns who may read a staged copy: those who may read both the archive copy and the source's folder.

    The archive copy has kept the rights of the source file, but not those of its folder.
    """
    archived, source = files.copies.find(delivery), files.config.locate(delivery.exact_source)
    if member.was_encrypted or archived is None or is_url(source):
        return NOBODY
    return files.stores.at(archived).readers(archived) & files.stores.at(source).readers_in(parent(source), part)


def _refuse_taken(files: FeedFiles, target: str, sha256: str) -> None:
    store = files.stores.at(target)
    if store.taken(target):
        may_replace = store.entry(target) and (files.feed.overwrite or store.checksum(target) == sha256)
        if not may_replace:
            raise BadFile(_name_taken(files, target))


def describe(files: FeedFiles, delivery: Delivery, members: list[Member]) -> list[str]:
    """Returns the paths at which the delivery would be staged. Raises BadFile as `staging` would."""
    targets = _targets(files, delivery, members)
    for target, member in targets.items():
        with member.open() as file:
            _refuse_taken(files, target, copy(file)[0])
    return [files.config.relative(target) for target in targets]


def _publish(files: FeedFiles, file_id: int, part: str, target: str) -> None:
    store = files.stores.at(target)
    try:
        store.rename(part, target, files.feed.overwrite)
        store.sync(parent(target))
    except FileExistsError:
        if store.checksum(target) != store.checksum(part):  # it came since the copy was written
            delivery = files.ledger.get(file_id)
            files.outcome.problems.append(
                f"{delivery.key} was not staged: {_name_taken(files, target)} Then: {delivery.command('reload')}"
            )


def _name_taken(files: FeedFiles, target: str) -> str:
    path = printable(files.config.relative(target))
    return f"a different file is already at {path}. To replace it, set overwrite: true."


def _targets(files: FeedFiles, delivery: Delivery, members: list[Member]) -> dict[str, Member]:
    """Returns the members to stage, keyed by their staged locations."""
    config, feed = files.config, files.feed
    targets: dict[str, Member] = {}
    patterns = [spec.member for spec in feed.tables.values()] or [feed.member]
    for member in dict.fromkeys(member for pattern in patterns for member in matching(members, pattern)):
        target = Template(feed.stage or "").render(replace(delivery.template_fields(feed.pattern), name=member.name))
        if target in targets:
            raise BadFile(
                f"the members {quoted(targets[target].path or '')} and {quoted(member.path or '')} have the "
                "same name under stage."
            )
        if claims(config, feed, target) or target in own_files(config):
            raise BadFile(
                f"its staged copy {printable(config.relative(target))} would replace a file of the project "
                "or be taken as a new one. Change stage."
            )
        targets[target] = member
    return targets
