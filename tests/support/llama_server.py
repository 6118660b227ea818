"""llama.cpp's own server, on a file that `regdial gguf` writes."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest

from regdial.cli import main
from regdial.decoding.decoder import log_softmax

needed = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp's llama-server on PATH")


@contextmanager
def serving(folder, *arguments):
    """Yields a function that asks it. Its cache is fp32, as ours is."""
    assert main(["gguf", str(folder / "model.gguf"), *arguments]) == 0
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -ctk f32 -ctv f32 -fa off -t 1 -np 1".split()
    server = subprocess.Popen(["llama-server", "-m", folder / "model.gguf", *options], stderr=subprocess.DEVNULL)

    def ask(route, **body):
        request = Request(f"http://127.0.0.1:{port}/{route}", json.dumps(body).encode())
        for _ in range(600):
            assert server.poll() is None
            try:
                return json.load(build_opener(ProxyHandler({})).open(request))
            except OSError:  # still loading
                time.sleep(0.1)

    try:
        yield ask
    finally:
        server.terminate()
        server.wait()


def gap(ask, writer, ids):
    """The mean difference from our log-probabilities, over the twenty ids that it finds likeliest after `ids`."""
    letter = writer.tokenizer.encode("a")[0]  # it reports nothing after half a character, so it is made to write this
    reply = ask("completion", prompt=ids, n_predict=1, n_probs=20, logit_bias=[[letter, 100]])
    ours = log_softmax(writer.decoder.start([ids], 1).logits())[0]
    return np.mean(
        [abs(one["logprob"] - ours[one["id"]]) for one in reply["completion_probabilities"][0]["top_logprobs"]]
    )
