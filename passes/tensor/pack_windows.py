"""The part of `pack-operands` for depthwise and grouped convolutions.

They have too few channels to sum over for the tiles of a product. A tile has neighbouring windows instead, which share
their loads.
"""

from __future__ import annotations

from tensorscript.dialects.formula import Expr, Op, reduce
from tensorscript.dialects.formula.index import ONE
from tensorscript.dialects.target import Target
from tensorscript.passes.analysis.nests import Contraction, Nest, guess, points
from tensorscript.passes.analysis.products import has_channels, with_panels
from tensorscript.passes.analysis.statements import Statement, shared_loops
from tensorscript.passes.analysis.stepping import step, typical_address
from tensorscript.passes.analysis.windows import has_windows_in_groups

CHANNEL_PANELS = (32, 48)
"""The widths that are tried for a depthwise convolution: a few cache lines, since these are fetched in pairs."""
CACHES_PER_SMALL_IMAGE = 2
"""Second-level caches. An image that takes more is best read once, from start to end."""
WIDEST_GROUP = 64
"""In input channels. A wider one runs as a product of its own."""


def for_depthwise(op: Statement, nest: Nest, product: Contraction, target: Target) -> Nest | None:
    """On a small image, one panel of channels is taken over all of it, and then the next."""
    left, right = product.left, product.right
    channel = next((loop for loop in nest.long_loops if loop in right.free and step(left, loop) is ONE), None)
    if channel is None or channel.extent.op is not Op.CONST or shared_loops(op):
        return None
    count = channel.extent.integer
    width = next((width for width in CHANNEL_PANELS if count % width == 0), count)
    pixels = [row for row in product.own_loops(left, nest.loops) if all(row is not index for index in left.position)]
    is_small = points([*pixels, channel]) * left.dtype.itemsize <= CACHES_PER_SMALL_IMAGE * target.l2_bytes
    is_depthwise = right.variables == {channel, *product.taps} and has_windows_in_groups(nest, typical_address)
    return with_panels(op, nest, product, channel, width) if is_depthwise and is_small and width < count else None


def for_narrow_groups(op: Statement, nest: Nest, product: Contraction, column: Expr, target: Target) -> Nest | None:
    """Sum along a row of the window last, with one vector of output channels."""
    left, total, (*taps, depth) = product.left, product.total, product.taps
    is_grouped = any(depth in index.free and len(index.variables) > 1 for index in left.position)
    is_plain = total.body.op is Op.MUL and total.body.args[0] is left and column.extent.op is Op.CONST
    is_narrow = step(left, depth) is ONE and guess(depth.extent) <= WIDEST_GROUP
    if not (taps and is_grouped and is_plain and is_narrow and has_channels(product)):
        return None
    reordered = reduce(Op.ADD, total.body, [*taps[:-1], depth, taps[-1]])
    nest = nest.replacing(total, reordered)
    if not has_windows_in_groups(nest, typical_address):
        return None
    width = min(column.extent.integer, target.lanes(total.dtype.itemsize))
    return with_panels(op, nest, Contraction(reordered, left, product.right), column, width)
