"""Where the time of a call goes."""

from __future__ import annotations

import json
import os
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tensorscript.backend.runtime.calls import Request
from tensorscript.dialects.interface import BackwardForm, Choice, Options, TimedKernel, set_options
from tensorscript.inspection import entry_of
from tensorscript.jit.engine import Engine, Entry
from tensorscript.jit.objects import is_torch_tensor, tensors_in

_NANOSECOND = 1e-9


class _Run(NamedTuple):
    """What compiled code reports about one run of a kernel. Times are in nanoseconds."""

    start: int
    end: int
    kernel: int
    operations: int
    bytes: int


def _runs_in(words: Sequence[int]) -> list[_Run]:
    size = len(_Run._fields)
    return [_Run(*words[start : start + size]) for start in range(0, len(words), size)]


@dataclass(frozen=True)
class KernelProfile:
    operators: str
    shape: tuple[int | None, ...]
    """Of what it writes."""
    module: str
    source: str
    runs: int
    seconds: float
    """For all its runs in one call."""
    operations: int
    bytes: int

    @property
    def gflops(self) -> float:
        return self.operations / max(self.seconds, _NANOSECOND) / 1e9

    @property
    def gigabytes_per_second(self) -> float:
        return self.bytes / max(self.seconds, _NANOSECOND) / 1e9


@dataclass(frozen=True)
class Profile:
    """`str` gives a table, slowest kernel first."""

    kernels: tuple[KernelProfile, ...]
    """In the order of the program."""
    events: tuple[tuple[int, float, float], ...]
    """For the last call: the kernel, and the start and length of each run in seconds."""

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def table(self, limit: int | None = None) -> str:
        lines = [f"{'time':>11} {'share':>6} {'runs':>5} {'GFLOP/s':>8} {'GB/s':>6}  operators, result, module, source"]
        for kernel in sorted(self.kernels, key=lambda kernel: -kernel.seconds)[:limit]:
            shape = "x".join("?" if size is None else str(size) for size in kernel.shape)
            share = kernel.seconds / max(self.seconds, _NANOSECOND)
            lines.append(
                f"{kernel.seconds * 1e6:8.1f} us {share:6.1%} {kernel.runs:5} "
                f"{kernel.gflops:8.1f} {kernel.gigabytes_per_second:6.1f}  {kernel.operators}  [{shape}]  "
                f"{kernel.module}  {os.path.basename(kernel.source)}"
            )
        return "\n".join([*lines, f"{self.seconds * 1e6:8.1f} us in {len(self.kernels)} kernels"])

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the last call as a file for `chrome://tracing` or Perfetto."""
        events = []
        for number, start, length in self.events:
            kernel = self.kernels[number]
            details = {
                "module": kernel.module,
                "source": kernel.source,
                "GFLOP/s": kernel.gflops,
                "GB/s": kernel.gigabytes_per_second,
            }
            events.append(
                {
                    "name": kernel.operators,
                    "ph": "X",
                    "ts": start * 1e6,
                    "dur": length * 1e6,
                    "pid": 0,
                    "tid": 0,
                    "args": details,
                }
            )
        Path(path).write_text(json.dumps({"traceEvents": events}))


def _by_kernel(runs: Sequence[_Run]) -> defaultdict[int, list[_Run]]:
    found: defaultdict[int, list[_Run]] = defaultdict(list)
    for run in runs:
        found[run.kernel].append(run)
    return found


class TimedEntry:
    """A second engine for something compiled, whose code times each kernel."""

    def __init__(
        self,
        compiled: object,
        keywords: tuple[str, ...] = (),
        choices: tuple[Choice, ...] = (),
        like: TimedEntry | None = None,
    ) -> None:
        """It shares the packed weights of the one that it is `like`."""
        original = entry_of(compiled, keywords)
        engine = Engine(original.engine.root, original.engine.state_lock, original.engine.arrays_are_tensors)
        set_options(engine.program.module, Options(profile=True, choices=choices))
        runs = self._runs = list[_Run]()
        engine.on_request[Request.PROFILE] = lambda words: runs.extend(_runs_in(words))
        self._entry: Entry = engine.entry(original.method, original.keywords)
        self._entry.history, self._entry.observed = original.history.copy(), original.observed
        if like is not None:
            engine.constants = like._entry.engine.constants

    @property
    def kernels(self) -> Sequence[TimedKernel]:
        """Those of the last run."""
        return self._entry.variants()[-1].executable.interface.kernels

    def run(self, arguments: Sequence[object]) -> list[_Run]:
        self._runs.clear()
        result = self._entry(*arguments)
        if not self._entry.variants():
            raise RuntimeError("the call ran as eager PyTorch, as it does under autocast, so it has no kernels to time")
        if self._entry.variants()[-1].interface.backward is BackwardForm.TAPED:
            from tensorscript.jit.autograd import sweep_alone

            sweep_alone(filter(is_torch_tensor, tensors_in(result)))
        return list(self._runs)


def profile(compiled: object, *args: object, repeat: int = 10, **kwargs: object) -> Profile:
    """Call something compiled `repeat` times and once more before, and give the median time of each kernel.

    A call that keeps a tape for `backward` is followed by its reverse sweep. No `.grad` is changed.
    """
    entry = TimedEntry(compiled, tuple(kwargs))
    calls = [entry.run((*args, *kwargs.values())) for _ in range(max(repeat, 1) + 1)]
    # The first call compiles, and fills the CPU's caches.
    timed = [_by_kernel(runs) for runs in calls[1:]]
    kernels = []
    for number, (operators, shape, module, source, _) in enumerate(entry.kernels):
        seconds = statistics.median(sum(run.end - run.start for run in call[number]) for call in timed) * _NANOSECOND
        last = timed[-1][number]
        operations, moved = sum(run.operations for run in last), sum(run.bytes for run in last)
        kernels.append(KernelProfile(operators, shape, module, source, len(last), seconds, operations, moved))
    origin = calls[-1][0].start if calls[-1] else 0
    events = (
        (run.kernel, (run.start - origin) * _NANOSECOND, (run.end - run.start) * _NANOSECOND) for run in calls[-1]
    )
    return Profile(tuple(kernels), tuple(events))
