"""The background process that logs to MLflow once a command has ended.

It holds SQLite's own lock on mlflow.db from before the command returns until every run is logged. Any program that
opens the database in between therefore waits, and then finds it complete. The command waits only for that lock, so
the other imports come after it.
"""

import os
import signal
import sqlite3
import sys
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread

COMMAND_PATIENCE_SECONDS = 0.05  # for the lock; enough for a query of the UI to end
OWN_PATIENCE_SECONDS = 600  # for an earlier command's logging
POLL_SECONDS = 0.02
MAX_REASON_LENGTH = 200


def lock_database(path: Path, seconds: float) -> sqlite3.Connection:
    """No other connection can read or write until this one is closed."""
    connection = sqlite3.connect(path, timeout=seconds, isolation_level=None)
    connection.execute("BEGIN EXCLUSIVE")
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # only now, or two that wait would block each other
    connection.execute("ROLLBACK")
    return connection


def main(root: str, database: str, force: str) -> int:
    """`database` is empty when MLFLOW_TRACKING_URI names the destination."""
    connection = None
    if database:
        # If an earlier command's process has the lock, that one also takes up our request before it lets go.
        with suppress(sqlite3.Error):
            connection = lock_database(Path(database), COMMAND_PATIENCE_SECONDS)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # closes the pipe, which lets the command go

    from foldstack.core.files import locked
    from foldstack.core.folder import Folder
    from foldstack.core.imports import import_without_gc
    from foldstack.tracking.state import artifacts_directory, failure_path, is_up_to_date, read_request, request_path

    folder = Folder(Path(root))
    _stop_when_deleted(request_path(folder))  # a folder that was deleted or moved must not come back
    try:
        if database:
            os.chdir(root)  # where MLflow puts its default experiment
            connection = connection or lock_database(Path(database), OWN_PATIENCE_SECONDS)
        if not request_path(folder).exists():  # or taking the next lock would create its directory
            return 1
        with locked(artifacts_directory(folder) / ".lock"):
            handled = None
            while (request := read_request(folder)) != handled:
                if force or not is_up_to_date(folder, request.present):
                    import_without_gc("foldstack.tracking.sync").sync(folder, request.present, connection)
                handled, force = request, ""
            failure_path(folder).unlink(missing_ok=True)
    except Exception as error:
        reason = " ".join(str(error).split())[:MAX_REASON_LENGTH]
        with suppress(OSError):
            failure_path(folder).write_text(f"{type(error).__name__}: {reason}", errors="replace")
        return 1
    finally:
        if connection:
            connection.close()
    return 0


def _stop_when_deleted(path: Path) -> None:
    def watch() -> None:
        while path.exists():
            time.sleep(POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that temporary files are removed
    Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # everything is committed, and unloading MLflow takes a while
