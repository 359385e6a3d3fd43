"""A project's real Dagster instance, driven as the daemon and the UI drive it."""

import dagster as dg

from file_etl import build_definitions

LOADED = dg.AssetKey("t_loaded")
ARCHIVED = dg.AssetKey("t_archived")
ATTENTION = dg.AssetKey("file_etl_attention")


class Dagster:
    def __init__(self, project, instance):
        self.project, self.instance = project, instance

    @property
    def definitions(self):
        return build_definitions(self.project.root / "file_etl.yaml")

    def tick(self, sensor="file_etl_sensor"):
        definitions = self.definitions
        context = dg.build_sensor_context(instance=self.instance, definitions=definitions)
        return definitions.resolve_sensor_def(sensor).evaluate_tick(context)

    def launch(self, job, run_config=None, **options):
        return self.definitions.resolve_job_def(job).execute_in_process(
            run_config, self.instance, raise_on_error=False, **options
        )

    def tick_and_run(self):
        """Whether each run that the sensor asked for succeeded."""
        requests = self.tick().run_requests
        return [self.launch("file_etl_load", request.run_config, tags=request.tags).success for request in requests]

    def materialize(self, first, last=None):
        return self.launch("t_load", tags=stretch(first, last))

    def begin_backfill(self, first, last=None):
        """A run that has planned its partitions, and done nothing else."""
        job = self.definitions.resolve_job_def("t_load")
        return self.instance.create_run_for_job(job, tags={**job.run_tags, **stretch(first, last)})

    @property
    def keys(self):
        return self.instance.get_dynamic_partitions("t_files")

    def colours(self, asset=LOADED):
        partitions = dg.DynamicPartitionsDefinition(name="t_files")
        statuses = self.instance.get_status_by_partition(asset, self.keys, partitions)
        return {key: status and status.value for key, status in statuses.items()}

    def metadata(self, key=None, asset=LOADED):
        """Without a key, that of the asset's latest event, which its Overview shows."""
        wanted = dg.AssetRecordsFilter(asset, asset_partitions=key and [key])
        [record] = self.instance.fetch_materializations(wanted, 1).records
        return {label: value.value for label, value in record.asset_materialization.metadata.items()}

    def check(self, name, asset=LOADED):
        record = self.instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(asset, name))
        return record.event.dagster_event.event_specific_data

    def problems(self, name, asset=LOADED):
        return [value.value for value in self.check(name, asset).metadata.values()]


def stretch(first, last):
    return {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last or first}
