"""Several devices under torchrun. Rank 0 alone runs the loop and touches files; the others mirror its learner.

Batches and restored weights travel from rank 0, so other machines need no shared disk, and a checkpoint does not
depend on how many ranks wrote it. All is sent as JSON and tensors, never as a pickle, which could run code.
"""

import atexit
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from filelock import FileLock, Timeout
from torch import Tensor

from regdial.errors import UserError
from regdial.llama.adapters import Adapter
from regdial.llama.config import Shape
from regdial.llama.model import Llama, llama_from_weights
from regdial.places import child_environment
from regdial.settings import Settings
from regdial.tokens.loader import Batch, TreeBatch, WeightedBatch
from regdial.training.checkpoints import Snapshot
from regdial.training.learner import Learner, NamedTensors
from regdial.training.plan import Plan

_TIMEOUT = timedelta(hours=2)  # for rank 0's longest download or upload
_LAUNCHER = "REGDIAL_LAUNCHER_LOCK"  # a file that `launch` keeps locked for as long as it lives


class _Message(NamedTuple):
    action: str
    tensors: NamedTensors
    facts: dict[str, Any]


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def under_torchrun() -> bool:
    """Whether this process is one of several under torchrun."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def _send(action: str, tensors: Mapping[str, Tensor] | None = None, **facts: Any) -> None:
    """Send to every other rank the length of a JSON header, the header, and the tensors that it lists."""
    if world_size() == 1:
        return
    tensors = tensors or {}
    listed = {name: (str(one.dtype).removeprefix("torch."), one.shape) for name, one in tensors.items()}
    header = torch.tensor(list(json.dumps([action, listed, facts]).encode()), dtype=torch.uint8)
    for one in (torch.tensor(len(header)), header, *tensors.values()):
        _broadcast(one.cpu().contiguous(), dist.get_rank())


def _broadcast(tensor: Tensor, sender: int) -> Tensor:
    dist.broadcast(tensor.view(-1).view(torch.uint8), src=sender)
    return tensor


def _receive(sender: int = 0) -> _Message:
    """The tensors arrive as they are asked for, so no rank need hold them all; but each must be asked for."""
    length = int(_broadcast(torch.tensor(0), sender))
    header = _broadcast(torch.empty(length, dtype=torch.uint8), sender)
    action, listed, facts = json.loads(header.numpy().tobytes())

    def tensors() -> NamedTensors:
        for name, (dtype, size) in listed.items():
            empty = torch.empty(size, dtype=getattr(torch, dtype))
            yield name, _broadcast(empty, sender)

    return _Message(action, tensors(), facts)


def _batch_tensors(batch: Batch) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in vars(batch).items()}


class Leader(Learner):
    """Rank 0's learner, which has every other rank do as it does. Alone, it is a plain learner."""

    def __init__(self, shape: Shape, settings: Settings, plan: Plan, adapter: Adapter | None = None) -> None:
        if settings.batch < world_size():
            raise UserError(f"batch={settings.batch} cannot be shared among {world_size()} devices; raise it.")
        described = {"shape": asdict(shape), "settings": asdict(settings), "plan": asdict(plan)}
        _send("build", **described, adapter=asdict(adapter) if adapter else None)
        super().__init__(shape, settings, plan, adapter)

    def warm_start(self, vectors: Tensor) -> None:
        _send("warm_start", {"vectors": vectors})
        super().warm_start(vectors)

    def train_step(self, batch: Batch, rate: float) -> tuple[float, bool]:
        _send("train_step", _batch_tensors(batch), rate=rate)
        return super().train_step(batch, rate)

    def evaluate(self, batch: Batch) -> float:
        _send("evaluate", _batch_tensors(batch))
        return super().evaluate(batch)

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        if self.plan.fsdp:
            _send("weights")
        return super().weights()

    def snapshot(self) -> Snapshot:
        snapshot = super().snapshot()
        if self.plan.fsdp:
            for rank in range(1, world_size()):
                _send("moments", owner=rank)
                snapshot.optimizer.update(_receive(rank).tensors)
        return snapshot

    def restore_weights(self, weights: NamedTensors) -> None:
        by_name = dict(weights)
        _send("restore_weights", by_name)
        super().restore_weights(by_name.items())

    def restore(self, snapshot: Snapshot) -> None:
        self.restore_weights(snapshot.weights.items())
        _send("restore_optimizers", snapshot.optimizer, state=snapshot.state)
        self.restore_optimizers(snapshot.optimizer.items(), snapshot.state)

    def whole_model(self) -> Llama:
        """Return the model in one piece, to be stored."""
        if not self.plan.fsdp:
            return self.model
        return llama_from_weights(self.model.shape, {name: weight.cpu() for name, weight in self.weights()})


def _follow() -> None:
    """Do as rank 0's learner does, until it leaves."""
    learner: Any = None
    while True:
        message = _receive()
        if message.action == "leave":
            return
        if message.action == "build":
            learner = None  # frees the device before the next model arrives
            learner = _build_learner(message.facts)
        else:
            _mirror(learner, message)


def _build_learner(facts: dict[str, Any]) -> Learner:
    adapter = Adapter(**facts["adapter"]) if facts["adapter"] else None
    return Learner(Shape(**facts["shape"]), Settings(**facts["settings"]), Plan(**facts["plan"]), adapter)


def _mirror(learner: Learner, message: _Message) -> None:
    action, tensors, facts = message
    match action:
        case "train_step":
            learner.train_step(_batch_from(tensors), facts["rate"])
        case "evaluate":
            learner.evaluate(_batch_from(tensors))
        case "warm_start":
            learner.warm_start(**dict(tensors))
        case "restore_weights":
            learner.restore_weights(tensors)
        case "restore_optimizers":
            learner.restore_optimizers(tensors, facts["state"])
        case "weights":
            _drain(learner.weights())
        case "moments" if facts["owner"] == dist.get_rank():
            _send("moments", learner.moments())
        case "moments":
            _drain(_receive(facts["owner"]).tensors)


def _batch_from(tensors: NamedTensors) -> Batch:
    arrays = {name: tensor.numpy() for name, tensor in tensors}
    if "forks" in arrays:
        return TreeBatch(**arrays)
    return WeightedBatch(**arrays) if "weights" in arrays else Batch(**arrays)


def _drain(tensors: NamedTensors) -> None:
    """Take part in moving tensors that only rank 0 wants."""
    for _ in tensors:
        pass


def _end_with_launcher() -> None:
    """End this process when torchrun ends, or the program that called `launch`. A killed parent tells no one."""
    torchrun = os.getppid()
    launcher_lock = os.environ.get(_LAUNCHER)
    while os.getppid() == torchrun and (not launcher_lock or _is_held(launcher_lock)):
        time.sleep(0.5)
    os._exit(1)


def _is_held(lock: str) -> bool:
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True


@contextmanager
def process_group() -> Iterator[bool]:
    """Yields True on rank 0, or without torchrun. Any other rank works for rank 0 first, then yields False."""
    if not under_torchrun():
        yield True
        return
    threading.Thread(target=_end_with_launcher, daemon=True).start()
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=_TIMEOUT)
    try:
        if dist.get_rank() != 0:
            _follow()
        yield dist.get_rank() == 0
    except BaseException as error:
        # The others may be anywhere, even inside a collective, and closing an NCCL group would wait for them. So once
        # the error is reported this process ends without closing anything, and torchrun ends the others.
        atexit.register(os._exit, 2 if isinstance(error, UserError) else 1)
        raise
    if dist.get_rank() == 0:
        _send("leave")
    dist.destroy_process_group()
    time.sleep(0.5)  # gloo's threads need the GIL to drop their last tensor, and abort if Python is already exiting


def choose_world_size(settings: Settings) -> int:
    """Return how many processes should train here: by default, one for each GPU that a batch has a window for."""
    if not settings.track.shares_out:
        return 1
    gpus = torch.cuda.device_count() if settings.device in ("auto", "cuda") else 0
    if gpus and settings.ranks > gpus:
        raise UserError(f"ranks={settings.ranks}, but torch sees {gpus} GPU(s) here; lower it.")
    return settings.ranks or max(min(gpus, settings.batch), 1)


def launch(count: int, command: Sequence[str]) -> None:
    """Run `regdial COMMAND` under torchrun on `count` local devices, passing on what it says."""
    with tempfile.TemporaryDirectory() as scratch, FileLock(Path(scratch, "launcher.lock")) as lock:
        _run_ranks(count, command, lock.lock_file)


def _run_ranks(count: int, command: Sequence[str], launcher_lock: str) -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={count}"]
    threads = max(1, (os.cpu_count() or 1) // count)
    # Peer-to-peer copies are the usual cause of a hang between two T4s.
    defaults = {"NCCL_P2P_DISABLE": "1", "OMP_NUM_THREADS": str(threads)}
    env = defaults | child_environment() | {_LAUNCHER: launcher_lock}
    cause = ""  # once a rank has named one, torchrun's report of the failure adds nothing
    arguments = [*torchrun, "-m", "regdial", *command]
    with subprocess.Popen(arguments, env=env, stderr=subprocess.PIPE, encoding="utf-8", errors="replace") as process:
        assert process.stderr is not None
        try:
            for line in process.stderr:
                if line.startswith("regdial: "):
                    cause = cause or line.removeprefix("regdial: ")
                elif not cause:
                    sys.stderr.write(line)
        except KeyboardInterrupt:
            process.terminate()
            raise
    if process.returncode:
        raise UserError(cause or "a training process died; the same command resumes from the last checkpoint.")
