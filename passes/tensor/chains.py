"""Chains of statements that can run block by block, and what that gains. `block-rows` uses this."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tensorscript.dialects import aten
from tensorscript.dialects.formula import Expr, Op, Size, same
from tensorscript.dialects.formula.rewrite import slope
from tensorscript.dialects.target import Target
from tensorscript.passes.analysis.costs import cycles_in_cache
from tensorscript.passes.analysis.nests import Contraction, Nest, divided_up, loads_in, points_in_batch, reductions_in
from tensorscript.passes.analysis.statements import read, sizes_of, symbol_of
from tensorscript.passes.analysis.stepping import split_divided_loops
from tensorscript.passes.tensor.bands import USUAL_HEIGHT, Band, DynamicBand

LONG_SIZE = 1024
"""What a length is taken to be that is not known yet."""
FEWEST_BLOCKS = 6
"""With fewer, threads could not share them evenly."""
FEWEST_ROWS = 12
"""Of a product, in one block: two register tiles."""
SHORTEST_RUN = 256
"""In elements, if bands cut the dimension that vectors run along. Shorter runs waste lanes and cache lines."""
CALL_CYCLES = 300
"""For starting one kernel on one block."""
SPILL_CYCLES = 0.3
"""For each byte of a tensor that leaves the cache between two kernels."""
REFETCH_CYCLES = 0.12
"""For each byte of a weight that every block fetches again."""
STARTUP_ROWS = 2
"""A product waits for its weight about as long as it takes for so many rows, and does so again in each block."""
SCRATCH_SHARE = 0.5
"""Of the second-level cache: what the bands of one block may take."""
USABLE_SHARE = 0.75
"""Of the second-level cache: if bands and weights together take more, the weights do not stay in it."""
HUGE_BYTES, HUGE_RATIO = 1 << 24, 32
"""Tensors of so many bytes, and so many times the chain's result, are cut to save memory, even if that is slower."""
HOLD_CYCLES = 10
"""What it is worth not to hold one byte of such a tensor."""


class Cut(NamedTuple):
    """The part of a tensor that belongs to one block."""

    outer: tuple[int, ...]
    """The dimensions of which a block has one index, such as the batch."""
    banded: int
    """The dimension of which it has a band."""
    band: Band


@dataclass(frozen=True, eq=False)
class Member:
    op: aten.ComputeOp
    nest: Nest
    cut: Cut
    is_kept: bool = False
    """Whether statements behind the chain read its tensor too, which then exists whole."""

    @property
    def outer_loops(self) -> list[Expr]:
        return [self.nest.position[dimension] for dimension in self.cut.outer]

    @property
    def banded_loop(self) -> Expr:
        return self.nest.position[self.cut.banded]

    @property
    def cut_loops(self) -> list[Expr]:
        return [*self.outer_loops, self.banded_loop]

    @property
    def sizes(self) -> list[Size]:
        return result_sizes(self.op)

    @cached_property
    def contraction(self) -> Contraction | None:
        return Contraction.within(self.nest)

    @property
    def innermost(self) -> int | None:
        """The dimension that its vectors run along."""
        return next(reversed(long_dimensions(self.op)), None)

    @property
    def is_divisible(self) -> bool:
        """Whether blocks would share out its work, and not repeat it."""
        loops, product = set(self.cut_loops), self.contraction
        if self.innermost in self.cut.outer:
            return False
        if product is not None and (self.banded_loop in product.right.free or not loops <= product.left.free):
            return False
        reductions = reductions_in(self.nest.value)
        return loops <= set(self.nest.long_loops) and all(loops <= reduction.free for reduction in reductions)

    @property
    def dynamic_sizes(self) -> list[Expr]:
        """The sizes of a block's part of its tensor that are not known yet, apart from the rows."""
        whole = (size for d, size in enumerate(self.sizes) if d not in (*self.cut.outer, self.cut.banded))
        return [size for size in whole if isinstance(size, Expr)]

    def cut_of(self, access: Expr, sizes: Sequence[Size]) -> Cut | None:
        """The part of a tensor that one of this member's loads reads in a block. None if that is no such part."""
        position, band = access.position, self.cut.band
        uses = [[d for d, index in enumerate(position) if loop in index.free] for loop in self.cut_loops]
        if any(len(found) != 1 for found in uses) or any(index.reads_memory for index in position):
            return None
        *outer, banded = (found[0] for found in uses)
        # A reader that pads an outer dimension has blocks for which the tensor has no part.
        if any(position[d] is not loop or not same(sizes[d], loop.extent) for d, loop in zip(outer, self.outer_loops)):
            return None
        row, rows = position[banded], sizes[banded]
        if isinstance(band, DynamicBand):
            return Cut(tuple(outer), banded, band) if row is self.banded_loop and same(rows, band.length) else None
        stride = slope(row, self.banded_loop)
        if not isinstance(rows, int) or stride is None or stride.op is not Op.CONST or stride.data < 1:
            return None
        window = row - stride * self.banded_loop
        needed = Band(rows, band, stride.data, window.low, window.high - window.low + 1)
        is_row_for_row = needed == Band(band.rows, band)
        return Cut(tuple(outer), banded, band if is_row_for_row else needed)


def result_sizes(op: aten.ComputeOp) -> list[Size]:
    sizes = sizes_of(op.result)
    assert sizes is not None, "a new tensor has the extents of its loops"
    return sizes


def long_dimensions(op: aten.ComputeOp) -> list[int]:
    """The dimensions of a result whose size is not 1, in the order of memory."""
    info = aten.info_of(op.result)
    assert info.order is not None
    return [dimension for dimension in info.order if info.shape[dimension] != 1]


def size_if_long(loop: Expr) -> int:
    return int(loop.extent.data) if loop.extent.op is Op.CONST else LONG_SIZE


class _Work(NamedTuple):
    """What one member of a chain amounts to, over all blocks together."""

    member: Member
    cycles: float
    result_bytes: int
    weight_bytes: int
    rows: int | None
    """If it is a product: its rows for one index of the outer dimensions."""


class Chain:
    """A statement, and producers whose large tensors only the chain reads. The last to run comes first."""

    def __init__(self, members: Sequence[Member], target: Target) -> None:
        self.members, self.target, self.last = members, target, members[0]
        self.band = self.last.cut.band

    def with_producer(self, op: aten.ComputeOp) -> Chain | None:
        """The chain with one more member, if all its readers need the same part of its tensor.

        Only a statistic of the rows may have later readers as well, as the gradient of a softmax is.
        """
        sizes, tensor = result_sizes(op), symbol_of(op.result)
        is_kept = not {use.operation for use in op.result.uses} <= {member.op for member in self.members}
        cuts = set[Cut | None]()
        for member in self.members:
            if member.contraction is not None and member.contraction.right.tensor is tensor:
                return None
            cuts |= {member.cut_of(access, sizes) for access in loads_in(member.nest.value) if access.tensor is tensor}
        if len(cuts) != 1 or (cut := cuts.pop()) is None:
            return None
        producer = Member(op, split_divided_loops(read(op)), cut, is_kept)
        if is_kept and (cut.band is not self.band or set(producer.nest.long_loops) != set(producer.cut_loops)):
            return None
        is_sized = isinstance(cut.band, DynamicBand) or not producer.dynamic_sizes
        return Chain([*self.members, producer], self.target) if is_sized and producer.is_divisible else None

    def gain(self, height: int) -> float:
        """About how many cycles it saves to run in blocks of so many rows of the last tensor. 0 if that is unfit."""
        bands, images = divided_up(self.band.rows, height), self._points(self.last.outer_loops)
        if not self._has_enough_blocks(bands) or not all(self._suits(work, height) for work in self._works):
            return 0
        cache, blocks, between = self.target.l2_bytes, images * bands, self._works[1:]
        spilled = sum(max(work.result_bytes - cache, 0) for work in between)
        scratch = sum(work.result_bytes * _share(work, height) / images for work in between)
        fits = scratch <= cache * SCRATCH_SHARE
        if isinstance(self.band, DynamicBand):
            is_huge = fits
        else:
            is_huge = spilled >= max(HUGE_BYTES, HUGE_RATIO * self._works[0].result_bytes)
        if not fits and not (is_huge and height <= USUAL_HEIGHT):
            return 0
        saved = spilled * SPILL_CYCLES if fits else 0.0
        if is_huge:
            saved += spilled * HOLD_CYCLES
        return saved - self._overhead(height, bands, blocks, scratch)

    def _overhead(self, height: int, bands: int, blocks: int, scratch: float) -> float:
        """The cycles that running in blocks adds."""
        # At the end one thread waits for another, for half a block.
        overhead = sum(work.cycles for work in self._works) / blocks / 2
        for work in self._works:
            share = _share(work, height)
            # Where bands overlap, rows are computed more than once.
            overhead += work.cycles * (share * bands - 1) + blocks * CALL_CYCLES
            if work.rows is not None:
                overhead += work.cycles * STARTUP_ROWS / (work.rows * share)
        weights = sum(work.weight_bytes for work in self._works)
        if weights + scratch > self.target.l2_bytes * USABLE_SHARE:
            overhead += weights * blocks * REFETCH_CYCLES
        return overhead

    @cached_property
    def _works(self) -> list[_Work]:
        return list(map(self._work_of, self.members))

    def _work_of(self, member: Member) -> _Work:
        nest, product = member.nest, member.contraction
        cycles = cycles_in_cache(nest, self.target, self._points)
        result_bytes = self._points(nest.loops) * nest.target.dtype.itemsize
        if product is None:
            return _Work(member, cycles, result_bytes, weight_bytes=0, rows=None)
        weights = self._points(product.right.variables.difference(member.cut_loops))
        rows = set(product.own_loops(product.left, nest.loops)).difference(member.outer_loops)
        return _Work(member, cycles, result_bytes, weights * product.right.dtype.itemsize, self._points(rows))

    def _points(self, loops: Iterable[Expr]) -> int:
        """Beside a dynamic band, a size that is not known yet is taken for a length, unless it numbers the blocks."""
        if not isinstance(self.band, DynamicBand):
            return points_in_batch(loops)
        outer = {loop for member in self.members for loop in member.outer_loops}
        return math.prod(points_in_batch([loop]) if loop in outer else size_if_long(loop) for loop in loops)

    def _has_enough_blocks(self, bands: int) -> bool:
        """For the threads, whatever the sizes turn out to be."""
        known = points_in_batch(loop for loop in self.last.outer_loops if loop.extent.op is Op.CONST)
        if not isinstance(self.band, DynamicBand):
            return known * bands >= FEWEST_BLOCKS
        # There may be one band. If the tensors are square, there is then little work.
        sizes = [size for member in self.members[1:] for size in member.dynamic_sizes]
        return bool(sizes) and (known >= FEWEST_BLOCKS or all(same(size, self.band.length) for size in sizes))

    def _suits(self, work: _Work, height: int) -> bool:
        """Whether a member's kernel is still efficient on one block."""
        member = work.member
        if member.innermost == member.cut.banded and height < SHORTEST_RUN:
            is_one_number_for_each_row = self._points(member.nest.loops) == self._points(member.cut_loops)
            if not is_one_number_for_each_row:
                return False
        return work.rows is None or work.rows * _share(work, height) >= FEWEST_ROWS


def _share(work: _Work, height: int) -> float:
    """Of a member's rows, in one band."""
    band = work.member.cut.band
    return band.height(height) / band.rows
