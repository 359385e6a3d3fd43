"""The fields of a fixed-width record: text in a code page, and zoned, packed and binary numbers."""

import re
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.arrays import rows_of
from file_etl.config.column_keys import Column
from file_etl.errors import private, quoted
from file_etl.reading import text

_HEX = np.frombuffer(b"0123456789ABCDEF", np.uint8)
# The last digit of a zoned number also carries its sign: as EBCDIC has it, and as ASCII compilers write it.
_OVERPUNCH = {"{ABCDEFGHI": "", "}JKLMNOPQR": "-", "pqrstuvwxy": "-"}
_SIGNED = {letter: (sign, str(digit)) for letters, sign in _OVERPUNCH.items() for digit, letter in enumerate(letters)}
Problems = dict[int, tuple[str, str]]  # row: its text, and what is wrong


def decoded(field: np.ndarray, encoding: str) -> pa.Array:
    """Decodes a field to text. `field` is a matrix of bytes, with one row for each record."""
    if encoding != "utf-8":
        whole = field.tobytes().decode(encoding, "replace")
        if not whole.isascii() or len(whole) != field.size:
            return pa.array([value.tobytes().decode(encoding) for value in field], pa.string())
        field = np.frombuffer(whole.encode(), np.uint8).reshape(field.shape)
    return rows_of(field).cast(pa.string())


def stored_number(field: np.ndarray, column: Column, encoding: str, point: str, problems: Problems) -> pa.Array:
    """Decodes a zoned, packed or binary field to text, and adds its bad values to `problems`.

    The decimal point is inserted where the type's scale implies it.
    """
    blank = (field == ord(" ".encode(encoding))).all(axis=1)
    if column.stored in ("binary", "unsigned"):
        is_signed = column.stored == "binary"
        wide = np.where((field[:, :1] > 127) & is_signed, np.uint8(255), np.uint8(0)).repeat(8, axis=1)
        wide[:, 8 - field.shape[1] :] = field
        written = pa.array(wide.view(">i8")[:, 0].astype(np.int64 if is_signed else np.uint64)).cast(pa.string())
        negative, digits = pc.starts_with(written, "-"), pc.utf8_ltrim(written, "-")
    elif column.stored == "packed":
        nibbles = np.stack([field >> 4, field & 15], axis=2).reshape(len(field), -1)
        valid = (nibbles[:, :-1] < 10).all(axis=1) & (nibbles[:, -1] > 9)
        for row in np.flatnonzero(~valid & ~blank).tolist():
            shown = field[row].tobytes().hex().upper()
            problems[row] = shown, f"the bytes {private(shown)} are not a packed number: a digit or the sign is bad."
        negative = pa.array(np.isin(nibbles[:, -1], (0xB, 0xD)))
        digits = pc.if_else(
            pa.array(valid), rows_of(np.ascontiguousarray(_HEX[nibbles[:, :-1]])).cast(pa.string()), None
        )
    else:
        negative, digits = _zoned(field, encoding, column.stored == "leading", problems)
    if scale := column.declared.scale:
        digits = pc.utf8_replace_slice(pc.utf8_lpad(digits, scale + 1, "0"), -scale, -scale, point)
    elif column.declared.kind == "date":  # whose digits were padded to the field, or lost their leading zero
        width = len(date(2001, 1, 1).strftime(column.format or "%Y%m%d"))
        digits = pc.utf8_lpad(pc.utf8_ltrim(digits, "0"), width, "0")
    return pc.if_else(negative, pc.binary_join_element_wise("-", digits, ""), digits)


def counts(written: pa.Array) -> np.ndarray:
    """Parses a column of repeat counts. An invalid count is 0 here, and makes a bad row when the column is typed."""
    digits = pc.replace_substring_regex(written, r"^\s*\+?0*(\d{1,9})\s*$|^(?s:.*)$", r"0\1")
    return digits.fill_null("0").cast(pa.int64()).to_numpy()


def unpunched(written: str) -> str:
    """Rewrites a number whose last digit carries an overpunched sign as a plain number: `12J` becomes `-121`."""
    sign, last = _SIGNED.get(written[-1:], ("", written[-1:]))
    return sign + written[:-1] + last


def _zoned(field: np.ndarray, encoding: str, leading: bool, problems: Problems) -> tuple[pa.Array, pa.Array]:
    """Decodes a zoned field.

    Returns whether each value is negative, and its digits. The sign is a character of its own at either end, or is
    overpunched on the last or the leading digit.
    """
    values = decoded(field, "cp037" if text.is_ebcdic(encoding) else "latin-1")
    negative = np.zeros(len(field), bool)
    plain = pc.ascii_is_decimal(values)
    others = np.flatnonzero(~plain.to_numpy(zero_copy_only=False))
    replacements = []
    for row, value in zip(others.tolist(), values.take(others).to_pylist(), strict=True):
        bare = value.lstrip(" ")
        written = unpunched(bare[:1]) + bare[1:] if leading else unpunched(bare)
        found = re.fullmatch(r"([-+]?)([0-9]+)|([0-9]+)([-+])", written)
        if not found and written:
            problems[row] = value, f"{quoted(private(value))} is not a zoned number: a digit or the sign is bad."
        negative[row] = bool(found) and "-" in written
        replacements.append(found and (found[2] or found[3]))
    return pa.array(negative), pc.replace_with_mask(values, pc.invert(plain), pa.array(replacements, pa.string()))
