"""The docs' examples run, and every key, command and option is in them."""

import importlib
import json
import re
import shlex
import shutil
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest
import typer.main
import yaml
from jsonschema import Draft202012Validator

from file_etl import build_definitions
from file_etl.authoring.demo import write_demo
from file_etl.cli.main import app
from file_etl.config.file import load_config
from file_etl.config.json_schema import json_schema
from file_etl.config.values import Keys
from file_etl.warehouse.modes import MODES
from file_etl_tests.support.project import Project

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
WITH_OUTPUT = "walkthrough.md", "add.md", "star-schema.md"


def blocks(language, page):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


@pytest.fixture
def demo(tmp_path):
    path = write_demo(tmp_path / "demo")
    path.write_text(path.read_text().replace("settle: 2s", "settle: 0s"))
    return Project(path.parent)


def test_every_key_is_documented():
    manual = "".join(PAGES[page] for page in ("configuration.md", "sweeping.md"))
    keys = {key for model in Keys.__subclasses__() for key in (*model.key_names(), *model.more_keys)}
    assert {key for key in keys if f"`{key}`" not in manual} == set()


def test_every_command_and_option_is_documented():
    for name, command in typer.main.get_command(app).commands.items():
        [row] = re.findall(rf"^\| `{name}\b.*", PAGES["commands.md"], re.MULTILINE)
        options = {option for parameter in command.params for option in parameter.opts if option.startswith("--")}
        assert all(option in row for option in options - {"--config"}), name


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = ROOT / ("" if page == "README.md" else "docs") / (target or page)
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8").lower())
                assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


CONFIGS = [block for page in PAGES for block in blocks("yaml", page) if not block.startswith("type:")]


@pytest.mark.parametrize("example", CONFIGS, ids=lambda text: text.split()[1])
def test_each_config_is_valid(example, tmp_path, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", example):
        monkeypatch.setenv(variable, "from-the-environment")
    (tmp_path / "file_etl.yaml").write_text(example)
    assert load_config(tmp_path / "file_etl.yaml").mistakes == []
    dg.Definitions.validate_loadable(build_definitions(tmp_path / "file_etl.yaml"))
    as_an_editor_reads_it = json.loads(json.dumps(yaml.safe_load(example), default=str))
    Draft202012Validator(json_schema()).validate(as_an_editor_reads_it)


def test_the_json_schema_in_the_docs_is_todays():
    assert json.loads((ROOT / "docs/file_etl.schema.json").read_text()) == json_schema()


def test_the_recipes_work_on_the_demos_files(demo):
    for recipe in blocks("yaml", "recipes.md")[:6]:
        (demo.root / "file_etl.yaml").write_text("defaults: {settle: 0s}\n" + recipe)
        assert all(demo.run(feed).messages == [] for feed in demo.config.feeds)
    assert (len(demo.values("fruit_name", "snacks")), demo.values("booked", "entries")[0]) == (5, "2024-05-01")
    assert (len(demo.names("outbound")), demo.names("processed")) == (2, ["ProcessedREADME", "Processedprices.csv"])
    assert demo.rows("item, store_id, total", "sales") == [("fig", 1, 1.5), ("pear", 2, 1.3)]


# For each further recipe: two files, a query, and its result after each.
LATER_RECIPES = {
    "takings": (
        ["store,day,amount\nA,2024-01-01,1\nA,2024-01-01,4\nB,2024-01-01,2\n", "store,day,amount\nA,2024-01-01,7\n"],
        "select sum(amount) from takings",
        [7, 9],
    ),
    "products": (["op,sku\nI,a\nI,b\n", "op,sku\nU,a\nD,a\n"], "select count(*) from products", [2, 1]),
    "customers": (
        ["customer,town\n1,York\n2,Hull\n", "customer,town\n1,Leeds\n"],
        "select count(valid_to) from customers",
        [0, 2],
    ),
    "invoices": (["number,amount\n1,5\n", "number,amount\n2,6\n"], "select sum(amount) from invoices", [5, 11]),
}


@pytest.mark.parametrize("name", LATER_RECIPES)
def test_a_later_recipe_loads_and_backs_out(each, name):
    [recipe] = [block for block in blocks("yaml", "recipes.md") if f"drop/{name}_" in block]
    contents, query, results = LATER_RECIPES[name]
    each.configure(**yaml.safe_load(recipe.replace("decimal(12,2)", "'decimal(12,2)'")))
    [each.name] = each.config.feeds
    each.sql("create table invoices (number varchar(9), amount decimal(12,2), batch bigint)")
    for day, (content, result) in enumerate(zip(contents, results, strict=True), 1):
        each.load(f"{name}_2024010{day}.csv", content)
        assert each.sql(query) == [(result,)]
    each.back_out(f"{name}_20240102.csv")
    assert each.sql(query) == [(results[0],)]


def test_the_recipes_for_a_batch_an_acknowledgement_and_an_extract_work_together(project):
    batch, answer, extract = (
        yaml.safe_load(block.replace("decimal(12,2)", "'decimal(12,2)'")) for block in blocks("yaml", "recipes.md")[-3:]
    )
    project.configure(feeds=batch["feeds"] | answer["feeds"], **extract)
    project.drop("orders_1.csv", "id\n1\n")
    project.drop("lines_1.csv", "id\n1\n2\n")
    project.drop("batch_20240101.lst", "orders_1.csv,1\nlines_1.csv,2\n")
    project.drop("claims_1.csv", "claim,amount\n7,1.5\n")
    assert project.run_all() + project.export("payments").problems == []
    assert project.values("id", "order_lines") == ["1", "2"]
    receipt, marker, rows = (text for _, text in project.take_away("outbox"))
    assert (json.loads(receipt)["state"], marker, rows) == ("loaded", "", "claim|amount\r\n7|1.50\r\n")


def follow(page, project):
    """Runs a page's commands, and checks the output that it shows for each."""
    _, *steps = re.split(r"(?m)^\$ ", "".join(blocks("console", page)))
    for step in steps:
        line, _, shown = step.partition("\n")
        program, *args = shlex.split(line)
        if program == "cat":
            project.drop(args[0], shown, ".")
        elif program == "sqlite3":
            rows = [["" if value is None else str(value) for value in row] for row in project.sql(args[1]) or ()]
            assert ["|".join(row) for row in rows] == shown.splitlines()
        else:
            pattern = ".*".join(re.escape(part.strip(" ")) for part in shown.strip().split("..."))
            said = project.cli(*args, exits=int("Nothing was changed" in shown and args[0] != "try")).said.strip()
            assert re.fullmatch(pattern, said, re.DOTALL), said


def test_the_walk_through_gives_the_output_that_it_shows(project):
    follow("walkthrough.md", project)
    assert project.rows("product, price", "prices") == [("A1", 0.5), ("B2", 0.25), ("C3", 4)]


def test_the_page_on_add_gives_the_output_that_it_shows(project):
    follow("add.md", project)
    assert list(project.config.feeds) == ["stock"]


def test_the_star_schema_gives_the_output_that_it_shows_and_keeps_its_keys_when_one_product_is_erased(project):
    follow("star-schema.md", project)
    project.name = "products"
    project.load("products_20260120.csv", "sku,name,price\nA1,Apple,0.50\nB2,Banana,0.30\nC3,Cherry,4\n")
    others = project.rows("id, sku, name, price, valid_from, valid_to", "products")
    for project.name in "sales", "products":
        originals = [own for own in project.deliveries() if "B2" in (project.root / own.archive).read_text()]
        copies = {own.name: re.sub(r".*B2.*\n", "", (project.root / own.archive).read_text()) for own in originals}
        for own in originals if project.name == "sales" else ():
            project.back_out(own.key)
        for name, content in copies.items():
            project.load(name, content)
        for own in originals if project.name == "products" else ():
            project.back_out(own.key)
    [undo] = project.sql("select side_table from file_etl_tables where name = 'products'")[0]
    for table in "products", undo:
        assert project.sql(f"select distinct _file_name from {table} where sku = 'B2'") == [("(placeholder)",)]
        project.sql(f"delete from {table} where sku = 'B2'")
    assert project.rows("id, sku, name, price, valid_from, valid_to", "products") == [r for r in others if r[1] != "B2"]
    assert project.sql("select id from report") == [(1,), (3,)]
    project.call("verify")


def test_the_workbook_of_the_recipe_is_unpivoted(project):
    [recipe] = [block for block in blocks("yaml", "recipes.md") if "unpivot" in block]
    (project.root / "file_etl.yaml").write_text("defaults: {settle: 0s}\n" + recipe)
    (project.root / "unpivot.py").write_text(blocks("python", "recipes.md")[-1])
    project.name = "budget"
    for number, rows in enumerate(
        [
            [["Account", "Jan 2026", "Feb 2026"], ["0100", 1.5, 2], ["0200", 3, None]],
            [["Account", "Feb 2026", "Mar 2026"], ["0100", 4, 5.25]],
        ]
    ):
        pd.DataFrame(rows).to_excel(project.root / f"drop/budget{number}.xlsx", header=False, index=False)
        assert project.run().messages == []
    assert project.rows("month, account, amount", "budget") == [
        ("2026-01-01", "0100", 1.5), ("2026-01-01", "0200", 3), ("2026-02-01", "0100", 4), ("2026-03-01", "0100", 5.25),
    ]  # fmt: skip
    assert project.differences() == []


def test_a_person_can_be_removed_by_the_manuals_steps(project):
    project.feed("drop/{date:%Y%m%d}.csv", mode="merge", key="k")
    project.drop("20240101.csv", "k,v\nzebedee,1\nother,1\n")
    project.drop("20240102.csv", "k,v\nzebedee,2\n")
    project.call("run")
    for name in "20240101.csv", "20240102.csv":
        project.back_out(name)
    project.sweep()
    project.sql("insert into file_sweeper values ('archive/t', '2024010?.csv', 0, true)")
    project.sql("update file_etl_deliveries set archived_at = '2020-01-01 00:00:00'")  # a day passes
    project.load("20240101.csv", "k,v\nother,1\n")
    project.sweep()
    shutil.rmtree(project.root / ".file_etl/dagster")
    assert "0 differences" in project.call("verify")
    project.sql("vacuum")
    assert [name for name, content in project.snapshot().items() if b"zebedee" in content] == []
    assert project.values("k") == ["other"]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks("console", page) and page not in WITH_OUTPUT])
@pytest.mark.slow
def test_the_commands_succeed_in_order(page, demo, tmp_path):
    project = demo
    if page == "README.md":
        project = Project(tmp_path / "new")
        project.configure()
        project.drop("orders_20240131.csv", "id,zip,amount\n1,00501,2.50\n")
    for line in "".join(blocks("console", page)).splitlines():
        _, program, *args = shlex.split(line, comments=True)
        assert program == "file-etl"
        if args != ["up"]:  # which has tests of its own
            project.cli(*args)


def test_the_python_and_sql_examples_run(demo, monkeypatch):
    monkeypatch.chdir(demo.root)
    names = {}
    for page in PAGES:
        for block in blocks("python", page):
            exec(block, names)
        for block in blocks("sql", page):
            demo.sql(block)
    dg.Definitions.validate_loadable(names["defs"])
    assert names["add_total"](pd.DataFrame({"price": [2], "quantity": [3]}))["total"].tolist() == [6]
    assert "*.pdf" in demo.values("pattern", "file_sweeper")


def test_the_component_gives_a_dg_project_the_feeds(demo, monkeypatch):
    [example] = [block for block in blocks("yaml", "commands.md") if block.startswith("type:")]
    folder = demo.root / "src/own_project/defs/files"
    folder.mkdir(parents=True)
    for package in folder.parent, folder.parent.parent:
        (package / "__init__.py").touch()
    (folder / "defs.yaml").write_text(example)
    monkeypatch.syspath_prepend(demo.root / "src")
    tree = dg.ComponentTree.from_module(importlib.import_module("own_project.defs"), demo.root)
    assert tree.build_defs().resolve_asset_graph().has(dg.AssetKey("snacks_loaded"))


def test_the_example_of_a_new_mode_loads_and_backs_out(each, monkeypatch):
    names = {}
    exec(blocks("python", "architecture.md")[0], names)
    monkeypatch.setitem(MODES, "append", names["LatestOfEachName"])
    each.feed()
    for name, value in ("a", 1), ("b", 2), ("a", 3):
        each.load(f"{name}.csv", f"v\n{value}\n")
    assert each.values("v") == ["2", "3"]
    each.back_out("a.csv")
    assert each.values("v") == ["1", "2"]
    assert each.differences() == []
