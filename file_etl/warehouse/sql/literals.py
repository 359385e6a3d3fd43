"""Values that the config gives as text, such as a lookup's `else`, in the types of their columns."""

from decimal import Decimal, InvalidOperation

import sqlalchemy as sa

from file_etl.config.columns import ColumnType
from file_etl.db.expressions import Expressions, Value, Verbatim
from file_etl.errors import Refused, quoted


def literal(expressions: Expressions, text: str | None, kind: ColumnType, what: str) -> Value:
    """Returns a text as a value of a type. Raises Refused, with `what` as its subject, if it does not fit."""
    if text is None or text.lower() == "null":
        return sa.null()
    if kind.kind in ("boolean", "integer") and text.lower() in ("true", "false"):
        text = "1" if text.lower() == "true" else "0"
    if not _fits(text, kind):
        raise Refused(f"{what}, {quoted(text)}, does not fit {kind}.")
    return expressions.finished(expressions.converted(sa.literal(text, Verbatim()), kind), kind)


def _fits(text: str, kind: ColumnType) -> bool:
    """Whether a text is valid for a type. Types other than numbers, booleans and text are left to the database."""
    if kind.kind == "text":
        return len(text) <= (kind.size or len(text))
    if kind.kind not in ("integer", "decimal", "float", "boolean"):
        return True
    try:
        value = Decimal(text)
    except InvalidOperation:
        return False
    is_unlimited = kind.kind == "float" or (kind.kind == "decimal" and kind.size is None)
    return value.is_finite() and (is_unlimited or value.scaleb(kind.scale or 0) % 1 == 0)
