"""Turns constants of a kernel into arguments, so that statements which differ only in those share its code.

A kernel that runs in every call keeps all that its speed depends on. It gives up only where a part lies in a larger
tensor: the layer in `cache[layer]`, or the place of an input of `cat`. A kernel that runs once gives up its sizes too.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import Expr, Op, Size, linear_index, load, nodes, symbol, transform, variable
from tensorscript.dialects.formula.expr import SIZE_RANGE
from tensorscript.dialects.formula.rewrite import rebuild
from tensorscript.passes.analysis.nests import TYPICAL_SIZE, Contraction, Nest, loads_in, reductions_in
from tensorscript.passes.tensor.linalg import FLAT, Shape

SMALLEST_WHOLE = 1 << 12
"""In elements. A smaller tensor belongs to a program so quick that each further argument would show."""
SHORTEST_RUN = 16
"""In elements. Between shorter runs of memory, the kernel gains from knowing the distance."""
SHORTEST_OPEN_LOOP = 8
"""A shorter one is a window, which is better unrolled. An open loop is known to be so long, so it fills a vector."""
_FIRST_SOURCE = -2
"""No SSA value stands for a parameter yet, so they are numbered downwards from here."""


class Parameters:
    """Rewrites one nest, whose indices are in the order of memory."""

    def __init__(self, nest: Nest, shapes: Mapping[Expr, Shape]) -> None:
        """`shapes` has the tensors whose layouts may be given up."""
        self.nest, self.shapes = nest, dict(shapes)
        self.values: dict[int, int] = {}
        """The constant that each parameter stands for, by the source of its symbol."""
        self._offsets: dict[tuple[Expr, int], Expr] = {}
        """What to add to the index of a dimension."""
        self._strides: dict[Expr, Sequence[Size]] = {}
        """Of the tensors that have become flat."""

    def _new(self, value: int) -> Expr:
        source = _FIRST_SOURCE - len(self.values)
        self.values[source] = value
        return symbol(source, INDEX, SIZE_RANGE)

    def _positions(self) -> dict[Expr, list[Sequence[Expr]]]:
        """Where each tensor that has dimensions is written or read."""
        found: dict[Expr, list[Sequence[Expr]]] = {self.nest.target: [self.nest.position]}
        for access in loads_in(*self.nest.formulas):
            found.setdefault(access.tensor, []).append(access.position)
        return {tensor: positions for tensor, positions in found.items() if self.shapes.get(tensor, FLAT) != FLAT}

    def _locate(self, tensor: Expr, position: Sequence[Expr]) -> tuple[Expr, ...]:
        index = [part + self._offsets.get((tensor, dimension), 0) for dimension, part in enumerate(position)]
        return (linear_index(index, self._strides[tensor]),) if tensor in self._strides else tuple(index)

    def _relocate(self) -> None:
        moved = {tensor for tensor, _ in self._offsets} | self._strides.keys()

        def relocated(part: Expr) -> Expr:
            if part.op is not Op.LOAD or part.tensor not in moved:
                return part
            return load(part.tensor, self._locate(part.tensor, part.position), part.mask, part.other)

        if moved:
            nest = self.nest.mapped(transform(relocated))
            self.nest = replace(nest, position=self._locate(nest.target, nest.position))
            self.shapes.update(dict.fromkeys(self._strides, FLAT))

    def open_places(self) -> None:
        """Give up where the parts lie that the nest reads or writes."""
        is_plain = not reductions_in(*self.nest.formulas)
        for tensor, positions in self._positions().items():
            shape = [TYPICAL_SIZE if size is None else size for size in self.shapes[tensor]]
            if math.prod(shape) < SMALLEST_WHOLE:
                continue
            strides: list[Size] = [1]
            run, is_apart = 1, False
            for dimension, size in reversed(list(enumerate(shape))):
                indices = [position[dimension] for position in positions]
                low, high = min(index.low for index in indices), max(index.high for index in indices)
                is_part = low >= 0 and high < size and high - low + 1 < size and self.shapes[tensor][dimension] == size
                if is_part and (is_plain or low == high):
                    self._offsets[tensor, dimension] = self._new(low) - low
                run *= min(high - low + 1, size)
                steps_over = any(index.variables for position in positions for index in position[:dimension])
                if is_part and is_plain and steps_over and run >= SHORTEST_RUN and not self.nest.reads_target:
                    strides.insert(0, strides[0] * self._new(size))
                    is_apart = True
                else:
                    strides.insert(0, strides[0] * size)
            if is_apart:
                self._strides[tensor] = strides[1:]
        self._relocate()

    def open_sizes(self) -> None:
        """Give up the sizes of the tensors and the extents of the loops, but for those of windows and panels."""
        nest = self.nest
        if nest.reads_target or Contraction.to_schedule(nest) is not None:
            return
        positions = self._positions()
        panels, lanes = _split_loops(nest, [position for each in positions.values() for position in each])
        kept = {*lanes, *nest.choosing_loops()}
        done: dict[Expr, Expr] = {}

        def opened(part: Expr) -> Expr:
            if part not in done:
                args = list(map(opened, part.args))
                if part.op is Op.VARIABLE and part.extent.op is Op.CONST and part not in kept:
                    done[part] = variable(self._extent(part.extent.integer, is_counted=part in panels))
                elif part.op is Op.LT and part.args[0].free & panels and _is_size(args[1]):
                    done[part] = args[0] < self._new(args[1].integer)
                else:
                    done[part] = rebuild(part, args)
            return done[part]

        for tensor, found in positions.items():
            strides: list[Size] = [1]
            stride, is_open = 1, False
            for dimension, size in reversed(list(enumerate(self.shapes[tensor]))[1:]):
                assert size is not None, "only the first size of a shape can be unknown"
                is_lane = all(position[dimension] in lanes for position in found)
                stride, is_open = stride * size, is_open or (size >= SHORTEST_OPEN_LOOP and not is_lane)
                strides.insert(0, self._new(stride) if is_open else stride)
            if self.shapes[tensor]:
                self._strides[tensor] = strides
        self.nest = replace(nest.mapped(opened), loops=tuple(map(opened, nest.loops)))
        self._relocate()

    def _extent(self, extent: int, is_counted: bool) -> Size:
        if is_counted and extent > 1:
            return self._new(extent)
        return extent if extent < SHORTEST_OPEN_LOOP else self._new(extent - SHORTEST_OPEN_LOOP) + SHORTEST_OPEN_LOOP


def _is_size(number: Expr) -> bool:
    return number.dtype is INDEX and number.op is Op.CONST and number.integer >= 0


def _split_loops(nest: Nest, positions: Sequence[Sequence[Expr]]) -> tuple[set[Expr], set[Expr]]:
    """The outer and the inner halves of the loops that have been split, as `16 * panel + lane` shows one."""
    outer, inner = set[Expr](), set[Expr]()
    for index in nodes(*(index for position in positions for index in position)):
        if index.op is Op.TERMS and len(index.args) == 2 and set(index.args) <= set(nest.loops):
            for (first, factor), second in zip(zip(index.args, index.coefficients), reversed(index.args)):
                if second.extent.op is Op.CONST and factor == second.extent.integer > 1:
                    outer.add(first)
                    inner.add(second)
    return outer, inner
