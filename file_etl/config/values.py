"""The kinds of value that the config holds, and the base of its models."""

import codecs
import difflib
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal
from zoneinfo import ZoneInfo

import ebcdic  # noqa: F401  registers the code pages that Python lacks, cp1047 among them
import pydantic
from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_core import PydanticCustomError

from file_etl.config import sql_text
from file_etl.config.columns import LINEAGE, NAME_BYTES, folded
from file_etl.config.synonyms import our_words
from file_etl.config.templates import Template
from file_etl.config.variables import VARIABLE, Expanded, as_written

PERIOD = ["valid_from", "valid_to"]
_NEAR = 0.75  # two letters swapped in a word of four


def nearest(word: str, choices: Iterable[str]) -> str:
    """Returns " Did you mean X?" for the choice that is a synonym or near spelling of `word`, or else ""."""
    choices = sorted(choices)
    close = [ours for ours in our_words(word) if ours in choices]
    close += difflib.get_close_matches(word.lower(), choices, 1, _NEAR)
    close += [choice for choice in choices if len(word) > 2 and choice.startswith(word.lower())]
    return f" Did you mean {close[0]}?" if close else ""


def is_feed_name(name: str) -> bool:
    """Returns whether a feed or an export may have this name."""
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,49}", name))


def advice_on(key: str, known: Sequence[str]) -> str:
    """Returns a hint for an unknown key: the nearest known key, or else a list of all known keys."""
    return nearest(key, known) or f" The keys here are {', '.join(sorted(set(known)))}."


def _seconds(value: object) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)?", str(value))
    if not found:
        raise ValueError("write a time such as 10s, 5m or 1h")
    return float(found[1]) * {"ms": 0.001, None: 1, "s": 1, "m": 60, "h": 3600, "d": 86400}[found[2]]


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("this is no encoding. Common ones are utf-8, cp1252, utf-16 and cp037") from None
    return codecs.lookup(name).name


def _expression(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"this is no regular expression: {error}") from None
    return text


def _cron(line: str) -> str:
    try:
        next(CronSim(line, datetime(2000, 1, 1)))
    except (CronSimError, StopIteration):
        raise ValueError("this is no cron line. For 07:00 on weekdays write 0 7 * * 1-5") from None
    return line


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("this is no time zone. Write one such as UTC or America/Chicago") from None
    return name


def _separator(text: str) -> str:
    text = "\t" if text == "tab" else text.replace("\\t", "\t")
    if not 0 < len(text) <= 10 or set(text) & set("\r\n"):
        raise ValueError("write up to 10 characters, or tab")
    return text


def _line_end(text: str) -> str:
    text = text.replace("\\r", "\r").replace("\\n", "\n").replace("\\t", "\t")
    if not 0 < len(text) <= 10:
        raise ValueError('write up to 10 characters, such as "&|\\n"')
    return text


def _header_rows(value: object) -> bool | int:
    """Parses `header` as a boolean or a row count. Unlike `true`, 1 says for certain which line is the header."""
    if str(value).isdecimal() and int(str(value)) <= 20:
        return int(str(value)) or False
    try:
        return pydantic.TypeAdapter(bool).validate_python(value)
    except pydantic.ValidationError:
        raise ValueError("write true, false, or the number of header rows") from None


def _record_length(value: object) -> int | str:
    if value != "variable" and not (str(value).isdecimal() and 0 < int(str(value)) <= 1 << 20):
        raise ValueError("write a number of bytes, up to 1048576, or variable")
    return "variable" if value == "variable" else int(str(value))


def _only(value: object) -> str | dict[str, list[str]]:
    """Parses `read.only`: a regular expression, or columns with their allowed values."""
    if isinstance(value, str):
        return _expression(value)
    given = (
        {name: own if isinstance(own, list) else [own] for name, own in value.items()}
        if isinstance(value, dict)
        else {}
    )
    if not given or not all(own and all(isinstance(text, str) for text in own) for own in given.values()):
        raise ValueError("write a regular expression, or columns with their values, such as {kind: [D, E]}")
    return given


def _count_or_share(value: object) -> int | str:
    if not re.fullmatch(r"\d+|\d+(\.\d+)?\s*%", str(value)):
        raise ValueError("write it like 100 or 1%")
    return str(value) if str(value).endswith("%") else int(str(value))


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _sql(value: object) -> object:
    """Checks an SQL expression with its variables expanded, and returns it unexpanded, as the ledger stores it."""
    if isinstance(value, Expanded) or (isinstance(value, str) and not VARIABLE.search(value)):
        sql_text.expression(value)
    return as_written(value)


def _reasons(value: object) -> object:
    """Turns `reject_when` into a mapping of reason to condition. A bare condition is quoted as its own reason."""
    conditions = _listed(value)
    if not isinstance(conditions, list):
        return value
    return {f"reject_when is true: {' '.join(str(as_written(own)).split())}": own for own in conditions}


def _period(value: object) -> object:
    """Parses `valid` into the names of the period's start and end columns."""
    if isinstance(value, dict) and value.keys() <= {"from", "to"}:
        return [value.get("from", PERIOD[0]), value.get("to", PERIOD[1])]
    if not isinstance(value, list) or len(set(map(str, value))) != 2 or len(value) != 2:
        raise ValueError("write the two columns' names, such as [starts_at, ends_at]")
    return value


def _moment(text: str) -> str:
    try:
        if datetime.fromisoformat(text).tzinfo is None:
            return text
    except ValueError:
        pass
    raise ValueError("write a date such as 9999-12-31, with a time if you need one")


def _column_name(name: str) -> str:
    if name.lower() in LINEAGE or not folded(name) or len(name.encode()) > NAME_BYTES:
        raise ValueError(f"a column's name needs a letter or digit, at most {NAME_BYTES} bytes, and no lineage name")
    return name


def checked_by(parse: Any) -> AfterValidator:
    """Returns a validator that checks a text by calling `parse`, and keeps the text."""
    return AfterValidator(lambda text: parse(text) and text)


def written_as(forms: object, convert: Callable[[Any], object]) -> BeforeValidator:
    """Returns a validator that converts the `forms` that users write to the model's. The JSON Schema offers `forms`."""
    return BeforeValidator(convert, json_schema_input_type=forms)


StorageOptions = dict[str, Any]  # for paramiko or fsspec, which have no model of them
Texts = Annotated[list[str], written_as(str | list[str], _listed)]
ColumnName = Annotated[str, AfterValidator(_column_name)]
Moment = Annotated[str, AfterValidator(_moment)]
Cron = Annotated[str, AfterValidator(_cron)]
Zone = Annotated[str, AfterValidator(_zone)]
Expression = Annotated[str, AfterValidator(_expression)]
TemplateText = Annotated[str, Field(min_length=1), checked_by(Template)]


class Keys(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, serialize_by_alias=True, hide_input_in_errors=True)
    more_keys: ClassVar[tuple[str, ...]] = ()  # that users write here, though another model holds them
    derived: ClassVar[tuple[str, ...]] = ()  # fields that users don't write

    @classmethod
    def key_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items() if name not in cls.derived]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in (*cls.key_names(), *cls.derived):
                hint = advice_on(key, cls.key_names())
                raise PydanticCustomError("unknown_key", "there is no such key.{hint}", {"key": key, "hint": hint})
        return given


Seconds = Annotated[float, written_as(str | float, _seconds)]
Encoding = Annotated[str, AfterValidator(_encoding)]
Separator = Annotated[str, AfterValidator(_separator)]
LineEnd = Annotated[str, AfterValidator(_line_end)]
HeaderRows = Annotated[bool | int, BeforeValidator(_header_rows)]
RecordLength = Annotated[int | Literal["variable"], BeforeValidator(_record_length)]
Only = Annotated[str | dict[str, list[str]], written_as(str | dict[str, Texts], _only)]
Sql = Annotated[str, BeforeValidator(_sql)]
Statements = Annotated[list[Annotated[str, BeforeValidator(as_written)]], written_as(str | list[str], _listed)]
Reasons = Annotated[dict[str, Sql], written_as(Texts | dict[str, str], _reasons)]
CountOrShare = Annotated[int | str, BeforeValidator(_count_or_share)]
Period = Annotated[list[ColumnName], written_as(list[str] | dict[Literal["from", "to"], str], _period)]
