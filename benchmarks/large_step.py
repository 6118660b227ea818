"""A large model's step on a GPU: as a T4 would take it, and compiled against the compiled peer.

    python benchmarks/large_step.py t4          # fp16, uncompiled, with the one fused attention that a T4 has
    python benchmarks/large_step.py compiled    # the card's own precision and kernels, with AdamW on both sides

`t4` also counts the bytes that the element-wise work of a pass reads and writes, which no card changes. The batches are
random documents of about 100 tokens that share no beginning. Each prints one line of JSON.
"""

import argparse
import json
from collections import Counter
from dataclasses import replace
from math import prod
from typing import Any

from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from regdial.checkup.probes import random_batch
from regdial.evaluation.race import Peer
from regdial.evaluation.timing import peak_bytes, time_in_turns
from regdial.llama.config import Shape
from regdial.settings import PROFILES, Settings
from regdial.training import devices
from regdial.training.learner import Learner
from regdial.training.plan import make_plan

T4_WINDOWS = 16  # in a pass, as the planner chooses on a T4
PASSES = 4
ROUNDS = 5
_NOT_COUNTED = ("mm", "_attention", "empty", "_unsafe_view")  # parts of names: products, and what moves nothing
_READS_WHAT_IT_RETURNS = ("index", "index_select", "gather", "embedding")
_CHANGES_FEW_ENTRIES = ("scatter_", "scatter_add_", "index_add_", "index_copy_", "index_fill_")
_NEVER_READS_ITS_FIRST = ("copy_", "fill_", "zero_", "zeros_like", "ones_like", "full_like", "new_zeros")


def stored_bytes(tree: Any) -> int:
    """The bytes of all tensors in `tree`. A broadcast dimension counts once."""
    total = 0
    for tensor in tree_leaves(tree):
        if isinstance(tensor, Tensor):
            sizes = [size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride]
            total += prod(sizes) * tensor.element_size()
    return total


class Traffic(TorchDispatchMode):
    """Counts each operation's inputs and outputs once, as if no cache helped and no kernel read anything twice."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes: Counter[str] = Counter()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        name = operation.overloadpacket.__name__
        if operation.is_view or any(part in name for part in _NOT_COUNTED):
            return result
        if name in _READS_WHAT_IT_RETURNS:
            self.bytes[name] += 2 * stored_bytes(result)
        elif name in _CHANGES_FEW_ENTRIES:
            self.bytes[name] += 2 * stored_bytes(args[1:])
        elif name in _NEVER_READS_ITS_FIRST:
            self.bytes[name] += stored_bytes([args[1:], result])
        else:
            self.bytes[name] += stored_bytes([args, result])
        return result


def build(settings: Settings) -> Learner:
    shape = Shape.of(settings)
    return Learner(shape, settings, make_plan(shape, settings, devices.choose(settings)))


def tokens_per_second(contestants: dict[str, Any], settings: Settings) -> dict[str, float]:
    batches = [random_batch(Shape.of(settings), settings.batch, seed) for seed in range(ROUNDS + 2)]
    turns = {name: lambda n, one=one: one.train_step(batches[n], 1e-4) for name, one in contestants.items()}
    return {name: settings.step_tokens / seconds for name, seconds in time_in_turns(turns, ROUNDS, 2).items()}


def as_on_a_t4(settings: Settings, windows: int) -> dict[str, Any]:
    settings = replace(settings, batch=PASSES * windows, micro_batch=windows, precision="fp16", compile="off")
    learner = build(settings)
    batch = random_batch(Shape.of(settings), windows)
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        speed = tokens_per_second({"ours": learner}, settings)["ours"]
        learner.backward(batch)  # from the second pass on, gradients are added to those that exist
        peak = peak_bytes(lambda: learner.backward(batch), learner.device.torch)
        with Traffic() as traffic:
            learner.backward(batch)
    megabytes = {name: size / batch.inputs.size / 1e6 for name, size in traffic.bytes.most_common()}
    return {
        "hardware": learner.device.description,
        "tokens_per_second": speed,
        "pass_gigabytes": peak / 1e9,
        "megabytes_a_token": sum(megabytes.values()),
        "by_operation": {name: round(size, 3) for name, size in megabytes.items() if size >= 0.01},
    }


def compiled(settings: Settings, windows: int) -> dict[str, Any]:
    settings = replace(settings, batch=windows, micro_batch=windows, optimizer="adamw", compile="on")
    ours = build(settings)
    peer = Peer(Shape.of(settings), ours.device.torch, ours.device.precision, "sdpa")
    if ours.plan.compiled:
        peer.compile(random_batch(Shape.of(settings), windows))
    return {
        "hardware": ours.device.description,
        "compiled": ours.plan.compiled,
        "windows": windows,
        "tokens_per_second": tokens_per_second({"ours": ours, "peer": peer}, settings),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("way", choices=("t4", "compiled"))
    parser.add_argument("--profile", default="125m", choices=PROFILES)
    parser.add_argument("--windows", type=int, default=T4_WINDOWS, help="in a pass")
    args = parser.parse_args()
    measure = as_on_a_t4 if args.way == "t4" else compiled
    print(json.dumps(measure(PROFILES[args.profile], args.windows)))
