"""The `fuse` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import TRUE, Expr, Op, load, nodes, select, substitute, transform
from tensorscript.dialects.formula.rewrite import masked
from tensorscript.dialects.ir.builder import erase
from tensorscript.dialects.origins import Origins
from tensorscript.passes.analysis.aliasing import is_private, is_written, may_change, overlaps_target
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.nests import Contraction, Nest, arithmetic_cost, loads_in, points, reductions_in
from tensorscript.passes.analysis.statements import Statement, read, rewrite, statements, tensor_of

LARGEST_FORMULA = 240
"""In nodes: beyond it a kernel runs out of registers, and takes long to compile."""
CHEAP = 4
LONGEST_ROW = 1 << 16
"""A statistic is fused with its use only if the row that it covers stays in the cache."""
Access = tuple[Expr, tuple[Expr, ...]]


def _is_product(nest: Nest) -> bool:
    """Whether a nest has a reduction that is, or belongs with, the tuned kernels: a product or a window."""
    for reduction in reductions_in(nest.value):
        taps = frozenset(reduction.args[1:])
        indices = [index for access in loads_in(reduction) for index in access.position]
        is_window = any(index.variables & taps and index.variables - taps for index in indices)
        contraction = Contraction.of(reduction)
        if is_window or (contraction is not None and contraction.left.variables != contraction.right.variables):
            return True
    return False


def _inline(producer: Nest, consumer: Nest) -> Nest:
    def expand(part: Expr) -> Expr:
        if part.op is not Op.LOAD or part.args[0] is not producer.target:
            return part
        _, mask, other, *index = part.args
        value = substitute(producer.value, dict(zip(producer.loops, index)))
        if value.op is Op.LOAD and value.args[1] is TRUE and not any(i.reads_memory for i in value.position):
            return load(value.args[0], value.position, mask, other)
        return value if mask is TRUE else select(mask, masked(value, mask), other)

    return consumer.mapped(transform(expand, within=producer.target))


class _BlockFusion:
    """Goes through a block from its end, so that a producer meets its users when they have already merged."""

    def __init__(self, block: Block, invariants: Invariants) -> None:
        self.invariants = invariants
        self.ops = list(block.ops)
        self.position: dict[Operation, int] = {op: number for number, op in enumerate(self.ops)}
        self.nests: dict[Operation, Nest] = {op: read(op) for op in statements(block)}
        self.barriers = [op for op in self.ops if not isinstance(op, aten.ComputeOp) and op.name in _EFFECTS]
        self.users: dict[SSAValue, dict[Operation, None]] = {}
        for op in self.nests:
            self.note_operands(op)
        self.origins: dict[Operation, Origins] = {}

    def note_operands(self, op: Operation) -> None:
        for formula in self.nests[op].formulas:
            for leaf in formula.free:
                if leaf.op is Op.TENSOR:
                    self.users.setdefault(tensor_of(leaf), {})[op] = None

    def run(self) -> None:
        gone = []
        for op in reversed(self.ops):
            if isinstance(op, aten.ComputeOp) and self.fuse(op):
                gone.append(op)
        changed = [(op, self.nests[op], origins) for op, origins in self.origins.items() if op in self.nests]
        # Users first: rewriting a producer gives it a new result, which only operations in the IR follow.
        for op, nest, origins in sorted(changed, key=lambda entry: -self.position[entry[0]]):
            assert isinstance(op, Statement)
            rewrite(op, nest, origins)
        for op in gone:
            erase(op)

    def fuse(self, op: aten.ComputeOp) -> bool:
        tensor, producer = op.result, self.nests[op]
        if not is_private(tensor) or is_written(tensor):
            return False
        if any(use.operation not in self.position or not isinstance(use.operation, Statement) for use in tensor.uses):
            return False
        users = [user for user in self.users.get(tensor, ()) if user in self.nests]
        accesses = {user: [a for a in self.nests[user].accesses() if a[0].args[0] is producer.target] for user in users}
        if users and not (self.pays(op, accesses) and self.can_move(op, max(self.position[user] for user in users))):
            return False
        fused = {user: _inline(producer, self.nests[user]) for user in users}
        for user, nest in fused.items():
            if sum(1 for _ in nodes(*nest.formulas)) > LARGEST_FORMULA:
                return False
            if isinstance(user, aten.WriteOp) and overlaps_target(nest):
                return False
        own = self.origins.get(op, Origins() if producer.value.op is Op.LOAD else op.origins.data)
        for user, nest in fused.items():
            assert isinstance(user, Statement)
            origins = self.origins.get(user, user.origins.data)
            # A product's name stays first.
            origins = origins.first + own + origins.rest if _is_product(self.nests[user]) else own + origins
            self.nests[user], self.origins[user] = nest, origins
            if _is_product(producer):
                user.location = op.location
            self.note_operands(user)
        del self.nests[op]
        return True

    def can_move(self, op: aten.ComputeOp, to: int) -> bool:
        between = [other for other in self.barriers if self.position[op] < self.position[other] < to]
        sources = [tensor_of(leaf) for leaf in self.nests[op].value.free if leaf.op is Op.TENSOR]
        return not any(may_change(other, source) for other in between for source in sources)

    def could_absorb(self, tensor: SSAValue) -> bool:
        """Whether a tensor could be fused into the one statement that reads it."""
        owner = tensor.owner
        readers = [user for user in self.users.get(tensor, ()) if user in self.nests]
        return (
            owner in self.nests and is_private(tensor) and len(readers) == 1 and not self.invariants.is_frozen(tensor)
        )

    def is_statistic(self, nest: Nest, depth: int = 0) -> bool:
        """Whether a nest reduces rows, or is a function of such reductions."""
        if reductions_in(nest.value):
            return not _is_product(nest)
        owners = [tensor_of(access).owner for access in loads_in(nest.value)]
        inputs = [self.nests[owner] for owner in owners if owner in self.nests]  # type: ignore[index]
        return depth < 4 and any(
            points(i.loops) == points(nest.loops) and self.is_statistic(i, depth + 1) for i in inputs
        )

    def pays(self, op: aten.ComputeOp, accesses: dict[Operation, list[Access]]) -> bool:
        producer = self.nests[op]
        sources = loads_in(producer.value)
        every = [(self.nests[user], access, within) for user, found in accesses.items() for access, within in found]
        is_frozen = self.invariants.is_frozen
        if (
            sources
            and is_frozen(op.result)
            and not all(user.results and is_frozen(user.results[0]) for user in accesses)
        ):
            return False
        if any(within and _is_product(nest) for nest, _, within in every):
            # The tuned kernels need plain loads, at positions that they can step through.
            return producer.value.op is Op.LOAD and producer.value.args[1] is TRUE and _is_affine(producer.value)
        count = points(producer.loops)
        evaluations = sum(
            points({*nest.loops, *(tap for r in within for tap in r.args[1:])}) for nest, _, within in every
        )
        if reductions_in(producer.value):
            if evaluations <= count and not any(within or access.args[1] is not TRUE for _, access, within in every):
                others = [r for nest, _, _ in every for r in reductions_in(*nest.formulas)]
                is_plain = all(_is_affine(access) for _, access, _ in every)
                is_alone = len(every) == 1 and evaluations == count and not others and is_plain
                return is_alone if _is_product(producer) else not any(_is_product(nest) for nest, _, _ in every)
            return self.stays_in_row(producer, every)
        if evaluations <= count or self.stays_in_row(producer, every):
            return True
        is_expanded = any(points(nest.loops) > count for nest, _, _ in every)
        is_cheap = arithmetic_cost(producer.value) <= CHEAP and len(sources) <= (1 if is_expanded else 2)
        return is_cheap and not any(self.could_absorb(tensor_of(access)) for access in sources)

    def stays_in_row(self, producer: Nest, every: list[tuple[Nest, Expr, tuple[Expr, ...]]]) -> bool:
        """Whether one nest uses a statistic for a run of its loops, outside of which it can be computed once."""
        nest, access, _ = every[0]
        if any(other is not access for _, other, _ in every) or any(other is not nest for other, _, _ in every):
            return False
        loops = nest.long_loops
        row = [position for position, loop in enumerate(loops) if loop not in access.free]
        is_run = not row or (row[-1] - row[0] + 1 == len(row) and points(loops[i] for i in row) <= LONGEST_ROW)
        is_once = access.variables <= set(loops) and points(access.variables) <= points(producer.loops)
        # With nothing outside the row, one thread would do all the work.
        has_rows = len(row) < len(loops) or points(loops) <= LONGEST_ROW // 8
        is_plain = access.args[1] is TRUE and not _is_product(nest) and not nest.reads_target
        return is_run and is_once and has_rows and is_plain and self.is_statistic(producer)


_EFFECTS = ("aten.write", "rt.call", "func.call")


def _is_affine(access: Expr) -> bool:
    parts = nodes(*access.position, enter=lambda part: not part.is_uniform and part.op is not Op.VARIABLE)
    return all(part.is_uniform or part.op in (Op.VARIABLE, Op.TERMS, Op.PRODUCT) for part in parts)


@dataclass(frozen=True)
class Fuse(ModulePass):
    """Substitutes the formula of a tensor into those that read it, where that repeats little work.

    Elementwise chains become one loop; a product or convolution gains its bias, normalisation, residual and
    activation; a row's statistics join the loop that applies them.
    """

    name = "fuse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            invariants = Invariants(function)
            for block in function.body.blocks:
                _BlockFusion(block, invariants).run()
