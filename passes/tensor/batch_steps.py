"""The `batch-steps` pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import (
    TRUE,
    Expr,
    Op,
    load,
    maximum,
    minimum,
    reduce,
    same,
    select,
    substitute,
    variable,
)
from tensorscript.dialects.formula.index import opaque
from tensorscript.dialects.formula.rewrite import with_part
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.passes.analysis.aliasing import is_private
from tensorscript.passes.analysis.counted_loops import CountedLoop
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.nests import Contraction, Nest, is_indirect, points, points_in_batch
from tensorscript.passes.analysis.products import FEW_ROWS
from tensorscript.passes.analysis.statements import (
    Statement,
    allocate,
    dimension_sizes,
    read,
    rewrite,
    statements,
    tensor_of,
    whole,
    write,
    writes_to,
)

STEPS_AT_ONCE = 48
"""Tiles of every usual height divide it. More would waste more if the loop ends early, and leave the cache."""
FEWEST_WEIGHTS = 1 << 10
"""A smaller product is as quick as the test whether it is due."""


class _Part(NamedTuple):
    """The terms of a product whose left side is known before the loop reaches them."""

    depth: range
    source: Expr
    """The load that the left side stands for, in terms of the product's variables."""
    copy: aten.WriteOp | None = None
    """What put it there, if the left side is a concatenation."""


def _joined_parts(op: Statement, product: Contraction) -> list[_Part]:
    """The first and the last part of a left side that is joined along the depth, for this product alone."""
    left, depth, tensor = product.left, product.depth, tensor_of(product.left)
    copies, parts = writes_to(tensor), []
    is_own = is_private(tensor) and len(list(tensor.uses)) == len(copies) + 1 and left.position[-1] is depth
    if not is_own or not isinstance(tensor.owner, aten.EmptyOp) or tensor.owner.parent is not op.parent:
        return []
    sizes = dimension_sizes(Builder.at(op), tensor)
    for copy in copies:
        nest = read(copy)
        is_plain = nest.mask is TRUE and nest.combine is None and len(nest.loops) == len(sizes)
        if not is_plain or copy.parent is not op.parent or not copy.is_before_in_block(op):
            return []
        start, length = nest.position[-1] - whole(nest.loops)[-1], nest.loops[-1].extent
        others = zip(nest.position[:-1], whole(nest.loops), nest.loops, sizes)
        is_whole = all(index is own and same(loop.extent, size) for index, own, loop, size in others)
        if not is_whole or start.op is not Op.CONST or length.op is not Op.CONST:
            return []
        source = substitute(nest.value, dict(zip(nest.loops, [*left.position[:-1], depth - start])))
        parts.append(_Part(range(start.integer, start.integer + length.integer), source, copy))
    parts.sort(key=lambda part: part.depth.start)
    edges = [0, *(part.depth.stop for part in parts)]
    return parts[:1] + parts[1:][-1:] if edges == [*(part.depth.start for part in parts), depth.extent.integer] else []


def _sum_over(product: Contraction, left: Expr, terms: range) -> Expr:
    tap, body = variable(len(terms)), with_part(product.total.body, product.left, left)
    return reduce(Op.ADD, substitute(body, {product.depth: tap + terms.start}), [tap])


class _Batcher:
    def __init__(self, loop: CountedLoop, invariants: Invariants) -> None:
        self.loop, self.invariants = loop, invariants

    def _is_known_ahead(self, formula: Expr) -> bool:
        """Whether the counter is all that changes it from one step to the next."""
        loop, counter = self.loop.natural, self.loop.counter_in(formula)
        numbers = [leaf.source for leaf in formula.free if leaf.op is Op.SYMBOL and leaf is not counter]
        tensors = [leaf.source for leaf in formula.free if leaf.op is Op.TENSOR]
        return not any(map(loop.defines, numbers)) and all(self.invariants.is_fixed_in(loop, each) for each in tensors)

    def _is_of_a_sequence(self, source: Expr) -> bool:
        is_plain = source.op is Op.LOAD and source.mask is TRUE and not is_indirect(source)
        return is_plain and self.loop.counter_in(source) is not None and self._is_known_ahead(source)

    def run(self, op: Statement) -> None:
        nest = read(op)
        product = Contraction.within(nest)
        if product is None or len(product.taps) > 1 or product.depth.extent.op is not Op.CONST:
            return
        left, right, total = product.left, product.right, product.total
        loops = [loop for loop in nest.loops if loop in total.free]
        shared = (right, *(loop.extent for loop in loops))
        if not all(self._is_known_ahead(each) and self.loop.counter_in(each) is None for each in shared):
            return
        is_starved = points_in_batch(product.own_loops(left, loops)) < FEW_ROWS and left.mask is TRUE
        if not is_starved or points(right.variables) < FEWEST_WEIGHTS or not product.own_loops(right, loops):
            return
        every = range(product.depth.extent.integer)
        options = [_Part(every, left), *_joined_parts(op, product)]
        if (part := next((part for part in options if self._is_of_a_sequence(part.source)), None)) is None:
            return
        value = self._from_table(op, loops, product, part)
        if rest := (every[part.depth.stop :] or every[: part.depth.start]):
            value = value + _sum_over(product, left, rest)
        rewrite(op, nest.replacing(total, value))
        if part.copy is not None:
            erase(part.copy)

    def _from_table(self, op: Statement, loops: list[Expr], product: Contraction, part: _Part) -> Expr:
        """Add the statement that sums a part for the coming steps, and give the load of this step's sums."""
        builder, source, counter = Builder.at(op), part.source, self.loop.counter_in(part.source)
        assert counter is not None
        count = select(counter % STEPS_AT_ONCE == 0, minimum(self.loop.steps - counter, STEPS_AT_ONCE), 0)
        ahead, position = variable(opaque(count, (0, STEPS_AT_ONCE))), []
        for index, size in zip(source.position, dimension_sizes(builder, tensor_of(source))):
            # A later step may be out of bounds, and then raises before it reads its sums.
            later = substitute(index, {counter: counter + ahead})
            position.append(index if later is index else minimum(maximum(later, 0), size - 1))
        sums = _sum_over(product, load(source.tensor, position), part.depth)
        table = allocate(Builder.at(self.loop.way_in), [variable(STEPS_AT_ONCE), *loops], sums.dtype)
        write(builder, Nest(table, (ahead, *loops), sums, (ahead, *whole(loops))), op.origins.data.first)
        return load(table, [counter % STEPS_AT_ONCE, *whole(loops)])


@dataclass(frozen=True)
class BatchSteps(ModulePass):
    """Multiplies the inputs of a hand-written recurrent layer by their weight for many steps at once.

    A product of one row is bound by the reading of its weight. In a loop whose counter is `%t`,

        %y = aten.compute "linear+tanh", <"i0 < 256; tanh(sum([i1 < 64], a0[a2, i1] * a1[i0, i1]))"> (%xs, %w, %t)

    becomes, with a table that is allocated before the loop, and a count that is 48 in every 48th step and else 0,

        aten.write "linear", <"i0 < count, i1 < 256; sum([i2 < 64], a1[a3 + i0, i2] * a2[i1, i2]), True, i0, i1">
            (%table, %xs, %w, %t)
        %y = aten.compute "linear+tanh", <"i0 < 256; tanh(a0[a1 % 48, i0])"> (%table, %t)

    If the left side is `cat([xs[t], state])`, the terms of the state stay where they are.
    """

    name = "batch-steps"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            invariants = Invariants(function)
            for natural in invariants.loops:
                found = [each for block in natural.blocks for each in statements(block) if each.closed.has_reductions]
                if not found or (loop := CountedLoop.of(natural)) is None or loop.steps.high < FEW_ROWS:
                    continue
                for statement in [each for block in loop.blocks_of_every_step() for each in statements(block)]:
                    if statement in found:
                        _Batcher(loop, invariants).run(statement)
