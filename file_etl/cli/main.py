"""The `file-etl` command. Each command imports what it needs, so that `--help` and `status` start without Dagster."""

import atexit
import contextlib
import errno
import gc
import importlib.metadata
import json
import os
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from file_etl.cli import output, undo
from file_etl.cli.common import ConfigOption, DryRun, FeedName, Json, Port, job, load
from file_etl.cli.results import finish, summarize
from file_etl.errors import ConfigError, FileEtlError, explained

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        output.say(f"file-etl {importlib.metadata.version('file-etl')}")
        raise typer.Exit


@app.callback()
def options(
    config: ConfigOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Archives dropped files, loads them into SQL tables, and backs them out again."""
    if config:
        os.environ["FILE_ETL_CONFIG"] = str(config)


def _serve(config: Path | None, port: int, shows_token: bool) -> None:
    loaded = load(config)
    output.say("Starting Dagster...")
    from file_etl.defs.server import serve

    serve(loaded, port, output.say, output.warn, shows_token)


@app.command()
def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: file-etl-demo.")] = None,
    port: Port = 3000,
) -> None:
    """Write six recipes with sample files, and start them."""
    from file_etl.authoring.demo import DEFAULT_FOLDER, write_demo

    path = write_demo(folder or Path(DEFAULT_FOLDER))
    output.say(f"The demo is in {path.parent}. Its feeds are in {path.name}.")
    _serve(path, port, shows_token=True)


@app.command()
def add(
    file: Annotated[Path, typer.Argument(help="A sample, in the folder that such files will come to.")],
    name: Annotated[str | None, typer.Option(help="The feed's name. Default: from the file's name.")] = None,
    copybook: Annotated[Path | None, typer.Option(help="A COBOL copybook that describes the file.")] = None,
    config: ConfigOption = None,
) -> None:
    """Look at a sample, and add a typed feed for such files to the config."""
    from file_etl.cli.add import add_feed

    raise typer.Exit(add_feed(file, name, config, copybook))


@app.command("import")
def import_(
    path: Annotated[Path, typer.Argument(help="An SSIS package, or a project's folder.")],
    folder: Annotated[str | None, typer.Option(metavar="DIR", help="In place of the packages' source folder.")] = None,
    as_json: Json = False,
    config: ConfigOption = None,
) -> None:
    """Add feeds for SSIS packages to the config, and say what is left for a person."""
    from file_etl.cli.importing import import_packages

    raise typer.Exit(import_packages(path, folder, as_json, config))


@app.command()
def check(
    offline: Annotated[bool, typer.Option("--offline", help="Use neither the database nor the folders.")] = False,
    config: ConfigOption = None,
) -> None:
    """Say whether the config, its SQL, the folders, the tables and the rights are in order."""
    from file_etl.cli.read_only import print_check

    raise typer.Exit(print_check(load(config), offline))


@app.command("try")
def try_(
    feed: FeedName, file: Annotated[str, typer.Argument(help="Any file's path or URL.")], config: ConfigOption = None
) -> None:
    """Read a file by a feed's settings, and show what its load would do."""
    from file_etl.cli.read_only import print_trial

    raise typer.Exit(print_trial(load(config, feed), feed, file))


@app.command()
def ddl(
    feed: Annotated[str | None, typer.Argument(help="Default: every feed.")] = None, config: ConfigOption = None
) -> None:
    """Print the statements that make the database ready, for an owner to run."""
    from file_etl.cli.read_only import print_ddl

    raise typer.Exit(print_ddl(load(config, feed), feed))


@app.command()
def up(port: Port = 3000, config: ConfigOption = None) -> None:
    """Start Dagster's web UI and daemon, with the sensors on."""
    _serve(config, port, shows_token=sys.stdout.isatty())


@app.command()
def run(
    feeds: Annotated[list[str] | None, typer.Argument(metavar="[FEED]...", help="Default: every feed.")] = None,
    new_database: Annotated[
        bool, typer.Option("--new-database", help="Go on in another database than the one that this project has used.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Make one pass: archive, stage and load the files that are complete, and write the exports that are then due."""
    started, loaded = time.monotonic(), load(config, *feeds or ())
    if new_database:
        from file_etl.engine.context import open_for_writing

        with open_for_writing(loaded, is_new=True):
            pass
    with output.showing_progress():
        from file_etl.cli.run import due_exports, run_feeds

        results = run_feeds(loaded, list(dict.fromkeys(feeds or loaded.feeds)))
        results += due_exports(loaded, feeds)
    summarize(results, started)
    if not any(result.deliveries or result.notes or result.problems for result in results):
        output.say("No new files.")
    finish(results)


@app.command()
def export(name: Annotated[str, typer.Argument(help="An export's name.")], config: ConfigOption = None) -> None:
    """Write an export now."""
    from file_etl.commands.export import export_named

    with output.showing_progress():
        result = export_named(load(config), name, "asked")
    finish([result])


@app.command()
def status(
    feed: Annotated[str | None, typer.Argument(help="A feed or an export. Default: all of them.")] = None,
    file: Annotated[str | None, typer.Argument(help="A name or partition key, for its history and bad rows.")] = None,
    as_json: Json = False,
    check: Annotated[
        bool, typer.Option("--check", help="Print only what needs a person, and exit as a Nagios plugin does.")
    ] = False,
    metrics: Annotated[bool, typer.Option("--metrics", help="Print Prometheus text.")] = False,
    config: ConfigOption = None,
) -> None:
    """Show what needs a person, the deliveries, and why files are waiting."""
    if check or metrics:
        from file_etl.cli import monitor

        if bool(file) + as_json + check + metrics > 1:
            output.warn("--check and --metrics go with neither a FILE, nor --json, nor each other.")
            raise typer.Exit(monitor.UNKNOWN if check else ConfigError.exit_status)
        raise typer.Exit((monitor.print_check if check else monitor.print_metrics)(config, feed))
    from file_etl.cli.status import show_status

    raise typer.Exit(show_status(load(config), feed, file, as_json))


@app.command()
def rejects(
    feed: FeedName, file: Annotated[str, typer.Argument(help="A name or partition key.")], config: ConfigOption = None
) -> None:
    """Print a file's bad rows as CSV, whole, with line and reason."""
    from file_etl.cli.rejects import print_rejects

    raise typer.Exit(print_rejects(load(config, feed), feed, file))


app.command()(undo.backout)
app.command()(undo.reload)


@app.command()
def rename(
    old: Annotated[str, typer.Argument(help="The name that the feed had.")],
    new: Annotated[str, typer.Argument(help="The name that it has in the config now.")],
    config: ConfigOption = None,
) -> None:
    """Give a feed the history that it had under its former name."""
    finish([job(load(config, new), "rename", old=output.printable(old), new=new)])


@app.command()
def sweep(
    dry_run: DryRun = False,
    as_of: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="With --dry-run: judge ages as on this day.")
    ] = None,
    as_json: Json = False,
    config: ConfigOption = None,
) -> None:
    """Delete old files, by the rules in the sweep's table and by archive_days."""
    if as_of and not dry_run:
        raise ConfigError("--as-of needs --dry-run.")
    loaded = load(config)
    result = job(loaded, "sweep", dry_run=dry_run, as_of=f"{as_of:%Y-%m-%d}" if as_of else "")
    if as_json:
        print(json.dumps([{"path": v.path, "action": v.action, "reason": v.reason} for v in result.plan]))
    else:
        lines = [
            f"{v.action:6}  {loaded.relative(v.path)}: {v.reason}"
            for v in result.plan
            if dry_run or v.action == "delete"
        ]
        if lines:
            output.say("\n".join(line.replace("\n", "\\n") for line in lines))
    finish([result], notes=not as_json)


@app.command()
def verify(
    feed: Annotated[str, typer.Argument(help="Default: every feed.", show_default=False)] = "",
    config: ConfigOption = None,
) -> None:
    """Check the archive against its checksums, and the tables against the archive."""
    finish([job(load(config, feed), "verify", feed=feed)])


@app.command()
def schema() -> None:
    """Print the config's JSON Schema, for an editor."""
    from file_etl.config.json_schema import json_schema

    print(json.dumps(json_schema(), indent=2))


def main() -> None:
    # Imports make millions of objects that are never garbage. Looking through them, then and at exit, costs half a
    # second.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="file-etl")
    except FileEtlError as error:
        output.warn(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        is_closed_pipe = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
        if not is_closed_pipe:
            output.warn(f"file-etl: {explained(error)}")
        sys.exit(1)
