"""What the UI shows, asked of a real web server with the fields that its pages ask for."""

import contextlib
import sys

from file_etl.defs.launch import dagster_home
from file_etl_tests.support.project import Ui, free_port, kill_family, wait_for

NODE = '{assetNodeOrError(assetKey: {path: ["%s"]}) {... on AssetNode {%s}}}'
CHECKS = "assetChecksOrError {... on AssetChecks {checks {name executionForLatestMaterialization {status}}}}"
COLOURS = """partitionKeys assetPartitionStatuses {... on DefaultPartitionStatuses {
    materializedPartitions failedPartitions materializingPartitions}}"""
PANE = """p%(n)s: latestRunForPartition(partition: "%(key)s") {id status}
    m%(n)s: assetMaterializations(partitions: ["%(key)s"], limit: 1) {
        runId metadataEntries {label ... on TextMetadataEntry {text}}}"""


class Screens(Ui):
    def node(self, asset, fields):
        return self.ask(NODE % (asset, fields))["assetNodeOrError"]

    def checks(self, asset):
        checks = self.node(asset, CHECKS)["assetChecksOrError"]["checks"]
        return {check["name"]: (check["executionForLatestMaterialization"] or {}).get("status") for check in checks}

    def switch_sensor(self, is_on):
        """Does what the switch under Automation does."""
        found = self.ask(
            "{repositoriesOrError {... on RepositoryConnection {nodes {name location {name} sensors {id}}}}}"
        )
        [own] = found["repositoriesOrError"]["nodes"]
        place = f'repositoryName: "{own["name"]}", repositoryLocationName: "{own["location"]["name"]}"'
        start = f'startSensor(sensorSelector: {{{place}, sensorName: "file_etl_sensor"}})'
        stop = f'stopSensor(id: "{own["sensors"][0]["id"]}")'
        answer = self.ask(f"mutation {{done: {start if is_on else stop} {{__typename}}}}")
        assert answer["done"]["__typename"] in ("Sensor", "StopSensorMutationResult")

    def colours(self, asset):
        node = self.node(asset, COLOURS)
        kinds = {"materializedPartitions": "green", "failedPartitions": "red", "materializingPartitions": "busy"}
        colours = {key: colour for kind, colour in kinds.items() for key in node["assetPartitionStatuses"][kind]}
        return {key: colours.get(key) for key in node["partitionKeys"]}

    def panes(self, asset, keys):
        """For each partition, the state in its metadata, and whether it has the banner of a failed run."""
        node = self.node(asset, "id " + " ".join(PANE % {"n": n, "key": key} for n, key in enumerate(keys)))
        panes = {}
        for n, key in enumerate(keys):
            entries = [entry for event in node[f"m{n}"] for entry in event["metadataEntries"]]
            state = next((entry["text"] for entry in entries if entry["label"] == "state"), None)
            run, made_by = node[f"p{n}"], [event["runId"] for event in node[f"m{n}"]]
            panes[key] = state, bool(run and run["status"] == "FAILURE" and run["id"] not in made_by)
        return panes


@contextlib.contextmanager
def web_server(project):
    """Without the daemon, so that nothing happens but what the test does."""
    port = free_port()
    project.env |= {"DAGSTER_HOME": str(dagster_home(project.config))}
    command = [sys.executable, "-m", "dagster_webserver", "--module-name", "file_etl.definitions"]
    server = project.start("--host", "127.0.0.1", "--port", str(port), command=command)
    try:
        screens = Screens(server, f"http://127.0.0.1:{port}", token="")
        wait_for(lambda: screens.ask("{assetNodes {id}}")["assetNodes"])
        yield screens
    finally:
        kill_family(server)
