"""The few routes of huggingface.co that a download uses, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        route = re.match(r"(?:/api/models)?/([^/]+/[^/?]+)/?([^/?]*)/?[^/?]*/?([^?]*)", self.path)
        name, kind, file = route.groups() if route else ("", "", "")
        folder = self.server.repositories.get(name)
        if folder is None:
            return self._send(401, b"{}", {"X-Error-Code": "RepoNotFound"})
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        ids = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if kind == "tree" and "unlisted" in name:
            return self._send(404, b"{}")
        if kind == "tree":
            tree = [
                {"type": "file", "path": n, "size": len(files[n]), "oid": ids[n]} for n in files
            ]
            return self._send(200, json.dumps(tree).encode())
        if kind != "resolve":
            info = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}
            return self._send(200, json.dumps(info).encode())
        if "gated" in name:
            return self._send(401, b"{}", {"X-Error-Code": "GatedRepo"})
        if file not in files:
            return self._send(404, b"{}", {"X-Error-Code": "EntryNotFound"})
        return self._send(200, files[file], {"ETag": f'"{ids[file]}"'})

    do_HEAD = do_GET

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for key, value in {
            "Content-Length": len(body),
            "X-Repo-Commit": COMMIT,
            **(headers or {}),
        }.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def fake_hub(repositories):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.repositories, server.requests = repositories, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
