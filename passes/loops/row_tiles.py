"""A tile of a product whose sums wait on the stack, and whose rows are then finished by a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorscript.dialects.formula import TRUE, Expr, as_expr, load, substitute, variable
from tensorscript.passes.analysis.nests import Nest, reductions_in
from tensorscript.passes.loops.reductions import ReducingEmitter

Points = Callable[[Expr], Sequence[Sequence[Expr]]]
"""From the number of a row to the values of a nest's loops, for each vector of that row."""


class RowTile:
    def __init__(self, emitter: ReducingEmitter, nest: Nest, points: Points, height: int, offsets: Sequence[Expr]):
        """`offsets` say where the lanes of each vector lie in a row."""
        self.emitter, self.nest, self.points, self.height, self.offsets = emitter, nest, points, height, offsets
        (self.total,), self.width = reductions_in(*nest.formulas), offsets[-1].high + 1
        self.array = emitter.new_array(self.total.dtype, height * self.width)

    def sums(self, row: Expr) -> dict[Expr, Expr]:
        """Those of a row, by their addresses in the array."""
        totals = (substitute(self.total, dict(zip(self.nest.loops, point))) for point in self.points(row))
        return {row * self.width + offset: total for offset, total in zip(self.offsets, totals)}

    def epilogues(self, row: Expr) -> list[Nest]:
        """What is left to do for each vector of a row, once its sums are in the array."""
        self.emitter.changes_here(self.array)
        waiting = (load(self.array, [row * self.width + offset]) for offset in self.offsets)
        nests = (self.nest.replacing(self.total, each) for each in waiting)
        return [nest.reindexed((), dict(zip(nest.loops, point))) for nest, point in zip(nests, self.points(row))]

    def emit(self, store: Callable[[Sequence[Nest]], None]) -> None:
        """All sums together, in registers. Through a long epilogue, they would crowd out its constants."""
        sums = {at: total for row in range(self.height) for at, total in self.sums(as_expr(row)).items()}
        self.emitter.together(*sums.values())
        for address, total in sums.items():
            self.emitter.store(self.array, address, total, TRUE)
        row = variable(self.height)
        self.emitter.repeat(row, lambda: store(self.epilogues(row)))
