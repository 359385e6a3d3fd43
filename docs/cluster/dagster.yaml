# Spreads runs over Celery workers. Put this file in the folder that DAGSTER_HOME names, on every machine.
telemetry:
  enabled: false
nux:
  enabled: false
python_logs:
  python_log_level: INFO
storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL   # it must start postgresql+psycopg2://
run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker:
      env: CELERY_BROKER_URL
    backend:
      env: CELERY_RESULT_BACKEND
run_coordinator:
  module: dagster
  class: QueuedRunCoordinator
  config:
    max_concurrent_runs: 8        # the sum of the workers' --concurrency
    dequeue_interval_seconds: 1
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
