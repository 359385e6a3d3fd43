"""Makes histories with the first release itself. It runs as a script, in a process that imports that release."""

import json
import sys

from file_etl.config_file import load_config
from file_etl.steps import backout, process, reload
from file_etl.steps.work import open_feed

ACTIONS = {
    "find": lambda work: process.find(work, always_check=True),
    "run": lambda work: (process.find(work, always_check=True), process.process(work)),
    "back_out": lambda work, file, force=False: backout.back_out(work, file, force=force),
    "reload_all": reload.reload_all,
}

for line in sys.stdin:
    action, feed, *args = json.loads(line)
    try:
        with open_feed(load_config(), feed) as work:
            ACTIONS[action](work, *args)
        print("done", flush=True)
    except Exception as error:
        print(json.dumps(str(error)), flush=True)
