"""file_etl as a component of a `dg` project."""

import dagster as dg

from file_etl.defs.build import build


class FileEtlComponent(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, sensors, jobs and schedules of a file_etl config."""

    config: str = "file_etl.yaml"  # relative to the folder of defs.yaml

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build(context.path / self.config)
