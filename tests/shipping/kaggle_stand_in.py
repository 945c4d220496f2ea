"""A stand-in for Kaggle on loopback, which the real CLI reaches as its proxy."""

import io
import json
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class StandIn(ThreadingHTTPServer):
    """`replies` overrides what a method answers; `calls` holds each method's requests."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.files, self.replies, self.calls, self.uploads, self.submissions = {}, {}, {}, [], []

    def environment(self, home):
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], self.address)
        account = {"HOME": str(home), "TMPDIR": str(home), "KAGGLE_USERNAME": "ada", "KAGGLE_KEY": "not-a-real-key"}
        return proxies | account | {"KAGGLE_API_ENVIRONMENT": "LOCALHOST", "no_proxy": "", "NO_PROXY": ""}

    def answer(self, method, request):
        self.calls.setdefault(method, []).append(request)
        if method in self.replies:
            return self.replies[method]
        match method:
            case "StartSubmissionUpload" | "StartBlobUpload":
                return {"token": "blob", "createUrl": f"{self.address}/upload"}
            case "CreateSubmission" | "CreateCodeSubmission":
                entry = {"ref": len(self.submissions) + 1, "date": "2027-01-02T10:00:00Z", "status": "PENDING"}
                self.submissions.append(entry | {"description": request["submissionDescription"]})
                return {"ref": entry["ref"], "message": "Successfully submitted"}
            case "ListSubmissions":
                return {"submissions": self.submissions}
            case "SaveKernel":
                return {"versionNumber": len(self.calls[method]), "url": self.address}
            case "GetDatasetStatus" if "CreateDataset" in self.calls:
                return {"status": "READY"}
            case "CreateDataset" | "CreateDatasetVersion":
                return {"status": "Ok", "url": self.address}
        return {"code": 404, "message": f"{method}: not found"}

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
