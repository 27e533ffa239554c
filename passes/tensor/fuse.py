"""The `fuse` pass."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import TRUE, Expr, Op, nodes
from tensorscript.dialects.ir.builder import erase
from tensorscript.dialects.origins import Origins
from tensorscript.passes.analysis.aliasing import (
    is_private,
    is_temporary,
    may_change,
    may_change_tensors,
    overlaps_target,
)
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.nests import (
    Contraction,
    Nest,
    arithmetic_cost,
    inlined,
    is_indirect,
    is_window,
    loads_in,
    points,
    reductions_in,
)
from tensorscript.passes.analysis.statements import Statement, is_decoded, read, rewrite, statements, tensor_of
from tensorscript.passes.analysis.stepping import split_divided_loops

LARGEST_FORMULA = 240
"""In nodes: beyond it a kernel runs out of registers, and takes long to compile."""
CHEAP_INSTRUCTIONS = 4
"""Computing so much again costs no more than storing it and loading it back."""
CHEAP_LOADS = 2
"""A stored result takes a store and a load, so a formula of two loads adds no traffic for each further use."""
CHEAP_LOADS_IF_BROADCAST = 1
"""The store of a broadcast result is shared by many loads, so only one load may take their place."""
LONGEST_ROW = 1 << 16
"""In elements. A statistic is fused with its use only if the row that it covers stays in the cache."""
LONGEST_ONLY_ROW = 1 << 13
"""In elements. One thread does all the work on a row, so a tensor that is a single row must be too small to share."""
FARTHEST_STATISTIC = 4
"""In statements, from a reduction to what still counts as a statistic: a sum, its mean, plus epsilon, the root."""


class _Read(NamedTuple):
    """A load of the tensor that might be fused."""

    user: Statement
    nest: Nest
    load: Expr
    within: tuple[Expr, ...]
    """The reductions that the load stands in."""

    @property
    def evaluations(self) -> int:
        return points({*self.nest.loops, *(tap for reduction in self.within for tap in reduction.taps)})


def _is_product(nest: Nest) -> bool:
    """Whether a nest has a reduction that gets a tuned kernel: a matrix product, a convolution or a pool."""
    for reduction in reductions_in(nest.value):
        if any(is_window(access, reduction) for access in loads_in(reduction)):
            return True
        contraction = Contraction.of(reduction)
        if contraction is not None and contraction.left.variables != contraction.right.variables:
            return True
    return False


def _is_affine(access: Expr) -> bool:
    parts = nodes(*access.position, enter=lambda part: not part.is_uniform and part.op is not Op.VARIABLE)
    return all(part.is_uniform or part.op in (Op.VARIABLE, Op.TERMS, Op.PRODUCT) for part in parts)


def _is_strided_view(value: Expr) -> bool:
    """Whether a formula only moves elements, by positions that a tuned kernel can step through."""
    return value.op is Op.LOAD and value.mask is TRUE and _is_affine(value)


def _repeats_matrices(producer: Nest, reads: list[_Read]) -> bool:
    """Whether it only repeats the matrices of a batch, as for heads of attention that share their keys."""
    split = split_divided_loops(producer)
    if not _is_strided_view(split.value) or split.value.variables >= set(split.long_loops):
        return False
    divided = [position for position, loop in enumerate(producer.loops) if loop not in set(split.loops)]
    return all(each.load.position[position] in set(each.nest.loops) for each in reads for position in divided)


def _repeats_work(producer: Nest, reads: list[_Read]) -> bool:
    return sum(each.evaluations for each in reads) > points(producer.loops)


def _is_epilogue(producer: Nest, reads: list[_Read]) -> bool:
    """Whether a single user takes each element of a product once, in order, and reduces nothing itself."""
    only, *others = reads
    if others or only.evaluations != points(producer.loops):
        return False
    return _is_affine(only.load) and not reductions_in(*only.nest.formulas)


class _BlockFusion:
    """Goes through a block from its end, so that a producer meets its users when they have already merged.

    It works on nests, and changes the IR only at the end.
    """

    def __init__(self, block: Block, invariants: Invariants) -> None:
        self.invariants = invariants
        self.position: dict[Operation, int] = {op: number for number, op in enumerate(block.ops)}
        self.barriers = list(filter(may_change_tensors, block.ops))
        self.nests: dict[Statement, Nest] = {op: read(op) for op in statements(block)}
        """Of the statements that have not been fused into others."""
        self.origins: dict[Statement, Origins] = {}
        """Of the statements that others have been fused into."""
        self.readers: dict[SSAValue, dict[Statement, None]] = {}
        for op in self.nests:
            self._record_reads(op)

    def run(self) -> None:
        backwards = list(reversed(self.nests))
        for op in backwards:
            if isinstance(op, aten.ComputeOp):
                self._try_to_fuse(op)
        # Users first: rewriting a producer gives it a new result, which only operations in the IR follow.
        for op in backwards:
            if op in self.nests and op in self.origins:
                rewrite(op, self.nests[op], self.origins[op])
        for op in backwards:
            if op not in self.nests:
                erase(op)

    def _record_reads(self, op: Statement) -> None:
        for formula in self.nests[op].formulas:
            for leaf in formula.free:
                if leaf.op is Op.TENSOR:
                    self.readers.setdefault(tensor_of(leaf), {})[op] = None

    def _users(self, tensor: SSAValue) -> list[Statement]:
        return [user for user in self.readers.get(tensor, ()) if user in self.nests]

    def _nest_of(self, tensor: SSAValue) -> Nest | None:
        """The nest that computes a tensor, if it is in this block."""
        return self.nests.get(tensor.owner) if isinstance(tensor.owner, aten.ComputeOp) else None

    def _try_to_fuse(self, op: aten.ComputeOp) -> None:
        """Fuse a statement into all its users, or into none."""
        tensor, producer = op.result, self.nests[op]
        is_local = all(use.operation in self.position and isinstance(use.operation, Statement) for use in tensor.uses)
        if not is_local or not is_temporary(tensor):
            return
        users = self._users(tensor)
        if users and not (self._pays(op, users) and self._can_wait_for(op, users)):
            return
        fused = {user: inlined(producer, self.nests[user]) for user in users}
        for user, nest in fused.items():
            is_too_large = len(nodes(*nest.formulas)) > LARGEST_FORMULA
            if is_too_large or (isinstance(user, aten.WriteOp) and overlaps_target(nest)):
                return
        for user, nest in fused.items():
            self.origins[user] = self._joined_origins(op, user)
            self.nests[user] = nest
            if _is_product(producer):
                user.location = op.location
            self._record_reads(user)
        del self.nests[op]

    def _joined_origins(self, op: aten.ComputeOp, user: Statement) -> Origins:
        """In the order of the program, except that a product stays first and a plain copy leaves no trace."""
        is_copy = self.nests[op].value.op is Op.LOAD
        earlier = self.origins.get(op, Origins() if is_copy else op.origins.data)
        later = self.origins.get(user, user.origins.data)
        return later.first + earlier + later.rest if _is_product(self.nests[user]) else earlier + later

    def _can_wait_for(self, op: aten.ComputeOp, users: list[Statement]) -> bool:
        """Whether nothing changes what a statement reads before the last of its users has run."""
        start, end = self.position[op], max(self.position[user] for user in users)
        first = bisect_right(self.barriers, start, key=self.position.__getitem__)
        between = self.barriers[first : bisect_left(self.barriers, end, key=self.position.__getitem__)]
        sources = [tensor_of(leaf) for leaf in self.nests[op].value.free if leaf.op is Op.TENSOR]
        return not any(may_change(other, source) for other in between for source in sources)

    def _pays(self, op: aten.ComputeOp, users: list[Statement]) -> bool:
        producer = self.nests[op]
        if self._is_better_hoisted(op, users):
            return False
        reads = [
            _Read(user, self.nests[user], access, within)
            for user in users
            for access, within in self.nests[user].accesses()
            if access.tensor is producer.target
        ]
        if any(each.within and _is_product(each.nest) for each in reads):
            return _is_strided_view(producer.value) or _repeats_matrices(producer, reads)
        if reductions_in(producer.value):
            return self._pays_for_reduction(producer, reads)
        return (
            not _repeats_work(producer, reads)
            or self._is_once_for_each_row(producer, reads)
            or self._is_cheap_to_repeat(producer, reads)
        )

    def _is_better_hoisted(self, op: aten.ComputeOp, users: list[Statement]) -> bool:
        """Whether fusing would move work on frozen weights, which is done once, into every call."""
        if not loads_in(self.nests[op].value) or not self.invariants.is_frozen(op.result):
            return False
        return not all(isinstance(user, aten.ComputeOp) and self.invariants.is_frozen(user.result) for user in users)

    def _pays_for_reduction(self, producer: Nest, reads: list[_Read]) -> bool:
        if _repeats_work(producer, reads) or any(each.within or each.load.mask is not TRUE for each in reads):
            return self._is_once_for_each_row(producer, reads)
        if _is_product(producer):
            return bool(reads) and _is_epilogue(producer, reads)
        return not any(_is_product(each.nest) for each in reads)

    def _is_cheap_to_repeat(self, producer: Nest, reads: list[_Read]) -> bool:
        sources = loads_in(producer.value)
        is_broadcast = any(points(each.nest.loops) > points(producer.loops) for each in reads)
        most_loads = CHEAP_LOADS_IF_BROADCAST if is_broadcast else CHEAP_LOADS
        if arithmetic_cost(producer.value) > CHEAP_INSTRUCTIONS or len(sources) > most_loads:
            return False
        if any(is_decoded(tensor_of(access)) for access in sources):
            return False
        # It is better as the epilogue of what it reads, as a `relu` is after a convolution. A gather cannot be one.
        return not any(self._has_one_user(tensor_of(access)) for access in sources if not is_indirect(access))

    def _has_one_user(self, tensor: SSAValue) -> bool:
        """Whether a tensor is computed in every call for a single statement, into which it might yet be fused."""
        if self._nest_of(tensor) is None or not is_private(tensor):
            return False
        return len(self._users(tensor)) == 1 and not self.invariants.is_frozen(tensor)

    def _is_once_for_each_row(self, producer: Nest, reads: list[_Read]) -> bool:
        """Whether the producer is a statistic that its one user can compute before going along each row.

        In `y[i, j] = x[i, j] - mean[i]` the row is the loop `j`: the loops that the statistic does not depend on.
        """
        nest, access = reads[0].nest, reads[0].load
        if any(each.load is not access or each.nest is not nest for each in reads):
            return False
        loops = nest.long_loops
        row = [position for position, loop in enumerate(loops) if loop not in access.free]
        are_adjacent = not row or row[-1] - row[0] + 1 == len(row)
        fits_cache = points(loops[position] for position in row) <= LONGEST_ROW
        is_once = access.variables <= set(loops) and points(access.variables) <= points(producer.loops)
        suits_threads = len(row) < len(loops) or points(loops) <= LONGEST_ONLY_ROW
        is_plain = access.mask is TRUE and not _is_product(nest) and not nest.reads_target
        return are_adjacent and fits_cache and is_once and suits_threads and is_plain and self._is_statistic(producer)

    def _is_statistic(self, nest: Nest, distance: int = FARTHEST_STATISTIC) -> bool:
        """Whether a nest reduces rows, or is an elementwise function of such reductions."""
        if reductions_in(nest.value):
            return not _is_product(nest)
        inputs = (self._nest_of(tensor_of(access)) for access in loads_in(nest.value))
        alike = (each for each in inputs if each is not None and points(each.loops) == points(nest.loops))
        return distance > 0 and any(self._is_statistic(each, distance - 1) for each in alike)


@dataclass(frozen=True)
class Fuse(ModulePass):
    """Substitutes the formula of a tensor into those that read it, where that repeats little work.

        %y = aten.compute "exp", <"i0 < 64; exp(a0[i0])"> (%x)
        %z = aten.compute "neg", <"i0 < 64; neg(a0[i0])"> (%y)

    becomes

        %z = aten.compute "exp+neg", <"i0 < 64; neg(exp(a0[i0]))"> (%x)

    So elementwise chains become one loop; a product or convolution gains its bias, normalisation, residual and
    activation as its *epilogue*; and the statistics of a row join the loop that applies them.
    """

    name = "fuse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            invariants = Invariants(function)
            for block in function.body.blocks:
                _BlockFusion(block, invariants).run()
