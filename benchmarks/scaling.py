"""Code for any size beside code for one size, and ten times the work beside one."""

import argparse
import copy
import statistics
import time
from functools import partial
from typing import Any

import torch
from engines import Call, check_result, cpu_name, working_mebibytes
from models import make

import tensorscript as ts

CASES = [
    *((name, "batch", 0, 4) for name in ("resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0")),
    ("encoder", "length", 1, 128),
    ("encoder", "length", 1, 512),
    ("lstm", "length", 0, 100),
    ("policy", "batch", 0, 4),
    ("norm_cell", "length", 0, 100),
    ("viterbi", "length", 0, 200),
    ("box_iou", "length", 0, 1000),
]
"""A workload, what varies, its dimension in the first argument, and the size that is timed."""
QUADRATIC = ("encoder",)


def resized(arguments: tuple[Any, ...], dimension: int, size: int) -> tuple[Any, ...]:
    first, *rest = arguments
    return (first.index_select(dimension, torch.arange(size) % first.size(dimension)), *rest)


def seconds_of(call: Call, burst: float = 0.02) -> float:
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < burst:
        call()
        count += 1
    return elapsed / count


def time_ratio(first: Call, second: Call, seconds: float = 5) -> float:
    """The median over pairs of short turns, within which the speed of a shared host hardly moves."""
    first(), second()
    ratios: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(ratios) < 7 or time.perf_counter() < deadline:
        ratios.append(seconds_of(first) / seconds_of(second))
    return statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[name for name, *_ in CASES])
    chosen = parser.parse_args().workloads
    torch.set_grad_enabled(False)
    print(f"{cpu_name()}\n")
    print("| Workload | Size | Speed of code for any size | Time for ten times the size | MiB for each size |")
    print("|---|---|--:|--:|--:|")
    for name, what, dimension, size in (case for case in CASES if case[0] in chosen):
        model, arguments = make(name)
        fixed, general = (ts.freeze(ts.script(copy.deepcopy(model))) for _ in range(2))
        for other in (2, 3):
            general(*resized(arguments, dimension, other))
        one, ten = (resized(arguments, dimension, size * factor) for factor in (1, 10))
        calls = {"fixed": partial(fixed, *one), "general": partial(general, *one)}
        for call in calls.values():
            check_result(call(), model(*one))
        speed = time_ratio(calls["fixed"], calls["general"])
        growth = "" if name in QUADRATIC else f"{time_ratio(partial(general, *ten), calls['general']):.1f}x"
        memory = ", ".join(f"{working_mebibytes(partial(general, *given)):.1f}" for given in (one, ten))
        print(f"| {name} | {what} {size} | {speed:.0%} | {growth} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
