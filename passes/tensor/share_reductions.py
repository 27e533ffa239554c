"""The `share-long-reductions` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import (
    Expr,
    Op,
    as_size,
    maximum,
    minimum,
    nodes,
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
from tensorscript.passes.analysis.nests import Contraction, Nest, divided_up, guess, loads_in, points, reductions_in
from tensorscript.passes.analysis.products import column_loop, has_channels
from tensorscript.passes.analysis.statements import Statement, all_statements, read, rewrite, shared_loops, stash, whole
from tensorscript.passes.analysis.stepping import step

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
    partial = reduce(total.combiner, substitute(total.body, {outer: part * length + tap}), [tap, *inner])
    loops = sorted(total.variables, key=lambda loop: loop.order)
    stored, each = stash(Builder.at(op), [*loops, part], partial, op.origins.data), variable(part.extent)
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


def _rows_in_part(total: Expr) -> int | None:
    """How many values of the outermost variable make one part of a sum of rows. None if it is better left whole."""
    outer = total.taps[0]
    terms, results = points(total.taps), points(total.variables)
    read = sum(points(access.variables) for access in loads_in(total))
    product = Contraction.of(total)
    is_tiled = product is not None and bool(product.right.variables - product.left.variables)
    most = min(terms // (TERMS_OF_PRODUCT if is_tiled else TERMS_OF_ROWS), terms * results // FEWEST_IN_PART)
    parts = min(most, guess(outer.extent), max(read // max(results, 1) // 2, 1), most if is_tiled else PARTS)
    if parts < 2:
        return None
    count = guess(outer.extent)
    wanted = divided_up(count, parts)
    divisors = [length for length in range(wanted, min(2 * wanted, count)) if count % length == 0]
    return divisors[0] if divisors else wanted


def _rows_in_parts(op: Statement, nest: Nest, total: Expr) -> Expr:
    """The same for a sum of rows. All parts have one length, which a register tile needs, and the last is masked."""
    lanes = _lanes_of(nest, total)
    if lanes is None or (longest := _rows_in_part(total)) is None:
        return total
    outer, *inner = total.taps
    count = as_size((outer.extent + longest - 1) // longest)
    length = longest if outer.extent.op is Op.CONST else as_size((outer.extent + count - 1) // maximum(count, 1))
    part, tap = variable(count), variable(1 if longest == 1 else length)
    position = part * tap.extent + whole([tap])[0]
    term = substitute(total.body, {outer: position})
    if longest > 1 and not same(outer.extent % longest, 0):
        term = masked(term, exists := position < outer.extent, within={part})
        term = term if Contraction.of(total) else select(exists, term, identity_of(total.combiner, total.dtype))
    loops = [*(loop for loop in nest.loops if loop in total.free and loop is not lanes), lanes]
    partial = reduce(total.combiner, term, [tap, *inner])
    stored, each = stash(Builder.at(op), [part, *loops], partial, op.origins.data), variable(part.extent)
    return reduce(total.combiner, substitute(stored, {part: each}), [each])


def _share(op: Statement) -> None:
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
    """

    name = "share-long-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for statement in [statement for statement in all_statements(op) if not shared_loops(statement)]:
            _share(statement)
