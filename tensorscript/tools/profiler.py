"""Where the time of a call goes."""

from __future__ import annotations

import json
import os
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorscript.backend.runtime.calls import Request
from tensorscript.dialects.interface import Options, set_options
from tensorscript.inspection import entry_of
from tensorscript.jit.engine import Engine

_FIELDS = 5
"""Each run of a kernel reports its start, its end, its number, its operations and its bytes."""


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
        return self.operations / max(self.seconds, 1e-9) / 1e9

    @property
    def gigabytes_per_second(self) -> float:
        return self.bytes / max(self.seconds, 1e-9) / 1e9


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
            lines.append(
                f"{kernel.seconds * 1e6:8.1f} us {kernel.seconds / max(self.seconds, 1e-9):6.1%} {kernel.runs:5} "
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


def profile(compiled: Any, *args: Any, repeat: int = 10, **kwargs: Any) -> Profile:
    """Call something compiled `repeat` times and once more before, and give the median time of each kernel."""
    original = entry_of(compiled, tuple(kwargs))
    engine = Engine(original.engine.root, original.engine.state_lock, original.engine.arrays_are_tensors)
    set_options(engine.program.module, Options(profile=True))
    calls: list[list[list[int]]] = []
    engine.on_request[Request.PROFILE] = lambda trace: calls.append(
        [trace[i : i + _FIELDS] for i in range(0, len(trace), _FIELDS)]
    )
    entry = engine.entry(original.method, original.keywords)
    entry.history, entry.observed = original.history.copy(), original.observed
    for _ in range(max(repeat, 1) + 1):
        entry(*args, *kwargs.values())
    descriptions = entry.variants()[-1].executable.interface.kernels
    by_kernel: list[list[list[list[int]]]] = [[[] for _ in calls] for _ in descriptions]
    for position, runs in enumerate(calls[1:], 1):
        for run in runs:
            if run[2] < len(descriptions):
                by_kernel[run[2]][position].append(run)
    kernels = []
    for (operators, shape, module, source), by_call in zip(descriptions, by_kernel):
        seconds = statistics.median(sum(end - start for start, end, *_ in call) for call in by_call[1:]) / 1e9
        work = [sum(run[field] for run in by_call[-1]) for field in (3, 4)]
        kernels.append(KernelProfile(operators, shape, module, source, len(by_call[-1]), seconds, *work))
    origin = calls[-1][0][0] if calls[-1] else 0
    return Profile(
        tuple(kernels), tuple((n, (start - origin) / 1e9, (end - start) / 1e9) for start, end, n, *_ in calls[-1])
    )
