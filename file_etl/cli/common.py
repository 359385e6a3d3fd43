"""What the commands share: their common options, loading the config, and running a job."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from file_etl.cli import output

if TYPE_CHECKING:
    from file_etl.config.keys import Config
    from file_etl.outcome import Result

ConfigOption = Annotated[
    Path | None, typer.Option("--config", "-c", help="The config. Default: $FILE_ETL_CONFIG, or file_etl.yaml here.")
]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The UI's port.")]
FeedName = Annotated[str, typer.Argument(help="A feed's name.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")]
Force = Annotated[bool, typer.Option("--force", help="Go on although something would be lost, as a refusal said.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the file's history.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load(path: Path | None, *feeds: str | None) -> "Config":
    """Loads the config, and checks its database URL and that the named feeds exist."""
    from file_etl.config.file import load_config
    from file_etl.db import database_url

    config = load_config(path)
    database_url(config)
    for name in filter(None, feeds):
        config.feed(name)
    return config


def job(config: "Config", name: str, **options: Any) -> "Result":
    """Runs the named Dagster job in this process, while showing its progress."""
    with output.showing_progress():
        from file_etl.defs.launch import run_job

        return run_job(config, name, **options)
