"""What the tests of a run's sources share."""

import pickle
import socket
from contextlib import closing, contextmanager

from fake_datasets import DatasetHub, point_clients_at

from regdial.corpus.sources import parts
from regdial.reading import hub


def texts(run):
    """Read every part after a round trip through pickle, as a worker would."""
    return [row.text for part in parts(run) for row in pickle.loads(pickle.dumps(part)).rows()]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


@contextmanager
def loopback_hub(tmp_path, monkeypatch):
    """A Hub on the loopback address, which is all that the real clients can reach. Nobody waits between tries."""
    look_up = socket.getaddrinfo

    def only_loopback(host, *args, **options):
        assert host == "127.0.0.1"
        return look_up(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setattr("datasets.config.STREAMING_READ_MAX_RETRIES", 1)  # as release 4.0.0 has for these errors
    hub._stream.cache_clear()
    with closing(DatasetHub()) as served:
        point_clients_at(served.url, tmp_path / "hf", monkeypatch.setattr)
        yield served
