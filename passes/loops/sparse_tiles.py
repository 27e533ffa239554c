"""The tile of a product that skips the zeros of its left side.

Rows have their zeros in different places, so they cannot share the loads of the weight. Each row runs by itself, over a
wide panel, and takes one load for each product. Only the first-level cache delivers that fast. So all rows of a tile
pass one *block* of the panel before the next block is read, and their sums wait on the stack in between.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from math import prod

from xdsl.dialects import math, memref
from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from tensorscript.dialects import kernel
from tensorscript.dialects.dtypes import INDEX, INT64
from tensorscript.dialects.formula import (
    TRUE,
    Expr,
    Op,
    Substitution,
    as_expr,
    cast,
    const,
    load,
    minimum,
    substitute,
    unravel,
    variable,
)
from tensorscript.dialects.formula.index import ZERO
from tensorscript.dialects.target import CACHE_LINE
from tensorscript.passes import scalars
from tensorscript.passes.analysis.nests import Contraction, Nest, divided_up
from tensorscript.passes.analysis.zeros import BLOCK_TERMS
from tensorscript.passes.loops.row_tiles import RowTile

Values = Sequence[SSAValue]
Term = Callable[[Expr], Substitution]
"""From the number of a term in a block to the values of the taps."""


@dataclass(frozen=True, eq=False)
class SparseTile:
    tile: RowTile
    rows: Expr
    """How many of its rows exist."""
    prefetches: bool
    fetch: Callable[[Expr], None] | None
    """Fetches what the epilogue of a row will need."""
    store: Callable[[Sequence[Nest]], None]

    @cached_property
    def _product(self) -> Contraction:
        product = Contraction.of_sparse(self.tile.total)
        assert product is not None
        return product

    def _in_row(self, row: Expr, formula: Expr) -> list[Expr]:
        """A part of the sum, for each vector of a row."""
        return [substitute(formula, dict(zip(self.tile.nest.loops, point))) for point in self.tile.points(row)]

    def emit(self) -> None:
        taps = self.tile.total.taps
        *outer, depth = (tap.extent.integer for tap in taps)
        counts = [*outer, divided_up(depth, BLOCK_TERMS)]
        block = variable(prod(counts))
        *values, number = map(as_expr, unravel(block, counts))
        # The last block overlaps the one before it, and leaves out what that has added.
        start = minimum(number * BLOCK_TERMS, depth - BLOCK_TERMS)

        def at(term: Expr) -> Substitution:
            return Substitution(dict(zip(taps, [*values, start + term])))

        self.tile.emitter.repeat(block, lambda: self._block(block, at, number * BLOCK_TERMS - start))

    def _block(self, block: Expr, at: Term, repeated: Expr) -> None:
        """The first terms of a block may be `repeated`."""
        tile, emitter, row = self.tile, self.tile.emitter, variable(self.rows)
        # In a register, LLVM would put off finding the bits until they are needed.
        memory, first = emitter.value(emitter.new_array(INT64, 1)), emitter.value(ZERO)
        is_last = block == block.extent - 1

        def find_bits(number: Expr) -> None:
            """One for each term that a row must add."""
            product, lane, words = self._product, emitter.new_lane(emitter.target.lanes()), []
            assert product.zero is not None
            is_wanted = self._in_row(number, product.left != product.zero)[0]
            # For one wide mask, LLVM would shuffle more than it compares.
            for start in range(0, BLOCK_TERMS, lane.extent.integer):
                mask = emitter.spread(at(start + lane)(is_wanted), lane)
                word = emitter.builder.value(kernel.BitsOp, [mask], i64)
                words.append(self._apply(Op.SHL, word, emitter.value(const(start, INT64))))
            bits = reduce(partial(self._apply, Op.OR), words)
            if repeated is not ZERO:
                bits = self._apply(Op.AND, bits, emitter.value(const(-1, INT64) << cast(repeated, INT64)))
            emitter.builder.op(memref.StoreOp, [bits, memory, first])

        def keep(sums: dict[Expr, Expr], adds: bool) -> None:
            for address, total in sums.items():
                emitter.store(tile.array, address, total + load(tile.array, [address]) if adds else total, TRUE)

        def body() -> None:
            bits = emitter.builder.value(memref.LoadOp, [memory, first], i64)
            # No CPU foresees where this row ends. It recovers sooner if the next is ready by then.
            find_bits(minimum(row + 1, self.rows - 1))
            self._fetch_terms(row, at)
            if self.prefetches:
                self._fetch_next_block(row, at)
            if self.fetch is not None:
                emitter.when(is_last, partial(self.fetch, row))
            sums = tile.sums(row)
            emitter.levels[-1].known.update(zip(sums.values(), self._add_terms(row, bits, at)))
            emitter.when(block < 1, lambda: keep(sums, adds=False))
            emitter.when(block > 0, lambda: keep(sums, adds=True))
            emitter.when(is_last, lambda: self.store(tile.epilogues(row)))

        find_bits(ZERO)
        emitter.repeat(row, body)

    def _apply(self, function: Op, *operands: SSAValue) -> SSAValue:
        return scalars.emit_function(self.tile.emitter.builder, function, INT64, operands)

    def _add_terms(self, row: Expr, bits: SSAValue, at: Term) -> Values:
        emitter = self.tile.emitter
        products = list(zip(self._in_row(row, self._product.left), self._in_row(row, self._product.right)))
        lane, dtype = emitter.lane_of(*self.tile.offsets), self.tile.total.dtype

        def number(kind: type[math.CtPopOp | math.CountTrailingZerosOp], word: SSAValue, bound: int) -> Expr:
            found, conversion = emitter.builder.value(kind, [word], i64), kernel.Conversion.INDEX_CAST
            index = emitter.builder.value(kernel.ConvertOp, [found], INDEX.ir_type, conversion=conversion)
            return emitter.named(index, bound)

        def body(carried: Values) -> Values:
            (left_over, *sums), added = carried, []
            taps = at(number(math.CountTrailingZerosOp, left_over, BLOCK_TERMS))
            for product, total in zip(products, sums):
                factors = [emitter.spread(taps(side), lane) for side in product]
                added.append(scalars.emit_function(emitter.builder, Op.FMA, dtype, [*factors, total]))
            lower = self._apply(Op.SUB, left_over, emitter.value(const(1, INT64)))
            return [self._apply(Op.AND, left_over, lower), *added]

        zeros = [emitter.spread(const(0, dtype), lane)] * len(products)
        return emitter.loop(variable(number(math.CtPopOp, bits, BLOCK_TERMS + 1)), [bits, *zeros], body)[1:]

    def _fetch_next_block(self, row: Expr, at: Term) -> None:
        """Each row fetches its share."""
        tile, weight = self.tile, self._in_row(row, self._product.right)[0]
        first = Substitution(dict.fromkeys(tile.emitter.lanes, ZERO))(at(as_expr(BLOCK_TERMS))(weight.address))
        per_line = CACHE_LINE // weight.dtype.itemsize
        lines = divided_up(BLOCK_TERMS * tile.width, per_line * tile.height)
        for line in range(lines):
            tile.emitter.prefetch(weight.tensor, first + (row * lines + line) * per_line, level=2)

    def _fetch_terms(self, row: Expr, at: Term) -> None:
        """Those of the row in the next block. Rows lie too far apart for the CPU to foresee that."""
        left = self._in_row(row, self._product.left)[0]
        for term in range(BLOCK_TERMS, 2 * BLOCK_TERMS, CACHE_LINE // left.dtype.itemsize):
            self.tile.emitter.prefetch(left.tensor, at(as_expr(term))(left.address), level=2)
