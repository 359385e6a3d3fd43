"""Acting from the UI: its links, its forms, and what its runs say and leave behind."""

import re
import sys
from urllib.parse import unquote

import dagster as dg
import yaml

from file_etl.defs import assets
from file_etl.defs.launch import run_feed
from file_etl_tests.support.instance import ARCHIVED, ATTENTION, LOADED


def load(project, **files):
    for name, value in files.items():
        project.drop(f"{name}.csv", f"n\n{value}\n")
    run_feed(project.config, "t")


def follow(dagster, link, **edits):
    """Launches the job of a link, after editing lines of its form."""
    job, form = re.fullmatch(r"\[(\w+)\]\(.*config=(.*)\)", link).groups()
    form = unquote(form)
    for key, text in edits.items():
        form, count = re.subn(rf"(?m)^( +{key}): .*$", rf"\1: {text}", form)
        assert count == 1
    return dagster.launch(job, yaml.safe_load(form))


def logged(dagster, run):
    return [entry.user_message for entry in dagster.instance.all_logs(run.run_id) if not entry.dagster_event]


def test_the_links_back_a_file_out_and_bring_it_back_and_the_runs_say_so(project, dagster):
    load(project, a=1)
    run = follow(dagster, dagster.metadata("a.csv~1")["back out"], reason="4711", force="true")
    assert "Backed out a.csv~1: 1 row went and 0 rows came back." in logged(dagster, run)
    assert dagster.metadata("a.csv~1")["history"].records[-1].data["why"] == "4711"
    run = follow(dagster, dagster.metadata("a.csv~1")["bring back"])
    assert logged(dagster, run) == ["t: a.csv~1 is loaded: 1 row, 1 inserted."]
    assert logged(dagster, dagster.materialize("a.csv~1"))[0].startswith("t: a.csv~1 is loaded: 1 row")


def test_a_link_dismisses_a_failed_file(project, dagster):
    load(project, **{"a: b": "x"})
    link = dagster.metadata(asset=ATTENTION)["1. t, failed: dismiss"]
    assert link == dagster.metadata(dagster.keys[0], ARCHIVED)["dismiss"]
    assert follow(dagster, link).success
    assert dagster.check("no_feed_needs_a_person", ATTENTION).passed


def test_a_refusal_speaks_of_the_form_and_has_no_stack(project, dagster):
    project.feed(mode="merge", key="n")
    project.drop("a.csv", "n,v\n1,x\n")
    load(project)
    project.sql("update t set v = 'by hand'")
    run = follow(dagster, dagster.metadata("a.csv~1")["back out"])
    error = run.get_step_failure_events()[0].event_specific_data.error
    assert 'The row with n "1" has v "by hand", and the file has v "x".' in error.message
    assert error.message.strip().endswith("To back out all the same, set force: true.")
    assert error.stack == []
    assert not hasattr(sys, "tracebacklimit")


def test_a_back_out_leaves_no_count_and_no_job_in_another_files_pane(project, dagster):
    project.feed(mode="replace")
    load(project, a=1)
    load(project, b="2\n3")
    follow(dagster, dagster.metadata("b.csv~2")["back out"])
    assert "dagster/row_count" not in dagster.metadata("a.csv~1")
    assert dagster.metadata()["dagster/row_count"] == 1
    [pane] = dagster.instance.fetch_materializations(dg.AssetRecordsFilter(LOADED, ["a.csv~1"]), 1).records
    assert not pane.run_id


def test_a_sweep_is_tagged_with_no_feed(project, dagster):
    load(project, a=1)
    run = dagster.launch("file_etl_sweep", {"ops": {"sweep": {"config": {"dry_run": False}}}})
    assert "file_etl/feed" not in dagster.instance.get_run_by_id(run.run_id).tags


def test_a_feed_may_be_named_file_etl(project, dagster):
    project.configure(feeds={"file_etl": {"files": "drop/*.csv", "table": "t"}})
    project.drop("a.csv", "n\n1\n")
    dg.Definitions.validate_loadable(dagster.definitions)
    assert dagster.tick_and_run() == [True]


def test_a_run_that_is_cut_short_says_that_the_next_pass_goes_on(project, dagster, monkeypatch):
    def stopped(*_, **__):
        raise dg.DagsterExecutionInterruptedError

    load(project, a=1)
    monkeypatch.setattr(assets, "reprocess", stopped)
    run = dagster.materialize("a.csv~1")
    assert not run.success
    assert "the next pass goes on" in logged(dagster, run)[0]
