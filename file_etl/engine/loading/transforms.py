"""Loads the users' functions that the config names."""

import hashlib
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from file_etl.config.keys import Config
from file_etl.config.table_keys import Table
from file_etl.errors import ConfigError, raised_at, withholding


class Transform(NamedTuple):
    function: Callable[[Any], Any] | None = None
    checksum: str | None = None  # of its module


class Transforms:
    """Loads and caches the users' transform functions.

    A module beside the config is read afresh, so an edit applies to the next pass. Any other module is imported.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._loaded: dict[str, Transform] = {}

    def of(self, spec: Table) -> Transform:
        if not spec.transform:
            return Transform()
        if spec.transform not in self._loaded:
            self._loaded[spec.transform] = self._load(spec.transform)
        return self._loaded[spec.transform]

    def _load(self, reference: str) -> Transform:
        module_name, _, name = reference.partition(":")
        path = self._config.transform_file(reference)
        if self._config.root not in sys.path:
            sys.path.append(self._config.root)  # for what the module itself imports
        try:
            module = _run_module(module_name, path) if os.path.exists(path) else importlib.import_module(module_name)
            if not callable(getattr(module, name)):
                raise TypeError(f"{name} is no function")
            with open(module.__file__ or os.devnull, "rb") as source:
                return Transform(getattr(module, name), hashlib.sha256(source.read()).hexdigest())
        except Exception as error:
            with withholding(False):  # it has seen no file
                raise ConfigError(f"transform {reference} cannot be loaded: {raised_at(error, path)}") from None


def _run_module(name: str, path: str) -> ModuleType:
    module = ModuleType(f"file_etl_transform.{name}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    with open(path, "rb") as source:
        exec(compile(source.read(), path, "exec"), vars(module))
    return module
