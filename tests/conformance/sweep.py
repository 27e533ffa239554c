"""Checks named entries one by one against eager PyTorch, and counts the verdicts.

An entry has *passed* if all its samples agree, is *refused* if one raises `CompileError`, and is otherwise *wrong*.
"""

import argparse
import collections
import fnmatch
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

import torch

import tensorscript as ts
from tensorscript.dialects.errors import InternalError

# The scripts beside this one run without pytest, which would put `oracle` on the path.
sys.path.append(str(Path(__file__).parent.parent))
# The counts are of what is compiled, unless `--call-torch` asks for the rest too.
os.environ["TENSORSCRIPT_CALL_TORCH"] = "0"


def larger(tensor):
    return tensor.new_zeros([size + 2 * (size > 1) for size in tensor.shape])


def verdict_on(error):
    return (
        "refused"
        if isinstance(error, ts.CompileError | NotImplementedError) and not isinstance(error, InternalError)
        else "wrong"
    )


def verdicts(check, names, *options):
    """In a process of their own, so that a crash counts against one entry."""
    worker = None
    for name in names:
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            yield name, *worker.submit(check, name, *options).result()
        except BrokenProcessPool:
            worker = None
            yield name, "wrong", "the process crashed"


def report(results, order=None):
    """Print the verdicts as they come, and tell whether one is wrong.

    A verdict on derivatives may name the order from which it holds, and then the lower ones have passed.
    """
    totals = [collections.Counter(passed=0, refused=0, wrong=0) for _ in range(order or 1)]
    for name, verdict, reason, *start in results:
        for each, counts in enumerate(totals, 1):
            counts[verdict if each >= max(start, default=1) else "passed"] += 1
        print(f"{verdict:7} {name}: {reason}", flush=True)
    for each, counts in enumerate(totals, 1):
        line = f"{counts.total()} entries: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        if order:
            judged = counts["passed"] + counts["refused"] + counts["wrong"]
            line = f"order {each}, {line}; {counts['passed'] / max(judged, 1):.1%} of {judged} pass"
        print(line)
    return totals[-1]["wrong"] > 0


def main(entries, check, for_layouts=None, for_derivatives=None):
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of entries, with shell wildcards")
    parser.add_argument("--samples", type=int, help="at most so many samples of each entry")
    parser.add_argument("--seed", type=int, default=0, help="decides which samples those are")
    parser.add_argument("--dtype", type=partial(getattr, torch), default="float32", help="of the samples")
    parser.add_argument("--dynamic", action="store_true", help="call with other sizes first, so that they vary")
    parser.add_argument("--call-torch", action="store_true", help="let operators without a definition run in torch")
    if for_layouts:
        parser.add_argument("--layouts", action="store_true", help="check only that contiguous results are so too")
    if for_derivatives:
        parser.add_argument("--order", type=int, help="compare the derivatives up to this order")
    options = parser.parse_args()
    os.environ["TENSORSCRIPT_CALL_TORCH"] = str(int(options.call_torch))
    if order := getattr(options, "order", None):
        if options.dynamic or getattr(options, "layouts", False):
            parser.error("--order goes with neither --dynamic nor --layouts")
        check = partial(for_derivatives, order=order)
    check = partial(check, compare=for_layouts) if getattr(options, "layouts", False) else check
    torch.set_num_threads(1)
    names = [
        name for name in entries(options.dtype) if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)
    ]
    if not names:
        parser.error(f"torch has no samples under the name {' or '.join(options.patterns)}")
    check = partial(check, dynamic=True) if options.dynamic else check
    return report(verdicts(check, names, options.samples, options.seed, options.dtype), order)
