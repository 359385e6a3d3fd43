"""Finds the delivery that a user means by a name or a partition key."""

import re

from file_etl.config.columns import folded
from file_etl.config.patterns import plain
from file_etl.errors import Refused, printable, quoted
from file_etl.ledger import summaries
from file_etl.ledger.delivery import Delivery, id_in, local_time
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.states import State

_LISTED = 50


def named(ledger: Ledger, feed: str, text: str) -> list[Delivery]:
    """Returns the deliveries that match `text`, oldest first. A key matches one; a name or path may match several."""
    for delivery in ledger.by_ids([id_in(text) or 0]):
        if delivery.feed == feed and delivery.state is not State.WITHDRAWN and folded(delivery.key) == folded(text):
            return [delivery]
    wanted, rows = _comparable(printable(text)), summaries.source_paths(ledger, feed).items()
    if found := ledger.by_ids(file_id for file_id, source in rows if _comparable(source).endswith(wanted)):
        return found
    raise Refused(f"{feed} has no file {quoted(text)}. To list its files: file-etl status {feed}")


def _comparable(path: str) -> str:
    return "/" + plain(re.sub(r"\\+", "/", path))


def last(candidates: list[Delivery]) -> Delivery:
    """Returns the last candidate that is not a duplicate, or the last duplicate if there is nothing else."""
    originals = [delivery for delivery in candidates if delivery.state is not State.DUPLICATE]
    return (originals or candidates)[-1]


def only(text: str, candidates: list[Delivery]) -> Delivery:
    """Returns the last candidate. Raises Refused unless all candidates are repeats of one file."""
    if len({(delivery.identity, delivery.sha256) for delivery in candidates}) > 1:
        keys = [f"  {d.key}  {d.state.words}, found {local_time(d.found_at):%Y-%m-%d %H:%M}" for d in candidates]
        raise Refused(
            f"{quoted(text)} fits several files. Nothing was changed. Name one by its key:\n"
            + "\n".join(keys[-_LISTED:])
        )
    return candidates[-1]
