"""Time the GRU's training step on Vulkan, and count what it asks of the adapter. Each line of output is JSON.

python benchmarks/vulkan_step.py --width 256 --batch 32 --context 16 --precision fp32 fp16
"""

import argparse
import json
import time
from dataclasses import replace
from statistics import median

from regdial.gru.folder import GruShape
from regdial.gru.lanes import random_batch
from regdial.gru.vulkan.commands import Dispatch, traffic
from regdial.gru.vulkan.learner import VulkanLearner
from regdial.settings import PROFILES, Settings
from regdial.training.plan import Plan


def time_step(learner: VulkanLearner) -> dict[str, float]:
    device = learner.device
    batch = random_batch(learner.settings)
    submissions = device.submissions
    host_bytes = device.host_bytes
    started = time.perf_counter()
    processor_started = time.process_time()
    loss, _ = learner.train_step(batch, 1e-4)
    return {
        "loss": loss,
        "seconds": time.perf_counter() - started,
        "processor_seconds": time.process_time() - processor_started,
        "submissions": device.submissions - submissions,
        "host_bytes": device.host_bytes - host_bytes,
    }


def measure(settings: Settings, precision: str, rounds: int) -> dict:
    """The median of each figure over `rounds` steps."""
    learner = VulkanLearner(GruShape(settings.width), settings, Plan("vulkan", precision, 0, False))
    time_step(learner)  # the first compiles the kernels
    steps = [time_step(learner) for _ in range(rounds)]
    medians = {name: median(step[name] for step in steps) for name in steps[0]}
    commands = learner.window_commands + learner.update_commands
    kernels = {one.kernel for one in commands if isinstance(one, Dispatch)}
    return {
        "adapter": learner.device.name,
        "precision": precision,
        "cooperative": "step_cooperative" in kernels,
        **medians,
        "loss": steps[-1]["loss"],
        **traffic(commands),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"width": 256, "batch": 32, "context": 16, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--precision", nargs="+", choices=("fp32", "fp16"), default=["fp32"])
    args = parser.parse_args()
    sizes = {"width": args.width, "batch": args.batch, "context": args.context}
    settings = replace(PROFILES["dialogue"], **sizes)
    for precision in args.precision:
        print(json.dumps(sizes | measure(settings, precision, args.rounds)), flush=True)


if __name__ == "__main__":
    main()
