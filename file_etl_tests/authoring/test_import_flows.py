"""`import`: unions, dimensions and logs, and the places where SQL would mean something else than SSIS."""

import json

import openpyxl
import pytest

from file_etl_tests.authoring.test_import import AB, LOOPED, TEXT, imported, one_flow
from file_etl_tests.support.dtsx import Flow, connection, database, flat_file, loop, package, sql, steps, variable


def in_loop(project, *tasks, before=(), exits=0, **constraints):
    variables = [variable("N", 0)]
    body = steps(*before, loop(steps(*tasks, **constraints)))
    return imported(project, package(body, [LOOPED, database()], variables=variables), exits=exits)


def differences(project):
    (project.root / "file_etl.yaml").unlink()
    return json.loads(project.call("import", project.root / "p.dtsx", "--json"))[0]["differs"]


def test_functions_are_read_as_visual_studio_stores_them(each):
    derived = {"c": (TEXT, "[UPPER]([TRIM]({a}))"), "d": ("i4", "[ISNULL]({b}) ? [NULL](DT_I4) : [LEN]({b})")}
    one_flow(each, Flow(AB).derive(derived | {"at": ("dbTimeStamp", "[GETDATE]()")}).load({"c": TEXT, "d": "i4"}))
    each.load("a.csv", "a,b\n x ,abc\n")
    assert each.rows("c, d") == [("X", 3)]


def test_branches_that_a_union_joins_are_one_table(each):
    flow = (
        Flow(AB).split({"X": '{a} == "x"', "Y": '{a} == "y"'}).derive({"loud": (TEXT, "UPPER({b})")}, after="Split.X")
    )
    flow.unite({"c": TEXT, "d": TEXT}, ("Derive.Rows", ["a", "loud"]), ("Split.Default", ["a", "b"]))
    one_flow(each, flow.load({"c": TEXT, "d": TEXT}))
    each.load("a.csv", "a,b\nx,one\ny,two\nz,three\n")
    assert each.rows("c, d") == [("x", "ONE"), ("z", "three")]


@pytest.mark.parametrize("steps_in_branch", ["a conversion", "two expressions"])
def test_what_one_branch_of_a_union_converts_fails_no_row_of_another(each, steps_in_branch):
    flow = Flow(AB).split({"X": '{a} == "x"'})
    if steps_in_branch == "a conversion":
        flow.convert({"n": ("b", "i4")}, after="Split.X").derive({"c": ("i4", "{n} * 2")})
    else:
        flow.derive({"n": ("i4", '(DT_I4)({b} + "0")')}, "First", "Split.X").derive({"c": ("i4", "{n} / 5")})
    flow.derive({"zero": ("i4", "0")}, "Other", "Split.Default")
    flow.unite({"k": TEXT, "v": "i4"}, ("Derive.Rows", ["a", "c"]), ("Other.Rows", ["a", "zero"]))
    one_flow(each, flow.load({"k": TEXT, "v": "i4"}))
    each.load("a.csv", "a,b\nx,21\ny,no number\n")
    assert each.rows("k, v") == [("x", 42), ("y", 0)]


@pytest.mark.parametrize("way", ["a union", "a cut", "a number as text"])
def test_an_empty_field_stays_empty_for_later_expressions(each, way):
    columns = {"a": TEXT, "b": "i4" if way == "a number as text" else TEXT}
    flow = Flow(columns)
    if way == "a union":
        flow.split({"X": '{a} == "x"'}).derive({"loud": (TEXT, "UPPER({b})")}, "Shout", "Split.X")
        flow.unite({"v": TEXT}, ("Shout.Rows", ["loud"]), ("Split.Default", ["b"]))
    else:
        flow.convert({"v": ("b", "wstr 5")}, truncationRowDisposition="IgnoreFailure" if way == "a cut" else None)
    one_flow(each, flow.derive({"c": (TEXT, '"<" + {v} + ">"')}).load({"c": TEXT}), columns)
    each.load("a.csv", "a,b\ny,\n")
    assert each.values("c") == ["<0>" if way == "a number as text" else "<>"]


def test_a_short_text_of_one_branch_fails_no_row_of_another(project):
    flow = Flow(AB).split({"X": '{a} == "x"'}).convert({"short": ("b", "wstr 2")}, after="Split.X")
    flow.unite({"c": TEXT}, ("Convert.Rows", ["short"]), ("Split.Default", ["a"]))
    one_flow(project, flow.load({"c": TEXT}))
    project.load("a.csv", "a,b\nx,ab\ny,much longer\n")
    assert project.values("c") == ["ab", "y"]


def test_a_date_that_every_branch_converts_is_read_as_one(project):
    flow = Flow(AB).split({"X": '{a} == "x"'})
    flow.derive({"one": ("dbDate", "(DT_DBDATE){b}")}, "One", "Split.X")
    flow.derive({"two": ("dbDate", "(DT_DBDATE){b}")}, "Two", "Split.Default")
    flow.unite({"c": "dbDate"}, ("One.Rows", ["one"]), ("Two.Rows", ["two"]))
    one_flow(project, flow.load({"c": "dbDate"}))
    project.load("a.csv", "a,b\nx,1/2/2024\ny,1/3/2024\n")
    assert project.values("c") == ["2024-01-02", "2024-01-03"]


@pytest.mark.parametrize(("emptied", "loaded"), [("truncate table t", "[dbo].[t]"), ("TRUNCATE TABLE[dbo].[t]", "[t]")])
def test_a_table_is_the_same_with_or_without_dbo(each, emptied, loaded):
    imported(each, package(steps(sql("Empty", emptied), Flow(AB).load(AB, loaded).task()), [flat_file(AB), database()]))
    each.load("a.csv", "a,b\n1,old\n")
    each.load("a.csv", "a,b\n2,new\n")
    assert each.values("b") == ["new"]
    each.back_out(each.deliveries()[-1].key)
    assert each.values("b") == ["old"]


def test_each_table_of_a_file_may_be_emptied_just_before_its_own_flow(project):
    first, second = (Flow(AB, name).load(AB, name).task() for name in "tu")
    body = steps(sql("Empty t", "truncate table t"), first, sql("Empty u", "truncate table u"), second)
    imported(project, package(body, [flat_file(AB), database()]))
    project.load("a.csv", "a,b\n1,old\n")
    project.load("a.csv", "a,b\n2,new\n")
    assert project.values("b", "t") == project.values("b", "u") == ["new"]


def test_a_table_that_is_looked_up_before_it_is_emptied_is_left(project):
    first = Flow(AB, "t").look_up("select * from u", {"a": "a"}, {}).load(AB).task()
    body = steps(sql("Empty t", "delete t"), first, sql("Empty u", "delete u"), Flow(AB, "u").load(AB, "u").task())
    left = imported(project, package(body, [flat_file(AB), database()]), exits=1)
    assert any(line.startswith("Empty u: ") for line in left)


def test_a_workbook_s_numbers_go_into_a_text_column_as_their_digits(project):
    text = 'Data Source=C:\\in\\a.xlsx;Extended Properties="Excel 12.0;HDR=YES";'
    flow = Flow({"n": "r8"}, kind="ExcelSource", OpenRowset="Sheet$").load({"code": ("n", TEXT)})
    imported(project, package(steps(flow.task()), [connection("file", "EXCEL", ConnectionString=text), database()]))
    book = openpyxl.Workbook()
    for value in "n", 1.5, 123456789012.0, 7:
        book.active.append([value])
    book.save(project.root / "drop/a.xlsx")
    assert project.run().messages == []
    assert project.values("code") == ["1.5", "123456789012", "7"]


def test_a_data_flow_of_2012_may_be_known_by_its_class(project):
    task = Flow(AB).load(AB).task().replace("Microsoft.Pipeline", "{5918251B-2970-45A4-AB5F-01C3C588FE5A}")
    assert imported(project, package(steps(task), [flat_file(AB), database()], version=6)) == []


def test_files_that_a_union_joins_are_feeds_of_one_table(project):
    flow = Flow(AB)
    first = [flow.ids["a"], flow.ids["b"]]
    second = Flow(AB, name="Other", file="second")
    flow.components += [own.replace('"Source', '"Second') for own in second.components]
    flow.unite(AB, ("Source.Rows", first), ("Second.Rows", [second.ids["b"], second.ids["a"]])).load(AB)
    connections = flat_file(AB), flat_file(AB, "second", ConnectionString="C:\\vendor\\in\\b.csv"), database()
    imported(project, package(steps(sql("Empty", "truncate table t"), flow.task()), connections))
    for content in "a,b\n0,0\n", "a,b\n1,2\n":
        project.drop("a.csv", content)
        project.drop("b.csv", "a,b\n3,4\n")
        assert project.run_all() == []
    assert project.rows("a, b") == [("1", "2"), ("4", "3")]


def test_a_union_that_would_double_rows_is_left(project):
    flow = Flow(AB).add("Copy", "Multicast", {"One": ((), {}), "Two": ((), {})})
    [left] = one_flow(project, flow.unite(AB, ("Copy.One", AB), ("Copy.Two", AB)).load(AB), exits=1)[:1]
    assert "it joins copies of the same rows" in left


def test_the_wizard_becomes_history_with_track(each):
    columns = AB | {"c": TEXT}
    flow = Flow(columns).wizard({"a": 1, "b": 2, "c": 3}, "[flag] = '1'").derive({"flag": ("bool", "TRUE")})
    one_flow(each, flow.load(columns | {"flag": "bool"}), columns)
    for row in "k,old,1", "k,new,1", "k,new,2":
        each.load("a.csv", f"a,b,c\n{row}\n")
    assert [(b, c, bool(flag)) for b, c, flag in each.rows("b, c, flag")] == [("new", "1", False), ("new", "2", True)]


def test_a_wizard_with_no_historical_attribute_becomes_a_merge(project):
    one_flow(project, Flow(AB).wizard({"a": 1, "b": 2}).load(AB))
    project.load("a.csv", "a,b\nk,old\nl,old\n")
    project.load("a.csv", "a,b\nk,new\n")
    assert project.rows("a, b") == [("k", "new"), ("l", "old")]


def test_an_error_output_into_a_table_sets_rows_aside(project):
    columns = {"a": "i4", "b": TEXT}
    one_flow(
        project,
        Flow(columns, on_error="RedirectRow").load(columns).load({"b": TEXT}, "errors", "Source.Error"),
        columns,
    )
    project.load("a.csv", "a,b\n1,x\nbad,y\n")
    assert project.values("a") == [1]
    assert list(project.bad_rows()) == [3]
    assert any(line.startswith("Into errors: it gets no rows") for line in differences(project))


def test_a_log_that_cannot_be_carried_over_is_left_out_and_said_to_differ(project):
    begin = sql(
        "Begin", "insert into etl.AuditLog (file) values (?); select scope_identity()", "User::File", result="User::N"
    )
    end = sql("End", "update etl.AuditLog set done = 1 where id = ?", "User::N")
    in_loop(project, begin, Flow(AB).load(AB).task(), end)
    project.load("a.csv", "a,b\n1,2\n")
    assert [line.partition(":")[0] for line in differences(project) if "gets no rows" in line] == ["Begin", "End"]


def test_a_logs_result_that_the_rows_need_is_left(project):
    begin = sql(
        "Begin", "insert into AuditLog (file) values (?); select scope_identity()", "User::File", result="User::N"
    )
    flow = Flow(AB).derive({"n": ("i4", "@[User::N]")}).load({"n": "i4"})
    assert any(line.startswith("Begin: ") for line in in_loop(project, begin, flow.task(), exits=1))


def test_the_ledger_takes_the_place_of_a_check_for_a_file_that_was_loaded(project):
    ask = sql("Ask", "select count(*) from FileLog where FileName = ?", "User::File", result="User::N")
    in_loop(project, ask, Flow(AB).load(AB).task(), Load={"EvalOp": 3, "Expression": "@[User::N] == 0"})
    project.load("a.csv", "a,b\n1,2\n")
    project.refuse("a.csv", "a,b\n3,4\n")
    assert project.values("a") == ["1"]


@pytest.mark.parametrize(
    "script",
    [
        "DROP TABLE IF EXISTS dbo.t\nCREATE TABLE dbo.t (a nvarchar(50), b nvarchar(50))",
        "IF OBJECT_ID('dbo.t', 'U') IS NOT NULL DROP TABLE dw.dbo.t;",
        "IF NOT EXISTS (SELECT 1 FROM sys.tables WHERE name = 't') BEGIN "
        "CREATE TABLE t (a text, b text) END TRUNCATE TABLE t",
    ],
)
def test_a_table_that_is_made_anew_is_replaced(project, script):
    in_loop(project, sql("Make", script), Flow(AB).load(AB).task())
    feed = project.config.feeds["p"]
    assert (feed.mode, feed.before_load) == ("replace", [])


def test_a_truncate_before_a_loop_and_a_fast_load_are_said_to_differ(project):
    flow = Flow(AB).load(AB, OpenRowset="t", AccessMode=3, FastLoadOptions="TABLOCK,CHECK_CONSTRAINTS")
    in_loop(project, flow.task(), before=[sql("Empty", "truncate table t")])
    said = " ".join(differences(project))
    assert "Empty: as resent: replace. Empty the table once before the first load" in said
    assert "A file's rows stay after it has left the folder" in said
    assert "a load here fires triggers, gives an identity column the file's values" in said


@pytest.mark.parametrize("script", ["WITH d AS (SELECT * FROM u) DELETE FROM d", "DELETE TOP (5) FROM u"])
def test_sql_that_only_sql_server_can_parse_is_left(project, script):
    project.configure(database="postgresql://me@host/dw")
    assert (
        "cannot be written for PostgreSQL"
        in in_loop(project, Flow(AB).load(AB).task(), sql("Next", script), exits=1)[0]
    )


def test_a_cast_in_the_middle_is_not_lost(project):
    flow = Flow(AB).convert({"day": ("a", "dbDate"), "n": ("b", "i4")})
    one_flow(project, flow.load({"day": "dbTimeStamp", "n": "numeric 10 2"}))
    assert "has a time of day" in project.refuse("a.csv", "a,b\n2024-01-05 10:30:00,2\n")
    assert "is not an integer" in project.refuse("a.csv", "a,b\n2024-01-05,2.75\n")


def test_a_negative_length_is_a_bad_row_and_spaces_count(each):
    flow = Flow(AB).split({"D": '{a} == "D"'}).derive({"c": (TEXT, "LEFT({b}, LEN({b}) - 2)")}, after="Split.D")
    one_flow(each, flow.load({"b": TEXT, "c": TEXT}))
    each.load("a.csv", "a,b\nD, abc\nD ,other\n")
    assert each.rows("b, c") == [(" abc", " a")]
    assert "LEFT is given a number below 0" in each.refuse("a.csv", "a,b\nD,x\n")


def test_dates_are_read_from_texts_that_an_expression_prepares(each):
    derived = {
        "c": ("dbDate", 'TRIM({a}) == "" ? NULL(DT_DBDATE) : (DT_DBDATE)TRIM({a})'),
        "d": (TEXT, 'SUBSTRING({b},3,2) + "/" + SUBSTRING({b},1,2) + "/" + SUBSTRING({b},5,4)'),
    }
    one_flow(each, Flow(AB).derive(derived).load({"c": "dbDate", "d": "dbDate"}))
    each.load("a.csv", "a,b\n 1/2/2024 ,03042024\n,05062024\n")
    assert sorted((str(c), str(d)) for c, d in each.rows("c, d")) == [
        ("2024-01-02", "2024-04-03"),
        ("None", "2024-06-05"),
    ]


def test_a_long_chain_of_choices_and_an_ordered_lookup_run(each):
    chain = " : ".join(f'{{a}} == "{n}" ? "is {n}"' for n in range(12)) + ' : "other"'
    query = "with known as (select k, v from dw.dbo.u) select k, v from known order by k"
    each.sql("create table u (k varchar(9), v varchar(9))")
    each.sql("insert into u values ('x', 'found')")
    flow = Flow(AB, RetainNulls="true").derive({"c": (TEXT, chain)}).look_up(query, {"b": "k"}, {"v": TEXT})
    one_flow(each, flow.load({"c": TEXT, "v": TEXT}))
    each.load("a.csv", "a,b\n11,x\n12,x\n,x\n")
    assert each.rows("c, v") == [("is 11", "found"), ("other", "found"), (None, "found")]


def test_a_date_is_written_as_ssis_writes_it(each):
    columns = {"a": "dbTimeStamp"}
    one_flow(each, Flow(columns).derive({"c": ("wstr 10", "(DT_WSTR,10){a}")}).load({"c": TEXT}), columns)
    each.load("a.csv", "a\n2024-01-05 10:00:00\n")
    assert each.values("c") == ["2024-01-05"]


def test_digits_in_a_text_are_ordered_as_text(each):
    one_flow(each, Flow(AB).derive({"c": ("i4", '{a} > "100" ? 1 : 0')}).load({"a": TEXT, "c": "i4"}))
    each.load("a.csv", "a,b\n2,x\n099,x\n")
    assert each.rows("a, c") == [("099", 0), ("2", 1)]


def test_an_expression_converts_by_the_packages_locale(project):
    flow = (
        Flow(AB).derive({"c": ("numeric 10 2", '(DT_NUMERIC,10,2)REPLACE({a}, ",", ".")')}).load({"c": "numeric 10 2"})
    )
    text = package(steps(flow.task()), [flat_file(AB, delimiter=";", LocaleID=1031), database()])
    imported(project, text.replace('DTS:ObjectName="P"', 'DTS:ObjectName="P" DTS:LocaleID="1033"'))
    project.load("a.csv", "a;b\n12,50;x\n")
    assert project.values("c") == [12.5]


def wizard():
    return Flow(AB).wizard({"a": 1, "b": 2})


def edited(flow):
    flow.components = [own.replace("[b] = ?", "[b] = [b] + ?") for own in flow.components]
    return flow


@pytest.mark.parametrize(
    ("flow", "why"),
    [
        (wizard().derive({"c": (TEXT, '"New"')}).load(AB | {"c": TEXT}), "it sets c only in a new row"),
        (wizard().derive({"b": (None, "UPPER({b})")}).load(AB), "it sets b only in a new row"),
        (wizard().split({"X": '{b} != "x"'}).load(AB, after="Split.X"), "only some of the new rows"),
        (edited(wizard().load(AB)), "which the mode keeps to itself"),
    ],
)
def test_a_wizards_flow_that_was_edited_is_left(project, flow, why):
    assert why in one_flow(project, flow, exits=1)[0]


@pytest.mark.parametrize(
    "script",
    [
        "exec dbo.usp_LogAndMergeOrders",
        "exec audit.PostJournalEntries",
        "declare @x int; insert into CallLog select a, b from t",
        "insert into EtlLog values ('x'); exec('delete from t')",
        "insert into u select b from errors",
    ],
)
def test_sql_that_may_do_real_work_is_never_left_out(project, script):
    flow = Flow(AB).load(AB).load({"b": TEXT}, "errors", "Source.Error")
    assert in_loop(project, flow.task(), sql("Next", script), exits=1)[0].startswith("Next: ")


@pytest.mark.parametrize(
    ("more", "condition"),
    [(" and Status = 'Approved'", "@[User::N] == 0"), ("", "@[User::N] > 0"), ("", "@[User::N] == 0 && 1 > 2")],
)
def test_any_other_check_before_a_load_is_left(project, more, condition):
    ask = sql("Ask", f"select count(*) from FileLog where FileName = ?{more}", "User::File", result="User::N")
    left = in_loop(project, ask, Flow(AB).load(AB).task(), exits=1, Load={"EvalOp": 3, "Expression": condition})
    assert "Ask -> Load: this path between tasks has a condition." in left


@pytest.mark.parametrize(
    "script",
    [
        "TRUNCATE TABLE archive.dbo.t",
        "IF OBJECT_ID('dbo.reload_flag') IS NOT NULL TRUNCATE TABLE dbo.t",
        "IF OBJECT_ID('dbo.t') IS NULL CREATE TABLE dbo.t (a int) ELSE DELETE FROM dbo.t WHERE a = 'x'",
    ],
)
def test_sql_that_may_leave_the_table_alone_is_no_replace(project, script):
    assert in_loop(project, sql("Before", script), Flow(AB).load(AB).task(), exits=1)[0].startswith("Before: ")
    assert project.config.feeds["p"].mode == "append"
