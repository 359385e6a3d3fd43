"""The variables in a load's SQL. The ledger has a keyed digest of each value, by which a replay knows of a change."""

import functools
import hashlib
from collections.abc import Iterable

from file_etl.config.table_keys import Table
from file_etl.config.variables import values_in
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import Ledger

_ROUNDS = 50_000  # the key is in the ledger too, so each guess at a value must be slow


def digests(ledger: Ledger, spec: Table) -> dict[str, str]:
    """Returns a keyed digest of the current value of each variable in a table's SQL."""
    return _digests(ledger, spec.sql_texts)


def why_changed(ledger: Ledger, delivery: Delivery) -> str | None:
    """Returns a sentence about a variable whose value has changed since the delivery's last load, or None."""
    settings = ledger.settings_of(delivery)
    for table in settings.tables if settings else ():
        for variable, digest in _digests(ledger, table.variables).items():
            if digest != table.variables[variable]:
                return f"{variable} has changed since {delivery.key} was loaded, so its SQL may now give other values."
    return None


def _digests(ledger: Ledger, texts: Iterable[str]) -> dict[str, str]:
    values = {variable: value for text in texts for variable, value in values_in(text).items()}
    return {variable: _digest(ledger.database_id, value) for variable, value in values.items()}


@functools.cache
def _digest(key: str, value: str | None) -> str:
    return hashlib.pbkdf2_hmac("sha256", ascii(value).encode(), key.encode(), _ROUNDS, 16).hex()
