"""Picks each kernel's schedule by timing a few, where the kernel runs: between the others of its program."""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Sequence

from tensorscript import settings
from tensorscript.backend import cache
from tensorscript.backend.cpu import selected_cpu
from tensorscript.dialects.interface import EVERY_KERNEL, Choice, Interface, interface_of
from tensorscript.dialects.kernel import Alternative
from tensorscript.inspection import lower
from tensorscript.tools.profiler import TimedEntry

FEWEST_ROUNDS, SECONDS = 15, 3.0
LEAST_GAIN = 0.02
"""An alternative must be faster by this much in three rounds of four, or noise would pick it."""


def _key(kernel: str) -> str:
    return cache.key_for("alternative", selected_cpu(), settings.get_num_threads(), kernel)


def _times(entry: TimedEntry, arguments: Sequence[object]) -> Counter[str]:
    """Kernels that run together on blocks of rows each get the time of all."""
    found = Counter[str]()
    # This wakes the threads.
    entry.run(arguments)
    for run in entry.run(arguments):
        found.update(dict.fromkeys(entry.kernels[run.kernel].symbols, run.end - run.start))
    return found


def _winner(rounds: Sequence[dict[Alternative, Counter[str]]], kernel: str) -> Alternative:
    def share(which: Alternative) -> float:
        ratios = [(times[which][kernel] + 1) / (times[Alternative.MODEL][kernel] + 1) for times in rounds]
        return statistics.quantiles(ratios, n=4)[-1]

    best = min(Alternative, key=share)
    return best if share(best) < 1 - LEAST_GAIN else Alternative.MODEL


def _measure(model: object, first: TimedEntry, arguments: Sequence[object], kernels: Sequence[str]) -> dict[str, str]:
    entries = {Alternative.MODEL: first}
    for which in Alternative:
        if which not in entries:
            entries[which] = TimedEntry(model, choices=(Choice(EVERY_KERNEL, which),), like=first)
            _times(entries[which], arguments)
    # The alternatives take turns, so that a slow minute of the machine slows them all.
    rounds, deadline = list[dict[Alternative, Counter[str]]](), time.perf_counter() + SECONDS
    while len(rounds) < FEWEST_ROUNDS or time.perf_counter() < deadline:
        rounds.append({which: _times(entry, arguments) for which, entry in entries.items()})
    return {kernel: _winner(rounds, kernel).value for kernel in kernels}


def _effects_of(interface: Interface) -> str:
    if not interface.changes_state:
        return ""
    changed = [*interface.written, *(output.attribute for output in interface.outputs if output.attribute)]
    if changed:
        return f"changes {', '.join(changed)}"
    return "changes a container, prints, draws random numbers or calls a function that is marked `ignore`"


def tune(frozen: object, arguments: Sequence[object]) -> tuple[Choice, ...]:
    """The kernels of a call that are faster with another schedule. The cache keeps each kernel's winner."""
    if effects := _effects_of(interface_of(lower(frozen, *arguments, stage="tensor"))):
        raise ValueError(f"tune_for repeats a call thousands of times, so that must have no effects, but it {effects}")
    first = TimedEntry(frozen, choices=(Choice(EVERY_KERNEL, Alternative.MODEL),))
    stored = {kernel: cache.read(_key(kernel)) for kernel in sorted(_times(first, arguments))}
    winners = {kernel: name.decode() for kernel, name in stored.items() if name is not None}
    if new := [kernel for kernel in stored if kernel not in winners]:
        winners |= (measured := _measure(frozen, first, arguments, new))
        cache.write_all({_key(kernel): name.encode() for kernel, name in measured.items()})
    return tuple(Choice(kernel, winners[kernel]) for kernel in stored if winners[kernel] != Alternative.MODEL)
