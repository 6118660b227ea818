"""The real lease, publish, prune and tick code on a store in memory, with a clock and faults drawn from one seed.

Every session and tick is a greenlet that gives way before and after each store call. There it may be killed, paused
for longer than a lease, or handed an HTTP error, also for a commit that has landed.
"""

import heapq
import itertools
import json
import random
from collections import Counter
from contextlib import suppress

from greenlet import greenlet

from regdial.errors import UserError
from regdial.relay.hub import hub_failure
from regdial.relay.launching import Busy, Platform
from regdial.relay.lease import Lease
from regdial.relay.state import Relay, current_step, named_blobs, new_state
from regdial.relay.stores import STATE_FILE, StoredState, Unavailable
from regdial.relay.tick import tick

LEASE, LAST_STEP, PLATEAU, STORMY_UNTIL, GIVE_UP = 1800, 6, 4, 30_000, 150_000
FOREIGN = {"relay/0ther/step_1-0.zip": "another run's", "notes.zip": "the user's"}


class Killed(BaseException):
    pass


class Store:
    """One process's view of the world's store."""

    name = "sim/store"

    def __init__(self, world, actor):
        self.world, self.actor = world, actor

    def _call(self, kind, act):
        self.world.hazard(kind)
        self.world.reply_badly(kind)
        result = act()
        self.world.hazard(f"after {kind}")
        self.world.reply_badly(f"landed {kind}", (500, 502, 504, None))
        return result

    def read(self):
        return self._call("read", lambda: StoredState(str(self.world.head), self.world.text, set(self.world.paths)))

    def upload(self, path, file):
        self.world.wait(self.world.rng.uniform(10, 400))
        self._call("upload", lambda: self.world.objects.add(path))

    def commit(self, parent, text, add, delete):
        self._call("commit", lambda: self.world.commit(self.actor, parent, text, add, delete))

    def purge(self, blobs):
        self._call("purge", lambda: self.world.purge(blobs))

    def history_takes_storage(self):
        return False

    def squash(self):
        self._call("squash", self.world.squash)


class Cloud(Platform):
    name = "cloud"

    def __init__(self, world):
        self.world = world

    def launch(self, store, state, session, seconds):
        world = self.world
        world.hazard("launch")
        if world.chance("busy", 0.1):
            raise Busy("Maximum batch GPU session count of 2 reached.")
        for _ in range(2 if world.chance("duplicate", 0.15) else 1):
            world.running[session] += 1
            world.spawn(world.session, session, after=world.rng.uniform(5, 2000))
        if world.chance("launch in doubt", 0.1):
            raise Unavailable("no reply")

    def ended(self, state, session):
        return None if self.world.running[session] else "ERROR"


class World:
    def __init__(self, seed, lease_class=Lease):
        self.rng, self.lease_class, self.now = random.Random(seed), lease_class, 0.0
        self.kills, self.pauses, self.errors = (self.rng.choice((0, 0.01, 0.04)) for _ in range(3))
        self.state = new_state("abc123", {"profile": "smoke", "overrides": {}})
        self.state.update(stages=["04"], platforms={"cloud": None})
        self.text, self.head = json.dumps(self.state), 0
        self.foreign = set(FOREIGN) if seed % 2 else set()  # history is squashed only where there are none
        self.paths, self.objects = {STATE_FILE, *self.foreign}, set(self.foreign)
        self.running, self.seen, self.queue, self.order = Counter(), Counter(), [], itertools.count()
        self.owner = None  # the process whose claim landed last, by the store's own account
        self.scheduler = greenlet.getcurrent()

    def chance(self, what, probability):
        happens = self.now < STORMY_UNTIL and self.rng.random() < probability
        self.seen[what] += happens
        return happens

    def spawn(self, act, *args, after=0.0):
        def live():
            with suppress(Killed, UserError):
                act(*args)

        heapq.heappush(self.queue, (self.now + after, next(self.order), greenlet(live, self.scheduler)))

    def wait(self, seconds):
        heapq.heappush(self.queue, (self.now + seconds, next(self.order), greenlet.getcurrent()))
        self.scheduler.switch()

    def hazard(self, where):
        if self.chance(f"kill: {where}", self.kills):
            raise Killed
        self.wait(self.rng.uniform(0.5, 4) * LEASE if self.chance("pause", self.pauses) else self.rng.random())

    def reply_badly(self, where, statuses=(409, 412, 429, 500, 503, None)):
        if self.chance(f"error: {where}", 3 * self.errors):
            status = self.rng.choice(statuses)
            self.seen[status] += 1
            raise hub_failure(Store.name, status, "", '"api";r=0;t=120')

    def relay(self, actor):
        skew = self.rng.uniform(-1.2, 1.2) * LEASE if self.chance("skew", 0.3) else 0
        return Relay(Store(self, actor), lambda: self.now + skew, self.wait, self.rng)

    def commit(self, actor, parent, text, add, delete):
        if parent != str(self.head):
            self.seen["lost race"] += 1
            raise hub_failure(Store.name, 412, "")
        old, new = self.state, json.loads(text)
        holder, was = (state["lease"] and state["lease"]["session"] for state in (new, old))
        if any(new[key] != old[key] for key in ("checkpoints", "plateau", "stages", "files")):
            assert actor is self.owner, "a stale holder published"
        if new["checkpoints"] and old["checkpoints"]:
            order = [(state["checkpoints"][0]["rollbacks"], current_step(state)) for state in (old, new)]
            assert order[0] <= order[1], "the step went back without a rollback"
        assert sum(s["started"] is None and s["outcome"] is None for s in new["sessions"]) <= 1, "two are queued"
        assert self.paths.issuperset(delete), "a missing path was deleted"
        if holder != was:
            self.owner = actor if holder else None
            self.seen["takeover"] += bool(was and holder)
        self.state, self.text, self.head = new, text, self.head + 1
        self.paths = self.paths.union(add).difference(delete)
        self.check_files()

    def purge(self, blobs):
        self.objects -= {blob["path"] for blob in blobs}
        self.check_files()

    def squash(self):
        assert not self.foreign, "another run's history was squashed"
        self.seen["squash"] += 1
        self.head += 1

    def check_files(self):
        needed = {blob["path"] for blob in named_blobs(self.state) if blob != self.state["uploading"]}
        assert needed <= self.paths & self.objects, "a checkpoint vanished"
        assert self.foreign <= self.paths & self.objects, "another run's file was touched"

    def session(self, name=""):
        """What `relay work` does, with a wait in place of training."""
        actor = {"alive": True}
        lease = self.lease_class(self.relay(actor), LEASE, "cloud", name)
        lease.squash_commits = 15

        def heartbeat():
            while self.wait(LEASE / 3) or actor["alive"]:
                with suppress(Unavailable):
                    lease.renew()

        def blob(label):
            return {"path": f"relay/abc123/{label}-{lease.relay.nonce()}.zip", "sha256": "", "bytes": 1}

        try:
            state = lease.claim(["train"])
            self.spawn(heartbeat)
            step, rollbacks = current_step(state), state["checkpoints"][0]["rollbacks"] if state["checkpoints"] else 0
            for _ in range(self.rng.randint(1, 3)):
                if step < LAST_STEP:
                    self.wait(self.rng.uniform(100, 700))
                    back = step > 1 and self.chance("rollback", 0.05)
                    step, rollbacks = (step - 1, rollbacks + 1) if back else (step + 1, rollbacks)
                    checkpoint = {"blob": blob(step), "step": step, "rollbacks": rollbacks, "loss": 1.0}
                    lease.publish(checkpoint, None, plateau=step == PLATEAU)
            if step == LAST_STEP:
                model = blob("model")
                lease.relay.with_retries(lambda: lease.relay.store.upload(model["path"], None))
                lease.hand_in(["06"], {"model": model})
            lease.release("done")
        finally:
            actor["alive"] = False
            self.running[name] -= bool(name)

    def tick(self):
        relay = self.relay(object())
        if tick(relay, [Cloud(self)]).state["halted"]:  # the user answers a halt by resuming
            self.seen["halt"] += 1
            relay.update(lambda state: state.update(halted=None, resumed_at=len(state["sessions"])))

    def timer(self):
        while "06" not in self.state["stages"]:
            assert self.now < GIVE_UP, "the run did not finish once the faults stopped"
            for _ in range(2 if self.chance("two ticks", 0.2) else 1):
                self.spawn(self.tick)
            if self.chance("by hand", 0.1):
                self.spawn(self.session)
            self.wait(self.rng.uniform(600, 1500))


def simulate(seed, lease_class=Lease):
    """Run one schedule to its end, and count what happened in it. A broken promise raises AssertionError."""
    world = World(seed, lease_class)
    world.spawn(world.timer)
    while world.queue:
        world.now, _, process = heapq.heappop(world.queue)
        process.switch()
    assert current_step(world.state) == LAST_STEP
    return world.seen


class Unfenced(Lease):
    """The mutation: a holder that never checks whether it still is one."""

    def _fence(self, state):
        pass
