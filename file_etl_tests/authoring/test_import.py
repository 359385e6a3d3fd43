"""`import`: packages become feeds that load what SSIS would have, and nothing is dropped in silence."""

import json
from datetime import date

import apprise
import openpyxl
import pytest

from file_etl_tests.support import dtsx
from file_etl_tests.support.dtsx import Flow, database, flat_file, loop, package, sql, steps, variable

TEXT = "wstr 50"
AB = {"a": TEXT, "b": TEXT}
LOOPED = flat_file(AB, expression="@[User::File]")


def imported(project, text, name="p.dtsx", exits=0):
    """What is left."""
    project.name = "p"
    if not (project.root / "file_etl.yaml").exists():
        project.configure()
    (project.root / name).write_text(text, encoding="utf-8")
    said = project.call(
        "import", str(project.root / name), "--folder", str(project.root / "drop"), "--json", exits=exits
    )
    [result] = json.loads(said)
    assert project.config.mistakes == []
    assert all(project.config.feeds[own].enabled == (not result["left"]) for own in result["feeds"])
    return result["left"]


def one_flow(project, flow, columns=AB, exits=0, variables=(), **settings):
    connections = flat_file(columns, **settings), database()
    return imported(project, package(steps(flow.task()), connections, variables=variables), exits=exits)


def config_text(project):
    return (project.root / "file_etl.yaml").read_text(encoding="utf-8")


def test_a_delimited_file_with_its_code_page_locale_qualifier_and_mappings(each):
    columns = {"Kunde Nr": TEXT, "Unused": TEXT, "Betrag": TEXT, "Tag": "dbDate"}
    flow = Flow(columns).convert({"n": ("Betrag", "numeric 10 2")})
    flow.load({"Customer": ("Kunde Nr", TEXT), "Amount": ("n", "numeric 10 2"), "Day": ("Tag", "dbDate")})
    one_flow(each, flow, columns, delimiter=";", CodePage=1252, LocaleID=1031, TextQualifier="'", HeaderRowsToSkip=1)
    each.load("a.csv", "1;2;3;4\nKunde Nr;Unused;Betrag;Tag\n'Mü;ller';x;1.200,50;01.02.2024\n".encode("cp1252"))
    assert [tuple(map(str, row)) for row in each.sql("select customer, amount * 2, day from t")] in (
        [("Mü;ller", text, "2024-02-01")] for text in ("2401.00", "2401.0")
    )
    assert each.names("drop") == ["a.csv"]  # as SSIS left it


@pytest.mark.parametrize(
    ("settings", "content"),
    [
        ({"Format": "RaggedRight", "widths": [3, 0]}, "ab 7\r\ncde1234\r\n"),
        ({"Format": "RaggedRight", "widths": [3, 0], "ColumnNamesInFirstDataRow": True}, "a  b\nab 7\ncde1234"),
        ({"Format": "FixedWidth", "widths": [3, 4], "end": ""}, "ab    7cde1234"),
        ({"delimiter": "\t"}, "ab\t7\ncde\t1234\n"),
    ],
)
def test_files_without_a_header(project, settings, content):
    flow = Flow(AB).load({"a": TEXT, "b": "i4"})
    one_flow(project, flow, **{"ColumnNamesInFirstDataRow": False} | settings)
    project.load("a.csv", content)
    assert project.rows("a, b") == [("ab", 7), ("cde", 1234)]


def test_a_byte_order_mark_and_a_last_separator_are_no_part_of_the_columns(project):
    columns = {"ï»¿a": TEXT, "Column 1": TEXT}
    one_flow(project, Flow(columns).load({"x": ("ï»¿a", TEXT), "y": ("Column 1", TEXT)}), columns, CodePage=1252)
    project.load("a.csv", "\ufeffa,\né,\n")
    assert project.rows("x, y") == [("é", None)]


def test_a_workbook_into_an_ado_net_destination(project):
    text = 'Provider=Microsoft.ACE.OLEDB.12.0;Data Source=C:\\in\\a.xlsx;Extended Properties="Excel 12.0;HDR=YES";'
    flow = Flow({"Order No": "r8"}, kind="ExcelSource", OpenRowset="'My orders$'")
    ado = {"UserComponentTypeName": "Microsoft.ADONETDestination", "TableOrViewName": '"dbo"."t"'}
    flow.load({"n": ("Order No", "i4")}, kind="ManagedComponentHost", **ado)
    imported(
        project, package(steps(flow.task()), [dtsx.connection("file", "EXCEL", ConnectionString=text), database()])
    )
    book = openpyxl.Workbook()
    for title, value in ("Other", 1), ("My orders", 2):
        book.create_sheet(title).append(["Order No"])
        book[title].append([value])
    book.save(project.root / "book.xlsx")
    project.load("a.xlsx", (project.root / "book.xlsx").read_bytes())
    assert project.values("n") == [2]


EXPRESSIONS = {
    '{a} + "-" + {empty} + "!"': (TEXT, "Ab c-!"),
    'ISNULL({empty}) ? "null" : "text"': (TEXT, "text"),
    '{empty} == "" ? "none" : {empty}': (TEXT, "none"),
    '{a} == "AB C" ? 1 : 0': ("i4", 0),
    '{a} != "Ab c" || {n} > 6 && !({n} > 9) ? 1 : 0': ("i4", 1),
    "{n} / 2": ("i4", 3),
    "-{n} / 2 * 2 - (1 - {n} % 4)": ("i4", -4),
    "{n} / 2.0": ("r8", 3.5),
    "(DT_I4)({n} / 2.0)": ("i4", 4),
    "(DT_R8){n} / 4": ("r8", 1.75),
    "{zero} + 1": ("i4", 1),
    "{zero} == 0 ? -1 : {n} / {zero}": ("i4", -1),
    "UPPER(LEFT({a}, 2)) + lower(RIGHT({a}, 9)) + RIGHT({a}, 0) + SUBSTRING({a}, 2, {n})": (TEXT, "ABab cb c"),
    'LEN({a} + " ") * 10 + FINDSTRING({a} + "a", "a", 1)': ("i4", 55),
    'REPLACE({a} + "a", "a", "\\\\\'%:x") + REPLICATE("é", {n} - 5)': (TEXT, "Ab c\\'%:xéé"),
    "LEN({padded}) * 10 + LEN(TRIM({padded}))": ("i4", 31),
    'RIGHT("000" + (DT_WSTR, 9){n}, 3)': (TEXT, "007"),
    '{a} == "Ab c" ? NULL(DT_I4) : (DT_I4){a}': ("i4", None),
    "REPLACENULL(YEAR({never}), -1) + (DT_I4)SUBSTRING((DT_WSTR, 10){day}, 6, 2)": ("i4", 0),
    '{never} > {day} ? "later" : "earlier"': (TEXT, None),
    'YEAR({day}) + DATEPART("dd", DATEADD("dd", {n}, {day}))': ("i4", 2031),
    'DATEDIFF("dd", (DT_DBDATE)"2023-12-31", {day}) + 100 * DATEDIFF("mm", (DT_DBDATE)"2023-12-31", {day})': (
        "i4",
        131,
    ),
    '(DT_DBTIMESTAMP)"2024-01-31" == {day} ? ABS(-{n}) + (DT_I4)ROUND({n} / 3.0, 0) : 0': ("i4", 9),
    'UPPER({a} + "é") + LEFT((DT_WSTR, 7)(DT_DBTIMESTAMP){day}, 30)': (TEXT, "AB CÉ2024-01"),
    "{n} * 10.1 * 3 == 212.1 && 0.1 * {n} == 0.7": ("bool", True),
    "{n} > 5": ("bool", True),
    "@[User::Rate] * {n}": ("i4", 21),
    '"${{HOME}}"': (TEXT, "${HOME}"),
}


def test_expressions_mean_what_they_meant(each):
    columns = {"a": TEXT, "empty": TEXT, "padded": TEXT, "n": "i4", "zero": "i4", "day": "dbDate", "never": "dbDate"}
    derived = {f"c{at}": (kind, text) for at, (text, (kind, _)) in enumerate(EXPRESSIONS.items())}
    flow = Flow(columns).derive(derived).load({name: kind for name, (kind, _) in derived.items()})
    one_flow(each, flow, columns, variables=[variable("Rate", 3)])
    each.load("a.csv", "a,empty,padded,n,zero,day,never\nAb c,, x ,7,,1/31/2024,\n")
    [row] = each.sql(f"select {', '.join(derived)} from t")
    assert dict(zip(EXPRESSIONS, row, strict=True)) == {text: value for text, (_, value) in EXPRESSIONS.items()}


def test_expressions_can_be_written_for_sql_server(project):
    project.configure(database="mssql://me@host/dw")
    columns = {"a": TEXT, "n": "i4"}
    derived = {"c": ("i4", 'LEN({a} + "é")'), "d": ("bool", '{a} == "x"')}
    one_flow(project, Flow(columns, RetainNulls="true").derive(derived).load({"c": "i4", "d": "bool"}), columns)
    [spec] = project.config.feeds["p"].tables.values()
    assert (spec.table, spec.columns["c"].sql) == ("dbo.t", "LEN((a + N'é') + '.') - 1")
    assert spec.columns["d"].sql.startswith("CASE WHEN a + '.' = 'x' + '.' COLLATE Latin1_General_100_BIN2 THEN 1")


def test_nulls_that_are_retained_and_a_column_that_is_replaced(each):
    flow = Flow(AB, RetainNulls="true").derive({"a": (None, 'ISNULL({a}) ? "none" : {a} + {b}')}).load(AB)
    one_flow(each, flow)
    each.load("a.csv", "a,b\n,1\nx,\ny,z\n")
    assert each.rows("a, b") == [("none", "1"), ("yz", "z"), (None, None)]


def test_a_word_is_never_taken_for_a_number(each):
    one_flow(each, Flow(AB).derive({"c": ("i4", "1 + (DT_I4)LEFT({a}, 1)")}).load({"c": "i4"}))
    each.refuse("a.csv", "a,b\n5,x\nq,x\n")
    assert each.values("c") == []


def test_a_division_by_zero_is_a_bad_row(each):
    derived = {"c": ("i4", "10 / (DT_I4)LEFT({a}, 1)")}
    one_flow(each, Flow(AB).derive(derived, errorRowDisposition="RedirectRow").load({"c": "i4"}))
    each.load("a.csv", "a,b\n5,x\n0,x\n")
    assert (each.values("c"), each.bad_rows()) == ([2], {3: "line 3: a division by zero."})


def test_a_text_is_cut_only_where_that_was_allowed(project):
    flow = Flow(AB).convert({"c": ("a", "wstr 2")}, truncationRowDisposition="IgnoreFailure")
    one_flow(project, flow.load({"c": "wstr 2", "b": "wstr 2"}))
    project.load("a.csv", "a,b\nlong,ok\n")
    assert project.values("c") == ["lo"]
    assert "line 2" in project.refuse("a.csv", "a,b\nlong,too long\n")


def test_a_row_goes_to_the_first_branch_that_it_fits(each):
    columns = {"a": TEXT, "n": "i4"}
    flow = Flow(columns, RetainNulls="true").split({"High": "{n} > 100", "Some": "{n} > 10", "Dropped": "{n} < 0"})
    for branch in "High", "Some", "Default":
        flow.load(columns, f"[dbo].[t_{branch.lower()}]", f"Split.{branch}")
    one_flow(each, flow, columns)
    each.load("a.csv", "a,n\nw,500\nx,50\ny,5\nz,-5\n")
    assert [each.values("n", f"t_{name}") for name in ("high", "some", "default")] == [[500], [50], [5]]
    assert "the condition of High is NULL" in each.refuse("a.csv", "a,n\nw,500\nx,\n")


def test_a_null_condition_that_is_ignored_is_false(each):
    flow = Flow(AB, RetainNulls="true").split({"X": '{a} == "x"'}, "IgnoreFailure")
    one_flow(each, flow.load({"b": TEXT}, after="Split.Default"))
    each.load("a.csv", "a,b\nx,1\n,2\nX,3\n")
    assert each.values("b") == ["2", "3"]


def test_a_field_is_a_number_only_in_the_branch_that_converts_it(project):
    flow = Flow(AB).split({"Detail": '{a} == "D"'}).convert({"n": ("b", "i4")}, after="Split.Detail")
    one_flow(project, flow.load({"n": "i4"}))
    project.load("a.csv", "a,b\nH,monday\nD,5\nD,6\nH,tuesday\nD,7\n")
    assert project.values("n") == [5, 6, 7]


@pytest.mark.parametrize(("name", "left"), [("Bad rows", 0), ("Preferred customers", 1)])
def test_a_branch_into_a_file_is_rejects_or_is_left(project, name, left):
    flow = Flow(AB).split({"Short": "LEN({a}) < 2"}).load(AB, after="Split.Default")
    assert len(one_flow(project, flow.add(name, "FlatFileDestination", after="Split.Short"), exits=left)) == left
    if not left:
        project.load("a.csv", "a,b\nx,1\nyy,2\n")
        assert (project.values("b"), project.bad_rows()) == (["2"], {2: "line 2: Short."})


def test_records_of_another_type_and_a_total_may_hold_anything(each):
    flow = Flow(AB).split({"Day": '{a} == "D"', "None": '{b} == "n/a" || {a} == "Total"', "Large": "(DT_I4){b} > 5"})
    flow.load({"b": "dbDate"}, "days", "Split.Day").load({"b": TEXT}, after="Split.Large")
    one_flow(each, flow)
    each.load("a.csv", "a,b\nD,1/2/2024\nx,n/a\nx,7\nx,3\nTotal,10\n")
    assert (list(map(str, each.values("b", "days"))), each.values("b")) == (["2024-01-02"], ["7"])


def test_a_conversion_has_its_own_locale(project):
    text = package(
        steps(Flow(AB).convert({"c": ("a", "dbDate")}).load({"c": "dbDate"}).task()), [flat_file(AB), database()]
    )
    imported(project, text.replace('name="Convert"', 'name="Convert" localeId="2057"'))
    project.load("a.csv", "a,b\n01/02/2024,x\n")
    assert project.values("c") == ["2024-02-01"]


def test_what_redirects_a_row_does_so_even_if_it_is_not_loaded(project):
    columns = {"a": TEXT, "b": TEXT, "n": "i4"}
    flow = Flow(columns).convert({"short": ("a", "wstr 3"), "number": ("b", "i4")}, errorRowDisposition="RedirectRow")
    one_flow(project, flow.load({"a": ("short", TEXT)}), columns)
    project.load("a.csv", "a,b,n\nlong,1,1\nx,oops,1\ny,1,oops\nz,1,1\n")
    assert (project.values("a"), list(project.bad_rows())) == (["z"], [2, 3, 4])


def two_flows(*between, second="C:\\vendor\\in\\b.csv"):
    body = steps(Flow(AB).load(AB).task(), *between, Flow(AB, "Second", file="other").load(AB, "u").task())
    return package(body, [flat_file(AB), flat_file(AB, "other", ConnectionString=second), database()])


def test_sql_between_two_flows_goes_with_the_table_that_it_names(project):
    imported(project, two_flows(sql("Clear", "DELETE FROM u -- last year\nWHERE b = '2024'")))
    first, second = project.config.feeds.values()
    assert (first.statements, second.before_load) == ([], ["DELETE FROM u WHERE b = '2024'"])
    assert (second.mode, second.needs) == ("append", ["p_t"])


def test_two_folders_are_not_made_one_unsaid(project):
    assert "whose folder was another" in imported(project, two_flows(second="C:\\south\\a.csv"), exits=1)[0]


def towns(project, query="select * from [dbo].[towns]", **options):
    project.sql("create table towns (id integer, name varchar(20))")
    project.sql("insert into towns values (1, 'Ayr'), (2, 'Ely'), (3, 'Rye')")
    return Flow(AB).look_up(query, {"a": "Name"}, {"Id": "i4"}, **options)


VISITS = "a,b\nAyr,1\nOz,2\nRye,3\n"


def test_a_lookup_that_misses_fails_the_file(each):
    query = "SELECT TOP 9 [Id], N'' + t.[Name] AS [Name] FROM [dbo].[towns] t WHERE ISNULL(t.Id, 0) < 3;"
    one_flow(each, towns(each, query).load({"Id": "i4"}))
    each.load("a.csv", "a,b\nEly,1\n")
    assert each.sql("select id from t") == [(2,)]
    assert "Rye" in each.refuse("a.csv", "a,b\nRye,1\n")


@pytest.mark.parametrize(
    ("options", "ids", "bad"),
    [
        ({"on_error": "IgnoreFailure"}, [1, 3, None], 0),
        ({"no_match": 1}, [1, 3], 0),
        ({"on_error": "RedirectRow"}, [1, 3], 1),
    ],
)
def test_a_lookup_that_misses_in_other_ways(project, options, ids, bad):
    flow = towns(project, **options).load({"Id": "i4"})
    flow.add(
        "Describe", "ManagedComponentHost", after="Lookup.Error", UserComponentTypeName="Microsoft.ScriptComponentHost"
    )
    one_flow(project, flow.add("Failed", "FlatFileDestination"))
    project.load("a.csv", VISITS)
    assert (project.values("Id"), len(project.bad_rows())) == (ids, bad)


def test_an_empty_field_matches_an_empty_key(project):
    one_flow(project, towns(project, no_match=1).load({"Id": "i4"}))
    project.sql("insert into towns values (0, '')")
    project.load("a.csv", "a,b\n,1\n")
    assert project.values("Id") == [0]


def test_rows_that_match_nothing_may_have_a_table(each):
    one_flow(each, towns(each, no_match=1).load({"b": TEXT}).load({"a": TEXT}, "new_towns", "Lookup.NoMatch"))
    each.load("a.csv", VISITS)
    assert (each.values("b"), each.values("a", "new_towns")) == (["1", "3"], ["Oz"])


def test_multicast_sort_and_the_classes_of_earlier_releases(project):
    flow = Flow(AB, kind="{D23FD76B-F51D-420F-BBCB-19CBF6AC1AB4}").sort(AB)
    flow.add("Copy", "DTSTransform.Multicast.4", {"One": ((), {}), "Two": ((), {})})
    one_flow(project, flow.load({"a": TEXT, "again": ("a", TEXT)}).load({"b": "i4"}, "[stage].[u]", "Copy.Two"))
    project.load("a.csv", "a,b\nx,1\n")
    assert (project.rows("a, again"), project.values("b", "stage_u")) == ([("x", "x")], [1])


@pytest.mark.parametrize(("where", "kept"), [("before the loop", ["2", "3"]), ("in the loop", ["3"])])
def test_truncate_is_replace_only_if_it_ran_for_each_file(project, where, kept):
    empty, flow = sql("Empty", "-- start\nTRUNCATE TABLE dbo.[T]\n"), Flow(AB).load(AB).task()
    body = steps(loop(steps(empty, flow))) if where == "in the loop" else steps(empty, loop(steps(flow)))
    imported(project, package(body, [LOOPED, database()]))
    for name, value in ("x.csv", 1), ("y.csv", 2), ("x.csv", 3):
        project.load(name, f"a,b\nx,{value}\n")
    assert project.values("b") == kept


def test_the_files_name_and_the_time_are_stamps_and_statements_get_parameters(each):
    each.sql("create table log (said varchar(99), n integer)")
    last_part = 'RIGHT(@[User::File], FINDSTRING(REVERSE(@[User::File]), "\\\\", 1) - 1)'
    derived = {"whole": ("wstr 900", "@[User::File]"), "own": (TEXT, last_part), "at": ("dbTimeStamp", "GETDATE()")}
    derived["stem"] = TEXT, f'UPPER(REPLACE({last_part}, ".csv", ""))'
    flow = Flow(AB).derive(derived).add("Count", "RowCount", VariableName="User::Rows")
    flow.load({name: kind for name, (kind, _) in derived.items()})
    before = sql("Before", "", expression='"INSERT dbo.log VALUES (\'began " + @[User::File] + "\', 0)"')
    after = sql("After", "SET NOCOUNT ON; INSERT INTO [dbo].[log] VALUES (?, ?)", "User::File", "User::Rows")
    body = steps(loop(steps(before, flow.task(), after)))
    imported(each, package(body, [LOOPED, database()], variables=[variable("Rows", 0)]))
    each.load("x_1.csv", "a,b\nx,1\ny,2\n")
    whole, own, stem, at = each.rows("whole, own, stem, at")[0]
    assert (whole[-12:], own, stem, str(at)[:2]) == ("drop/x_1.csv", "x_1.csv", "X_1", "20")
    assert each.sql("select said, n from log order by n") == [("began x_1.csv", 0), ("x_1.csv", 2)]


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_procedure_is_called(each):
    each.sql("create table log (n integer)")
    each.sql("create procedure note(n integer) language sql as 'insert into log values (n)'")
    body = steps(Flow(AB).load(AB).task(), sql("Call", "EXEC [dbo].[Note] @N = 5\nGO\nexec note 6"))
    imported(each, package(body, [flat_file(AB), database()]))
    each.load("a.csv", "a,b\nx,1\n")
    assert each.sql("select n from log") == [(5,), (6,)]


TODAY = '(DT_WSTR, 4)YEAR(GETDATE()) + RIGHT("0" + (DT_WSTR, 2)DATEPART("mm", GETDATE()), 2)'


def test_a_move_is_the_archive_and_a_copy_is_the_stage(project):
    name = 'REPLACE(TOKEN(@[User::File], "\\\\", TOKENCOUNT(@[User::File], "\\\\")), ".csv", "")'
    done = variable("Done", expression=f'"C:\\\\vendor\\\\done\\\\" + {name} + "_" + {TODAY} + ".csv"')
    tasks = dtsx.file_task("Copy", None, "User::Out"), dtsx.file_task("Move", "RenameFile", "User::Done")
    body = steps(loop(steps(Flow(AB).load(AB).task(), *tasks)))
    imported(project, package(body, [LOOPED, database()], variables=[done, variable("Out", "C:\\vendor\\in\\out")]))
    project.load("x.csv", "a,b\nx,1\n")
    assert (project.names("drop"), project.names("done")) == (["out/x.csv"], [f"x_{date.today():%Y%m}.csv"])


def test_a_package_that_only_copies_files(project):
    body = steps(loop(steps(dtsx.file_task("Copy", None, "User::Out", TaskOverwriteDestFile=True)), "*.*", recurse=1))
    imported(project, package(body, [], variables=[variable("Out", "C:\\vendor\\out\\")]))
    project.drop("deep/x.pdf", "x")
    project.run()
    assert (project.names("drop"), project.names("out")) == (["deep/x.pdf"], ["x.pdf"])


def test_a_dated_name_a_watcher_and_mail(project):
    yesterday = 'REPLACE((DT_WSTR, 10)(DT_DBDATE)DATEADD("dd", -1, GETDATE()), "-", "")'
    file = flat_file(AB, expression=f'"C:\\\\in\\\\sales_" + {yesterday} + ".csv"')
    smtp = dtsx.connection(
        "smtp", "SMTP", ConnectionString="SmtpServer=mail.example.com;UseWindowsAuthentication=False;"
    )
    watcher = dtsx.task("Watch", "Microsoft.WmiEventWatcherTask", dtsx.tag("Data", Query="SELECT ... CIM_DataFile"))
    body = steps(watcher, Flow(AB).load(AB).task(), dtsx.mail("Tell"), Tell={"Value": 1})
    imported(project, package(body, [file, smtp, database()]))
    feed = project.config.feeds["p"]
    service = apprise.Apprise.instantiate(feed.notify[0])
    assert feed.pattern.text == "sales_{date:%Y%m%d}.csv"
    assert (service.smtp_host, service.port, service.from_addr[1]) == ("mail.example.com", 25, "etl@example.com")
    assert [address for _, address in service.targets] == ["a@example.com", "b@example.com"]


def test_a_project_with_its_connections_and_parameters_keeps_passwords_out(project):
    folder = project.root / "ssis"
    (folder / "bin").mkdir(parents=True)
    shared = database("dw", "Data Source=sql1,1444;Initial Catalog=dw;User ID=etl;Password=hunter2;")
    (folder / "dw.conmgr").write_text(
        shared.replace("<DTS:ConnectionManager", f"<DTS:ConnectionManager {dtsx.NAMESPACES}", 1)
    )

    def parameter(name, value):
        values = (dtsx.tag("Property", text, Name=key) for key, text in {"Value": value, "DataType": "18"}.items())
        return dtsx.tag("Parameter", dtsx.tag("Properties", *values), Name=name)

    (folder / "Project.params").write_text(
        dtsx.tag("Parameters", parameter("Root", "\\\\fs1\\etl"), parameter("Pwd", "hunter2"))
    )
    for name, more in ("one", []), ("bin/one", []), ("two", [sql("Log in", "select ?", "$Project::Pwd")]):
        inner = steps(Flow(AB).load(AB, name).task(), *more)
        text = package(steps(loop(inner, folder='@[$Project::Root] + "\\\\in"')), [LOOPED])
        (folder / f"{name}.dtsx").write_text(
            text.replace("Package.ConnectionManagers[db]", "Project.ConnectionManagers[dw]")
        )
    (project.root / "file_etl.yaml").write_text("# mine\nfeeds:\n")
    said = project.call("import", str(folder), exits=1)
    assert {name: feed.enabled for name, feed in project.config.feeds.items()} == {"one": True, "two": False}
    assert "hunter2" not in said + config_text(project) and "${PWD}" in said
    assert all(
        own in config_text(project) for own in ("# mine", "//fs1/etl/in/*.csv", "etl:${DW_PASSWORD}@sql1:1444/dw")
    )


def plain():
    return Flow(AB).load(AB).task()


def after_load(*tasks, **constraints):
    return steps(loop(steps(plain(), *tasks, **constraints)))


def in_loop(flow):
    return steps(loop(steps(flow.task())))


def deriving(text):
    return in_loop(Flow(AB).derive({"c": (TEXT, text)}).load({"a": TEXT, "c": TEXT}))


LEFT = {
    "Unzip: a script": after_load(dtsx.task("Unzip", "Microsoft.ScriptTask")),
    "Load -> Next: this path between tasks has a condition": after_load(sql("Next", "delete u"), Next={"EvalOp": 3}),
    "Next: it runs on an event or a failure": after_load(sql("Next", "delete u"), Next={"Value": 1}),
    "Next: it also ran after a failure": after_load(sql("Next", "delete u"), Next={"Value": 2}),
    "Next: it empties the table": after_load(sql("Next", "insert u select * from t; truncate table t")),
    "Next: its SQL has a statement": after_load(sql("Next", "declare @n int = 1; exec p @n")),
    "Next: its SQL has a + ": after_load(sql("Next", "update u set a = b + c")),
    "Next: its SQL has a password": after_load(sql("Next", "insert u values ('Pwd=x')")),
    "Next: it ran once for all files": steps(loop(steps(plain())), sql("Next", "insert u select * from t")),
    "Next: it works on another file": after_load(dtsx.file_task("Next", "DeleteFile", source="User::Other")),
    "Next: its SQL has a password, or may": after_load(sql("Next", "exec push @ftp_password = 'x'")),
    "Next: User::FtpPass is a secret": after_load(sql("Next", "insert u values (?)", "User::FtpPass")),
    "Empty: earlier SQL uses t": steps(
        loop(steps(sql("Keep", "insert u select * from t"), sql("Empty", "delete t"), plain()))
    ),
    "Make: it makes t with more": steps(loop(steps(sql("Make", "create table t (a int identity, b int)"), plain()))),
    "Old: an expression sets its Disable": after_load(
        dtsx.task("Old", "STOCK:SEQUENCE", "", dtsx.set_by(Disable="1==1"))
    ),
    "Next: the rows have the file's path": steps(
        loop(
            steps(
                Flow(AB).derive({"c": (TEXT, "@File")}).load({"c": TEXT}).task(),
                sql("Next", "delete t where c = ?", "User::File"),
            )
        )
    ),
    "Next: the variable User::N is set while": steps(
        loop(
            steps(
                Flow(AB)
                .split({"X": '{a} == "x"'})
                .add("Count", "RowCount", VariableName="User::N")
                .load(AB, after="Split.X")
                .task(),
                sql("Next", "insert u values (?)", "User::N"),
            )
        )
    ),
    "Lookup: it has a custom query": in_loop(
        Flow(AB)
        .look_up("select * from u", {"a": "a"}, {}, CacheType=1, SqlCommandParam="select a from u where b = ?")
        .load(AB)
    ),
    "Lookup: it looks up a table that the same flow fills": in_loop(
        Flow(AB).look_up("select * from t", {"a": "a"}, {}, no_match=1).load(AB).load(AB, "u", "Lookup.NoMatch")
    ),
    "Derive: for c, an expression orders texts": deriving('{a} < "B" ? "x" : "y"'),
    "Derive: for c, an expression uses TOKEN": deriving(
        'TOKEN(RIGHT(@File, FINDSTRING(REVERSE(@File), "\\\\", 1) - 1), ".", 1)'
    ),
    "Sort: it removes duplicates": in_loop(Flow(AB).sort(AB, distinct=True).load(AB)),
    "Sum: this kind of component": in_loop(Flow(AB).add("Sum", "Aggregate").load(AB)),
    "Into others: it takes the rows of Error": in_loop(Flow(AB).load(AB).load(AB, "others", "Source.Error")),
    "Lookup: it uses other, another database": in_loop(
        Flow(AB).look_up("select * from u", {"a": "a"}, {}, connection="other").load(AB)
    ),
    "Convert: it loads NULL where n fails": in_loop(
        Flow(AB).convert({"n": ("a", "i4")}, errorRowDisposition="IgnoreFailure").load({"n": "i4"})
    ),
    "Derive: for c, an expression uses HEX": deriving("HEX(LEN({a}))"),
    "Derive: for c, an expression cannot be read": deriving("{a} +"),
    "Derive: for c, the variable System::MachineName": deriving("@[System::MachineName]"),
    "Derive: for c, it takes the file's path apart": deriving("SUBSTRING(@[User::File], 20, 8)"),
}


@pytest.mark.parametrize("said", LEFT)
def test_what_is_left_is_said_and_the_feed_is_not_enabled(project, said):
    connections = LOOPED, database(), database("other", "Data Source=sql2")
    left = imported(
        project,
        package(LEFT[said], connections, variables=[variable("Other", "C:\\x.txt"), variable("FtpPass")]),
        exits=1,
    )
    assert left[0].startswith(said), left
    assert f"# LEFT {said}" in config_text(project) and not project.config.feeds["p"].enabled


def test_each_task_and_component_is_reported(project):
    flow = Flow(AB).sort(AB).load(AB).task()
    old = sql("Old", "nonsense", Disabled=True)
    (project.root / "p.dtsx").write_text(package(steps(old, loop(steps(flow))), [LOOPED, database()]))
    said = " ".join(project.call("import", str(project.root / "p.dtsx")).split())
    fates = {
        "Old": "needless",
        "Sort": "needless",
        "Source": "differs",
        **dict.fromkeys(["Loop", "Load", "[dbo].[t]"], "carried over"),
    }
    assert all(f"{name} {fate}" in said for name, fate in fates.items()), said


def test_a_second_import_doubles_no_rows(project):
    text = package(in_loop(Flow(AB).load(AB)), [LOOPED, database()])
    imported(project, text)
    assert "the feed p takes the same files" in imported(project, text, exits=1)[0]
    replacing = package(steps(sql("Empty", "delete from t"), plain()), [flat_file(AB), database()])
    assert "written as a comment" in imported(project, replacing, "q.dtsx", exits=1)[0]
    assert [(name, feed.enabled) for name, feed in project.config.feeds.items()] == [("p", True), ("p_2", False)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("not XML", "cannot be read"),
        ("<EncryptedData/>", "encrypted"),
        ("<a/>", "not an SSIS package"),
        (package("", [], version=3), "before SSIS 2012"),
        (package("", []), "takes no files"),
        (package(steps(plain()), []), "its connection"),
        (
            package(steps(plain()), [flat_file(AB, expression="@A")], variables=[variable("A", expression="@A")]),
            "itself",
        ),
    ],
)
def test_a_package_that_gives_no_feed_says_why(project, text, said):
    assert said in imported(project, text, exits=1)[0]
    assert project.config.feeds == {}


def test_names_that_are_words_of_sql_fill_a_table_that_exists(each):
    quote = each.engine.dialect.identifier_preparer.quote
    kinds = {"order": "integer", "unit price": "decimal(10,2)", "year": "integer", "left": "varchar(50)", "on": "date"}
    each.sql(f"create table t (id {each.identity_column}, {', '.join(f'{quote(n)} {k}' for n, k in kinds.items())})")
    columns = {"Id": TEXT, "Order": "i4", "Unit Price": "cy", "On": "dbDate"}
    derived = {"Year": ("i4", "YEAR({On}) + {Order}"), "Left": (TEXT, "LEFT({Id}, 1) + LEFT(@File, 2)")}
    flow = Flow(columns).derive(derived).split({"Some": "{Unit Price} * {Order} > 1"})
    flow.load(
        {"Order": "i4", "Unit Price": "numeric 10 2", "Year": "i4", "Left": TEXT, "On": "dbDate"}, after="Split.Some"
    )
    file = flat_file(columns, expression='"C:\\\\in\\\\" + @File')
    imported(each, package(steps(loop(steps(flow.task()), retrieval=1)), [file, database()]))
    each.load("xyz.csv", "Id,Order,Unit Price,On\nab,2,1.50,1/31/2024\ncd,0,1,1/31/2024\n")
    assert each.sql(f"select id, {quote('year')}, {quote('left')} from t") == [(1, 2026, "axy")]


# Exports


def export_flow(file_columns, **source):
    flow = Flow({"Id": "i4", "Name": TEXT, "Secret": TEXT}, "Extract", "OLEDBSource", "db", **source)
    return flow.add("Count", "RowCount", VariableName="User::N").write_file(file_columns)


@pytest.mark.parametrize(
    "source",
    [
        {"AccessMode": 0, "OpenRowset": "[dbo].[people]"},
        {"AccessMode": 2, "SqlCommand": "SELECT p.Id, [Name], '' AS Secret FROM dbo.people p ORDER BY p.Id;"},
        {"AccessMode": 2, "SqlCommand": "SELECT DISTINCT * FROM people"},
    ],
)
def test_a_flow_from_a_database_to_a_flat_file_is_an_export(each, source):
    columns = {"Full Name": "Name", "Spare": None, "No": "Id"}
    name = '"D:\\\\out\\\\people_" + (DT_WSTR,4)YEAR(GETDATE()) + ".txt"'
    file = flat_file(columns, delimiter="|", CodePage=1252, expression=name)
    assert imported(each, package(steps(export_flow(columns, **source).task()), [file, database()])) == []
    each.sql("create table people (id integer, name varchar(9), secret varchar(9))")
    each.sql("insert into people values (1, 'Zoë', 'x')")
    each.call("export", "p")
    written = each.root / f"drop/people_{date.today().year}.txt"
    assert written.read_bytes() == "Full Name|Spare|No\r\nZoë||1\r\n".encode("cp1252")


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ({"SqlCommand": "EXEC report"}, "takes one SELECT"),
        ({"SqlCommand": "SELECT * FROM people WHERE Id = ?", "ParameterMapping": "0,{x};"}, "has parameters"),
        ({"SqlCommand": "SELECT Id, Name, Secret FROM people ORDER BY 1"}, "without changing its order"),
    ],
)
def test_a_query_that_an_export_cannot_take_is_left(project, source, why):
    flow = export_flow({"No": "Id"}, AccessMode=2, **source)
    assert why in imported(project, package(steps(flow.task()), [flat_file(["No"]), database()]), exits=1)[0]
