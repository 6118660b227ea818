"""Reading a Hub dataset through rate limits and outages, with the real clients and a clock that only sleeps move."""

from contextlib import closing
from itertools import count

import pytest
from fake_datasets import DatasetHub, parquet, point_clients_at
from relay_parts import Clock

from regdial.errors import UserError
from regdial.reading import hub
from regdial.reading.downloads import Unavailable

pytestmark = [pytest.mark.long, pytest.mark.kaggle_image]
FILES = {
    "README.md": b"---\nconfigs:\n- config_name: default\n  data_files: ours/*\n---\n",
    "ours/a.parquet": parquet({"text": ["right"]}),
    "train.csv": b"text\nwrong",  # read by a client that has missed the card
}


@pytest.fixture
def clock(monkeypatch):
    clock = Clock(0)
    monkeypatch.setattr("time.sleep", clock.sleep)
    return clock


@pytest.fixture
def served(clock, tmp_path, monkeypatch):
    hub._stream.cache_clear()
    with closing(DatasetHub()) as served:
        point_clients_at(served.url, tmp_path / "hf", monkeypatch.setattr)
        yield served


def read(spelling, folder):
    dataset = hub.pin(hub.Dataset.parse(spelling), folder / "revisions.json")
    return [record["text"] for _, record in hub.piece_records(dataset, 0)]


class Outage:
    """Refuses every request for `seconds`, from request number `first` on."""

    def __init__(self, clock, status, first, seconds):
        self.clock, self.status, self.first, self.seconds = clock, status, first, seconds
        self.requests, self.until = count(), None

    def __call__(self):
        if next(self.requests) == self.first:
            self.until = self.clock.now + self.seconds
        if self.until is None or self.clock.now >= self.until:
            return None
        window_left = min(300, int(self.until - self.clock.now))
        headers = {"RateLimit": f'"api";r=0;t={window_left}'} if self.status == 429 else {}
        return self.status, {"error": "not now"}, headers


@pytest.mark.parametrize("status, seconds", [(429, 300), (429, 900), (503, 300), (503, 20)])
def test_an_outage_may_begin_at_any_request(served, clock, tmp_path, status, seconds):
    for first in count():
        name = f"me/try{status}-{seconds}-{first}"
        served.publish(name, FILES | {"fresh": name.encode()})
        served.refusal = Outage(clock, status, first, seconds)
        assert read(f"hf:{name}", tmp_path) == ["right"], first
        if served.refusal.until is None:
            break
    assert first > 5


def test_an_endless_outage_is_not_blamed_on_the_name(served, clock, tmp_path):
    served.publish("me/chat", FILES)
    served.refusal = Outage(clock, 503, 1, 10**6)
    with pytest.raises(Unavailable, match="hf:me/chat cannot be read"):
        read("hf:me/chat", tmp_path)
    assert 300 < clock.now < 3600


@pytest.mark.parametrize("spelling", ["hf:me/gone", "hf:me/empty", "hf:me/chat:unknown", "hf:me/chat::unknown"])
def test_what_is_truly_missing_fails_at_once(served, clock, tmp_path, spelling):
    served.publish("me/chat", FILES)
    served.publish("me/empty", {"notes.xyz": b""})
    with pytest.raises(UserError, match="cannot be read") as caught:
        read(spelling, tmp_path)
    assert clock.now == 0 and not isinstance(caught.value, Unavailable)


def test_a_dataset_deleted_after_it_was_pinned_fails_at_once(served, clock, tmp_path):
    served.publish("me/brief", FILES)
    hub.pin(hub.Dataset.parse("hf:me/brief"), tmp_path / "revisions.json")
    del served.heads["me/brief"]
    with pytest.raises(UserError, match="cannot be read"):
        read("hf:me/brief", tmp_path)
    assert clock.now == 0


def test_with_no_connection_the_first_question_gives_up_soon(served, clock, tmp_path):
    served.drops = lambda: True
    with pytest.raises(Unavailable):
        read("hf:me/chat", tmp_path)
    assert clock.now <= 20
