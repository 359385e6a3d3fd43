"""Names the exported files that a back-out or a reload outdates. It starts no export."""

from collections.abc import Sequence

from file_etl.config.keys import Config
from file_etl.errors import listed
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.exports import ExportedFile, ExportState
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.records import FormerNames
from file_etl.ledger.states import State


def about_outdated(config: Config, ledger: Ledger, feed: str, deliveries: Sequence[Delivery]) -> list[str]:
    """Returns a note for each export that wrote files while one of a feed's deliveries was in effect."""
    if not (config.exports and deliveries):
        return []
    names = [feed, *ledger.read_record(FormerNames, feed).names]
    last_events = {
        file: max(file.details.last_events.get(name, 0) for name in names)
        for file in reversed(ledger.exports.started_since(min(delivery.found_at for delivery in deliveries)))
    }
    files = [file for file, last in last_events.items() if last and file.export in config.exports]
    outdated: dict[str, dict[int, str]] = {}
    for delivery in deliveries if files else ():
        for file, was in zip(
            files, ledger.exports.was_in_effect(delivery, map(last_events.__getitem__, files)), strict=True
        ):
            if was:
                outdated.setdefault(file.export, {})[file.id] = file.name + " (not sent)" * (
                    file.state != ExportState.WRITTEN
                )
    which = deliveries[0].key if len(deliveries) == 1 else "one of these files"
    return [
        f"The export {export} wrote {listed([name for _, name in sorted(own.items())])} while {which} was in effect. "
        f"For a new file: file-etl export {export}"
        for export, own in outdated.items()
    ]


def backed_out_since(ledger: Ledger, file: ExportedFile) -> list[Delivery]:
    """Returns the deliveries that were in effect when an export's rows were read, and are now backed out."""
    return [
        delivery
        for feed, last in file.details.last_events.items()
        for delivery in ledger.by_ids(ledger.exports.changed_since(feed, last))
        if delivery.state is State.BACKED_OUT and ledger.exports.was_in_effect(delivery, [last]) == [True]
    ]
