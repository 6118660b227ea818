"""A Hub on loopback that serves one tiny model under any name. It can cut a download short, or refuse."""

import hashlib
from threading import Event

from fake_services import Service

COMMIT = "c" * 40
FILES = {"config.json": b"{}", "model.safetensors": bytes(range(256)) * 16}


class Hub(Service):
    def __init__(self):
        super().__init__()
        self.cuts = 0  # how many downloads of the weights are still to be cut short
        self.gone = False
        self.starts = []  # the byte at which each of those downloads began
        self.may_hang_up = Event()  # while it is clear, a download that was cut short stalls
        self.may_hang_up.set()
        self._hang_up = self.server.shutdown_request
        self.server.shutdown_request = self._hang_up_when_allowed

    def _hang_up_when_allowed(self, connection):
        if self.starts:
            self.may_hang_up.wait()
        self._hang_up(connection)

    def answer(self, method, path, body, headers):
        if self.gone:
            return 403, {}, {}
        if "/tree/" in path:
            return [{"type": "file", "path": name, "size": len(data), "oid": COMMIT} for name, data in FILES.items()]
        if path.startswith("/api/"):
            return {"id": "some/model", "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
        whole = FILES[path.rpartition("/")[2]]
        start = int((headers["Range"] or "bytes=0-")[6:-1])
        data = whole[start:]
        told = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(whole).hexdigest(), "Content-Length": len(data)}
        if method == "GET" and len(whole) > 2:
            self.starts.append(start)
            if self.cuts > 0:
                data = data[:1024]
                self.cuts -= 1
        return 206 if start else 200, data, told
