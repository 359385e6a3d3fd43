"""JSON and XML."""

import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from file_etl.errors import BadFile
from file_etl.reading import text
from file_etl.reading.formats import documents
from file_etl_tests.support.reader import Read, advised, refusal

ORDERS = {
    "a.json": '{"orders": [{"id": 1, "buyer": {"town": "Zoë"}, "lines": [{"item": "bolt"}, {"item": "nut"}]},'
    ' {"id": 3, "buyer": null, "lines": []}, {"lines": [{"item": "pin"}], "id": 2}], "day": "2024-01-31"}',
    "a.xml": '<?xml version="1.0"?><e:export xmlns:e="urn:x"><e:orders><id>1</id><buyer><town>Zoë</town></buyer>\n'
    "<lines><item>bolt</item></lines>\n<lines><item>nut</item></lines></e:orders><e:orders><id>3</id><buyer/></e:orders>"
    "<e:orders><lines><item>pin</item></lines><id>2</id></e:orders><day>2024-01-31</day></e:export>",
}
LINES = {"order_id": {"type": "integer", "from": "../id"}, "day": {"from": "../../day"}, "item": "text"}


@pytest.mark.parametrize("block", [7, 1 << 20])
@pytest.mark.parametrize("name", ORDERS)
def test_a_record_takes_its_parents_values_wherever_they_stand(monkeypatch, name, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    read = Read(ORDERS[name], name, columns=LINES, read={"records": "orders/lines"})
    assert read.rows == [(1, "2024-01-31", "bolt"), (1, "2024-01-31", "nut"), (2, "2024-01-31", "pin")]
    assert read.lines == [1, 2, 3]


@pytest.mark.parametrize("name", ORDERS)
def test_nested_lists_fill_a_table_each_and_back_out_together(each, name):
    tables = {
        "orders": {"read": {"records": "orders"}},
        "items": {"read": {"records": "orders/lines"}, "columns": LINES},
    }
    each.feed(tables=tables)
    each.load(name, ORDERS[name])
    assert each.columns("orders") == ["id", "buyer_town"]
    assert each.rows("id, buyer_town", "orders") == [("1", "Zoë"), ("2", None), ("3", None)]
    assert "cut off" in each.refuse("cut" + name, ORDERS[name][:-9])
    assert (len(each.values("item", "items")), each.differences()) == (3, [])
    each.back_out(name)
    assert each.values("item", "items") == each.values("id", "orders") == []


@pytest.mark.parametrize("name", ORDERS)
@pytest.mark.parametrize("read", [{}, {"records": "order"}])
def test_a_missing_or_wrong_path_is_refused_with_the_right_one(name, read):
    assert advised(ORDERS[name].replace("{", "{\n", 1), name, read).lines == [1, 2, 3]


@pytest.mark.parametrize("name", ORDERS)
def test_a_parents_value_that_is_nowhere_is_a_missing_column(name):
    keys = {"columns": {"order": {"from": "../item"}}, "read": {"records": "orders/lines"}}
    assert "lacks ../item" in refusal(ORDERS[name], name, **keys)
    assert Read(ORDERS[name], name, **keys, missing_columns="allow").rows[0] == (None, "bolt")


def test_an_empty_list_has_no_rows_but_an_error_message_fails():
    keys = {"columns": {"id": "integer"}, "read": {"records": "all/orders"}}
    assert Read('{"all": {"orders": []}}', "a.json", **keys).rows == Read("<e><all/></e>", "a.xml", **keys).rows == []
    assert "min_rows" in refusal("<e><all><day>1</day></all></e>", "a.xml", **keys)
    assert Read("<e><all><day>1</day></all></e>", "a.xml", **keys, min_rows="0").rows == []
    for name, content in ("a.json", '{"error": "denied"}'), ("a.xml", "<Error><Code>denied</Code></Error>"):
        assert "error message" in refusal(content, name, **keys, min_rows="0")


def test_json_keeps_digits_and_lists_and_sets_bad_records_aside():
    content = (
        '[{"n": 123456789012345678901234.10, "tags": ["a", 0.0000001], "o": {"x": 1}}, {"n": "x"}, {"a": 1, "a": 2}]'
    )
    read = Read(content, "a.json", columns={"n": "decimal(30,2)", "o": "text"}, max_rejects=2)
    assert read.rows == [(Decimal("123456789012345678901234.10"), '{"x": 1}', '["a", 0.0000001]')]
    assert [line for line, _ in read.rejects] == [2, 3]
    assert "lists of values" in refusal('[["id"], [1]]', "a.json")
    assert "not clear" in refusal('[{"page": 1}, [{"id": 1}]]', "a.json")


def test_json_lines_named_json_load_as_before_and_take_paths():
    content = '{"id": 1, "buyer": {"town": "Leeds"}}\n\n{"id": 2, "buyer": {"town": "York"}}\n'
    assert Read(content, "a.json").rows[0] == ("1", '{"town": "Leeds"}')
    read = Read(content, "a.json", columns={"town": {"from": "buyer/town"}})
    assert (read.rows, read.lines) == ([("Leeds", "1"), ("York", "2")], [1, 3])


def test_xml_gives_attributes_repeats_and_its_own_encoding():
    content = (
        '<?xml version="1.0" encoding="Shift_JIS"?><Doc xmlns="urn:x" xmlns:xsi="urn:y"><Ntry id="7">'
        '<Amt Ccy="JPY">100</Amt>'
        '<Text>東京 &amp; <![CDATA[<b>]]></Text><Text>b</Text><Gone xsi:nil="true"/></Ntry></Doc>'
    ).encode("shift_jis")
    for path in "Ntry", "/Doc/Ntry":
        read = Read(content, "a.xml", read={"records": path}, columns={"currency": {"from": "Amt/@Ccy"}})
        assert read.columns == ["currency", "id", "amt", "text", "gone"]
        assert read.rows == [("JPY", "7", "100", '["東京 & <b>", "b"]', None)]


@pytest.mark.parametrize("doctype", ['[<!ENTITY e "x">]', '[<!ENTITY e SYSTEM "other.txt">]', 'SYSTEM "other.dtd"'])
def test_xml_loads_no_entity(doctype):
    assert "entities are never loaded" in refusal(
        f"<!DOCTYPE a {doctype}><a><b>&e;</b></a>", "a.xml", read={"records": "b"}
    )


def test_a_record_has_a_limit_but_the_lists_that_other_tables_take_do_not_count(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 100)
    monkeypatch.setattr(documents, "MAX_RECORD_BYTES", 1000)
    contents = {
        "a.json": json.dumps({"id": 1, "lines": [{"n": 1}] * 500}),
        "a.xml": f"<a><id>1</id>{'<lines><n>1</n></lines>' * 500}</a>",
    }
    for name, content in contents.items():
        assert "limit" in refusal(content, name, read={"records": "."})
        assert Read(content, name, read={"records": ".", "other_records": ["lines"]}).rows == [("1",)]


def test_fields_may_come_and_go_under_allow(project):
    project.feed(read={"records": "r"}, missing_columns="allow")
    project.load("a.xml", "<a><r><id>1</id><debtor>x</debtor></r></a>")
    project.load("b.xml", "<a><r><id>2</id><creditor>y</creditor></r></a>")
    project.load("c.xml", "<a/>")
    assert (project.rows("id, debtor, creditor"), project.differences()) == ([("1", "x", None), ("2", None, "y")], [])


VALUES = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(), st.text("aé/ ", max_size=2)),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b", "a/b", ""]), inner, max_size=3)
    ),
)


@given(VALUES, st.sampled_from([".", "a", "a/b"]))
def test_any_json_is_read_or_refused(value, path):
    try:
        read = Read(json.dumps(value), "a.json", read={"records": path}, max_rejects=99)
    except BadFile as error:
        assert "unexpected fault" not in str(error)
    else:
        assert read.lines == sorted(set(read.lines))


@pytest.mark.parametrize("block", [1, 5, 7, 11, 1 << 20])
@pytest.mark.parametrize("half", [r"x\ud83dy", r"\ude00", r"\ud83d\u0041", r"\\\ud83d", r"\ud83d\ud83d\ude00"])
def test_half_a_surrogate_pair_makes_a_bad_row(monkeypatch, block, half):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    content = r'{"r": [{"v": "\ud83d\ude00"}, {"v": "HALF"}, {"v": "\\ud83d"}]}'.replace("HALF", half)
    read = Read(content, "a.json", read={"records": "r"}, max_rejects=1)
    assert read.rows == [("\U0001f600",), (r"\ud83d",)]
    assert read.rejects == [(2, "line 2: it has half of a surrogate pair, which is no character.")]


def test_half_a_surrogate_pair_in_a_parent_fails_the_file():
    content = r'{"day": "\ud83d", "r": [{"v": 1}]}'
    assert "surrogate" in refusal(content, "a.json", read={"records": "r"}, columns={"day": {"from": "../day"}})


def test_half_a_surrogate_pair_in_a_key_makes_no_column():
    read = Read('{"a": "1"}\n{"a": "2", "b\\ud83d": "3"}\n', "a.jsonl", max_rejects=1)
    assert read.rows == [("1",)]


NESTED = {
    "a.json": '{"runners": [{"ways": [{"n": 5}, {"n": 7}]}, null, 3, {"ways": []}, {"ways": [{"n": 1}]}]}',
    "a.xml": "<e><runners><ways><n>5</n></ways><ways><n>7</n></ways></runners><runners>3</runners><runners/>"
    "<runners><ways><n>1</n></ways></runners></e>",
}


@pytest.mark.parametrize("root", ["", "e/"])
@pytest.mark.parametrize("name", NESTED)
def test_parent_line_joins_each_nested_record_to_its_parent(project, name, root):
    root = root if name.endswith("xml") else ""
    ways = {"read": {"records": f"{root}runners/ways"}, "stamp": {"parent_line": "parent_line"}}
    project.feed(tables={"runners": {"read": {"records": f"{root}runners"}}, "ways": ways})
    project.load(name, NESTED[name])
    assert project.rows("n, parent_line", "ways") == [("1", 4), ("5", 1), ("7", 1)]
    assert project.values("_line", "runners") == [1, 2, 3, 4]
    assert project.differences() == []


def test_parent_line_needs_an_enclosing_table():
    with pytest.raises(ValueError, match="encloses"):
        Read("{}", "a.json", read={"records": "a/b"}, stamp={"parent_line": "parent_line"})


@pytest.mark.parametrize(
    ("name", "plain", "more"),
    [
        ("a.json", '{"sales": [{"id": N}]MORE}', ', "more": {"refunds": [{"id": 1, "parts": [{"n": 1}]}]}'),
        ("a.xml", "<e><sales><id>N</id></sales>MORE</e>", f"<more>{'<refunds><id>1</id></refunds>' * 2}</more>"),
    ],
)
def test_a_list_that_no_table_takes_is_announced_when_it_is_new(project, name, plain, more):
    project.feed(read={"records": "sales"})
    notes = []
    for n, extra in enumerate(["", more, more]):
        project.drop(f"{n}{name}", plain.replace("N", str(n)).replace("MORE", extra))
        notes.append([note for note in project.run().notes if "No table takes" in note])
    assert list(map(len, notes)) == [0, 1, 0]
    assert '"more/refunds"' in notes[1][0]


def test_an_element_that_repeats_is_told_of_a_table_of_its_own():
    content = "<e><order><line><qty>1</qty></line><line><qty>2</qty></line></order></e>"
    remedy = 'add a table with read.records "order/line"'
    assert remedy in refusal(content, "a.xml", read={"records": "order"}, columns={"line_qty": "integer"})
    assert remedy in Read(content, "a.xml", read={"records": "order"}).notes[0]


def test_an_element_that_no_table_takes_is_noted_though_it_occurs_once():
    read = Read("<e><o><id>1</id></o><credit><id>5</id></credit></e>", "a.xml", read={"records": "o"})
    assert '"credit"' in read.notes[0]


def test_records_around_a_long_one_are_read_once_each():
    records = [{"id": n, "v": "é" * (1_500_000 if n in (2, 4) else 1)} for n in range(1, 6)]
    assert Read(json.dumps(records, ensure_ascii=False), "a.json").rows == [(str(r["id"]), r["v"]) for r in records]
