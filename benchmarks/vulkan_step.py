"""Time the GRU's training step on Vulkan, and count what it asks of the adapter. Each line of output is JSON.

    python benchmarks/vulkan_step.py --width 256 --batch 32 --context 16 --precision fp32 fp16

It uses only the names of release 0.1.0, so with PYTHONPATH at a clone of that, it times the release.
"""

import argparse
import json
import time
from dataclasses import replace
from statistics import median
from types import SimpleNamespace

import numpy as np

from regdial.gru.folder import GruShape
from regdial.gru.vulkan.device import Dispatch
from regdial.gru.vulkan.learner import VulkanLearner
from regdial.settings import PROFILES, Settings
from regdial.training.plan import Plan


def measure(settings: Settings, precision: str, rounds: int) -> dict:
    learner = VulkanLearner(GruShape(settings.width), settings, Plan("vulkan", precision, 0, False))
    ids = np.random.RandomState(0).randint(1, 108, (settings.batch, settings.context + 1))
    batch = SimpleNamespace(inputs=ids[:, :-1], targets=ids[:, 1:], starts=ids[:, :-1] == 1)
    device, commands, times = learner.device, learner.window_commands + learner.update_commands, []
    for _ in range(1 + rounds):  # the first compiles the kernels
        before = time.perf_counter(), time.process_time(), device.submissions, getattr(device, "host_bytes", 0)
        loss, _ = learner.train_step(batch, 1e-4)
        after = time.perf_counter(), time.process_time(), device.submissions, getattr(device, "host_bytes", 0)
        times.append(np.subtract(after, before).tolist())
    seconds, processor_seconds, submissions, host_bytes = map(median, zip(*times[1:], strict=True))
    kernels = [one.kernel for one in commands if isinstance(one, Dispatch)]
    result = {"adapter": device.name, "precision": precision, "cooperative": "step_cooperative" in kernels}
    result |= {"loss": loss, "seconds": seconds, "processor_seconds": processor_seconds}
    result |= {"dispatches": len(kernels), "submissions": submissions}
    if host_bytes:  # the release does not count bytes
        from regdial.gru.vulkan.commands import traffic

        result |= traffic(commands) | {"host_bytes": host_bytes}
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"width": 256, "batch": 32, "context": 16, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--precision", nargs="+", choices=("fp32", "fp16"), default=["fp32"])
    args = parser.parse_args()
    sizes = {"width": args.width, "batch": args.batch, "context": args.context}
    for precision in args.precision:
        print(json.dumps(sizes | measure(replace(PROFILES["dialogue"], **sizes), precision, args.rounds)), flush=True)
