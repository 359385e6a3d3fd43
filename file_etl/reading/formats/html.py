"""The tables of a web page, as sheets named "table 1" and so on. The page is read whole."""

import re

from lxml import etree

from file_etl.config.table_keys import Read
from file_etl.errors import BadFile
from file_etl.reading import text
from file_etl.reading.context import ReadContext
from file_etl.reading.formats.sheets import Merge, Sheet, named, source_of
from file_etl.reading.raw import MAX_COLUMNS, Source, check_width
from file_etl.storage.store import File


def read(file: File, context: ReadContext) -> Source:
    return source_of(read_sheets(file, context.spec.read), context, typed=False)


def read_sheets(file: File, options: Read) -> dict[str, Sheet]:
    page = b"".join(chunk for chunk, _ in text.chunks(file, text.stated_encoding(file, options.encoding)))
    if len(re.findall(rb"(?i)<table[\s>]", page)) > len(re.findall(rb"(?i)</table\s*>", page)):
        raise BadFile("it has a table that never ends. The file may have been cut off.")
    root = etree.fromstring(page, etree.HTMLParser(encoding="utf-8", no_network=True, huge_tree=True))
    tables = [] if root is None else [table for table in root.iter("table") if table.find(".//table") is None]
    sheets = {f"table {n}": sheet for n, table in enumerate(tables, 1) if (sheet := _sheet(table)).rows}
    if not sheets:
        raise BadFile("it is a web page with no table. It may be an error or a login page.")
    if options.sheet:
        name = named(list(sheets), options.sheet)
        return {name: sheets[name]}
    return sheets


def _sheet(table: etree._Element) -> Sheet:
    etree.strip_elements(table, "script", "style", etree.Comment, with_tail=False)
    for line_break in table.iter("br", "p", "div"):
        line_break.tail = " " + (line_break.tail or "")
    sheet, taken_until = Sheet(), dict[int, int]()  # for each column, the row before which a cell above covers it
    for number, row in enumerate(table.iter("tr"), 1):
        cells: list[str] = []
        for cell in row.iter("td", "th"):
            while taken_until.get(len(cells), 0) > number:
                cells.append("")
            merge = Merge(range(number, number + _span(cell, "rowspan")), range(len(cells), len(cells) + _span(cell)))
            cells += [" ".join("".join(map(str, cell.itertext())).split()), *[""] * (len(merge.columns) - 1)]
            check_width(len(cells))
            if len(merge.rows) * len(merge.columns) > 1:
                sheet.merges.append(merge)
                taken_until |= dict.fromkeys(merge.columns, merge.rows.stop)
        sheet.add(number, cells)
    return sheet


def _span(cell: etree._Element, attribute: str = "colspan") -> int:
    found = re.match(r"\s*([1-9]\d{0,5})", cell.get(attribute, ""))
    span = int(found[1]) if found else 1
    return min(span, MAX_COLUMNS // 10) if attribute == "colspan" else span
