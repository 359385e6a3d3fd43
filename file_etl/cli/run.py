"""`file-etl run`: one pass over each feed. Dagster is imported as late as possible, as that takes a second."""

from functools import partial
from pathlib import Path

from file_etl.commands.export import export_named
from file_etl.commands.start_pass import head_start
from file_etl.commands.worker import Worker
from file_etl.config.file import load_config
from file_etl.config.keys import Config
from file_etl.engine.dependencies import needs_in
from file_etl.outcome import Result


def run_feeds(config: Config, names: list[str]) -> list[Result]:
    """Makes one pass over each named feed, in parallel where their dependencies allow."""
    if len(names) == 1:
        with head_start(config, names[0]) as (found, worker):
            return [found, *_one_pass(config.path, names[0], worker)]
    import file_etl.defs.launch  # noqa: F401  once, for all the processes that are forked
    from file_etl.defs.parallel import in_processes

    return in_processes(partial(_one_pass, config.path), names, needs_in(config))


def due_exports(config: Config, feeds: list[str] | None) -> list[Result]:
    """Writes the exports that are due: all of them, or those that come after some feeds."""
    chosen = [export for export in config.exports.values() if not feeds or not set(feeds).isdisjoint(export.after)]
    return [export_named(config, export.name, "due") for export in chosen]


def _one_pass(path: Path, name: str, worker: Worker | None = None) -> list[Result]:
    """Makes one pass over a feed. A FileEtlError is returned as a result, not raised."""
    from file_etl.defs.launch import run_feed

    stopped = Result()
    with stopped.catching():
        return run_feed(load_config(path), name, worker)
    return [stopped]
