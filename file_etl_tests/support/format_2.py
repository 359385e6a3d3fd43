"""Makes histories with the second release itself. It runs as a script, in a process that imports that release."""

import json
import sys

from file_etl.steps import backout, passes, reload
from file_etl.steps.feeds import lock_feed

from file_etl.config.file import load_config

ACTIONS = {
    "find": passes.look,
    "run": lambda locked: (passes.look(locked), passes.finish(locked)),
    "back_out": backout.back_out,
    "reload": reload.reload_file,
}

for line in sys.stdin:
    action, feed, *args = json.loads(line)
    try:
        with lock_feed(load_config(), feed) as locked:
            ACTIONS[action](locked, *args)
        print("done", flush=True)
    except Exception as error:
        print(json.dumps(str(error)), flush=True)
