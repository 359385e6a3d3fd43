"""The Dagster definitions that workspace.yaml loads: of $FILE_ETL_CONFIG, or ./file_etl.yaml, or else the demo."""

import os
from pathlib import Path

from file_etl import build_definitions
from file_etl.authoring.demo import DEFAULT_FOLDER, write_demo
from file_etl.config.file import config_path
from file_etl.defs.build import standalone
from file_etl.defs.child import guard_code_server

guard_code_server()  # the one that loads this module is started by Dagster itself
_path = config_path()
if not _path.exists() and not os.environ.get("FILE_ETL_CONFIG"):
    _path = write_demo(Path(DEFAULT_FOLDER))

defs = standalone(build_definitions(_path))
