"""Which feeds a feed is drawn below, and where its columns are said to come from."""

import dagster as dg
import pytest

from file_etl import build_definitions
from file_etl.config.sql_text import tables_in
from file_etl.defs.launch import run_feed

TOWNS = {"files": "drop/towns*.csv", "columns": {"id": "integer", "name": "text"}}


def with_towns(project, **keys):
    project.configure(feeds={"t": {"files": "drop/sales*.csv", **keys}, "towns": TOWNS})


def is_below_towns(project):
    graph = build_definitions(project.root / "file_etl.yaml").resolve_asset_graph()
    return dg.AssetKey("towns_loaded") in graph.get(dg.AssetKey("t_loaded")).parent_keys


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("(select max(id) from towns t where t.name = source.town)", ["towns"]),
        (
            "select 1 from a, s.b x join [c d] on 1 = 1 left join (select 1 from e) f on 1 = 1, g",
            ["a", "s.b", "c d", "e", "g"],
        ),
        ("with a as (select 1 from (table b) c) select 1 from a", ["b"]),
        ("with a as (select 1 from a) select 1 from a", ["a"]),
        ("select towns, 'from a' from b -- from c", ["b"]),
        ("extract(year from day) + (select 1 from a where x is distinct from y order by p, q)", ["a"]),
        ("SELECT `a`.`n` FROM (`db`.`a` JOIN `db`.`b` ON ((1 = 1)))", ["db.a", "db.b"]),
    ],
)
def test_the_tables_that_sql_reads(sql, tables):
    assert tables_in(sql) == tables


def test_a_lookup_through_views_gives_an_edge_and_waits(each):
    with_towns(each, columns={"town_id": {"lookup": "outer_view.id", "match": {"name": "town"}}})
    each.drop("towns1.csv", "id,name\n1,Ayr\n")
    each.run("towns")
    each.sql(f"create {'materialized' * (each.dialect == 'postgresql')} view inner_view as select id, name from towns")
    each.sql("create view outer_view as select id, name from inner_view")
    assert is_below_towns(each)
    each.drop("towns2.csv", "id,name\n2,Bath\n")
    each.load("sales.csv", "town\nBath\n")
    assert each.deliveries()[0].reason == "It waits for towns to load towns2.csv."


@pytest.mark.parametrize(
    "keys",
    [
        {"columns": {"n": {"sql": "(select count(*) from towns)"}}},
        {"where": "town in (select name from towns)"},
        {"columns": {"n": {"lookup": "towns.id", "mach": {"name": "town"}}}},
        {"needs": "towns", "setle": "1s"},
    ],
)
def test_a_subquery_gives_an_edge_and_a_typo_loses_none(project, keys):
    with_towns(project, **keys)
    assert is_below_towns(project)


def test_each_column_says_where_it_comes_from(project, dagster):
    query = {"query": "select id as code, upper(name) as town from towns", "column": "code"}
    columns = {
        "town": {"from": "Town *name*"},
        "loud": {"sql": "upper(town)"},
        "town_id": {"lookup": "towns.id", "match": {"name": "town"}},
        "town_code": {"lookup": query, "match": {"town": "loud"}},
    }
    with_towns(project, columns=columns)
    project.drop("towns.csv", "id,name\n1,Ayr\n")
    project.drop("sales.csv", "Town *name*,Other\nAyr,x\n")
    for name in "towns", "t":
        run_feed(project.config, name)
    overview = dagster.metadata()
    assert {column.name: column.description for column in overview["dagster/column_schema"].columns} == {
        "town": "The file's column `Town *name*`.",
        "other": "The file's column `Other`.",
        "loud": "Computed as `upper(town)`.",
        "town_id": "Looked up: `towns.id`, where `name = town`.",
        "town_code": f"Looked up: `code` of `{query['query']}`, where `town = loud`.",
    }
    sources = overview["dagster/column_lineage"].deps_by_column["town_code"]
    assert {(own.asset_key.to_user_string(), own.column_name) for own in sources} == {
        ("t_staged", "Town *name*"),
        ("towns_loaded", "id"),
    }
