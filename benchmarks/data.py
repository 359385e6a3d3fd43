"""The benchmark's rows: 10 columns, about 110 bytes, the same on every run."""

import datetime as dt
import json
import random
from xml.sax.saxutils import escape

COLUMNS = {
    "id": "integer", "zip": "text", "day": "date", "moment": "timestamp", "amount": "decimal(12,2)",
    "quantity": "integer", "paid": "boolean", "name": "text", "city": "text", "note": "text",
}  # fmt: skip
BARE_TABLE = (
    "create table t (id bigint, zip text, day date, moment {timestamp}, amount decimal(12,2), "
    "quantity bigint, paid boolean, name text, city text, note text)"
)
WIDTHS = [9, 5, 10, 19, 9, 3, 1, 16, 14, 24]
_NAMES = ["Zoë Adams", "Bo Li", "Smith, John", "José Núñez", "Ann Lee", 'The "Best" Co', "Carl Weber"]


def rows(count, start=0):
    chance, first = random.Random(start), dt.datetime(2020, 1, 1)
    for n in range(start, start + count):
        moment = str(first + dt.timedelta(seconds=chance.randrange(10**8)))
        yield [
            str(n), f"{chance.randrange(10**5):05}", moment[:10], moment, f"{chance.randrange(10**7) / 100:.2f}",
            str(chance.randrange(1000)), str(chance.randrange(2)), chance.choice(_NAMES), f"Springfield {n % 97}",
            f"order note number {chance.randrange(10**6)}",
        ]  # fmt: skip


def _quoted(text):
    return '"' + text.replace('"', '""') + '"' if '"' in text or "," in text else text


def _day_first(text):
    return f"{text[8:10]}/{text[5:7]}/{text[:4]}{text[10:]}"


def _as_json(row):
    """With the id, the amount and the quantity as numbers."""
    values = (value if at in (0, 4, 5) else json.dumps(value, ensure_ascii=False) for at, value in enumerate(row))
    return "{" + ", ".join(f'"{name}": {value}' for name, value in zip(COLUMNS, values, strict=True)) + "}"


def _as_xml(row):
    fields = (f"<{name}>{escape(value)}</{name}>" for name, value in zip(COLUMNS, row, strict=True))
    return f"<row>{''.join(fields)}</row>"


DOCUMENTS = {"json": ("[", _as_json, ",\n", "]"), "xml": ("<rows>", _as_xml, "\n", "</rows>")}


def write(path, count, form="plain", start=0):
    if form in DOCUMENTS:
        opening, record, between, closing = DOCUMENTS[form]
        with open(path, "w", encoding="utf-8") as file:
            file.writelines((between if n else opening) + record(row) for n, row in enumerate(rows(count, start)))
            file.write(closing)
        return path
    with open(path, "wb") as file:
        if form != "fixed":
            file.write((";" if form == "european" else ",").join(COLUMNS).encode() + b"\n")
        for row in rows(count, start):
            if form == "fixed":
                file.write(
                    b"".join(value.encode().ljust(width) for value, width in zip(row, WIDTHS, strict=True)) + b"\n"
                )
                continue
            row[7] = _quoted(row[7])
            if form == "european":
                row[2:5] = _day_first(row[2]), _day_first(row[3]), row[4].replace(".", ",")
            file.write((";" if form == "european" else ",").join(row).encode() + b"\n")
    return path


def feed_keys(form):
    if form in DOCUMENTS:
        return {"columns": COLUMNS, "read": {"format": form, "records": "row" if form == "xml" else "."}}
    if form == "fixed":
        spans = [f"{sum(WIDTHS[:n]) + 1}-{sum(WIDTHS[: n + 1])}" for n in range(len(WIDTHS))]
        return {
            "columns": {name: {"type": kind, "at": at} for (name, kind), at in zip(COLUMNS.items(), spans, strict=True)}
        }
    return {"columns": COLUMNS, "read": {"decimal": ",", "date_order": "dmy"} if form == "european" else {}}
