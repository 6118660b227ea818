from collections import Counter

import pytest
from relay_simulation import Unfenced, simulate


def test_every_promise_holds_in_300_seeded_schedules_that_cover_every_fault():
    seen = sum(map(simulate, range(300)), Counter())
    calls = ("read", "upload", "commit", "purge", "squash")
    faults = [f"kill: {when}{call}" for call in calls for when in ("", "after ")]
    faults += ["error: landed commit", 409, 412, 429, 500, 503, None, "pause", "skew", "duplicate", "two ticks"]
    faults += ["takeover", "lost race", "rollback", "squash", "halt", "busy", "launch in doubt"]
    assert [fault for fault in faults if not seen[fault]] == []


def test_a_schedule_depends_on_its_seed_alone():
    assert simulate(7) == simulate(7) != simulate(8)


def test_without_the_fence_a_stale_holder_publishes():
    with pytest.raises(AssertionError, match="a stale holder published"):
        for seed in range(300):
            simulate(seed, Unfenced)
