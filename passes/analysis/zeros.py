"""Which products have so many zeros on their left side that they had better skip them."""

from __future__ import annotations

from xdsl.ir import SSAValue

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.formula import TRUE, Expr, Op
from tensorscript.dialects.target import Target
from tensorscript.passes.analysis.nests import Contraction, Nest, divided_up, points
from tensorscript.passes.analysis.products import column_loop, has_channels
from tensorscript.passes.analysis.statements import Statement, tensor_of, writes_to
from tensorscript.passes.analysis.tiles import BUSY_ACCUMULATORS, RAGGED_SPEED

BLOCK_TERMS = 64
"""One word has a bit for each."""
PLAIN_ZEROS, RESIDUAL_ZEROS = 0.5, 0.25
"""The share of zeros after a ReLU, and after one of a sum with an earlier result. Training mostly makes more."""
MOST_COPIES = 2
"""So many concatenations and transpositions are looked through."""
TERM_COST = 1.45
"""Of a term that is not skipped, where one in a register tile takes 1."""
PANEL_VECTORS = range(6, 13)
"""The widths to try. Each vector needs a register for its sums."""
BLOCK_SHARE = 5 / 6
"""Of the first-level cache, in which a block must stay."""
ROW_OVERHEAD = 1
"""What each term costs beside its products, in the time of one of those."""
LEAST_SPEED = 0.75
"""Of the products alone. Below this, a ReLU's zeros do not make up for it."""
FEWEST_WEIGHTS = 1 << 13
"""A smaller product does not repay the search for its zeros."""
FEWEST_VECTOR_BYTES = 32
"""With narrower vectors, CPUs have fewer loads than products."""


def _share_in(value: Expr, op: Statement, copies: int) -> float:
    if value.op is Op.LOAD:
        return zero_share(op.operands[value.tensor.input_number], copies - 1) if copies else 0
    if value.op is Op.MINIMUM and value.args[1].op is Op.CONST:
        return _share_in(value.args[0], op, copies)
    if value.op is not Op.MAXIMUM or value.args[1].op is not Op.CONST or value.args[1].value != 0:
        return 0
    terms = value.args[0].args if value.args[0].op is Op.ADD else ()
    is_residual = any(term.op is Op.LOAD and sum(bool(index.free) for index in term.position) > 1 for term in terms)
    return RESIDUAL_ZEROS if is_residual else PLAIN_ZEROS


def zero_share(tensor: SSAValue, copies: int = MOST_COPIES) -> float:
    """How much of a tensor is likely to be zero, because it comes out of ReLUs, or is copied from such."""
    makers: list[Statement] = [tensor.owner] if isinstance(tensor.owner, aten.ComputeOp) else [*writes_to(tensor)]
    return min((_share_in(op.closed.results[0], op, copies) for op in makers), default=0)


def sparse_cost(product: Contraction) -> float:
    """The time of a product that skips its zeros, where the dense one takes 1."""
    return min((1 - zero_share(tensor_of(product.left))) * TERM_COST, 1)


def sparse_panel_width(nest: Nest, product: Contraction, target: Target) -> int | None:
    """None if a product had better multiply its zeros. The rows have no say, so all sizes share a packed weight."""
    left, right, column = product.left, product.right, column_loop(nest, product)
    is_plain = product.total.body.op is Op.MUL and all(side.dtype is FLOAT32 for side in (left, right, product.total))
    if target.vector_bytes < FEWEST_VECTOR_BYTES or column is None or not is_plain or nest.reads_target:
        return None
    is_dense = right.mask is TRUE and right.variables == {column, *product.taps} and has_channels(product)
    if not is_dense or any(loop.extent.op is not Op.CONST for loop in right.variables):
        return None
    is_large = product.depth.extent.integer >= BLOCK_TERMS and points(right.variables) >= FEWEST_WEIGHTS
    if not is_large or product.depth not in left.free or not zero_share(tensor_of(left)):
        return None

    def speed(vectors: int) -> float:
        columns, width = column.extent.integer, vectors * target.lanes()
        used = columns / (divided_up(columns, width) * width) * (RAGGED_SPEED if columns % width else 1)
        fits = BLOCK_TERMS * vectors * target.vector_bytes <= target.l1_bytes * BLOCK_SHARE
        return used * vectors / max(vectors + ROW_OVERHEAD, BUSY_ACCUMULATORS) if fits else 0

    best = max(PANEL_VECTORS, key=speed)
    return best * target.lanes() if speed(best) >= LEAST_SPEED else None


def can_skip_zeros(nest: Nest, lanes: Expr, width: int) -> bool:
    """Whether a kernel may have a sparse schedule, with so many lanes along a loop."""
    product = Contraction.to_schedule(nest)
    if product is None or product.zero is None or lanes in product.left.free | product.zero.free:
        return False
    is_static = all(loop.extent.op is Op.CONST for loop in (*product.taps, lanes))
    is_fit = is_static and product.depth.extent.integer >= BLOCK_TERMS and lanes.extent.integer % width == 0
    is_float = product.total.dtype is FLOAT32 and product.depth in product.left.free
    return is_fit and is_float and not nest.reads_target
