"""Prints what a command has done, and ends it."""

import time
from typing import TYPE_CHECKING

import typer

from file_etl.cli import output
from file_etl.errors import counted
from file_etl.ledger.states import State

if TYPE_CHECKING:
    from file_etl.outcome import Result

_LISTED = 40
_COUNTS = ("inserted", "updated", "deleted", "left out", "rejected")


def finish(results: "list[Result]", notes: bool = True) -> None:
    """Prints the results' notes, failures and problems, and exits with the highest exit status."""
    for note in dict.fromkeys(note for result in results for note in result.notes if notes):
        output.say(note)
    wrong = list(dict.fromkeys(message for result in results for message in (*result.failures, *result.problems)))
    for message in wrong:
        output.warn(message)
    failed = {delivery.feed for result in results for delivery in result.deliveries if delivery.state == State.FAILED}
    for feed in sorted(failed):
        output.warn(f"Failed files are safe in the archive. Once the cause is mended: file-etl reload {feed} --failed")
    raise typer.Exit(max([bool(wrong), *(result.exit_status for result in results)]))


def summarize(results: "list[Result]", started: float) -> None:
    """Prints a table of the deliveries that changed, with totals and the time taken."""
    changed = list({delivery.id: delivery for result in results for delivery in result.deliveries}.values())
    if changed:
        counts = [delivery.counts if delivery.state == State.LOADED else {} for delivery in changed]
        labels = [label for label in _COUNTS if label == "rejected" or any(own.get(label) for own in counts)]
        rows = [
            (d.feed, d.key, d.state.words, d.row_count if own else None, *map(own.get, labels))
            for d, own in zip(changed, counts, strict=True)
        ]
        output.table(["feed", "file", "state", "rows", *labels], rows[-_LISTED:])
        if len(rows) > _LISTED:
            output.say(f"... and {counted(len(rows) - _LISTED, 'earlier file')}. For all: file-etl status --json")
        states = [delivery.state for delivery in changed]
        tally = ", ".join(f"{states.count(state):,} {state.words}" for state in dict.fromkeys(states))
        loaded = sum(delivery.row_count or 0 for delivery in changed if delivery.state == State.LOADED)
        output.say(f"{tally}; {counted(loaded, 'row')} in {time.monotonic() - started:.1f} s.")
