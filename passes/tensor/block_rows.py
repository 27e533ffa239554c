"""The `block-rows` pass. `chains` says which statements can run in blocks, and `bands` which rows a block has."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeGuard

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import Expr, Op, as_size, linear_index, load, plain, product, transform, variable
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.aliasing import is_temporary, may_change
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.nests import Nest, loads_in, points_in_batch
from tensorscript.passes.analysis.statements import (
    allocate,
    is_decoded,
    join_group,
    read,
    rewrite,
    shared_loops,
    symbol_of,
    tensor_of,
    whole,
    write,
)
from tensorscript.passes.analysis.stepping import split_divided_loops
from tensorscript.passes.tensor.bands import Band, DynamicBand
from tensorscript.passes.tensor.chains import (
    LONG_SIZE,
    Chain,
    Cut,
    Member,
    long_dimensions,
    result_sizes,
    size_if_long,
)

LONGEST_CHAIN = 6
"""In statements. Attention takes five, and every further one multiplies the choices to weigh."""
MOST_CUT_DIMENSIONS = 3
"""Blocks are cut along the outermost dimensions only: the batch, the head and the row."""
FARTHEST_LARGE_TENSOR = 2
"""In statements behind an operand. Chains are looked for only where a large tensor is so near."""


class _Plan(NamedTuple):
    gain: float
    chain: Chain
    height: int


class _Planner:
    """Chooses the chains of one basic block."""

    def __init__(self, block: Block, invariants: Invariants, target: Target) -> None:
        self.invariants, self.target, self.ops = invariants, target, list(block.ops)
        self.position: dict[Operation, int] = {op: number for number, op in enumerate(self.ops)}

    def plans(self) -> list[_Plan]:
        """The best chains that share no statement, from the end of the block to its start."""
        options = []
        for op in filter(self._is_available, self.ops):
            if any(map(self._is_near_large, op.operands)):
                for chain in self._chains_ending_in(op):
                    gain, height = max((chain.gain(height), height) for height in chain.band.heights())
                    if gain > 0:
                        options.append(_Plan(gain, chain, height))
        chosen, taken = [], set[Operation]()
        for plan in sorted(options, key=lambda plan: -plan.gain):
            ops = [member.op for member in plan.chain.members]
            if taken.isdisjoint(ops):
                chosen.append(plan)
                taken.update(ops)
        return sorted(chosen, key=lambda plan: -self.position[plan.chain.last.op])

    def _is_available(self, op: Operation | Block) -> TypeGuard[aten.ComputeOp]:
        """Whether something is a statement of this block that runs in every call, and is in no group yet."""
        if not isinstance(op, aten.ComputeOp) or op not in self.position:
            return False
        if any(map(is_decoded, (op.result, *op.operands))):
            return False
        return not shared_loops(op) and not self.invariants.is_frozen(op.result)

    def _is_near_large(self, tensor: SSAValue, distance: int = FARTHEST_LARGE_TENSOR) -> bool:
        """Whether a tensor that is made here, or one just behind it, would leave the cache."""
        if not self._is_available(op := tensor.owner):
            return False
        info, (loops, _) = aten.info_of(tensor), op.open()
        # One size that is not known yet is taken for a batch, and several for lengths.
        count = math.prod(map(size_if_long, loops)) if info.shape.count(None) > 1 else points_in_batch(loops)
        if count * info.dtype.itemsize > self.target.l2_bytes:
            return True
        return distance > 0 and any(self._is_near_large(operand, distance - 1) for operand in op.operands)

    def _chains_ending_in(self, last: aten.ComputeOp) -> Iterator[Chain]:
        """For each way to cut the result into blocks, ever longer chains."""
        nest = split_divided_loops(read(last))
        for cut in _cuts(last):
            member = Member(last, nest, cut)
            if not cut.band.rows or not member.is_divisible:
                continue
            chain = Chain([member], self.target)
            while len(chain.members) < LONGEST_CHAIN and (longer := self._extended(chain)) is not None:
                yield (chain := longer)

    def _extended(self, chain: Chain) -> Chain | None:
        """The chain with the latest producer that can join it."""
        members = {member.op for member in chain.members}
        owners = {operand.owner for op in members for operand in op.operands} - members
        for op in sorted(filter(self._is_available, owners), key=lambda op: -self.position[op]):
            others = [use.operation for use in op.result.uses if use.operation not in members]
            is_in_time = all(self.position.get(other, -1) > self.position[chain.last.op] for other in others)
            if is_in_time and self._can_wait_for(op, chain.last.op) and (longer := chain.with_producer(op)) is not None:
                return longer
        return None

    def _can_wait_for(self, op: aten.ComputeOp, last: aten.ComputeOp) -> bool:
        between = self.ops[self.position[op] : self.position[last]]
        sources = [tensor_of(access) for access in loads_in(read(op).value)]
        return is_temporary(op.result) and not any(may_change(other, source) for other in between for source in sources)


def _cuts(op: aten.ComputeOp) -> Iterator[Cut]:
    dimensions, sizes = long_dimensions(op)[:MOST_CUT_DIMENSIONS], result_sizes(op)
    for count in range(1, len(dimensions) + 1):
        for *outer, banded in itertools.combinations(dimensions, count):
            rows = sizes[banded]
            yield Cut(
                tuple(outer), banded, Band(rows) if isinstance(rows, int) else DynamicBand(LONG_SIZE, length=rows)
            )


def _inner_dimensions(member: Member) -> list[int]:
    """The dimensions of a block's part of a tensor, in the order of memory."""
    order = aten.info_of(member.op.result).order
    assert order is not None
    return [dimension for dimension in order if dimension not in member.cut.outer]


class _Rewriter:
    """Makes a chain a group. Each tensor within it gets a dimension for the block, and holds only a band in each."""

    def __init__(self, chain: Chain, height: int) -> None:
        self.chain, self.height = chain, height
        self.shared = [*(variable(loop.extent) for loop in chain.last.outer_loops), variable(chain.band.count(height))]
        self.counts = [plain(loop.extent) for loop in self.shared]
        self.block = linear_index(whole(self.shared), dense_strides(self.counts))
        self.band_number = whole(self.shared)[-1]
        self.scratch: dict[Expr, tuple[Expr, Member]] = {}
        """For each tensor within the chain: the one that takes its place, and the member that computes it."""

    def run(self, group: str) -> None:
        last, *producers = self.chain.members
        kept: dict[SSAValue, Expr] = {}
        for member in reversed(producers):
            # Beside the last statement, since the sizes of that may be read only after the others.
            builder = Builder.at(last.op)
            builder.location = member.op.location
            nest = self._in_blocks(member)
            if member.is_kept:
                whole_tensor = aten.EmptyOp.emit(builder, member.op.open()[0], (), member.op.result_types).result
                tensor = kept[member.op.result] = symbol_of(whole_tensor)
            else:
                tensor = self._allocate(builder, member)
                self.scratch[nest.target] = tensor, member
                nest = replace(nest, position=tuple(self._position_in_scratch(member, nest.position)))
            join_group(write(builder, replace(nest, target=tensor), member.op.origins.data), group, len(self.shared))
        join_group(rewrite(last.op, self._in_blocks(last)), group, len(self.shared))
        for old, new in kept.items():
            old.replace_all_uses_with(tensor_of(new))
        for member in producers:
            erase(member.op)

    def _start(self, member: Member) -> Expr:
        return member.cut.band.start(self.band_number, self.height)

    def _in_blocks(self, member: Member) -> Nest:
        """A member's nest over the shared loops and the rows of one band."""
        row, banded, outer = variable(member.cut.band.extent(self.height)), member.banded_loop, member.outer_loops
        own = [row if loop is banded else loop for loop in member.nest.loops if loop not in set(outer)]
        moved = {**dict(zip(outer, self.shared)), banded: self._start(member) + whole([row])[0]}
        return member.nest.reindexed([*self.shared, *own], moved).mapped(transform(self._from_scratch))

    def _from_scratch(self, part: Expr) -> Expr:
        if part.op is not Op.LOAD or part.tensor not in self.scratch:
            return part
        tensor, member = self.scratch[part.tensor]
        return load(tensor, self._position_in_scratch(member, part.position), part.mask, part.other)

    def _position_in_scratch(self, member: Member, position: Sequence[Expr]) -> list[Expr]:
        within = list(position)
        within[member.cut.banded] -= self._start(member)
        return [self.block, *(within[dimension] for dimension in _inner_dimensions(member))]

    def _allocate(self, builder: Builder, member: Member) -> Expr:
        sizes = member.sizes
        sizes[member.cut.banded] = member.cut.band.height(self.height)
        shape = [as_size(product(self.counts)), *(sizes[dimension] for dimension in _inner_dimensions(member))]
        loops = [variable(size) for size in shape]
        return allocate(builder, loops, member.nest.target.dtype)


@dataclass(frozen=True)
class BlockRows(ModulePass):
    """Takes a band of rows through a chain of kernels, so that the large tensors between them stay in the cache.

        %t = aten.compute "widen", <"i0 < 1024, i1 < 16, i2 < 256; a0[i0, i1]"> (%x)
        %y = aten.compute "total", <"i0 < 1024, i1 < 16; sum([i2 < 256], a0[i0, i1, i2])"> (%t)

    becomes a group of 64 blocks of 16 rows. `outline-kernels` then gives `%t` room for just one block in each thread.

        %t = aten.allocate <"i0 < 64, i1 < 16, i2 < 16, i3 < 256">
        aten.write "widen", <"i0 < 64, i1 < 16, i2 < 16, i3 < 256; a1[16 * i0 + i1, i2], True, i0, i1, i2, i3">
            (%t, %x) attributes {aten.group = #aten.group<["rows0", 1]>}
        %y = aten.allocate <"i0 < 1024, i1 < 16">
        aten.write "total", <"i0 < 64, i1 < 16, i2 < 16; sum([i3 < 256], a1[i0, i1, i2, i3]), True, 16 * i0 + i1, i2">
            (%y, %t) attributes {aten.group = #aten.group<["rows0", 1]>}

    Such chains are a 1x1, a depthwise and a 1x1 convolution, whose bands overlap; the two layers of an MLP; and
    attention, of whose scores only a few rows then exist at a time, also if its length is not known yet.
    """

    name = "block-rows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        numbers = itertools.count()
        for function in host_functions(op):
            invariants = Invariants(function)
            for block in function.body.blocks:
                for plan in _Planner(block, invariants, target_of(op)).plans():
                    _Rewriter(plan.chain, plan.height).run(f"rows{next(numbers)}")
