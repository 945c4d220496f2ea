"""A local worker: it runs one job at a time until it is ended."""

import gc
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from foldstack.core.libraries import import_library
from foldstack.parallel.jobs import perform
from foldstack.parallel.processes import end_with_parent


def main(descriptor: str, scratch: str, *preloads: str) -> None:
    end_with_parent()
    driver = Connection(int(descriptor))
    gc.disable()  # imports make no garbage, and scanning for it is a fifth of their time
    for module in preloads:
        with suppress(ImportError, OSError):  # the job that needs it will say so
            import_library(module)
    gc.freeze()
    gc.enable()
    with suppress(EOFError, ConnectionError):
        while True:
            packed, data = driver.recv()
            driver.send(perform(packed, data, Path(scratch), driver.send))
