"""The `pack-operands` pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import (
    TRUE,
    Expr,
    Op,
    Size,
    all_of,
    as_expr,
    as_size,
    load,
    nodes,
    plain,
    product,
    reduce,
    same,
    substitute,
    transform,
    unravel,
    variable,
)
from tensorscript.dialects.formula.index import ONE, ZERO
from tensorscript.dialects.formula.rewrite import masked, rebuild, slope
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.origins import Origins, Role
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.invariants import Invariants, statements_of_a_call
from tensorscript.passes.analysis.nests import Contraction, Nest, guess, loads_in, points
from tensorscript.passes.analysis.statements import (
    Statement,
    dimension_sizes,
    is_made_in_group,
    new_tensor,
    read,
    rewrite,
    shared_loops,
    stash,
    symbol_of,
    tensor_of,
    whole,
)
from tensorscript.passes.analysis.stepping import (
    split_divided_loops,
    step,
    typical_address,
    vector_cost,
    vectorizable_loops,
)
from tensorscript.passes.analysis.tiles import ANY_HEIGHT, left_by, panel_width
from tensorscript.passes.tensor.layout import FEW_CHANNELS, FEW_COLUMNS, column_loop

FEW_ROWS = 8
"""With fewer rows than this, packing a weight for one use costs more than it saves."""
MOST_DOTTED_ROWS = 48
REUSE = 8
LARGEST_TAILORED_WEIGHT = 1 << 16
"""In bytes. A larger frozen weight is packed alike for any number of rows, so that the code for all sizes shares it."""


def _swap(nest: Nest, old: Expr, new: Expr) -> Nest:
    return nest.mapped(transform(lambda part: new if part is old else part, within=old.args[0]))


def _ordered(nest: Nest, access: Expr, taps: tuple[Expr, ...]) -> list[Expr]:
    return [loop for loop in (*nest.loops, *taps) if loop in access.free]


def _padded_copy(builder: Builder, access: Expr) -> Expr | None:
    """Give a load with a static border a copy of its tensor that has the border in it."""
    shape, index = aten.info_of(tensor_of(access)).shape, access.position
    if None in shape[1:] or any(leaf.op is Op.SYMBOL for i in index[1:] for leaf in i.free):
        return None
    first = index[0].extent if index[0].op is Op.VARIABLE else shape[0]
    if first is None:
        return None
    sizes: list[Size] = [first, *(size or 0 for size in shape[1:])]
    margins = [0, *(max(-i.low, 0) for i in index[1:])]
    loops = [variable(first), *(variable(i.high + margin + 1) for i, margin in zip(index[1:], margins[1:]))]
    source = [i - margin for i, margin in zip(whole(loops), margins)]
    valid = all_of((i >= 0) & (i < size) for i, size in zip(source, sizes))
    if access.args[1] is not all_of((i >= 0) & (i < size) for i, size in zip(index, sizes)):
        return None
    order = aten.info_of(tensor_of(access)).order
    copy = new_tensor(
        builder, loops, load(access.args[0], source, valid, access.args[2]), Origins.of("", Role.PAD), order
    )
    return load(symbol_of(copy), [i + margin for i, margin in zip(index, margins)])


def _prepare_left(builder: Builder, nest: Nest, contraction: Contraction) -> Nest:
    """The rows of a product are read one number at a time, best one after another."""
    left, depth = contraction.left, contraction.taps[-1]
    if guess(depth.extent) >= FEW_CHANNELS:
        return with_unit_depth(builder, nest, contraction)
    padded = None if left.args[1] is TRUE else _padded_copy(builder, left)
    return nest if padded is None else _swap(nest, left, padded)


def with_unit_depth(builder: Builder, nest: Nest, contraction: Contraction) -> Nest:
    """Copy the left side of a product, unless it has stride 1 along the innermost sum."""
    left, depth = contraction.left, contraction.taps[-1]
    index = left.position
    if step(left, depth) is ONE or depth not in left.free:
        return nest
    is_window = step(left, depth) is not None and any(len(i.variables) > 1 for i in index)
    if not is_window:
        return _swap(
            nest, left, stash(builder, _ordered(nest, left, contraction.taps), left, Origins.of("", Role.TRANSPOSE))
        )
    tensor = tensor_of(left)
    channel = next(d for d, i in enumerate(index) if depth in i.free)
    loops = [variable(size) for size in dimension_sizes(builder, tensor)]
    order = (*(d for d in range(len(loops)) if d != channel), channel)
    copy = new_tensor(builder, loops, load(left.args[0], whole(loops)), Origins.of("", Role.TRANSPOSE), order)
    return _swap(nest, left, rebuild(left, (symbol_of(copy), *left.args[1:])))


def _merge_rows(nest: Nest, rows: list[Expr]) -> Nest:
    """One loop over all rows, so that a register tile need not end where an image row does."""
    if len(rows) < 2:
        return nest
    extents = [plain(loop.extent) for loop in rows]
    row = variable(as_size(product(extents)))
    loops = [row if loop is rows[-1] else loop for loop in nest.loops if loop not in set(rows[:-1])]
    return nest.reindexed(loops, dict(zip(rows, unravel(row, extents))))


def _pack_right(builder: Builder, nest: Nest, contraction: Contraction, column: Expr, width: int) -> Nest:
    """Store the weight in panels of `width` columns, in just the order in which a register tile reads it."""
    panel, lane = variable((column.extent + width - 1) // width), variable(width)
    index = whole([panel])[0] * width + lane
    exists = TRUE if same(column.extent % width, 0) else index < column.extent
    right = contraction.right
    outer = [loop for loop in nest.loops if loop in right.free and loop is not column]
    source = masked(substitute(right, {column: index}), exists)
    packed = stash(builder, [*outer, panel, *contraction.taps, lane], source, Origins.of("", Role.PACK))
    loops = [*(loop for loop in nest.loops if loop is not column), panel, lane]
    nest = _swap(nest, right, packed).reindexed(loops, {column: index})
    if exists is TRUE:
        return nest
    inner = set(loads_in(*(part for part in nodes(nest.value) if part.op is Op.REDUCE)))
    guard = transform(
        lambda part: masked(part, exists) if part.op is Op.LOAD and part not in inner else part, within=lane
    )
    guarded = nest.mapped(guard)
    return replace(guarded, mask=guarded.mask & exists)


def _as_dot_products(builder: Builder, nest: Nest, contraction: Contraction, rows: list[Expr]) -> Nest | None:
    """Gather the few windows of a convolution in the order of its weight, whose filters are then read as they lie."""
    left, right = contraction.left, contraction.right
    steps = {tap: step(right, tap) for tap in contraction.taps if tap.extent is not ONE}
    is_shared = left.variables <= {*rows, *contraction.taps}
    if len(steps) < 2 or not is_shared or any(stride is None or stride.op is not Op.CONST for stride in steps.values()):
        return None
    taps = sorted(steps, key=lambda tap: -plain(steps[tap]))
    extents = [plain(tap.extent) for tap in taps]
    merged = variable(as_size(product(extents)))
    parts = {tap: as_expr(index) for tap, index in zip(taps, unravel(merged, extents))}
    if step(substitute(right, parts), merged) is not ONE:
        return None
    windows = stash(builder, [*rows, *taps], left, Origins.of("", Role.WINDOWS))
    term = transform(lambda part: windows if part is left else part, within=left.args[0])(contraction.total.args[0])
    total = reduce(Op.ADD, substitute(term, parts), [merged])
    return nest.mapped(transform(lambda part: total if part is contraction.total else part, within=left.args[0]))


def _suits_dot_products(contraction: Contraction, rows: list[Expr]) -> bool:
    """Whether a weight that would be packed for one use is better read as it lies."""
    depth = contraction.taps[-1]
    is_deep = guess(depth.extent) >= 128 and all(
        step(side, depth) is ONE for side in (contraction.left, contraction.right)
    )
    return is_deep and points(rows) <= MOST_DOTTED_ROWS and contraction.left.args[1] is TRUE


def _along_depth(op: Statement, nest: Nest, contraction: Contraction) -> Nest | None:
    """With too few columns to fill a vector, lanes run along the sum, and so must the weight."""
    left, right, depth = contraction.left, contraction.right, contraction.taps[-1]
    is_reused = points(right.variables) * REUSE <= points({*nest.loops, *contraction.taps})
    if guess(depth.extent) < FEW_CHANNELS or step(left, depth) is not ONE or not is_reused:
        return None
    if step(right, depth) is ONE or depth not in right.free or is_made_in_group(tensor_of(right), op):
        return nest
    return _swap(
        nest, right, stash(Builder.at(op), _ordered(nest, right, contraction.taps), right, Origins.of("", Role.PACK))
    )


def _pack_product(
    op: Statement, nest: Nest, contraction: Contraction, target: Target, invariants: Invariants
) -> Nest | None:
    column = column_loop(nest, contraction)
    if nest.combine is not None:
        return None
    if column is None or guess(column.extent) < FEW_COLUMNS:
        return _along_depth(op, nest, contraction)
    loops = nest.loops[shared_loops(op) :]
    rows = contraction.own_loops(contraction.left, [loop for loop in loops if loop.extent is not ONE])
    is_reused = points(rows) >= FEW_ROWS
    builder, right = Builder.at(op), contraction.right
    lasts = invariants.outlasts(tensor_of(right), op)
    if not lasts and _suits_dot_products(contraction, rows):
        return nest
    if (
        not (is_reused or lasts or shared_loops(op))
        and (dots := _as_dot_products(builder, nest, contraction, rows)) is not None
    ):
        return dots
    is_awkward = is_reused or step(contraction.left, contraction.taps[-1]) is None
    if is_awkward and not is_made_in_group(tensor_of(contraction.left), op):
        nest = _prepare_left(builder, nest, contraction)
    nest = _merge_rows(nest, rows)
    found = Contraction.within(nest)
    is_small = step(right, column) is ONE and points([column, *contraction.taps]) * 4 <= target.l2_bytes // 8
    # Every block reads it again, and a length that is not known yet may be long.
    is_small = is_small and not (shared_loops(op) and any(loop.extent.op is not Op.CONST for loop in contraction.taps))
    if found is None or not (lasts or (is_reused and not is_small)):
        return nest
    room = left_by(target, found.total)
    is_large = points(right.variables) * right.dtype.itemsize > LARGEST_TAILORED_WEIGHT
    count = ANY_HEIGHT if is_large and invariants.is_frozen(tensor_of(right)) else points(rows)
    width = panel_width(room, guess(column.extent), count, points(contraction.taps), found.total.dtype.itemsize)
    return _pack_right(builder, nest, found, column, width)


def _pack_reused(op: Statement, nest: Nest, target: Target) -> Nest:
    """Copy small operands that are read many times, and against their grain, into the order of the loops."""
    usual = nest.usual()
    loops = [loop for loop in vectorizable_loops(usual) if loop not in set(nest.loops[: shared_loops(op)])]
    if not loops:
        return nest
    lanes = target.lanes()
    along = {loop: vector_cost(usual, loop, lanes, typical_address, counts_store=False) for loop in loops}
    stored = typical_address(nest.target, nest.position)
    lead = min(loops, key=lambda loop: along[loop] * (1 if slope(stored, loop) is ONE else 2))
    for access, within in list(usual.accesses()):
        taps = tuple(tap for reduction in within for tap in reduction.args[1:])
        reads = points({*within[-1].variables, *within[-1].args[1:]} if within else nest.loops)
        is_reused = points(access.variables) * REUSE <= reads
        is_regular = not any(i.reads_memory for i in access.args[1:]) and all(
            v.extent.is_uniform for v in access.variables
        )
        stride = step(access, lead)
        is_settled = access.args[0] is not nest.target and not is_made_in_group(tensor_of(access), op)
        if is_reused and is_regular and stride is not ONE and stride is not ZERO and is_settled:
            order = [loop for loop in _ordered(nest, access, taps) if loop is not lead]
            nest = _swap(nest, access, stash(Builder.at(op), [*order, lead], access, Origins.of("", Role.PACK)))
    return nest


@dataclass(frozen=True)
class PackOperands(ModulePass):
    """Copies operands into the order in which their kernel reads them, and gives products their loops: one over
    all rows, and two over columns (panels, and the lanes of one).

    A copy of a frozen weight is then hoisted, and made only once.
    """

    name = "pack-operands"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        for statement, invariants in statements_of_a_call(op):
            original = read(statement)
            nest = original if shared_loops(statement) else split_divided_loops(original)
            contraction = Contraction.within(nest)
            packed = contraction and _pack_product(statement, nest, contraction, target, invariants)
            packed = packed or _pack_reused(statement, nest, target)
            if packed is not original:
                rewrite(statement, packed)
