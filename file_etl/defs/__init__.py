"""Assets, sensors, ops, jobs and launching them: the only code that imports Dagster."""
