import os
import shutil
from urllib.parse import urlsplit

import pytest

from foldstack.core.folder import Folder

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # before any test imports MLflow

QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "my 대회? 100%25 #1")


@pytest.fixture
def mlflow_on(monkeypatch):
    for name in ("FOLDSTACK_MLFLOW", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def tab():
    """A browser tab. `errors` collects what its console reports, `elsewhere` what it asks of other hosts."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if chromium is None:
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(90_000)
        page.errors, page.elsewhere = [], []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on(
            "request",
            lambda request: urlsplit(request.url).hostname in {None, "127.0.0.1"} or page.elsewhere.append(request.url),
        )
        yield page
        browser.close()
