"""Watches the sensors from the process of `up` itself, since a sensor that has stopped cannot say so."""

import contextlib
import math
import time

import dagster as dg
import sqlalchemy as sa

from file_etl.config.keys import Config
from file_etl.config.last_good import running_config
from file_etl.defs import specs, workarounds
from file_etl.defs.show import show_attention
from file_etl.errors import FileEtlError
from file_etl.monitoring import project
from file_etl.monitoring.checks import Findings

_EVERY_SECONDS = 10


class ServiceMonitor:
    def __init__(self, config: Config, instance: dg.DagsterInstance) -> None:
        self._path = config.path
        self._instance = instance
        self._looked_at = -math.inf
        self._shown: Findings | None = None

    def look(self) -> None:
        """Records that the service is alive, and shows and tells what is wrong with it. It may be called often."""
        if time.monotonic() - self._looked_at < _EVERY_SECONDS:
            return
        self._looked_at = time.monotonic()
        with contextlib.suppress(FileEtlError, sa.exc.SQLAlchemyError):  # the next look tries again
            config = running_config(self._path)
            sensors = specs.sensor_names(config)
            project.note_service(config, sensors, switched_off := workarounds.switched_off(self._instance, sensors))
            if (found := project.check_and_notify(config, switched_off)) != self._shown:
                show_attention(config, self._instance)
                self._shown = found
