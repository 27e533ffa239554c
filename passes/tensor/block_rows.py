"""The `block-rows` pass."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeGuard

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import (
    Expr,
    Op,
    Size,
    as_size,
    linear_index,
    load,
    maximum,
    minimum,
    plain,
    product,
    same,
    transform,
    variable,
)
from tensorscript.dialects.formula.index import ZERO, opaque
from tensorscript.dialects.formula.rewrite import slope
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.aliasing import is_private, is_written, may_change
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.nests import (
    Contraction,
    Nest,
    arithmetic_cost,
    loads_in,
    points_in_batch,
    reductions_in,
)
from tensorscript.passes.analysis.statements import (
    join_group,
    read,
    rewrite,
    shared_loops,
    sizes_of,
    symbol_of,
    tensor_of,
    type_over,
    whole,
)
from tensorscript.passes.analysis.stepping import split_divided_loops

LONGEST_CHAIN = 6
FEWEST_BLOCKS, FEWEST_ROWS, SHORTEST_RUN = 6, 12, 256
CALL_CYCLES = 300
LONG_SIZE = 1024
"""What a length is taken to be that is not known yet."""
USUAL_HEIGHT = 48
"""Enough rows to make up for fetching the weights again."""
HUGE_BYTES, HUGE_RATIO, HOLD_CYCLES = 1 << 27, 32, 10
"""Tensors of so many bytes, and so many times the chain's result, are cut to save memory. It is worth this per byte."""
SPILL_CYCLES, REFETCH_CYCLES = 0.3, 0.12
"""For each byte: of a tensor that leaves the cache between two kernels, and of a weight that each block fetches."""


@dataclass(frozen=True)
class _Band:
    """The rows of a tensor that one block needs: row r of the band `of` reads `span` rows from `stride * r + low`."""

    rows: int
    of: _Band | None = None
    stride: int = 1
    low: int = 0
    span: int = 1

    def height(self, last: int) -> int:
        return last if self.of is None else min((self.of.height(last) - 1) * self.stride + self.span, self.rows)

    def heights(self) -> list[int]:
        """Those that are worth trying."""
        counts = (*range(1, 17), *range(18, 65, 2), 128, 256, 512, 1024, self.rows)
        return sorted({-(-self.rows // count) for count in (*counts, -(-self.rows // USUAL_HEIGHT))})

    def count(self, last: int) -> Size:
        return -(-self.rows // last)

    def extent(self, last: int) -> Size:
        return self.height(last)

    def start(self, block: Expr, last: int) -> Expr:
        """A band that would reach over an edge is moved inside, so all have one height."""
        wanted = block * last if self.of is None else self.of.start(block, last) * self.stride + self.low
        latest = self.rows - self.height(last)
        return opaque(minimum(maximum(wanted, 0), latest), (0, latest)) if latest else ZERO


@dataclass(frozen=True, eq=False, kw_only=True)
class _OpenBand(_Band):
    """Of tensors that all have `length` rows, which is known only at run time. `rows` and `height` are estimates."""

    length: Expr

    def heights(self) -> list[int]:
        return [USUAL_HEIGHT // 4, USUAL_HEIGHT // 2, USUAL_HEIGHT]

    def count(self, last: int) -> Size:
        return as_size((self.length + last - 1) // last)

    def extent(self, last: int) -> Size:
        count = maximum(self.count(last), 1)
        return opaque((self.length + count - 1) // count, (0, last))

    def start(self, block: Expr, last: int) -> Expr:
        extent = self.extent(last)
        return opaque(minimum(block * extent, self.length - extent), (0, self.length.high))


@dataclass(frozen=True, eq=False)
class _Member:
    op: aten.ComputeOp
    nest: Nest
    dimensions: tuple[int, ...]
    """Of its tensor: those of which a block has one index, and last the one of which it has a band."""
    band: _Band

    @property
    def loops(self) -> list[Expr]:
        return [self.nest.position[dimension] for dimension in self.dimensions]

    @property
    def innermost(self) -> int | None:
        """The dimension that its vectors run along."""
        info = aten.info_of(self.op.result)
        return next((d for d in reversed(info.order or ()) if info.shape[d] != 1), None)

    @property
    def is_divisible(self) -> bool:
        """Whether blocks would share out its work, and not repeat it."""
        loops, reductions = set(self.loops), reductions_in(self.nest.value)
        if self.innermost in self.dimensions[:-1]:
            return False
        contraction = Contraction.within(self.nest)
        if contraction is not None and (self.loops[-1] in contraction.right.free or not loops <= contraction.left.free):
            return False
        return loops <= set(self.nest.long_loops) and all(loops <= reduction.free for reduction in reductions)

    @property
    def open_sizes(self) -> list[Expr]:
        """The sizes of a block's part of its tensor that are not known yet, apart from the rows."""
        sizes = sizes_of(self.op.result) or ()
        return [size for d, size in enumerate(sizes) if isinstance(size, Expr) and d not in self.dimensions]

    def needs(self, access: Expr, sizes: Sequence[Size]) -> tuple[tuple[int, ...], _Band] | None:
        """The dimensions and the band of a load, if a block reads such a part of its tensor."""
        index = access.position
        uses = [[dimension for dimension, i in enumerate(index) if loop in i.free] for loop in self.loops]
        if any(len(found) != 1 for found in uses) or any(i.reads_memory for i in index):
            return None
        *single, cut = dimensions = tuple(found[0] for found in uses)
        stride, count = slope(index[cut], self.loops[-1]), sizes[cut]
        # A reader that pads such a dimension has blocks for which the tensor has no part.
        if any(index[d] is not loop or not same(sizes[d], loop.extent) for d, loop in zip(single, self.loops)):
            return None
        if isinstance(self.band, _OpenBand):
            return (dimensions, self.band) if index[cut] is self.loops[-1] and same(count, self.band.length) else None
        if not isinstance(count, int) or stride is None or stride.op is not Op.CONST or stride.data < 1:
            return None
        rest = index[cut] - stride * self.loops[-1]
        band = _Band(count, self.band, stride.data, rest.low, rest.high - rest.low + 1)
        return dimensions, self.band if band == _Band(self.band.rows, self.band) else band


class _Chain:
    """A statement, and producers whose tensors only the chain reads; the last to run comes first."""

    def __init__(self, members: Sequence[_Member], target: Target) -> None:
        self.members, self.target, self.last = members, target, members[0]

    def with_producer(self, op: aten.ComputeOp) -> _Chain | None:
        sizes, tensor = sizes_of(op.result) or (), symbol_of(op.result)
        if not {use.operation for use in op.result.uses} <= {member.op for member in self.members}:
            return None
        wanted = set()
        for member in self.members:
            contraction = Contraction.within(member.nest)
            if contraction is not None and contraction.right.args[0] is tensor:
                return None
            wanted |= {member.needs(a, sizes) for a in loads_in(member.nest.value) if a.args[0] is tensor}
        if len(wanted) != 1 or (found := wanted.pop()) is None:
            return None
        member = _Member(op, split_divided_loops(read(op)), *found)
        is_sized = isinstance(member.band, _OpenBand) or not member.open_sizes
        return _Chain([*self.members, member], self.target) if is_sized and member.is_divisible else None

    def points(self, loops: Iterable[Expr]) -> int:
        """Beside an open band, a size that is not known yet is a length, unless it numbers the blocks."""
        if not isinstance(self.last.band, _OpenBand):
            return points_in_batch(loops)
        outer = {loop for member in self.members for loop in member.loops[:-1]}
        return math.prod(points_in_batch([loop]) if loop in outer else _if_long(loop) for loop in loops)

    def has_enough_blocks(self, bands: int) -> bool:
        """For the threads, whatever the sizes turn out to be."""
        known = points_in_batch(loop for loop in self.last.loops[:-1] if loop.extent.op is Op.CONST)
        if not isinstance(band := self.last.band, _OpenBand):
            return known * bands >= FEWEST_BLOCKS
        # There may be one band. If the tensors are square, there is then little work.
        sizes = [size for member in self.members[1:] for size in member.open_sizes]
        return bool(sizes) and (known >= FEWEST_BLOCKS or all(same(size, band.length) for size in sizes))

    def gain(self, height: int) -> float:
        """About how many cycles it saves to run in blocks of so many rows of the last tensor."""
        outer, bands = self.last.loops[:-1], -(-self.last.band.rows // height)
        if not self.has_enough_blocks(bands):
            return 0
        blocks, cache = self.points(outer) * bands, self.target.l2_bytes
        gain = scratch = spilled = weights = work = 0.0
        for member in self.members:
            nest, share = member.nest, member.band.height(height) / member.band.rows
            steps = self.points(nest.loops) * (arithmetic_cost(nest.value) + 4)
            steps += sum(self.points({*r.variables, *r.args[1:]}) for r in reductions_in(nest.value))
            cycles = steps / self.target.lanes() / 1.6
            gain, work = gain - cycles * (share * bands - 1) - blocks * CALL_CYCLES, work + cycles
            is_row = self.points(nest.loops) == self.points(member.loops)
            if member.innermost == member.dimensions[-1] and height < SHORTEST_RUN and not is_row:
                return 0
            if (contraction := Contraction.within(nest)) is not None:
                inner = contraction.right.variables.difference(member.loops)
                weights += self.points(inner) * contraction.right.dtype.itemsize
                rows = set(contraction.own_loops(contraction.left, nest.loops)).difference(member.loops[:-1])
                if self.points(rows) * share < FEWEST_ROWS:
                    return 0
                gain -= cycles * 2 / (self.points(rows) * share)
            size = self.points(nest.loops) * nest.target.dtype.itemsize
            if member is not self.last:
                spilled += max(size - cache, 0)
                scratch += size * share / self.points(outer)
        result = self.points(self.last.nest.loops) * self.last.nest.target.dtype.itemsize
        is_open, fits = isinstance(self.last.band, _OpenBand), scratch <= cache / 2
        is_huge = fits if is_open else spilled >= max(HUGE_BYTES, HUGE_RATIO * result)
        if not (fits or (is_huge and height <= USUAL_HEIGHT)):
            return 0
        gain += spilled * (SPILL_CYCLES * fits + HOLD_CYCLES * is_huge)
        # At the end one thread waits for another, for half a block.
        return gain - work / blocks / 2 - REFETCH_CYCLES * weights * blocks * (weights + scratch > cache * 0.75)

    def emit(self, height: int, name: str) -> None:
        shared = [variable(loop.extent) for loop in self.last.loops[:-1]]
        shared.append(variable(self.last.band.count(height)))
        counts = [plain(loop.extent) for loop in shared]
        block, band_number = linear_index(whole(shared), dense_strides(counts)), whole(shared)[-1]
        scratch: dict[Expr, tuple[Expr, _Member]] = {}

        def place(member: _Member, index: Sequence[Expr]) -> list[Expr]:
            cut, start = member.dimensions[-1], member.band.start(band_number, height)
            return [block, *(index[d] - start if d == cut else index[d] for d in _kept(member))]

        def redirect(part: Expr) -> Expr:
            if part.op is not Op.LOAD or part.args[0] not in scratch:
                return part
            tensor, member = scratch[part.args[0]]
            return load(tensor, place(member, part.position), *part.args[1:3])

        for member in reversed(self.members):
            # Beside the last statement, since the sizes of that may be read only after the others.
            builder = Builder.at(self.last.op)
            builder.location = member.op.location
            (*single, cut), row = member.loops, variable(member.band.extent(height))
            loops = [*shared, *(row if loop is cut else loop for loop in member.nest.loops if loop not in set(single))]
            moved = {**dict(zip(single, shared)), cut: member.band.start(band_number, height) + whole([row])[0]}
            nest = member.nest.reindexed(loops, moved).mapped(transform(redirect))
            if member is self.last:
                join_group(rewrite(member.op, nest), name, len(shared))
                break
            shape = sizes_of(member.op.result) or ()
            sizes = [member.band.height(height) if d == member.dimensions[-1] else shape[d] for d in _kept(member)]
            axes = [variable(size) for size in (as_size(product(counts)), *sizes)]
            tensor = symbol_of(aten.EmptyOp.emit(builder, axes, (), [type_over(axes, nest.target.dtype)]).result)
            scratch[nest.target] = tensor, member
            nest = replace(nest, position=tuple(place(member, nest.position)))
            write = aten.WriteOp.emit(builder, loops, nest.formulas, (), [tensor], origins=member.op.origins.data)
            join_group(write, name, len(shared))
        for member in self.members[1:]:
            erase(member.op)


def _kept(member: _Member) -> list[int]:
    """The dimensions of a block's part of a tensor, in the order of memory."""
    return [d for d in aten.info_of(member.op.result).order or () if d not in member.dimensions[:-1]]


def _if_long(loop: Expr) -> int:
    return int(loop.extent.data) if loop.extent.op is Op.CONST else LONG_SIZE


class _BlockPlanner:
    def __init__(self, block: Block, invariants: Invariants, target: Target) -> None:
        self.invariants, self.target, self.ops = invariants, target, list(block.ops)
        self.position: dict[Operation, int] = {op: number for number, op in enumerate(self.ops)}

    def is_free(self, op: object) -> TypeGuard[aten.ComputeOp]:
        if not isinstance(op, aten.ComputeOp) or op not in self.position:
            return False
        return not shared_loops(op) and not self.invariants.is_frozen(op.result)

    def producers(self, chain: _Chain) -> list[aten.ComputeOp]:
        """Those that could wait until the chain runs, latest first."""
        found: list[aten.ComputeOp] = []
        for tensor in dict.fromkeys(operand for member in chain.members for operand in member.op.operands):
            op = tensor.owner
            if self.is_free(op) and all(op is not m.op for m in chain.members):
                between = self.ops[self.position[op] : self.position[chain.last.op]]
                sources = [tensor_of(access) for access in loads_in(read(op).value)]
                is_safe = not any(may_change(other, s) for other in between for s in sources)
                found += [op] * (is_private(tensor) and not is_written(tensor) and is_safe)
        return sorted(found, key=self.position.__getitem__, reverse=True)

    def chains(self, last: aten.ComputeOp) -> Iterator[_Chain]:
        """For each way to cut the result into blocks, ever longer chains."""
        info, nest = aten.info_of(last.result), split_divided_loops(read(last))
        long = [d for d in info.order or () if info.shape[d] != 1]
        for dimensions in (chosen for count in (1, 2, 3) for chosen in itertools.combinations(long[:3], count)):
            rows = (sizes_of(last.result) or ())[dimensions[-1]]
            band = _Band(rows) if isinstance(rows, int) else _OpenBand(LONG_SIZE, length=rows)
            member = _Member(last, nest, dimensions, band)
            chain = _Chain([member], self.target) if member.band.rows and member.is_divisible else None
            while chain is not None and len(chain.members) < LONGEST_CHAIN:
                if chain := next(filter(None, map(chain.with_producer, self.producers(chain))), None):
                    yield chain

    def is_large(self, tensor: SSAValue, depth: int = 2) -> bool:
        """Whether a tensor that is made here, or one just behind it, would leave the cache."""
        if not self.is_free(op := tensor.owner):
            return False
        info, loops = aten.info_of(tensor), op.open()[0]
        count = math.prod(map(_if_long, loops)) if info.shape.count(None) > 1 else points_in_batch(loops)
        size = count * info.dtype.itemsize
        return size > self.target.l2_bytes or (depth > 0 and any(self.is_large(v, depth - 1) for v in op.operands))

    def plan(self) -> list[tuple[_Chain, int]]:
        """Chains that share no statement, each with its height, from the end of the block to its start."""
        options = []
        for op in filter(self.is_free, self.ops):
            for chain in self.chains(op) if any(map(self.is_large, op.operands)) else ():
                gain, height = max((chain.gain(height), height) for height in chain.last.band.heights())
                options += [(gain, chain, height)] * (gain > 0)
        chosen, taken = [], set[Operation]()
        for _, chain, height in sorted(options, key=lambda option: -option[0]):
            if taken.isdisjoint(ops := [member.op for member in chain.members]):
                chosen.append((chain, height))
                taken.update(ops)
        return sorted(chosen, key=lambda pair: -self.position[pair[0].last.op])


@dataclass(frozen=True)
class BlockRows(ModulePass):
    """Takes a band of rows through a chain of kernels, so that the large tensors between them stay in the cache.

    Such chains are a 1x1, a depthwise and a 1x1 convolution, whose bands overlap; the two layers of an MLP; and
    attention, of whose scores only a few rows then exist at a time, also if its length is not known yet.
    """

    name = "block-rows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        made = 0
        for function in host_functions(op):
            invariants = Invariants(function)
            for block in function.body.blocks:
                for chain, height in _BlockPlanner(block, invariants, target_of(op)).plan():
                    chain.emit(height, f"rows{made}")
                    made += 1
