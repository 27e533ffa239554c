"""What a library leaves open from the start. It cannot compile again when a number or a size turns out to change."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from tensorscript.dialects import prim
from tensorscript.dialects.terms import Input, Term
from tensorscript.frontend import library
from tensorscript.frontend.signature import History
from tensorscript.frontend.snapshot import Describe


def _lies_in(name: str, holders: Collection[str]) -> bool:
    return any(name == holder or name.startswith(f"{holder}[") for holder in holders)


class DynamicHistory(History):
    """A history in which the chosen sizes and numbers have changed before the first call."""

    def __init__(self, dynamic_sizes: Mapping[str, Collection[int]], state: set[str], scalars: set[str]) -> None:
        """`state` names the attributes that change, and `scalars` whatever holds the numbers to leave open."""
        super().__init__()
        self.dynamic_sizes, self.state, self.scalars = dict(dynamic_sizes), state, scalars
        self.applied: set[str] = set()
        """The keys of `dynamic_sizes` that have named a tensor."""
        self._dynamic_values: set[int] = set()
        self._first_shapes: dict[tuple[str, int], tuple[int, ...]] = {}

    def _dimensions(self, name: str, shape: tuple[int, ...]) -> set[int]:
        """Those to leave open. Each gets a name of its own, so none is taken to equal another, or to be over 1."""
        first = self._first_shapes.setdefault((name, len(shape)), shape)
        chosen = set(self._opened.get((name, len(shape)), ()))
        chosen.update(dimension for dimension, size in enumerate(shape) if size != first[dimension])
        for holder in (holder for holder in self.dynamic_sizes if _lies_in(name, [holder])):
            self.applied.add(holder)
            for dimension in self.dynamic_sizes[holder]:
                if not -len(shape) <= dimension < len(shape):
                    raise ValueError(f"dynamic_sizes names dimension {dimension} of {name}, which has {len(shape)}")
                chosen.add(dimension % len(shape))
        self._dynamic_values.update(shape[dimension] for dimension in chosen if not _lies_in(name, self.state))
        # State that is as large as a dynamic size, as a hidden state is as the batch, may have come from it.
        if _lies_in(name, self.state):
            chosen.update(dimension for dimension, size in enumerate(shape) if size in self._dynamic_values)
        return chosen

    def describer(self, as_torch: Callable[[str], bool], is_frozen: Callable[[object], bool]) -> Describe:
        usual = super().describer(as_torch, is_frozen)

        def describe(name: str, value: Any) -> Term:
            if type(value) in prim.SCALAR_TYPES and _lies_in(name, self.scalars):
                return Input(name, prim.SCALAR_TYPES[type(value)])
            if library.is_tensor(value) and (dimensions := self._dimensions(name, tuple(value.shape))):
                self.open_sizes(name, len(value.shape), dimensions)
            return usual(name, value)

        return describe
