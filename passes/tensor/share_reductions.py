"""The `share-long-reductions` pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import (
    Expr,
    Op,
    Size,
    as_expr,
    as_size,
    load,
    maximum,
    minimum,
    nodes,
    product,
    reduce,
    same,
    select,
    substitute,
    transform,
    variable,
)
from tensorscript.dialects.formula.build import identity_of
from tensorscript.dialects.formula.index import ONE
from tensorscript.dialects.formula.rewrite import masked
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.origins import Role
from tensorscript.passes.analysis.nests import Contraction, Nest, divided_up, guess, loads_in, points, reductions_in
from tensorscript.passes.analysis.products import column_loop, has_channels
from tensorscript.passes.analysis.repeats import rewrite_statements
from tensorscript.passes.analysis.statements import (
    Statement,
    read,
    rewrite,
    shared_loops,
    stash,
    whole,
)
from tensorscript.passes.analysis.stepping import step
from tensorscript.passes.tensor.chains import size_if_long

PARTS = 16
"""It does not depend on the number of threads, so that the rounding does not either."""
FEWEST_TERMS = 1 << 17
"""One thread finishes a shorter reduction before a second kernel would pay."""
FEW_RESULTS = 4
"""With so many results or more, threads can share out those instead."""
TERMS_OF_ROWS, TERMS_OF_PRODUCT = 64, 384
"""The fewest in one part of a sum of rows. Storing its results is then a small share, even beside register tiles."""
FEWEST_IN_PART = 1 << 13
"""Terms, over all results. A smaller part is not worth a task."""


def _in_parts(op: Statement, total: Expr) -> Expr:
    """Add a statement that reduces each part, and give the reduction of its results. The last part may be shorter."""
    outer, *inner = total.taps
    count = outer.extent.data
    length = divided_up(count, PARTS)
    part = variable(divided_up(count, length))
    tap = variable(length if count % length == 0 else minimum(length, count - part * length))
    of_part = reduce(total.combiner, substitute(total.body, {outer: part * length + tap}), [tap, *inner])
    loops = sorted(total.variables, key=lambda loop: loop.order)
    stored, each = stash(Builder.at(op), [*loops, part], of_part, op.origins.data), variable(part.extent)
    return reduce(total.combiner, substitute(stored, {part: each}), [each])


def _is_worth_sharing(total: Expr) -> bool:
    is_static = all(loop.extent.op is Op.CONST for loop in (*total.variables, *total.taps))
    return is_static and points(total.variables) < FEW_RESULTS and points(total.taps) >= FEWEST_TERMS


def _lanes_of(nest: Nest, total: Expr) -> Expr | None:
    """The loop that a reduction is vectorised along, if its terms are rows of a tensor."""
    product = Contraction.of(total)
    if product is not None and (column := column_loop(nest, product)) is not None:
        return None if has_channels(product) and step(product.left, product.depth) is ONE else column
    largest = max(loads_in(total), key=lambda access: points(access.variables), default=None)
    loops = [loop for loop in nest.long_loops if largest is not None and step(largest, loop) is ONE]
    return max(loops, key=lambda loop: guess(loop.extent), default=None)


def _count(loops: Iterable[Expr]) -> Expr:
    return as_expr(product(loop.extent for loop in loops))


def _part_count(total: Expr, count: Callable[[Iterable[Expr]], Expr]) -> Expr:
    """For a sum of rows. The partial results of a product are at most half as many as the elements that it reads."""
    terms, results = count(total.taps), maximum(count(total.variables), 1)
    contraction = Contraction.of(total)
    if contraction is not None and contraction.right.variables - contraction.left.variables:
        operands = count(contraction.left.variables) + count(contraction.right.variables)
        most = minimum(terms // TERMS_OF_PRODUCT, operands // results // 2)
    else:
        most = minimum(terms // TERMS_OF_ROWS, PARTS)
    return maximum(minimum(minimum(most, terms * results // FEWEST_IN_PART), count(total.taps[:1])), 1)


def _part_length(total: Expr) -> Size | None:
    """How many values of the outermost variable make one part of a sum of rows. None if it is better left whole."""
    if _part_count(total, lambda loops: as_expr(math.prod(map(size_if_long, loops)))) is ONE:
        return None
    outer = total.taps[0]
    rows, parts = outer.extent, _part_count(total, _count)
    if rows.op is not Op.CONST and Contraction.of(total):
        # Parts of one image need no mask, which is worth half their length.
        of_four = _part_count(total, lambda loops: _count(variable(4) if loop is outer else loop for loop in loops))
        if of_four.low >= 2:
            return 1
    length = as_size(maximum((rows + parts - 1) // parts, 1))
    if not isinstance(length, int) or rows.op is not Op.CONST:
        return length
    return next((even for even in range(length, min(2 * length, rows.integer)) if rows.integer % even == 0), length)


def _only_where(exists: Expr, total: Expr, term: Expr, part: Expr) -> Expr:
    """A term that adds nothing elsewhere. A product stays one if masks can make it zero; zero times NaN is not."""
    is_zero = [side.other.op is Op.CONST and side.other.value == 0 for side in loads_in(term)]
    if Contraction.of(total) and (all(is_zero) if total.dtype.is_floating_point else any(is_zero)):
        sides = {side: load(side.tensor, side.position, side.mask & exists, side.other) for side in loads_in(term)}
        return transform(lambda side: sides.get(side, side))(term)
    return select(exists, masked(term, exists, within={part}), identity_of(total.combiner, total.dtype))


def _rows_in_parts(op: Statement, nest: Nest, total: Expr) -> Expr:
    """The same for a sum of rows. All parts have one length, which a register tile needs, and the last is masked."""
    lanes = _lanes_of(nest, total)
    if lanes is None or (length := _part_length(total)) is None:
        return total
    outer, *inner = total.taps
    part, tap = variable(as_size((outer.extent + length - 1) // length)), variable(length)
    position = part * length + whole([tap])[0]
    term = substitute(total.body, {outer: position})
    if not same(outer.extent % length, 0):
        term = _only_where(position < outer.extent, total, term, part)
    loops = [*(loop for loop in nest.loops if loop in total.free and loop is not lanes), lanes]
    of_part = reduce(total.combiner, term, [tap, *inner])
    stored, each = stash(Builder.at(op), [part, *loops], of_part, op.origins.data), variable(part.extent)
    return reduce(total.combiner, substitute(stored, {part: each}), [each])


def _share(op: Statement) -> None:
    # What is found out about a weight is mostly kept, and so not worth the compile of more kernels.
    if shared_loops(op) or op.origins.data.has(Role.WINOGRAD_TAPS):
        return
    nest, shared = read(op), dict[Expr, Expr]()
    for total in reductions_in(nest.value):
        is_flat = not any(part.op is Op.REDUCE for part in nodes(total.body))
        if is_flat and all(loop.extent.is_uniform for loop in total.taps) and nest.target not in total.free:
            shared[total] = _in_parts(op, total) if _is_worth_sharing(total) else _rows_in_parts(op, nest, total)
    if any(total is not parted for total, parted in shared.items()):
        rewrite(op, nest.mapped(transform(lambda part: shared.get(part, part))))


@dataclass(frozen=True)
class ShareLongReductions(ModulePass):
    """Reduces a large tensor to a few numbers in parts, which threads share.

        %y = aten.compute "sum", <"; sum([i0 < 1048576], a0[i0])"> (%x)

    becomes

        %p = aten.compute "sum", <"i0 < 16; sum([i1 < 65536], a0[65536 * i0 + i1])"> (%x)
        %y = aten.compute "sum", <"; sum([i0 < 16], a0[i0])"> (%p)

    It does the same for a sum of many rows, such as the mean of each channel or the gradient of a weight. Each thread
    then reads whole rows, and a part of a product stays in the cache.
    """

    name = "share-long-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_statements(op, lambda statement, _: _share(statement), only_reductions=True)
