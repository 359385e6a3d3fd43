# Written by file_etl, once. You may edit it.
telemetry:
  enabled: false
nux:  # the UI's invitation to a newsletter
  enabled: false
python_logs:
  python_log_level: INFO
run_coordinator:
  module: dagster
  class: QueuedRunCoordinator
  config:
    max_concurrent_runs: 8
    dequeue_interval_seconds: 1
# file_etl logs through Dagster's events, so there is no output to capture.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
sensors:
  use_threads: true
  num_workers: 4
retention:
  sensor:
    purge_after_days:
      skipped: 1
