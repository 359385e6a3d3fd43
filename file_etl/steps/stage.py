"""Unpacks a delivery and, where the feed has `stage`, puts copies there for other programs to take.

A copy is written under a hidden name and renamed after the commit that records it. Whoever next takes the feed
finishes the renames or removes the hidden files, so a copy appears whole, and once, even if it is taken away at once.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from file_etl.errors import BadFile, FileEtlError, printable, quoted
from file_etl.steps import watch
from file_etl.steps.archive import archived_copy, own_name
from file_etl.steps.work import Work
from file_etl.storage import copy, parent
from file_etl.templates import Template
from file_etl.warehouse.delivery import Delivery
from file_etl.warehouse.ledger import get_mark, outranks, set_mark

if TYPE_CHECKING:
    from file_etl.reading.containers import Member

Copies = dict[str, str]  # each staged copy's location, relative to the config, and its checksum


@contextlib.contextmanager
def members_of(work: Work, delivery: Delivery) -> Iterator[list["Member"]]:
    from file_etl.reading.containers import Secrets, unpacked

    feed = work.feed
    with archived_copy(work, delivery) as file:
        if not feed.tables and not feed.stage:
            yield []
            return
        with unpacked(
            file, delivery.facts.name, Secrets(feed.password, feed.pgp_key, f"{work.config.path} {feed.name}")
        ) as members:
            yield members


@contextlib.contextmanager
def staging(work: Work, delivery: Delivery, members: list["Member"], restoring: bool = False) -> Iterator[Copies]:
    """The copies appear when the block ends, if it has committed a call of `record`."""
    if not work.feed.stage:
        yield {}
        return
    targets = _targets(work, delivery, members)
    newer = (
        work.feed.mode == "replace"
        and not restoring
        and work.ledger.newest(delivery.feed, [work.feed.applied], outranks(delivery))
    )
    if newer and work.feed.overwrite:  # a late old file leaves the current one's copy alone
        targets = {
            t: member for t, member in targets.items() if work.config.relative(t) not in newer.more.get("staged", ())
        }
    parts = {target: own_name(delivery, parent(target), f"{n}.part") for n, target in enumerate(targets)}
    set_mark(work.database, f"staging {work.feed.name}", {"id": delivery.id, "parts": parts, "publish": False})
    try:
        copies = {}
        for target, member in targets.items():
            store = work.stores.at(target)
            with member.open() as file, store.write(parts[target]) as written:
                copies[work.config.relative(target)] = sha256 = copy(file, written)[0]
            store.sync(parent(target))
            if store.taken(target) and not (
                store.entry(target) and (work.feed.overwrite or store.checksum(target) == sha256)
            ):
                raise _name_taken(work, target)
        yield copies
    except BaseException as error:
        if isinstance(error, FileEtlError | OSError):  # after a database's failure the ledger cannot be asked
            with contextlib.suppress(OSError):
                finish_staging(work)
        raise
    finish_staging(work)


def record(work: Work, delivery: Delivery, copies: Copies) -> Delivery:
    if not copies:
        return delivery
    mark = f"staging {work.feed.name}"
    set_mark(work.database, mark, {**get_mark(work.database, mark), "publish": True})
    return work.ledger.update(delivery, more={"staged": copies})


def finish_staging(work: Work) -> None:
    if not (pending := get_mark(work.database, f"staging {work.feed.name}")):
        return
    for target, part in pending["parts"].items():
        store = work.stores.at(target)
        if pending["publish"] and store.entry(part):
            try:
                store.rename(part, target, work.feed.overwrite)
                store.sync(parent(target))
            except FileExistsError:
                delivery = work.ledger.get(pending["id"])
                if store.checksum(target) != store.checksum(part) and delivery.state == "staged":
                    work.fail(delivery, _name_taken(work, target), "staged")
        store.remove(part)
    set_mark(work.database, f"staging {work.feed.name}", None)


def _name_taken(work: Work, target: str) -> BadFile:
    return BadFile(
        f"a different file is already at {printable(work.config.relative(target))}. To replace it, set overwrite: true."
    )


def _targets(work: Work, delivery: Delivery, members: list["Member"]) -> dict[str, "Member"]:
    from file_etl.reading.containers import matching

    feed, targets = work.feed, dict[str, "Member"]()
    patterns = [spec.member for spec in feed.tables.values()] or [feed.member]
    for member in dict.fromkeys(member for pattern in patterns for member in matching(members, pattern)):
        target = Template(feed.stage or "").render(replace(delivery.facts, name=member.name))
        if target in targets:
            raise BadFile(
                f"the members {quoted(targets[target].path or '')} and {quoted(member.path or '')} have the "
                "same name under stage."
            )
        if watch.claims(work.config, feed, target) or target in watch.own_files(work.config):
            raise BadFile(
                f"its staged copy {printable(work.config.relative(target))} would replace a file of the project "
                "or be taken as a new one. Change stage."
            )
        targets[target] = member
    return targets
