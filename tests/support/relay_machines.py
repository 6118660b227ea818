"""A relayed run of the `30m` profile on a loopback Hub that drops connections, with each session on a new machine."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import count

import psutil
from fake_datasets import hub_list, spliced
from fake_services import REPO, call, client_environment

from regdial.corpus.packaged_data import DATA, read_table
from regdial.reading.readers import read

_BEGIN = f"""
import json, sys
from regdial.relay.address import open_store
from regdial.relay.state import Relay, new_state

relay = Relay(open_store({REPO!r}))
relay.with_retries(relay.store.create)
relay.update(lambda state: None, first=new_state("abc123", json.loads(sys.argv[1])) | {{"prepare_here": False}})"""


def machine(folder, hub):
    """The environment of a machine that has nothing of any run."""
    return client_environment(folder, hub)


def publish_sources(hub, documents, shards):
    """Fill the list's datasets with more than their share of `documents`, made from the package's sample."""
    entries = read_table("sources")
    files = [name for entry in entries.values() if "sample" in entry for name in entry["packaged"]]
    stock = [row.text for name in files for row in read(DATA / name)]
    weights = {name: entry["hub"]["weight"] for name, entry in entries.items() if "hub" in entry}
    texts = {name: spliced(stock, round(documents * weight / 80) + 8, name) for name, weight in weights.items()}
    for repo, files in hub_list(texts, shards).items():
        hub.publish(repo, files)


def begin(hub, folder, request, drop_every):
    """Store a run that its sessions are to prepare. From here on, every `drop_every`-th request is dropped."""
    call(machine(folder, hub), "-c", _BEGIN, request)
    requests, answer, stored = count(1), hub.answer, threading.Event()
    hub.drops = lambda: next(requests) % drop_every == 0

    def gated(method, path, body, headers):
        """So little text would be sifted before any part is sent, so the sources wait for the first."""
        if "/datasets/" in path and any(folder.parent.glob("*/tmp/*/run/.corpus-work/*/finished.json")):
            stored.wait(30)
        try:
            return answer(method, path, body, headers)
        finally:
            if holds("work/01/")(hub.state):
                stored.set()

    hub.answer = gated


def holds(prefix):
    """A moment to kill at: when the store first has a file whose name begins so."""
    return lambda state: any(name.startswith(prefix) for name in state["files"])


def session(hub, env, platform="local", killed_when=None):
    """Run a session and return its log. Once the state is `killed_when`, all its processes get SIGKILL."""
    command = [sys.executable, "-m", "regdial", "relay", "work", f"--store={REPO}", f"--platform={platform}"]
    with open(f"{env['HOME']}/log", "w+", encoding="utf-8") as log:
        job = psutil.Popen(command, env=env, stdout=log, stderr=subprocess.STDOUT)
        try:
            while job.poll() is None and not (killed_when and killed_when(hub.state)):
                time.sleep(0.05)
        finally:
            for process in [job, *job.children(recursive=True)] if job.poll() is None else ():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            job.wait()
        log.seek(0)
        said = log.read()
    assert killed_when(hub.state) if killed_when else job.returncode == 0, said
    return said
