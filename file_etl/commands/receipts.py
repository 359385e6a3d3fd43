"""Sends a feed's queued receipts and files of bad rows. One that cannot be sent stays queued, and stops no load."""

import codecs
import contextlib
import json
from functools import partial
from typing import TextIO, cast

from file_etl.commands.rejects import collect_bad_rows
from file_etl.commands.rejects_csv import RejectsCsv
from file_etl.config.locations import server_of
from file_etl.config.templates import Template
from file_etl.engine.context import LockedFeed
from file_etl.engine.receipts import has_bad_rows
from file_etl.errors import BadFile, FileEtlError, explained, printable
from file_etl.files.copies import ArchiveGone
from file_etl.files.folders import claims, names_like
from file_etl.files.outgoing import Sender
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.outbox import OF_FEEDS, Kind, Outgoing
from file_etl.ledger.states import State
from file_etl.storage.store import File

_WORDS = {Kind.RECEIPT.value: "receipt", Kind.REJECTS.value: "bad rows"}


def has_unsent(locked: LockedFeed) -> bool:
    return bool(locked.ledger.outbox.of(locked.feed.name, OF_FEEDS, limit=1))


def send_receipts(locked: LockedFeed) -> None:
    """Sends what is queued, oldest first.

    After a server has failed once, the rest of its files wait. A receipt waits for the bad rows that go before it.
    """
    feed, ledger, failed, behind = locked.feed, locked.ledger, set(), set()
    for file in ledger.outbox.of(feed.name, OF_FEEDS) if feed.enabled and not feed.mistake else ():
        delivery = ledger.get(file.subject_id)
        template = feed.receipt if file.kind == Kind.RECEIPT else feed.rejects_to
        if not template or not (file.path or file.content or _still_has_bad_rows(delivery)):
            ledger.outbox.remove(file)
        elif delivery.id in behind or ((server := server_of(template)) and server in failed):
            behind.add(delivery.id)
        else:
            try:
                _send(locked, file, delivery, Template(template))
            except (OSError, FileEtlError) as error:
                failed.add(server)
                behind.add(delivery.id)
                why = explained(error) if isinstance(error, OSError) else str(error)
                problem = f"The {_WORDS[file.kind]} of {delivery.key} could not be written: {why.rstrip('.')}."
                ledger.outbox.update(file, problem=problem)
                locked.outcome.problems.append(f"{feed.name}: {problem} The next pass tries again.")


def _still_has_bad_rows(delivery: Delivery) -> bool:
    return has_bad_rows(delivery) or delivery.state is State.BACKED_OUT  # whose count has been cleared


def _send(locked: LockedFeed, file: Outgoing, delivery: Delivery, template: Template) -> None:
    config, feed, ledger = locked.config, locked.feed, locked.ledger
    wanted = template.render(delivery.template_fields(feed.pattern))
    if claims(config, feed, wanted):
        raise OSError(printable(f"{config.relative(wanted)} would be taken as a new file. Give it another folder."))
    write = partial(_write_receipt, file) if file.kind == Kind.RECEIPT else partial(_write_bad_rows, locked, delivery)
    sender = Sender(config, ledger, locked.stores, template.folder(feed.name))
    target = sender.send(file, names_like(wanted, delivery.id), write, overwrite=False)
    with locked.database.transaction():
        ledger.outbox.remove(file)
        ledger.add_events([delivery.id], f"{file.kind} sent", printable(config.relative(target)))
        ledger.update(delivery, reported=False)


def _write_receipt(file: Outgoing, target: File) -> None:
    target.write(json.dumps(json.loads(file.content or ""), indent=2, ensure_ascii=False).encode() + b"\n")


def _write_bad_rows(locked: LockedFeed, delivery: Delivery, target: File) -> None:
    with contextlib.closing(RejectsCsv(len(locked.feed.tables) > 1)) as bad_rows:
        with contextlib.suppress(BadFile, ArchiveGone):  # the bad rows up to there are sent all the same
            collect_bad_rows(locked.config, locked.feed.name, delivery.key, bad_rows.add)
        bad_rows.write(cast(TextIO, codecs.getwriter("utf-8")(target, "backslashreplace")))
