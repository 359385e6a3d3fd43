"""Reads any file by a feed's settings, and finds out what its load would do."""

from dataclasses import dataclass, field, replace

from file_etl.config.locations import parent
from file_etl.engine import dry_run
from file_etl.engine.admission import admit
from file_etl.engine.context import FeedContext
from file_etl.engine.guards import settings
from file_etl.engine.loading.load import Reading
from file_etl.engine.recovery import recover
from file_etl.errors import BadFile, ConfigError, Refused, listed, printable
from file_etl.files import watch
from file_etl.files.batches import BatchFinder, pack
from file_etl.ledger.delivery import Delivery, now
from file_etl.ledger.plan import Event, Plan
from file_etl.ledger.planning import plan_for
from file_etl.ledger.records import Marker
from file_etl.storage.store import Entry
from file_etl.warehouse.forecast import Forecast


@dataclass
class Trial:
    """What a dry run of one file's load found."""

    delivery: Delivery
    forecast: Forecast = field(default_factory=Forecast)
    reading: Reading | None = None  # as far as it can be read, whatever the number of its bad rows
    failure: BadFile | None = None
    notes: list[str] = field(default_factory=list)  # on its place among the feed's files


def try_file(context: FeedContext, location: str) -> Trial:
    recover(context)
    settings.check_settings(context)
    if (entry := context.stores.at(location).entry(location)) is None:
        raise ConfigError(f"There is no file {location}.")
    trial = Trial(as_delivery(context, entry))
    if not context.feed.pattern.match(entry.name):
        trial.notes.append(f"Its name does not fit {context.feed.pattern.text}, so the feed would not take it.")
    if context.feed.control and not trial.delivery.details.marker:
        trial.notes.append("It has no control file beside it, so control was not checked.")
        context = replace(context, feed=context.feed.model_copy(update={"control": None}))
    plan = _plan(context, trial)
    for on_bad_rows in None, lambda *_: None:  # first as a load would, and then whatever the number of bad rows
        trial.forecast = dry_run.forecast_for(plan, trial.delivery)
        try:
            trial.reading = dry_run.read(context, trial.delivery, trial.forecast, on_bad_rows)
            break
        except BadFile as error:
            trial.failure = trial.failure or error
    if context.feed.statements:
        trial.forecast.caveats.append("The feed's statements were not run.")
    return trial


def as_delivery(context: FeedContext, entry: Entry) -> Delivery:
    """Returns an unsaved delivery for any file, with the file itself serving as its archive copy.

    If the pattern has a date and the name does not match it, the file is dated now.
    """
    pattern, store = context.feed.pattern, context.stores.at(entry.location)
    match = pattern.match(entry.name)
    undated = now().replace(microsecond=0) if pattern.date_format else None
    batch = BatchFinder(context).find(entry) if context.feed.manifest else None
    if batch and batch.missing:
        raise Refused(printable(f"{entry.name} would wait for {listed(batch.missing)}."))
    delivery = watch.as_if_entered(context, entry, match.date if match else undated, batch)
    details = delivery.details.changed(words=dict.fromkeys(pattern.words, ""))
    name = watch.marker_name(context.feed, entry) if context.feed.done_file else None
    if name and (marker := store.entry(f"{parent(entry.location)}/{name}")):
        details = details.changed(marker=Marker(source=marker.location, signature=marker.signature, copy_name=name))
    context.copies.place(delivery, entry.location)
    delivery = replace(delivery, archive=printable(entry.location), details_json=details.to_json())
    if batch:
        return pack(context, delivery, context.copies.temporary_copy(delivery))
    return replace(delivery, sha256=store.checksum(entry.location))


def _plan(context: FeedContext, trial: Trial) -> Plan:
    """Returns the plan for the trial's file, and adds notes on it. The plan is empty if the file is not admitted."""
    try:
        facts = admit(context, [trial.delivery])
    except BadFile as error:
        trial.failure = error
        return Plan({})
    trial.delivery = facts[0].delivery
    plan = plan_for(context.ledger, context.mode, facts)
    if (fact := plan.facts[trial.delivery.id]).event is Event.REPEATED:
        trial.notes.append(f"It would be a duplicate. {fact.reason}")
    for older, newer in plan.supersede:
        if older.id == trial.delivery.id:
            trial.notes.append(f"It would be superseded at once, as {newer.key} is newer.")
        else:
            trial.notes.append(f"It would take the place of {older.key}.")
    return plan
