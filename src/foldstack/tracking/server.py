"""MLflow's own web application on loopback, with foldstack's table of runs as its default.

MLflow keeps the table's columns in the browser's local storage. It applies a saved view only on following a link to it,
and forgets it on a reload or on Back. So the first page also carries a script that stores the view.
"""

import json
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import uvicorn
from mlflow.server.fastapi_app import app
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from foldstack.core.files import digest
from foldstack.core.folder import Folder
from foldstack.tracking.state import HOST, read_state

# It runs again only when the view or the folder changes, so that the competitor's own choice of columns is kept.
STORE_VIEW = """<script>
(({experimentId, view, version}) => {
  const versionKey = `foldstack-view-${experimentId}`;
  if (localStorage.getItem(versionKey) === version) return;
  const viewKey = `MLflowLocalStorage-1.1-ExperimentPage-${JSON.stringify([experimentId])}-ReactComponentState`;
  localStorage.setItem(viewKey, JSON.stringify(view));
  localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");  // its panel would cover columns
  localStorage.setItem(versionKey, version);
})(%s);
</script>"""


def serve(folder: Folder, port: int) -> None:
    @app.middleware("http")
    async def add_default_view(request: Request, call_next: Callable[[Request], Awaitable[Any]]) -> Response:
        if request.url.path != "/":
            return await call_next(request)
        # The browser's cached copy may be another folder's, so it must not be told that it is still good.
        request.scope["headers"] = [header for header in request.scope["headers"] if not header[0].startswith(b"if-")]
        response = await call_next(request)
        if response.status_code != 200:
            return response
        page = b"".join([chunk async for chunk in response.body_iterator]).decode()
        headers = {name: value for name, value in response.headers.items() if name != "content-length"}
        return HTMLResponse(page.replace("</head>", f"{_view_script(folder)}</head>", 1), headers=headers)

    uvicorn.run(app, host=HOST, port=port, log_level="warning")


def _view_script(folder: Folder) -> str:
    state = read_state(folder)
    version = digest(str(folder.root), state.view)
    arguments = json.dumps({"experimentId": state.experiment_id, "view": state.view or {}, "version": version})
    return STORE_VIEW % arguments.replace("<", "\\u003c")


if __name__ == "__main__":
    serve(Folder(Path(sys.argv[1])), int(sys.argv[2]))
