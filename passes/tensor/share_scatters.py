"""The `share-scatters` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import Expr, Op, as_expr, as_size, load, product, reduce, select, variable
from tensorscript.dialects.formula.index import ONE, opaque
from tensorscript.dialects.formula.rewrite import masked
from tensorscript.dialects.ir.builder import Builder
from tensorscript.passes.analysis.aliasing import is_private
from tensorscript.passes.analysis.nests import Nest, guess, reductions_in
from tensorscript.passes.analysis.statements import (
    all_statements,
    dimension_sizes,
    new_tensor,
    read,
    rewrite,
    symbol_of,
    whole,
)

PART_COUNTS = (2, 4, 8)
"""The number follows from the sizes and not from the threads, so that the rounding does not depend on those."""
UPDATES_PER_ELEMENT = 8
"""In each part. Clearing its copy of the target and adding that up is then a small share of its work."""
FEWEST_UPDATES = 1 << 15
"""In each part. One thread finishes fewer before two more kernels would pay."""


def _part_count(updates: Expr, elements: Expr) -> Expr:
    count = ONE
    for option in PART_COUNTS:
        is_enough = (updates >= option * FEWEST_UPDATES) & (updates >= option * UPDATES_PER_ELEMENT * elements)
        count = select(is_enough, option, count)
    return opaque(count, (1, PART_COUNTS[-1])) if count.op is not Op.CONST else count


def _is_serial_sum(nest: Nest) -> bool:
    """Whether a nest adds at positions that it reads from a tensor, with no outer loop for threads to share."""
    is_indirect = any(index.reads_memory for index in nest.position)
    is_sum = nest.combine is Op.ADD and nest.target.dtype.computed_as is nest.target.dtype
    if not (is_sum and is_indirect and nest.long_loops) or reductions_in(*nest.formulas):
        return False
    is_regular = all(loop.extent.is_uniform for loop in nest.loops) and nest.target not in nest.value.free
    return is_regular and nest.long_loops[0] not in set(nest.independent_loops())


def _share(op: aten.WriteOp, nest: Nest) -> None:
    builder, target, origins = Builder.at(op), op.operands[0], op.origins.data
    sizes = dimension_sizes(builder, target)
    count = _part_count(as_expr(product(loop.extent for loop in nest.loops)), as_expr(product(sizes)))
    # A count that is not known yet may be 1, and two passes over the target must then cost little beside the rest.
    is_cheap = is_private(target) and target.owner.parent is op.parent and guess(product(sizes)) <= FEWEST_UPDATES
    if count is ONE or (count.op is not Op.CONST and not is_cheap):
        return
    outer, part, elements = nest.long_loops[0], variable(count), [variable(size) for size in sizes]
    order = (0, *(dimension + 1 for dimension in aten.info_of(target).order or range(len(sizes))))
    sums = symbol_of(new_tensor(builder, [part, *elements], as_expr(0, nest.target.dtype), origins, order))
    step = variable(as_size((outer.extent + count - 1) // count))
    position = part * step.extent + step
    exists, loops = position < outer.extent, [part, *(step if loop is outer else loop for loop in nest.loops)]
    inner = nest.reindexed(loops, {outer: position}).mapped(lambda formula: masked(formula, exists, within={part}))
    formulas = [inner.value, inner.mask & exists, part, *inner.position]
    aten.WriteOp.emit(builder, loops, formulas, (), [sums], origins=origins, combine=Op.ADD)
    total = reduce(Op.ADD, load(sums, [part, *whole(elements)]), [part])
    rewrite(op, Nest(nest.target, tuple(elements), total, whole(elements), combine=Op.ADD))


@dataclass(frozen=True)
class ShareScatters(ModulePass):
    """Adds many updates to a small tensor in parts, each into a copy of its own, which threads share.

        aten.write "index_add", <"i0 < 65536, i1 < 4; a2[i0, i1], True, a1[i0], i1">, add (%y, %index, %x)

    becomes

        %p = aten.compute "index_add", <"i0 < 8, i1 < 100, i2 < 4; 0.0"> ()
        aten.write "index_add", <"i0 < 8, i1 < 8192, i2 < 4;
            a2[8192 * i0 + i1, i2], True, i0, a1[8192 * i0 + i1], i2">, add (%p, %index, %x)
        aten.write "index_add", <"i0 < 100, i1 < 4; sum([i2 < 8], a1[i2, i0, i1]), True, i0, i1">, add (%y, %p)

    The gradient of a gather is such a sum, as are the messages of a graph network.
    """

    name = "share-scatters"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for statement in list(all_statements(op)):
            is_sum = isinstance(statement, aten.WriteOp) and statement.combiner is Op.ADD
            if isinstance(statement, aten.WriteOp) and is_sum and _is_serial_sum(nest := read(statement)):
                _share(statement, nest)
