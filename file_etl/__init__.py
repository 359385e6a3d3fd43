"""Archives dropped files, loads them into SQL tables and backs them out again, in Dagster."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from file_etl.defs.build import Definitions


def build_definitions(path: str | os.PathLike[str]) -> "Definitions":
    """The assets, checks, sensors, jobs and schedules of a config file, to merge into a Dagster project."""
    from file_etl.defs.build import build  # here, so that importing the package does not import Dagster

    return build(path)


def __getattr__(name: str) -> type:
    if name != "FileEtlComponent":
        raise AttributeError(name)
    from file_etl.defs.component import FileEtlComponent

    return FileEtlComponent
