"""A stand-in for Kaggle on loopback, which the real CLI reaches as its proxy."""

import io
import json
import zipfile
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

FORBIDDEN = {"code": 403, "message": "Permission denied"}  # also for what does not exist


@dataclass
class Dataset:
    """After an upload, the next `lag` requests for its status still find the previous version ready."""

    files: list
    is_private: bool = True
    subtitle: str = ""
    version: int = 1
    pending: list = field(default_factory=list)
    lag: int = 0

    def poll(self):
        self.lag -= 1
        if self.pending and self.lag < 0:
            self.files, self.pending, self.version = self.pending, [], self.version + 1


class StandIn(ThreadingHTTPServer):
    """`replies` overrides what a method answers, and a list of them is used up; `calls` holds each one's requests."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.files, self.replies, self.calls, self.uploads, self.submissions = {}, {}, {}, [], []
        self.kernels, self.datasets = {}, {}  # by slug

    def environment(self, home):
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], self.address)
        account = {"HOME": str(home), "TMPDIR": str(home), "KAGGLE_USERNAME": "ada", "KAGGLE_KEY": "not-a-real-key"}
        return proxies | account | {"KAGGLE_API_ENVIRONMENT": "LOCALHOST", "no_proxy": "", "NO_PROXY": ""}

    def answer(self, method, request):
        self.calls.setdefault(method, []).append(request)
        reply = self.replies.get(method)
        if isinstance(reply, list):
            reply = reply.pop(0) if reply else None
        if reply:
            return reply
        if "Dataset" in method:
            return self.answer_about_dataset(method, request)
        match method:
            case "StartSubmissionUpload" | "StartBlobUpload":
                return {"token": request.get("name", "blob"), "createUrl": f"{self.address}/upload"}
            case "CreateSubmission" | "CreateCodeSubmission":
                entry = {"ref": len(self.submissions) + 1, "date": "2027-01-02T10:00:00Z", "status": "PENDING"}
                self.submissions.append(entry | {"description": request["submissionDescription"]})
                return {"ref": entry["ref"], "message": "Successfully submitted"}
            case "ListSubmissions":
                return {"submissions": self.submissions}
            case "SaveKernel":
                self.kernels[request["slug"].split("/")[1]] = request
                datasets = [self.datasets[source.split("/")[1]] for source in request.get("datasetDataSources", [])]
                request["mounted"] = [name for dataset in datasets for name in dataset.files]
                return {"versionNumber": len(self.calls[method]), "url": self.address}
            case "GetKernel" if request["kernelSlug"] in self.kernels:
                kernel = self.kernels[request["kernelSlug"]]
                blob = {"source": kernel["text"], "language": "python", "kernelType": "script", "slug": "code"}
                return {"blob": blob, "metadata": {"isPrivate": kernel["isPrivate"]}}
        return FORBIDDEN

    def answer_about_dataset(self, method, request):
        if method == "CreateDataset":
            files = [file["token"] for file in request["files"]]
            self.datasets[request["slug"]] = Dataset([], request["isPrivate"], request["subtitle"], 0, files)
            return {"status": "Ok", "url": self.address}
        dataset = self.datasets.get(request["datasetSlug"])
        match method if dataset else None:
            case "CreateDatasetVersion":
                dataset.pending, dataset.lag = [file["token"] for file in request["body"]["files"]], 1
                return {"status": "Ok", "url": self.address}
            case "GetDatasetStatus":
                dataset.poll()
                return {"status": "READY"}
            case "GetDataset":
                return {"currentVersionNumber": dataset.version}
            case "GetDatasetMetadata":
                return {"info": {"isPrivate": dataset.is_private, "subtitle": dataset.subtitle}}
            case "ListDatasetFiles":
                return {"datasetFiles": [{"name": name} for name in dataset.files]}
        return FORBIDDEN

    def archive(self):
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as packed:
            for name, text in self.files.items():
                packed.writestr(name, text)
        return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        method = urlsplit(self.path).path.rpartition("/")[2]
        reply = self.server.answer(method, json.loads(self.body()))
        if method == "DownloadDataFiles" and method not in self.server.replies:
            self.send(302, b"", {"Location": f"{self.server.address}/archive.zip"})
        else:
            self.send(reply.get("code", 200), json.dumps(reply).encode(), {"Content-Type": "application/json"})

    def do_GET(self):
        self.send(200, self.server.archive(), {"Content-Type": "application/zip"})

    def do_PUT(self):
        self.server.uploads.append(self.body())
        self.send(self.server.replies.get("upload", 200), b"", {})

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def send(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
