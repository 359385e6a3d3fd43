"""Matches users' regular expressions within a time limit, as one that backtracks could take years over one line."""

import time
from collections.abc import Callable
from typing import Any

import regex

from file_etl.errors import BadFile

Match = regex.Match[str]
_SPARE_SECONDS = 2.0
_SECONDS_A_CALL, _SECONDS_A_CHARACTER = 1e-4, 1e-6  # some hundred times what a sound expression takes


class Expression:
    """A regular expression that raises BadFile if it takes too long. `key` names its config key in the message."""

    def __init__(self, key: str, text: str, flags: int = 0) -> None:
        self._key = key
        self._pattern = regex.compile(text, flags)
        self._budget = _SPARE_SECONDS
        self.groupindex = self._pattern.groupindex

    def match(self, line: str) -> Match | None:
        return self._within_budget(self._pattern.match, line)

    def fullmatch(self, line: str) -> Match | None:
        return self._within_budget(self._pattern.fullmatch, line)

    def find_all(self, text: str) -> list[Match]:
        return self._within_budget(lambda *args, **options: list(self._pattern.finditer(*args, **options)), text)

    def _within_budget(self, call: Callable[..., Any], text: str) -> Any:
        self._budget += _SECONDS_A_CALL + _SECONDS_A_CHARACTER * len(text)
        started = time.process_time()
        try:
            return call(text, timeout=max(self._budget, 0))
        except TimeoutError:
            raise BadFile(
                f"{self._key} takes too long to match, as it backtracks. "
                "Write it without a repeat within a repeat, such as (a+)+ or (a|aa)+."
            ) from None
        finally:
            self._budget = min(self._budget - (time.process_time() - started), _SPARE_SECONDS)
