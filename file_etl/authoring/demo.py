"""Writes the demo project: six recipes, with sample files."""

import io
import os
import time
import zipfile
from importlib import resources
from pathlib import Path

from file_etl.config.file import DEFAULT_NAME, config_path, parse_config
from file_etl.db import connect
from file_etl.errors import Refused
from file_etl.retention.rules import rules_changes, rules_table

DEFAULT_FOLDER = "file-etl-demo"


def write_demo(folder: Path) -> Path:
    """Writes the demo project, and returns its config's path. A folder that has a config is left as it is."""
    path = config_path(folder / DEFAULT_NAME)
    if path.exists():
        return path
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused(f"{folder} is not empty, and the demo moves and deletes files. Name a new folder.")
    reports = {f"reports/{days}_days_old_report.txt": days for days in (1, 7, 8, 30)}
    samples = {
        "drop/snacks/FRUITS.txt": b"apple\r\nbanana\r\nstar fruit\r\n",
        "drop/snacks/more_fruits.txt": b"cherry\r\ndamson\r\n",
        **{f"drop/finance/FinanceDataExport_2024{month:02}28.zip": _export(month) for month in (3, 4, 5)},
        **{f"drop/test/testfile{n}.txt": f"test file {n}\r\n".encode() for n in (1, 2)},
        "drop/flat/prices.csv": b"item,price\r\napple,0.50\r\n",
        "drop/flat/README": b"This file is copied, and stays here.\r\n",
        "drop/stores/stores.csv": b"code,id,town\r\nLS,1,Leeds\r\nYO,2,York\r\n",
        "drop/sales/sales.csv": b"store,item,quantity,price\r\nLS,fig,3,0.50\r\nYO,plum,0,0.80\r\nYO,pear,2,0.65\r\n",
        **dict.fromkeys(reports, b"a report\r\n"),
    }
    for name, content in samples.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    for name, days in reports.items():
        os.utime(folder / name, (time.time() - days * 86_400 - 60,) * 2)
    text = resources.files("file_etl.authoring").joinpath("demo.yaml").read_text(encoding="utf-8")
    with connect(parse_config(text, path)) as database, database.schema_change():
        database.apply_changes(rules_changes(database, None))
        rules = rules_table(database, None)
        assert rules is not None
        database.execute(rules.insert().values(file_path="reports", pattern="*_report.txt", days_to_keep=7))
    path.write_text(text, encoding="utf-8")
    return path


def _export(month: int) -> bytes:
    """Returns a sample zip file with one month's finance data."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("accounts.csv", "Account,Name\r\n0100,Cash\r\n0400,Sales\r\n")
        for half, day in ("a", 1), ("b", 16):
            rows = "".join(
                f'{account},2024-{month:02}-{day:02},"{sign}{month},2{day:02}.50"\r\n'
                for account, sign in (("0100", ""), ("0400", "-"))
            )
            archive.writestr(f"ledger_{half}.csv", "Account,Booked,Amount\r\n" + rows)
    return buffer.getvalue()
