"""The algorithms that the evaluator's builtins call by name.

`python docs/generate.py` translates them into `passes/specialize/prelude.mlir`, so that they are at hand for a program
that comes from a file. Each may use Python's builtins, but no global and no other function.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def reduce(function: Callable[[T, T], T], iterable: Iterable[T], *initial: T) -> T:
    items = iter(iterable)
    if initial:
        total = initial[0]
    else:
        for first in items:
            total = first
            break
        else:
            raise TypeError("reduce() of empty iterable with no initial value")
    for item in items:
        total = function(total, item)
    return total


def insertion_sort(items: list[T], ranks: list[Any], descending: bool) -> None:
    """A stable sort by ranks that the program itself compares. Bisection keeps those comparisons few."""
    placed: list[T] = []
    placed_ranks: list[Any] = []
    for item, rank in zip(items, ranks):
        low, high = 0, len(placed)
        while low < high:
            middle = (low + high) // 2
            other = placed_ranks[middle]
            is_before = other < rank if descending else rank < other
            if is_before:
                high = middle
            else:
                low = middle + 1
        placed.insert(low, item)
        placed_ranks.insert(low, rank)
    items.clear()
    items.extend(placed)


FUNCTIONS = (reduce, insertion_sort)
