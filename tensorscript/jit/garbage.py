"""When the memory that a compile has dropped is freed."""

from __future__ import annotations

import gc

from tensorscript.dialects.formula.index import forget_results

MOST_UNCOLLECTED = 1_000_000
"""New objects, which take about 100 MB. Each collection looks at those that are still in use, in vain."""


class Garbage:
    """Of one compile, during which the collector is paused."""

    def __init__(self) -> None:
        self._generation = 0
        """The oldest that may hold some of it."""

    def collect_if_crowded(self) -> None:
        if gc.get_count()[0] > MOST_UNCOLLECTED:
            forget_results()
            gc.collect(0)
            self._generation = 1

    def collect(self) -> None:
        """A process rarely gets back the memory of its peak, so this frees it before the weights are packed."""
        forget_results()
        gc.collect(self._generation)
