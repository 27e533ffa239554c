"""Code for any size beside code for one size, and ten times the work beside one."""

import argparse
import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from engines import Call, check_result, cpu_name, memory_status, time_together
from models import make

import tensorscript as ts
from tensorscript.execution.bridge import native
from tensorscript.execution.garbage import trim_heap

VARYING = {
    **dict.fromkeys(["resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0"], ("batch", 0, 4)),
    "encoder": ("length", 1, 128),
    "lstm": ("length", 0, 100),
    "policy": ("batch", 0, 4),
    "norm_cell": ("length", 0, 100),
    "viterbi": ("length", 0, 200),
    "box_iou": ("length", 0, 1000),
}
"""What varies, its dimension in the first argument, and the size that is timed."""
QUADRATIC = ("encoder",)


def resized(arguments: tuple[Any, ...], dimension: int, size: int) -> tuple[Any, ...]:
    first, *rest = arguments
    return (first.index_select(dimension, torch.arange(size) % first.size(dimension)), *rest)


def working_mebibytes(call: Call) -> float:
    """How far one call raises the resident memory, when no spare block is at hand."""
    native("memory.trim", 0)()
    trim_heap()
    Path("/proc/self/clear_refs").write_text("5")
    before = memory_status("VmRSS")
    call()
    return memory_status("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(VARYING))
    torch.set_grad_enabled(False)
    print(f"{cpu_name()}\n")
    print("| Workload | Size | Speed of code for any size | Time for ten times the size | MiB for each size |")
    print("|---|---|--:|--:|--:|")
    for name in parser.parse_args().workloads:
        (model, arguments), (what, dimension, size) = make(name), VARYING[name]
        fixed, general = (ts.freeze(ts.script(copy.deepcopy(model))) for _ in range(2))
        for other in (2, 3):
            general(*resized(arguments, dimension, other))
        one, ten = (resized(arguments, dimension, size * factor) for factor in (1, 10))
        calls = {"fixed": partial(fixed, *one), "general": partial(general, *one)}
        for call in calls.values():
            check_result(call(), model(*one))
        times = time_together(calls if name in QUADRATIC else {**calls, "ten": partial(general, *ten)})
        growth = f"{times['ten'] / times['general']:.1f}x" if "ten" in times else ""
        memory = ", ".join(f"{working_mebibytes(partial(general, *given)):.1f}" for given in (one, ten))
        speed = times["fixed"] / times["general"]
        print(f"| {name} | {what} {size} | {speed:.0%} | {growth} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
