"""The mirror's process: import as little of MLflow's world as it needs, then sync on request."""

import gc
import os
import sys
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

from foldstack.core.folder import Folder
from foldstack.tracking.process import LAST_SYNC
from foldstack.tracking.state import own_tracking_uri

# MLflow imports these when it finds them, and tracks runs without them, as mlflow-skinny does.
UNUSED = ("numpy", "pandas", "scipy", "pyarrow", "polars", "sklearn", "matplotlib", "IPython")


def listen(requests: "SimpleQueue[bytes]") -> None:
    while request := os.read(0, 4096):
        requests.put(request)
    os._exit(1)  # the command is gone


def serve(folder: Folder) -> None:
    requests: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=listen, args=(requests,), daemon=True).start()
    if not own_tracking_uri():  # another store's plug-in may need anything
        hidden: dict[str, Any] = dict.fromkeys(UNUSED)
        sys.modules.update(hidden)

    gc.disable()  # imports make many objects and little garbage
    from foldstack.tracking.sync import Mirror

    mirror = Mirror(folder)
    gc.freeze()
    gc.enable()

    waiting = b""
    while LAST_SYNC not in waiting:
        waiting = requests.get()
        while not requests.empty():
            waiting += requests.get()
        mirror.sync()


if __name__ == "__main__":
    try:
        serve(Folder(Path(sys.argv[1])))
    except Exception as fault:
        print(f"\n{type(fault).__name__}: {' '.join(str(fault).split())[:200]}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # everything is committed, and unloading MLflow takes a while
