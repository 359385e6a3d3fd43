"""A number loses its currency sign, so all of a column's signs must be the same."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.arrays import contents


def signs_of(values: pa.Array) -> pa.Array | None:
    """Each value's sign, or NULL. None if there can be none."""
    written = contents(values)
    if written.isascii() and b"$" not in written:
        return None
    return pc.struct_field(pc.extract_regex(values, r"(?P<sign>[A-Z]{0,2}\p{Sc})"), "sign")


class Currencies:
    def __init__(self) -> None:
        self.first: dict[str, str] = {}  # in each column

    def problems(self, column: str, values: pa.Array) -> dict[int, str]:
        signs = signs_of(values)
        if signs is None or signs.null_count == len(signs):
            return {}
        first = self.first.setdefault(column, signs.drop_null()[0].as_py())
        others = np.flatnonzero(pc.not_equal(signs, first).fill_null(False).to_numpy(zero_copy_only=False))
        problem = f"is in another currency than the {first} above it. To keep the signs, declare the column as text."
        return dict.fromkeys(others.tolist(), problem)
