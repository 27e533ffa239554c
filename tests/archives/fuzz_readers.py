"""Loads mutated archives of every kind. Each must load or raise LoadError, under a cap on memory and time.

    python tests/archives/fuzz_readers.py --count 20000

A file is decided by its number, so `--first N --count 1` repeats a failure.
"""

import argparse
import collections
import enum
import io
import multiprocessing
import random
import resource
import signal
import sys
import warnings
from pathlib import Path
from typing import Dict, List, NamedTuple, Tuple

import torch
from mutations import members_of, mutated, zipped
from torch import Tensor, nn
from torch.ao.nn import quantized

import tensorscript as ts

MEMORY, SECONDS, BATCH = 1 << 30, 10, 250
"""Bytes beyond what the process has already, processor time for one file, and files for one process."""
X = torch.ones(2, 2)


class Mode(enum.Enum):
    ON = 1


class Pair(NamedTuple):
    first: Tensor
    second: int


class Seed(nn.Module):
    table: Dict[str, List[int]]

    def __init__(self):
        super().__init__()
        self.linear, self.mode, self.table = nn.Linear(2, 2), Mode.ON, {"a": [1, 2]}
        self.register_buffer("row", self.linear.weight.detach()[1])

    def forward(self, x, n: int = 1):
        for step in self.table["a"]:
            if step > n and self.mode == Mode.ON:
                x = self.linear(x) + self.row
        return Pair(x, n)


class Restored(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = 2

    @torch.jit.export
    def __getstate__(self):
        return self.gain, self.training

    @torch.jit.export
    def __setstate__(self, state: Tuple[int, bool]):
        self.gain, self.training = state

    def forward(self, x):
        return x * self.gain


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return {"y": torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.linear(x),)).view(-1)[1:]}


def seeds():
    """Small archives of each kind, with how often to draw each."""

    def saved(library, module):
        stream = io.BytesIO()
        library.save(module, stream, **{"extra_files" if library is torch.export else "_extra_files": {"note": "text"}})
        kept = {name: data for name, data in members_of(stream.getvalue()).items() if "debug_pkl" not in name}
        kept = {name: data for name, data in kept.items() if "serialization_id" not in name}
        return zipped(kept), kept

    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        scripted, layer = torch.jit.script(Seed().eval()), nn.Linear(2, 2).eval()
        theirs = [scripted, torch.jit.freeze(scripted), torch.jit.trace(layer, X), torch.jit.script(Restored())]
        found = [saved(torch.jit, module) for module in theirs]
        program = torch.export.export(Branching(), (torch.ones(3, 2),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        small = torch.ao.quantization.quantize_dynamic(nn.Sequential(layer))
        static = nn.Sequential(
            quantized.Quantize(0.1, 3, torch.quint8), nn.Unflatten(0, (1, 2)), quantized.Conv1d(2, 2, 1)
        )
        others = [saved(torch.export, each) for each in (program, program.run_decompositions())]
        others += [saved(torch.jit, each) for each in (torch.jit.script(small), torch.jit.trace(static, X))]
    found += [saved(ts, ts.script(Seed())), saved(ts, ts.freeze(ts.script(layer)))]
    return [*found, *others], [30, 12, 7, 1, 35, 15, 20, 10, 10, 10]


class Overdue(BaseException):
    pass


def overdue(*_):
    raise Overdue


def outcome(data, calls):
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        loaded = ts.load(io.BytesIO(data), _extra_files={"note": ""})
    except ts.LoadError as error:
        return "FAILED: out of memory" if isinstance(error.__cause__, MemoryError) else "refused"
    except BaseException as error:
        return f"FAILED: {error!r}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if calls:
        # Changed code may raise anything or never end, but must not crash the process.
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            loaded(X if sys.modules["torch"] else X.numpy())
        except (Exception, Overdue):
            return "loaded, and raised"
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return "loaded"


def work(archives, weights, numbers, calls, report):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY,) * 2)
    # This ends a process that hangs where no signal handler runs.
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS * 20,) * 2)
    signal.signal(signal.SIGPROF, overdue)
    for number in numbers:
        sys.modules["torch"] = torch if number % 2 else None
        draw = random.Random(number)
        report.send(outcome(mutated(draw, *draw.choices(archives, weights)[0]), calls))


def fuzz(first, count, calls=False):
    """The number and the outcome of each file. Odd ones are loaded with torch, and even ones without."""
    archives, weights = seeds()
    for data, _ in archives:
        ts.load(io.BytesIO(data))
    number, context = first, multiprocessing.get_context("fork")
    while number < first + count:
        numbers, (ours, theirs) = range(number, min(number + BATCH, first + count)), context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(archives, weights, numbers, calls, theirs))
        worker.start()
        theirs.close()
        try:
            for number in numbers:
                yield number, ours.recv()
        except EOFError:
            yield number, "FAILED: the process ended"
        worker.join()
        number += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--call", action="store_true", help="also call what loads, which must not crash")
    options, counts = parser.parse_args(), collections.Counter()
    torch.set_num_threads(1)
    for number, result in fuzz(options.first, options.count, options.call):
        counts[result.partition(":")[0]] += 1
        if result.startswith("FAILED"):
            print(number, result, flush=True)
    print(", ".join(f"{count} {result}" for result, count in counts.items()))
    return "FAILED" in counts


if __name__ == "__main__":
    sys.exit(main())
