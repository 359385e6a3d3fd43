"""Random histories, after each step of which every partition and check in the UI must equal the ledger."""

import os
import random

import dagster as dg
import pytest

from file_etl.commands import run
from file_etl.defs import workarounds
from file_etl.defs.launch import run_feed, run_job
from file_etl.defs.service_monitor import ServiceMonitor
from file_etl.ledger.records import FailedReloads
from file_etl.monitoring import project as of_project
from file_etl_tests.support.instance import ATTENTION
from file_etl_tests.support.screens import web_server

pytestmark = pytest.mark.slow

STEPS = 10 * int(os.environ.get("FILE_ETL_TEST_EXAMPLES", "3"))
ASSETS = "t_archived", "t_staged", "t_loaded"
TROUBLES = {"nothing is watching", "paused (warning)", "sweep failed"}


class History:
    """A step of a command must leave the screens true. One that goes behind file_etl's back is followed by a tick."""

    def __init__(self, project, dagster, seed, keys):
        self.project, self.dagster, self.instance = project, dagster, dagster.instance
        self.random, self.keys, self.screens = random.Random(seed), keys, None
        self.troubles = set()  # the labels of those that a step has begun, and none has ended
        self.configure()

    def configure(self, max_rejects=0):
        enabled = "paused (warning)" not in self.troubles
        self.project.feed(columns={"n": "integer"}, max_rejects=max_rejects, enabled=enabled, **self.keys)

    def begins(self, trouble):
        self.troubles ^= {trouble}
        return trouble in self.troubles

    def switch_sensor(self):
        self.screens.switch_sensor(is_on=not self.begins("nothing is watching"))
        ServiceMonitor(self.project.config, self.instance).look()

    def pause_or_resume(self):
        self.begins("paused (warning)")
        self.configure()
        self.dagster.tick_and_run()

    def sweep(self):
        self.project.sweep()  # which makes the table of rules
        self.project.sql("delete from file_sweeper")
        if self.begins("sweep failed"):
            self.project.sql("insert into file_sweeper (file_path, pattern, days_to_keep) values ('elsewhere', '*', 7)")
        run_job(self.project.config, "sweep", dry_run=False)

    def drop(self):
        for name in self.random.sample("abcde", self.random.randint(1, 3)):
            rows = self.random.choice(["1", "2", "3", "4\nx"])
            self.project.drop(f"{name}.csv", f"n\n{rows}\n")

    def any_key(self):
        return self.random.choice(self.dagster.keys)

    def any_stretch(self):
        return sorted([self.any_key(), self.any_key()], key=self.dagster.keys.index)

    def run(self):
        self.drop()
        run_feed(self.project.config, "t")

    def sensor(self):
        self.drop()
        self.dagster.tick_and_run()

    def back_out(self):
        run_job(self.project.config, "backout", feed="t", file=self.any_key(), dry_run=False)

    def reload(self):
        self.configure(max_rejects=self.random.randint(0, 1))
        which = self.random.choice([{"file": self.any_key()}, {"failed": True}, {"all": True}])
        run_job(self.project.config, "reload", feed="t", **which)

    def backfill(self):
        self.configure(max_rejects=self.random.randint(0, 1))
        self.dagster.materialize(*self.any_stretch())

    def stopped_backfill(self):
        stop = self.random.choice([self.instance.report_run_canceled, self.instance.report_run_failed])
        stop(self.dagster.begin_backfill(*self.any_stretch()))
        self.dagster.tick()

    def restart_in_a_backfill(self):
        self.dagster.begin_backfill(*self.any_stretch())
        self.dagster.tick()

    def restart_after_a_commit(self):
        self.drop()
        self.project.do(
            self.random.choice([run.find_files, lambda locked: (run.find_files(locked), run.process_files(locked))])
        )
        self.dagster.tick_and_run()

    def wipe(self):
        self.instance.wipe_assets([dg.AssetKey(self.random.choice(ASSETS))])
        self.dagster.tick()

    def step(self):
        steps = [self.run, self.sensor, self.back_out, self.back_out, self.reload, self.reload, self.backfill]
        steps += [self.stopped_backfill, self.restart_in_a_backfill, self.restart_after_a_commit, self.wipe]
        steps += [self.switch_sensor, self.pause_or_resume, self.sweep] * 2
        step = self.random.choice(steps) if self.dagster.keys else self.run
        step()
        return step.__name__


def compare(project, dagster, screens, troubles, history):
    deliveries = project.deliveries()
    failed = {delivery.key for delivery in deliveries if delivery.state == "failed"}
    unread = {d.key for d in deliveries if d.key in failed and d.details.failure.step != "loaded"}
    for asset, red in zip(ASSETS, [set(), unread, failed], strict=True):
        assert screens.colours(asset) == {d.key: "red" if d.key in red else "green" for d in deliveries}, (
            asset,
            history,
        )
        panes = screens.panes(asset, [delivery.key for delivery in deliveries])
        for delivery in deliveries:
            state, has_banner = panes[delivery.key]
            assert has_banner == (delivery.key in red), (asset, delivery.key, history)
            assert (state or "failed") == delivery.state.words, (asset, delivery.key, history)
    checks = screens.checks("t_loaded")
    failing = dict.fromkeys(["not_held_up", "no_stuck_files", "verified", "no_stray_files"], False)
    failing |= {"no_failed_files": failed, "not_paused": "paused (warning)" in troubles}
    failing["no_bad_rows"] = any(d.reject_count for d in deliveries if d.state in ("loaded", "superseded"))
    project.do(lambda locked: locked.ledger.read_record(FailedReloads, "t"))
    failing["reprocessing_succeeded"] = project.returned.reasons
    assert checks == {name: "FAILED" if fails else "SUCCEEDED" for name, fails in failing.items()}, history
    overall = "FAILED" if troubles or any(failing.values()) else "SUCCEEDED"
    assert screens.checks("file_etl_attention") == {"no_feed_needs_a_person": overall}, history
    page = {label: text for label, text in dagster.metadata(asset=ATTENTION).items() if not label.endswith("dismiss")}
    assert troubles == {label.partition(", ")[2] for label in page} & TROUBLES, history
    has_failure = failed or failing["reprocessing_succeeded"] or troubles - {"paused (warning)"}
    said = project.call("status", "--check", exits=2 if has_failure else int(overall == "FAILED"))
    assert said.splitlines()[1:] == [f"{label.partition('. ')[2]}: {text}" for label, text in page.items()][1:], history


@pytest.mark.parametrize(("seed", "keys"), [(1, {"resent": "replace"}), (2, {"mode": "replace"})])
def test_every_partition_and_check_equals_the_ledger(project, dagster, monkeypatch, seed, keys):
    monkeypatch.setitem(workarounds.GRACE_SECONDS, dg.DagsterRunStatus.NOT_STARTED, -1)
    monkeypatch.setattr(of_project, "SILENT_SECONDS", 86_400)  # as no daemon ticks here
    history, taken = History(project, dagster, seed, keys), []
    with web_server(project) as screens:
        history.screens = screens
        while len(taken) < STEPS or not {"switch_sensor", "pause_or_resume", "sweep"} <= set(taken):
            taken.append(history.step())
            compare(project, dagster, screens, history.troubles, taken)
