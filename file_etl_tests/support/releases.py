"""Runs earlier releases from git's history."""

import contextlib
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from file_etl_tests.support.project import need

COMMITS = {1: "c036886", 2: "0c4778a"}  # by the ledger's format
HERE = Path(__file__).parent


def release(number, folder):
    """A function that gives a project a function to act with, as the release of that format."""
    export = ["git", "archive", "--format=zip", COMMITS[number], "file_etl"]
    packed = subprocess.run(export, cwd=HERE.parents[1], capture_output=True)
    need("a clone with its history", packed.returncode == 0)
    with zipfile.ZipFile(io.BytesIO(packed.stdout)) as source:
        source.extractall(folder)

    @contextlib.contextmanager
    def start(project):
        command = [sys.executable, HERE / f"format_{number}.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        search_path = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
        with subprocess.Popen(command, cwd=project.root, env=os.environ | {"PYTHONPATH": search_path}, **pipes) as old:

            def act(*words, answer="done"):
                print(json.dumps(words), file=old.stdin, flush=True)
                said = old.stdout.readline()
                assert answer in said, said

            def load(feed, name, content):
                project.drop(name, content, f"drop/{feed}")
                act("run", feed)

            act.load = load
            yield act

    return start


def configure(project, **feeds):
    project.configure(feeds={name: {"files": f"drop/{name}/*.*", **keys} for name, keys in feeds.items()})
