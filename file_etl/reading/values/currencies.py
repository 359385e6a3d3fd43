"""Checks that each column has only one currency sign, as the sign is dropped when a number is loaded."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.arrays import contents


def signs_of(values: pa.Array) -> pa.Array | None:
    """Returns each value's currency sign, or NULL. Returns None if a quick check shows that no value has a sign."""
    written = contents(values)
    if written.isascii() and b"$" not in written:
        return None
    return pc.struct_field(pc.extract_regex(values, r"(?P<sign>[A-Z]{0,2}\p{Sc})"), "sign")


class Currencies:
    """Remembers the first currency sign seen in each column."""

    def __init__(self) -> None:
        self.first: dict[str, str] = {}  # in each column

    def problems(self, column: str, values: pa.Array) -> dict[int, str]:
        """Returns a problem, by row index, for each value whose currency sign differs from the column's first."""
        signs = signs_of(values)
        if signs is None or signs.null_count == len(signs):
            return {}
        first = self.first.setdefault(column, signs.drop_null()[0].as_py())
        others = np.flatnonzero(pc.not_equal(signs, first).fill_null(False).to_numpy(zero_copy_only=False))
        problem = f"is in another currency than the {first} above it. To keep the signs, declare the column as text."
        return dict.fromkeys(others.tolist(), problem)
