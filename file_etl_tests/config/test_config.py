from datetime import datetime
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from file_etl.config.columns import column_names
from file_etl.config.file import parse_config
from file_etl.config.json_schema import json_schema
from file_etl.config.patterns import Pattern
from file_etl.config.templates import Fields, Template
from file_etl.errors import ConfigError, Outage


def parse(text):
    return parse_config(text, Path("project/file_etl.yaml").absolute())


def feed(keys):
    return parse(f"feeds:\n  t:\n    files: drop/*.csv\n    {keys}\n").feeds["t"]


def test_yaml_bends_no_value():
    t = feed(
        "columns: {amount: decimal(10,2), no: {type: decimal(5, 1), from: 012345}}\n    password: "
        "012345\n    read: {nulls: [NULL, no, ~]}"
    )
    table = t.tables["t"]
    assert {name: str(column.declared) for name, column in table.columns.items()} == {
        "amount": "decimal(10,2)",
        "no": "decimal(5,1)",
    }
    assert (table.columns["no"].from_, t.password, table.read.nulls) == (["012345"], "012345", ["NULL", "no", "~"])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("colums: {}", ["line 4", "feeds.t.colums", "Did you mean columns?"]),
        ("read: {delimeter: x}", ["feeds.t.read.delimeter", "delimiter"]),
        ("delimiter: x", ["belongs under read"]),
        ("zebra: x", ["The keys here are after_backout,", " columns,", " where."]),
        ("mistake: x", ["no such key"]),
        ("mode: replce", ["line 4", "Did you mean replace?"]),
        ("columns: {id: interger}", ["columns.id", "Did you mean integer?"]),
        ("columns: {_line: text}", ["lineage"]),
        ("read: {header:false}", ["space after the colon"]),
        ("mode: merge", ["key"]),
        ("key: id", ["merge"]),
        ("stamp: {shop: store}", ["store", "{word} in files"]),
        ("read: {header: twice}", ["number of header rows"]),
        ("read: {only: {kind: []}}", ["columns with their values"]),
        ("read: {delimiter: '\"|'}", ["must differ"]),
        ("columns: {a: {from_line: 'A.*'}}", ["one group"]),
        ("settle: soon", ["10s"]),
        ("stamp: {day: date}", ["{date:FORMAT}"]),
        ("archive: '{nam}'", ["{name}"]),
        ("archive: 'drop/{name}'", ["own folders"]),
        ("read: {encoding: klingon}", ["cp1252"]),
        ("read: {trailer: 'T(?P<sum>.)'}", ["sum"]),
        ("expect: {cron: often}", ["cron"]),
        ("password: ${FILE_ETL_NOT_SET}", ["FILE_ETL_NOT_SET"]),
        ("files: other/*", ["twice"]),
    ],
)
def test_a_wrong_key_or_value_is_the_feeds_mistake_and_has_its_place(keys, words):
    mistake = feed(keys).mistake
    assert all(word in mistake for word in words), mistake


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('feeds:\n  t:\n    stage: "C:\\out\\x"', "line 3: .* quotes"),
        ("databse: x", "line 1, databse: .* Did you mean database"),
        ("defaults: {setle: 1s}", "line 1, defaults.setle"),
    ],
)
def test_a_mistake_outside_any_feed_refuses_the_file(text, words):
    with pytest.raises(ConfigError, match=words):
        parse(text)


def test_a_feed_with_a_mistake_still_claims_its_files_and_its_table():
    config = parse("""
feeds:
  a: {files: drop/a*, table: x, mode: replace, setle: 1s}
  b: {files: drop/b*, table: x}
  c: {files: drop/c*}
""")
    a, b, c = config.feeds.values()
    assert (bool(a.pattern.match("a1.csv")), a.tables["a"].table) == (True, "x")
    assert "both must append" in b.mistake
    assert c.mistake is None


@pytest.mark.parametrize(("value", "wanted"), [(None, "other"), ("", "other"), ("set", "set")])
def test_a_variable_may_have_a_default(monkeypatch, value, wanted):
    if value is not None:
        monkeypatch.setenv("FILE_ETL_TABLE", value)
    assert feed(f"table: ${{FILE_ETL_TABLE:-other}}  # {value!r}").tables["t"].table == wanted


def test_included_feeds_have_the_defaults_and_their_own_folders(project):
    project.configure(include="feeds/*.yaml", defaults={"files": "drop/{feed}/*.csv", "max_rejects": 1})
    project.drop("a.yaml", "feeds:\n  a:\n", "feeds")
    assert list(project.config.feeds) == ["a"]
    project.drop("b.yaml", "defaults: {max_rejects: 2}\nfeeds:\n  b:\n", "feeds")
    a, b = project.config.feeds.values()
    assert b.folder == f"{project.root.as_posix()}/drop/b"
    assert [a.tables["a"].max_rejects, b.tables["b"].max_rejects] == [1, 2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("feeds: [", "more.yaml line 1"),
        ("database: x", "more.yaml line 1, database: there is no such key"),
        ("feeds:\n  T: {files: x/*}", "more.yaml line 2, feeds.T: another feed has this name"),
        ("feeds:\n  u: {files: x/*, setle: 1}", "more.yaml line 2, feeds.u.setle"),
    ],
)
def test_a_mistake_in_an_included_file_holds_no_other_files_feed_up(project, text, words):
    project.configure(include=["more.yaml"], feeds={"t": {"files": "drop/*"}})
    project.drop("more.yaml", text, ".")
    [mistake] = project.config.mistakes
    assert words in mistake
    assert project.config.feeds["t"].mistake is None


def test_a_share_whose_server_has_dots_in_its_name_is_a_folder():
    assert feed(r"archive: \\fs01.corp.local\etl\archive").archive == "//fs01.corp.local/etl/archive/{name}"


def test_a_missing_folder_of_feeds_is_refused(project):
    project.configure(include="unmounted/*.yaml")
    assert "unmounted" in project.call("check", exits=2)


def test_a_paused_feed_takes_nothing_and_is_not_late(dagster):
    project = dagster.project
    project.feed(enabled=False, expect={"cron": "* * * * *"})
    project.drop("a.csv", "n\n1\n")
    assert "paused" in dagster.tick().skip_message
    assert "paused" in project.call("run")
    assert project.call("status", "--check", exits=1).splitlines()[1:] == [
        "t, paused (warning): t has enabled: false. 1 file waits: a.csv."
    ]
    assert project.names("drop") == ["a.csv"]
    project.feed()
    assert dagster.tick_and_run() == [True]


@pytest.mark.parametrize(
    "keys",
    ["colums: {}", "mode: replce", "read: {delimeter: x}", "subfolders: 3", "columns: {a: {typ: text}}", "name: x"],
)
def test_the_json_schema_refuses_a_wrong_key_or_value(keys):
    assert not Draft202012Validator(json_schema()).is_valid(yaml.safe_load(f"feeds: {{t: {{{keys}}}}}"))


def test_defaults_reach_every_table_and_own_keys_win():
    config = parse("""
defaults: {settle: 1m, read: {decimal: ",", date_order: dmy}}
feeds:
  t: {files: a/*.zip, max_rejects: 2, tables: {x: {read: {date_order: mdy}}, y: {max_rejects: 3}}}
""")
    x, y = config.feeds["t"].tables.values()
    assert (config.feeds["t"].settle, x.read.decimal, x.read.date_order, x.max_rejects) == (60, ",", "mdy", 2)
    assert (y.read.date_order, y.max_rejects) == ("dmy", 3)


def test_only_appending_feeds_may_share_a_table():
    config = parse("feeds: {a: {files: a/*, table: x}, b: {files: b/*, table: X, mode: replace}}")
    assert "both must append" in config.feeds["b"].mistake


def test_a_password_from_the_environment_may_hold_any_sign_and_is_never_shown(monkeypatch):
    monkeypatch.setenv("SECRET", "p@ss/w:rd")
    config = parse("database: postgresql://me:${SECRET}@db/x\nfeeds: {t: {files: 'sftp://me:${SECRET}@host/in/*'}}")
    assert config.database == "postgresql://me:p%40ss%2Fw%3Ard@db/x"
    assert (config.feeds["t"].files, config.logins) == ("sftp://me@host/in/*", {"sftp://me@host": "p@ss/w:rd"})
    assert "ss" not in str(Outage(f"{config.database} said p@ss/w:rd"))


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        ("*.csv", "A.CSV", True),
        ("*.*", "README", True),
        ("a?.txt", "a.txt", False),
        ("[a].txt", "[a].txt", True),
        ("[a].txt", "a.txt", False),
        ("*.*", "a.csv.part", False),
        ("*.part", "a.part", True),
        ("*.xlsx", "~$a.xlsx", False),
        ("*", ".hidden", False),
        (".*", ".hidden", True),
        ("e_{date:%Y%m%d}.zip", "e_20240230.zip", False),
        ("caf\u00e9*", "cafe\u0301.txt", True),
        ("*a*a*a*a*a*a*a*a*a*a*b", "a" * 250, False),
    ],
)
def test_patterns_match_as_on_windows(pattern, name, matches):
    assert bool(Pattern(pattern).match(name)) == matches


def test_a_word_takes_a_part_of_the_name_as_it_is_written():
    pattern = Pattern("{Shop}_{date:%Y%m%d}-{part}.*", with_words=True)
    assert pattern.match("New_York_20240131-A.CSV").words == {"Shop": "New_York", "part": "A"}
    assert pattern.match("_20240131-A.csv") is None
    assert Pattern("{shop}.csv").match("leeds.csv") is None  # as a sweep's rule has it
    for files in "{name}.csv", "{a}{b}.csv", "{a}*", "{a}_{a}", "{a}/*.csv":
        assert parse(f"feeds: {{t: {{files: 'drop/{files}'}}}}").feeds["t"].mistake


def test_a_word_names_folders_and_markers(project):
    project.feed("drop/{shop}-*.csv", archive="kept/{shop}/{name}", stage="out/{shop}{ext}", done_file="{shop}.ok")
    project.drop("Leeds-1.csv", "n\n1\n")
    project.load("Leeds.ok", "")
    assert (project.names("kept"), project.names("out")) == (["Leeds/Leeds-1.csv"], ["Leeds.csv"])


def test_a_date_is_found_among_other_digits():
    assert Pattern("*{date:%Y%m%d}*").match("shop120191201_20240131.csv").date == datetime(2024, 1, 31)


@given(
    st.lists(st.sampled_from(["*", "?", ".", "[", "a", "{", "}", "%", "{date:%Y%m%d}", "{date:%y%b", "\\"])),
    st.text(max_size=255),
)
def test_any_pattern_is_refused_or_gives_a_plain_answer(parts, name):
    try:
        pattern = Pattern("".join(parts))
    except ValueError as error:
        assert "date" in str(error)
        return
    found = pattern.match(name)
    assert found is None or bool(found.date) == bool(pattern.date_format)


@given(st.text(st.sampled_from("./\\: a\0é"), min_size=1, max_size=300))
def test_no_name_steers_a_template_out_of_its_folder(name):
    rendered = Template("/out/{word}/{stem}/{ext}/{name}").render(Fields(name, "t", words={"word": name}))
    first, *rest = rendered.removeprefix("/").split("/")
    assert (first, len(rest)) == ("out", 4)
    assert all(part.strip(". ") and "\\" not in part and len(part.encode()) <= 255 for part in rest)


def test_headers_become_distinct_snake_case_names():
    headers = ["Province/State", "Année", "OrderID", "", "a", "A", "x" * 70, "x" * 71, "_line"]
    assert column_names(headers) == [
        "province_state",
        "année",
        "order_id",
        "column_4",
        "a",
        "a_2",
        "x" * 63,
        "x" * 58 + "_2",
        "line",
    ]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"where": "a = 1; drop table t"}, "one SQL expression"),
        ({"columns": {"a": {"sql": "coalesce(b"}}}, "double quotes"),
        ({"columns": {"a": {"lookup": "towns"}}}, "towns.id"),
        ({"columns": {"a": {"lookup": "towns.id"}}}, "needs match"),
        ({"columns": {"a": {"else": None}}}, "are for lookup"),
        ({"full": True}, "full is for mode: merge or history"),
        ({"per": "a"}, "per is for mode: replace"),
        ({"per": "a", "keep_latest": True}, "does not go with keep_latest"),
        ({"mode": "history"}, "needs a table and its key"),
        ({"mode": "merge", "key": "a", "columns": {"a": {"load": False}}}, "cannot have load: false"),
        ({"control": "(?P<rows>.)"}, "needs a done_file"),
        ({"control": "(?P<amount>.)", "done_file": "{name}.ok"}, "group amount"),
        ({"max_rejects": "some"}, "100 or 1%"),
    ],
)
def test_keys_for_sql_and_modes_must_go_together(project, keys, said):
    project.feed(**keys)
    assert said in project.config.feed("t").mistake


@pytest.mark.parametrize(
    "stray",
    ["where: id > 0", "wehre: id > 0", "columns: {id: integer}", "stamp: {key: name}", "delimiter: ';'", "needs: [u]"],
)
@pytest.mark.parametrize("defaults", ["", "defaults: {files: 'drop/{feed}/*'}\n"])
def test_a_key_that_is_indented_too_little_holds_up_the_feed_above_it(stray, defaults):
    feeds = parse(f"{defaults}feeds:\n  t:\n    files: drop/t*\n  {stray}\n  u:\n    files: drop/u*\n").feeds
    assert list(feeds) == ["t", "u"]
    assert "If it belongs to t, indent it further." in feeds["t"].mistake
    assert feeds["u"].mistake is None


def test_a_feed_may_be_named_like_a_key():
    assert parse("feeds:\n  t: {files: drop/t*}\n  stage: {files: drop/s*}\n").mistakes == []


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("mode: upsert", "merge"),
        ("mode: SCD2", "history"),
        ("mode: truncate", "replace"),
        ("primary_key: id", "key"),
        ("write_disposition: merge", "mode"),
        ("read: {separator: ';'}", "delimiter"),
    ],
)
def test_another_tool_s_word_gets_ours_as_a_suggestion(written, meant):
    [mistake] = parse(f"feeds:\n  t:\n    files: drop/*\n    {written}\n").mistakes
    assert mistake.endswith(f"Did you mean {meant}?")


def test_a_brace_with_no_partner_in_a_pattern_is_a_mistake(project):
    project.feed("drop/a_{date:%Y%m%d.csv")
    assert "has no partner" in project.config.feeds["t"].mistake


@pytest.mark.parametrize("line", ["columns: {n: integer", "key: [a, b", "table: 't"])
def test_what_is_left_open_is_reported_on_its_own_line(project, line):
    text = f'feeds:\n  t:\n    {line}\n    files: drop/*\n    read: {{header: true}}\n    stage: "out"\n'
    (project.root / "file_etl.yaml").write_text(text)
    assert "file_etl.yaml line 3: the " in project.call("check", exits=2)
