"""Loopback stand-ins for the Hugging Face Hub and Kaggle that keep the real services' awkward behaviour."""

import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import sysconfig
import threading
import time
import uuid
import venv
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

TOKEN = "hf_dummyTokenOfTheLoopbackHub"
XET_TOKEN = "dummy-xet-token"
REPO = "someone/relay"


class Service:
    """An HTTP server on a free loopback port. `answer` returns a body, or (status, body, headers)."""

    def __init__(self):
        service, self.requests, self.lock = self, [], threading.RLock()

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                path, body = (
                    unquote(urlsplit(self.path).path),
                    self.rfile.read(int(self.headers["Content-Length"] or 0)),
                )
                self.headers["Query"] = urlsplit(self.path).query
                service.requests.append(f"{self.command} {path}")
                reply = service.answer(self.command, path, body, self.headers)
                status, data, headers = reply if isinstance(reply, tuple) else (200, reply, {})
                if not isinstance(data, bytes):
                    data, headers = json.dumps(data).encode(), {"Content-Type": "application/json", **headers}
                self.send_response(status)
                for name, value in {"Content-Length": len(data), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else data)

            do_GET = do_HEAD = do_POST = do_PUT = serve

            def log_message(self, *args):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *args: None  # a killed client
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()


def _error(status, message, code=None):
    return status, {"error": message}, {"X-Error-Message": message, **({"X-Error-Code": code} if code else {})}


def _git_oid(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class FakeHub(Service):
    """One repo. A tree maps a path to its bytes, or to the SHA-256 of an LFS object.

    Deleting a path frees nothing, a squash replaces the head, and a purge deletes by content whatever it is told to.
    A commit of 100 files or more times out.

    With `xet`, large files go to a Xet server that keeps only their size. A `v2` repo knows them by their Xet hash
    alone, and a squash frees what no branch uses. `v2` is what it answers when asked for its LFS files: "names",
    "nothing" or "404".
    """

    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.exists, self.private, self.capacity, self.upload_seconds = False, True, 10**11, 0
        self.objects, self.trees, self.branches, self.history = {}, {}, {}, 0
        self.xet, self.v2 = False, ""
        self.faults = []  # [pattern, status, times, whether the request takes effect first]
        self.commit({".gitattributes": b"*.zip filter=lfs"})

    @property
    def tree(self):
        return self.trees[self.branches["main"]]

    @property
    def state(self):
        return json.loads(self.tree["RUN_STATE.json"])

    @property
    def stored_bytes(self):
        return sum(map(len, list(self.objects.values())))

    @property
    def _used(self):
        """Of a free account's 100 GB, so that `capacity` is left."""
        return 10**11 - self.capacity + self.stored_bytes

    def commit(self, tree, branch="main"):
        self.branches[branch] = sha = hashlib.sha1(uuid.uuid4().bytes).hexdigest()
        self.trees[sha], self.history = tree, self.history + 1
        return sha

    def fail(self, pattern, status, times=1, lands=False):
        self.faults.append([pattern, status, times, lands])

    def answer(self, method, path, body, headers):
        if method == "PUT":
            time.sleep(self.upload_seconds)
        elif headers["Authorization"] != f"Bearer {XET_TOKEN if path.startswith('/cas/') else TOKEN}":
            return _error(401, "Invalid credentials in Authorization header")
        with self.lock:
            for fault in self.faults:
                if fault[2] and re.search(fault[0], f"{method} {path}"):
                    fault[2] -= 1
                    if fault[3]:
                        self._route(method, path, body)
                    return fault[1], {"error": "injected"}, {"RateLimit": '"api";r=0;t=1'} if fault[1] == 429 else {}
            return self._route(method, path, body)

    def _route(self, method, path, body):
        if path == "/api/repos/create":
            asked = json.loads(body)
            if not self.exists:
                self.private &= asked.get("private") is True or asked.get("visibility") == "private"
            status, self.exists = 409 if self.exists else 200, True
            return status, {"url": f"{self.url}/{REPO}"}, {}
        if path.startswith("/cas/"):
            unknown = "/chunks/" in path or "/v2/" in path  # the client then sends every chunk, by the older route
            return _error(404, "Not found") if unknown else {"was_inserted": True, "result": 1}
        if path == "/api/validate-yaml":
            return {}
        if path == "/api/settings/repositories":
            usage = {"id": "someone/other", "type": "model", "updatedAt": "2026-01-01T00:00:00.000Z"}
            return [usage | {"visibility": "private", "storage": self._used}]
        if method == "PUT":
            self.objects[hashlib.sha256(body).hexdigest()] = body
            return {}
        if not self.exists or REPO not in path:
            return _error(404, "Repository not found", "RepoNotFound")
        action, _, rest = path.split(REPO, 1)[1].lstrip("/.").partition("/")
        return getattr(self, f"_{action.replace('-', '_') or 'info'}")(rest, body)

    def _info(self, rest, body):
        listing = {"siblings": [{"rfilename": path} for path in self.tree], "usedStorage": self._used}
        return {"id": REPO, "sha": self.branches["main"], "private": self.private, **listing}

    _revision = _info

    def _resolve(self, rest, body):
        revision, _, path = rest.partition("/")
        sha = self.branches.get(revision, revision)
        if sha not in self.trees:
            return _error(404, "Invalid rev id", "RevisionNotFound")
        data = self.objects.get(entry := self.trees[sha].get(path), entry)
        if not isinstance(data, bytes):
            return _error(404, "Entry not found", "EntryNotFound")
        return 200, data, {"X-Repo-Commit": sha, "ETag": f'"{_git_oid(data)}"'}

    def _preupload(self, rest, body):
        large = "xet" if self.v2 and json.loads(body).get("supportsXetUploadMode") else "lfs"

        def mode(path):
            entry = self.tree.get(path)
            ignored = path.encode() in self.tree.get(".gitignore", b"")
            oid = _git_oid(entry) if isinstance(entry, bytes) else entry  # by which the client skips an unchanged file
            return {"uploadMode": large if path.endswith(".zip") else "regular", "shouldIgnore": ignored, "oid": oid}

        return {"files": [{"path": file["path"], **mode(file["path"])} for file in json.loads(body)["files"]]}

    def _xet_write_token(self, rest, body):
        if self.stored_bytes >= self.capacity:
            return _error(403, "Private repository storage limit reached, please upgrade your plan")
        url = f"{self.url}/cas"
        expires = int(time.time()) + 55  # too soon for a client to keep it for its next upload
        headers = {"X-Xet-Cas-Url": url, "X-Xet-Access-Token": XET_TOKEN, "X-Xet-Token-Expiration": expires}
        return 200, {"casUrl": url, "accessToken": XET_TOKEN, "exp": expires}, headers

    def _git(self, rest, body):
        wanted = json.loads(body)["objects"]
        if self.xet:
            return {"transfer": "xet", "objects": wanted}
        if self.stored_bytes + sum(entry["size"] for entry in wanted) > self.capacity:
            return _error(403, "Private repository storage limit reached, please upgrade your plan")
        upload = {"actions": {"upload": {"href": f"{self.url}/upload"}}}
        return {"objects": [entry | ({} if entry["oid"] in self.objects else upload) for entry in wanted]}

    def _commit(self, rest, body):
        tree = dict(self.tree)
        if len(body.splitlines()) > 100:  # one line is the header
            return _error(504, "Gateway Time-out")
        for line in map(json.loads, body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header" and value.get("parentCommit") not in (None, self.branches["main"]):
                return _error(412, "A commit has happened since. Please refresh and try again.")
            if key == "file":
                tree[value["path"]] = base64.b64decode(value["content"])
            elif key == "lfsFile" and self.xet:
                name = hashlib.sha256(value["oid"].encode()).hexdigest() if self.v2 else value["oid"]
                self.objects[name] = bytes(value["size"])
                tree[value["path"]] = name
            elif key == "lfsFile":
                if value["oid"] not in self.objects:
                    return _error(400, "LFS pointer pointed to a file that does not exist")
                tree[value["path"]] = value["oid"]
            elif key == "deletedFile" and tree.pop(value["path"], None) is None:
                return _error(404, "A file with this name doesn't exist", "EntryNotFound")
        sha = self.commit(tree)
        return {"commitOid": sha, "commitUrl": f"{self.url}/{REPO}/commit/{sha}"}

    def _refs(self, rest, body):
        branches = [{"name": name, "ref": name, "targetCommit": sha} for name, sha in self.branches.items()]
        return {"branches": branches, "tags": [], "converts": []}

    def _tree(self, rest, body):
        def hashes(entry):
            if isinstance(entry, bytes):
                return {}
            return {"xetHash": entry} if self.v2 else {"lfs": {"oid": entry, "size": 1, "pointerSize": 1}}

        if "/" in rest:
            return _error(404, "Entry not found", "EntryNotFound")
        tree = self.trees[self.branches.get(rest, rest)]
        return [{"type": "file", "path": path, "size": 1, "oid": "0", **hashes(entry)} for path, entry in tree.items()]

    def _lfs_files(self, rest, body):
        if rest == "batch":
            deletions = json.loads(body)["deletions"]
            for sha in deletions["sha"]:
                self.objects.pop(sha, None)
            if deletions["rewriteHistory"]:
                self.commit(self.tree)
            return {}
        if self.v2 in ("nothing", "404"):
            return [] if self.v2 == "nothing" else _error(404, "Not found")
        names = {entry: path for tree in self.trees.values() for path, entry in tree.items()} if self.v2 else {}
        common = {"oid": "0", "pushedAt": "2026-01-01T00:00:00.000Z"}
        return [
            {"fileOid": sha, "filename": names.get(sha, ""), "size": len(data), **common}
            for sha, data in self.objects.items()
        ]

    def _super_squash(self, rest, body):
        tree, old = self.tree, self.branches["main"]
        self.history = 0
        self.commit(tree)
        del self.trees[old]
        if self.v2:
            used = {entry for head in self.branches.values() for entry in self.trees[head].values()}
            self.objects = {name: data for name, data in self.objects.items() if name in used}
        return {}


class FakeKaggle(Service):
    """Queues what is pushed. `run_queued` executes it with papermill, in an empty folder and without the project."""

    def __init__(self, root):
        super().__init__()
        self.root = root
        self.reset()

    def reset(self):
        self.pushes, self.status, self.blobs, self.datasets = [], {}, {}, {}
        self.refusal, self.down = "", False
        self.quota = {"gpuQuota": {"totalTimeAllowed": "108000s"}, "tpuQuota": {"totalTimeAllowed": "72000s"}}

    def answer(self, method, path, body, headers):
        if method == "PUT":
            self.blobs[path[1:]] = body
            return {}
        if self.down:
            return 503, b"", {}
        if headers["Authorization"] != "Basic " + base64.b64encode(b"someone:dummy").decode():
            return 401, {"code": 401, "message": "Unauthenticated"}, {}
        return getattr(self, path.rsplit("/", 1)[1])(json.loads(body or "{}"))

    def GetAcceleratorQuotaStatistics(self, request):
        return {"quotaRefreshTime": time.strftime("%Y-%m-%dT00:00:00Z", time.gmtime(time.time() + 2e5)), **self.quota}

    def StartBlobUpload(self, request):
        return {"token": request["name"], "createUrl": f"{self.url}/{request['name']}"}

    def CreateDataset(self, request):
        files = {file["token"]: self.blobs[file["token"]] for file in request["files"]}
        self.datasets[f"{request['ownerSlug']}/{request['slug']}"] = {"private": request["isPrivate"], "files": files}
        return {"status": "Ok"}

    def CreateDatasetVersion(self, request):
        files = {file["token"]: self.blobs[file["token"]] for file in request["body"]["files"]}
        self.datasets[f"{request['ownerSlug']}/{request['datasetSlug']}"]["files"] = files
        return {"status": "Ok"}

    def GetDatasetStatus(self, request):
        known = f"{request['ownerSlug']}/{request['datasetSlug']}" in self.datasets
        return {"status": "READY"} if known else (403, {"code": 403, "message": "Permission denied"}, {})

    def SaveKernel(self, request):
        if len(request["text"].encode()) >= 10**6 or request["sessionTimeoutSeconds"] >= 12 * 3600:
            return 400, {"code": 400, "message": "Bad Request"}, {}
        if self.refusal:
            return {"error": self.refusal}  # with HTTP 200
        self.pushes.append(request)
        self.status[request["slug"]] = {}  # an absent status reads as QUEUED
        missing = [source for source in request["datasetDataSources"] if source not in self.datasets]
        return {"ref": request["slug"], "versionNumber": len(self.pushes), "invalidDatasetSources": missing}

    def GetKernelSessionStatus(self, request):
        unknown = 403, {"code": 403, "message": "Permission 'kernels.get' was denied"}, {}
        return self.status.get(f"{request['userName']}/{request['kernelSlug']}", unknown)

    def run_queued(self, env):
        push = self.pushes[-1]
        assert self.status[push["slug"]] == {}, "nothing is queued"
        self.status[push["slug"]] = {"status": "RUNNING"}
        machine = self.root / f"machine{len(self.pushes)}"
        for source in push["datasetDataSources"]:
            for name, data in self.datasets[source]["files"].items():
                (machine / "input/datasets" / source).mkdir(parents=True)
                (machine / "input/datasets" / source / name).write_bytes(data)
        done = execute(push["text"], machine, {name: value for name, value in env.items() if name != "HF_TOKEN"})
        self.status[push["slug"]] = {"status": "ERROR" if done.returncode else "COMPLETE"}
        return done


def bare_python(folder):
    """An interpreter with this one's libraries but not the project, to which pip can add."""
    venv.create(folder, symlinks=True)
    own_libraries = next(Path(folder).rglob("site-packages"))
    libraries = Path(folder, "libraries")  # named by a `.pth` file, so that pip leaves them alone
    libraries.mkdir()
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if not library.name.startswith("regdial"):
            (libraries / library.name).symlink_to(library)
    (own_libraries / "image.pth").write_text(str(libraries), encoding="utf-8")
    return Path(folder, "Scripts" if os.name == "nt" else "bin", "python")


def execute(notebook, machine, env):
    """Run a notebook's text as a batch service would. The executed copy is `machine/working/out.ipynb`."""
    (machine / "working").mkdir(parents=True)
    (machine / "working/helpers.py").write_text("OWNER = 'the user'", encoding="utf-8")  # as many Kaggle users have
    (machine / "in.ipynb").write_text(notebook, encoding="utf-8")
    python, env = bare_python(machine / "image"), env | {"HF_HOME": str(machine / "hf")}
    options = {"cwd": machine / "working", "env": env, "capture_output": True, "encoding": "utf-8"}
    assert subprocess.run([python, "-c", "import regdial"], **options).returncode
    return subprocess.run([python, "-m", "papermill", "--log-output", "../in.ipynb", "out.ipynb"], **options)


def client_environment(root, hub, kaggle=None):
    """Variables under which both real clients can reach nothing but the fakes."""
    (root / "home").mkdir(parents=True)
    (root / "tmp").mkdir()
    redirect = (
        "import importlib.abc, os, sys\n"
        "class Redirect(importlib.abc.MetaPathFinder):\n"
        "    def find_spec(self, name, path, target=None):\n"
        "        if name == 'kaggle':  # about to be imported, and so to authenticate\n"
        "            from kagglesdk import kaggle_env\n"
        "            kaggle_env._env_to_endpoint[kaggle_env.KaggleEnv.PROD] = os.environ['FAKE_KAGGLE']\n"
        "sys.meta_path.insert(0, Redirect())\n"
    )
    (root / "site").mkdir()
    (root / "site/sitecustomize.py").write_text(redirect, encoding="utf-8")
    foreign = ("HF_", "HUGGING", "KAGGLE", "LIGHTNING", "XDG_", "JUPYTER", "REGDIAL_MIRROR")
    kept = {name: value for name, value in os.environ.items() if not name.upper().startswith(foreign)}
    return kept | {
        **dict.fromkeys(("HOME", "USERPROFILE"), str(root / "home")),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        **dict.fromkeys(("HTTPS_PROXY", "https_proxy"), hub.url),  # which refuses, so that no public file is fetched
        "TMPDIR": str(root / "tmp"),
        "PYTHONPATH": str(root / "site"),
        "HF_ENDPOINT": hub.url,
        "HF_TOKEN": TOKEN,
        "HF_HUB_DISABLE_XET": "1",
        "HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1",  # for the tests that turn Xet on again
        "HF_XET_CLIENT_RETRY_BASE_DELAY": "1ms",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "FAKE_KAGGLE": (kaggle or hub).url,
        "KAGGLE_USERNAME": "someone",
        "KAGGLE_KEY": "dummy",
        "PIP_NO_INDEX": "1",
        "OMP_NUM_THREADS": "1",
    }


def call(env, *args, cwd=None, check=True):
    """Run Python with exactly `env`."""
    done = subprocess.run([sys.executable, *map(str, args)], env=env, cwd=cwd, capture_output=True, encoding="utf-8")
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
