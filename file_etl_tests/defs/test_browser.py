"""The demo in real Chromium: drop, see it load, materialize again, back out."""

import importlib.util
import re
import shutil

import pytest

from file_etl_tests.support.project import Project, need, wait_for

pytestmark = pytest.mark.slow

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def test_a_file_is_followed_reprocessed_and_backed_out_in_the_ui(tmp_path):
    chromium = shutil.which("chromium")
    need("chromium and playwright", chromium and importlib.util.find_spec("playwright"))
    from playwright.sync_api import expect, sync_playwright

    with Project(tmp_path).up("demo", "demo") as ui, sync_playwright() as playwright:
        demo = Project(tmp_path / "demo")
        wait_for(lambda: len(demo.values("fruit_name", "snacks")) == 5 and len(demo.values("amount", "entries")) == 4)
        wait_for(lambda: len(demo.names("outbound")) == len(demo.names("processed")) == 2)
        demo.drop("nuts.txt", "**pecan**\n", "drop/snacks")
        wait_for(lambda: "nuts.txt" in ui.partitions("snacks_loaded")[0])

        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page(
            viewport={"width": 1500, "height": 950}
        )
        page.route(re.compile(r"^(?!http://127\.0\.0\.1)"), lambda route: route.abort())
        page.set_default_timeout(45_000)
        expect.set_options(timeout=45_000)
        assert f"{ui.address}/?token={ui.token} " in (tmp_path / "background.log").read_text()
        page.goto(f"{ui.address}/locations/file_etl/asset-groups/snacks")
        page.get_by_label("Token").fill(ui.token)
        page.get_by_role("button", name="Open the UI").click()
        expect(page.get_by_text("snacks_archived").first).to_be_visible()
        page.goto(f"{ui.address}/assets/snacks_loaded?view=partitions")
        page.get_by_text("nuts.txt~").first.click()
        expect(page.get_by_text("drop/snacks/nuts.txt").first).to_be_visible()
        expect(page.get_by_text("**pecan**")).to_be_visible()
        partition = page.url

        demo.sql("update snacks set fruit_name = 'bent' where file_name = 'nuts.txt'")
        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_role("button", name="Launch 1 run").click()
        wait_for(lambda: "**pecan**" in demo.values("fruit_name", "snacks"))
        assert len(demo.values("fruit_name", "snacks")) == 6

        page.goto(partition)
        page.goto(ui.address + page.get_by_role("link", name="file_etl_backout").first.get_attribute("href"))
        page.get_by_role("button", name="Launch Run").click()
        wait_for(lambda: len(demo.values("fruit_name", "snacks")) == 5)
        wait_for(
            lambda: (
                page.goto(partition) and page.wait_for_timeout(3000) is None and page.get_by_text("backed out").count()
            )
        )

        demo.cli("sweep")
        assert demo.names("reports") == ["1_days_old_report.txt", "7_days_old_report.txt"]
