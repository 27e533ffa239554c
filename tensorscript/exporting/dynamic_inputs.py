"""What a library leaves open from the start. It cannot compile again when a number or a size turns out to change."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from tensorscript.dialects import prim
from tensorscript.dialects.terms import Input, Term
from tensorscript.frontend.dynamic_sizes import DynamicSizes, lies_in
from tensorscript.frontend.signature import History
from tensorscript.frontend.snapshot import Describe


def _lies_in(name: str, holders: Collection[str]) -> bool:
    return any(lies_in(name, holder) for holder in holders)


class DynamicHistory(History):
    """A history in which the chosen sizes and numbers have changed before the first call."""

    anticipates_batches = False

    def __init__(self, dynamic_sizes: DynamicSizes, state: set[str], scalars: set[str]) -> None:
        """`state` names the attributes that change, and `scalars` whatever holds the numbers to leave open."""
        super().__init__()
        self.dynamic_sizes, self.state, self.scalars = dict(dynamic_sizes), state, scalars
        self.applied: set[str] = set()
        """The keys of `dynamic_sizes` that have named a tensor."""
        self._dynamic_values: set[int] = set()
        self._first_shapes: dict[tuple[str, int], tuple[int, ...]] = {}
        self._chosen: dict[tuple[str, int], set[int]] = {}

    def _free_dimensions(self, name: str, shape: tuple[int, ...]) -> set[int]:
        first = self._first_shapes.setdefault((name, len(shape)), shape)
        chosen = super()._free_dimensions(name, shape) | self._chosen.get((name, len(shape)), set())
        chosen.update(dimension for dimension, size in enumerate(shape) if size != first[dimension])
        self.applied.update(holder for holder in self.dynamic_sizes if lies_in(name, holder))
        self._dynamic_values.update(shape[dimension] for dimension in chosen if not _lies_in(name, self.state))
        # State that is as large as a dynamic size, as a hidden state is as the batch, may have come from it.
        if _lies_in(name, self.state):
            chosen.update(dimension for dimension, size in enumerate(shape) if size in self._dynamic_values)
        self._chosen[name, len(shape)] = chosen
        return set(chosen)

    def describer(self, as_torch: Callable[[str], bool], is_frozen: Callable[[object], bool]) -> Describe:
        usual = super().describer(as_torch, is_frozen)

        def describe(name: str, value: Any) -> Term:
            if type(value) in prim.SCALAR_TYPES and _lies_in(name, self.scalars):
                return Input(name, prim.SCALAR_TYPES[type(value)])
            return usual(name, value)

        return describe
