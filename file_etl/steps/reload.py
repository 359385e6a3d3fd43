"""Reads deliveries from the archive again, with today's config. A reload that fails changes nothing."""

import contextlib
from collections.abc import Iterator

from file_etl.columns import ColumnType
from file_etl.errors import BadFile, Refused
from file_etl.reading.binding import actual_name
from file_etl.steps import load, lookup, settings, stage
from file_etl.steps.admit import admit, repeats
from file_etl.steps.archive import ArchiveGone, archive_fault
from file_etl.steps.keep_latest import keep_latest
from file_etl.steps.process import process, recover, set_aside
from file_etl.steps.work import Work, failure_reason
from file_etl.warehouse.delivery import Delivery
from file_etl.warehouse.rebuild import Retypes, rebuild
from file_etl.warehouse.tables import target_of


def reload_file(work: Work, file: str) -> None:
    """A name means the last file that came under it."""
    recover(work)
    settings.check_settings(work)
    found = lookup.named(work, file)
    if loaded := [delivery for delivery in found if delivery.state == "loaded"]:
        lookup.only(file, loaded)
    delivery = ([d for d in found if d.state != "duplicate"] or found)[-1]
    if delivery.state in work.feed.pending:
        return process(work)
    out = [d for d in (delivery, *repeats(work, delivery)) if d.state == "backed_out"]
    if out and delivery.state in ("backed_out", "duplicate"):
        # If their archive copies were swept, a repeat that was dropped since can take their place.
        fresh = [d for d in (*repeats(work, delivery), delivery) if d.state == "duplicate" and not d.swept_at]
        _reload(
            work, sorted((d for d in out if not d.swept_at), key=lambda d: d.rank) or fresh[-1:] or out, revived=True
        )
    else:
        _reload(work, [delivery])
    keep_latest(work)


def reload_failed(work: Work) -> None:
    recover(work)
    settings.check_settings(work)
    failed = work.ledger.in_states(work.feed.name, ["failed"])
    reprocess(work, [delivery.id for delivery in failed])
    if not failed:
        work.outcome.notes.append(f"{work.feed.name} has no failed file.")


def reprocess(work: Work, ids: list[int], until: str = "loaded") -> None:
    """Leaves out what was backed out, so that no backfill brings a wrong file back.

    `until` is the last step to repeat. A file is archived only once, so repeating that checks its checksum.
    """
    deliveries = work.ledger.by_ids(ids)
    for delivery in reversed(deliveries) if work.feed.keep_latest else deliveries:
        delivery = work.ledger.get(delivery.id)
        if delivery.state == "backed_out":
            work.outcome.notes.append(f"{delivery.key} was backed out, and stays out. {delivery.reason}")
        elif delivery.swept_at:
            work.outcome.notes.append(f"{delivery.key} was swept from the archive, and stays as it is.")
        elif delivery.state in (work.feed.applied, "superseded", "duplicate", "failed"):
            if until in ("loaded", work.feed.applied):
                _reload(work, [delivery])
            elif fault := archive_fault(work, delivery):
                work.outcome.failures[delivery.id] = fault
            elif until == "staged" and delivery.state == "loaded":
                _restage(work, delivery)
    keep_latest(work)


def _restage(work: Work, delivery: Delivery) -> None:
    try:
        with (
            stage.members_of(work, delivery) as members,
            stage.staging(work, delivery, members) as copies,
            work.database.transaction(),
        ):
            stage.record(work, delivery, copies)
    except BadFile as error:
        work.outcome.failures[delivery.id] = f"{delivery.name}: {error}"


def _reload(work: Work, group: list[Delivery], revived: bool = False) -> None:
    """The group is one delivery, or the repeats of one file."""
    feed, last, step = work.feed, group[-1], "staged"
    standing = last.state in (feed.applied, "superseded")
    try:
        if len(group) == 1 and set_aside(work, last, standing, revived):
            return
        with stage.members_of(work, last) as members, stage.staging(work, last, members) as copies:
            step = feed.applied

            def change() -> None:
                for delivery in group:
                    if len(group) == 1 or not set_aside(work, delivery, revived=revived):
                        load.stand(work, stage.record(work, delivery, copies if delivery is last else {}), members)

            work.database.atomically(change)
    except ArchiveGone as error:
        work.outcome.failures[last.id] = f"{error} Nothing was changed."
    except BadFile as error:
        if last.state == "failed":
            work.fail(last, error, step)
        else:
            work.outcome.failures[last.id] = failure_reason(last, error, "changed")


def reload_all(work: Work) -> None:
    """All standing files in one transaction, and then each failed file by itself."""
    recover(work)
    settings.check_settings(work, rebuilding=True)
    feed, before, retypes = work.feed, settings.as_recorded(work), _retypes(work)
    standing = work.ledger.in_states(feed.name, (before.feed.applied, "superseded"))
    try:
        if before is not work or retypes:
            _rebuild(work, before, standing, retypes)
        elif feed.tables:
            work.database.atomically(lambda: _refresh(work, standing))
        else:
            reprocess(work, [delivery.id for delivery in standing])
    except (BadFile, ArchiveGone) as error:
        work.outcome.touched.clear()
        raise Refused(f"{error} Nothing was changed.") from None
    reprocess(work, [delivery.id for delivery in work.ledger.in_states(feed.name, ["failed"])])


def _retypes(work: Work) -> Retypes:
    retypes: dict[str, dict[str, ColumnType]] = {}
    for spec in work.feed.tables.values():
        target = target_of(work.database, spec.table)
        for name, column in spec.columns.items() if target.made else ():
            held = target.columns.get(name := actual_name(name, target.columns))
            if held and held.type != target.stored_as(column.declared, name in spec.key):
                retypes.setdefault(spec.table, {})[name] = column.declared
    return retypes


def _stand(work: Work, delivery: Delivery) -> None:
    with _naming(delivery), stage.members_of(work, delivery) as members:
        load.stand(work, delivery, members)


@contextlib.contextmanager
def _naming(delivery: Delivery) -> Iterator[None]:
    try:
        yield
    except BadFile as error:
        raise BadFile(f"{delivery.key}: {error}") from None


def _refresh(work: Work, standing: list[Delivery]) -> None:
    """In place, so merged rows keep their identities. What is superseded will be read by today's config, if ever."""
    work.ledger.update_all([delivery.id for delivery in standing if delivery.state == "superseded"], settings=None)
    for delivery in standing:
        if delivery.state == "loaded" and not delivery.swept_at:
            _stand(work, delivery)
    if swept := [delivery.key for delivery in standing if delivery.state == "loaded" and delivery.swept_at]:
        work.outcome.notes.append(
            f"Left as they are, being swept from the archive: {', '.join(swept[:20])}{' and more' * (len(swept) > 20)}"
        )


def _rebuild(work: Work, before: Work, standing: list[Delivery], retypes: Retypes) -> None:
    for delivery in standing:
        if delivery.state == "loaded" and (fault := archive_fault(work, delivery)):
            raise Refused(
                f"{fault} A rebuild would lose its rows, so nothing was changed. To go on without them, "
                "back it out with --force."
            )

    def refill() -> None:
        work.ledger.update_all([delivery.id for delivery in standing], settings=None)
        is_same_rule = (before.feed.mode, before.feed.applied) == (work.feed.mode, work.feed.applied)
        (_refresh if is_same_rule else _apply_afresh)(work, work.ledger.by_ids(delivery.id for delivery in standing))

    rebuild(work.database, work.feed.name, settings.fills(before), retypes, refill)


def _apply_afresh(work: Work, standing: list[Delivery]) -> None:
    """Under another mode, other files are in effect, and a repeat may be a duplicate."""
    ids, newest = [delivery.id for delivery in standing if not delivery.swept_at], None
    work.ledger.update_all(ids, state="archived")
    for delivery in work.ledger.by_ids(ids):
        work.ledger.remove_rejects(delivery)
        with _naming(delivery):
            why = admit(work, delivery, revived=True)
        if why:
            work.settle(delivery, "duplicate", reason=why, row_count=None, reject_count=None)
        elif work.feed.mode == "replace":
            newest = work.settle(delivery, "superseded", reason="A newer file is loaded.")
        else:
            _stand(work, delivery)
    if newest:
        _stand(work, newest)
