"""Nests whose neighbouring points reduce over windows that overlap, so that a tile of them shares its loads."""

from __future__ import annotations

from collections.abc import Iterator

from tensorscript.dialects.formula import Expr
from tensorscript.dialects.formula.index import ONE
from tensorscript.passes.analysis.nests import Contraction, Nest, guess, loads_in, reductions_in
from tensorscript.passes.analysis.stepping import Address, step

LONGEST_WINDOW = 7
"""The widest common one, which is unrolled. A longer loop has little overhead."""


def _slides(distance: int, spacing: int, width: int) -> bool:
    """Under a dilation of more than 2, a tile's windows would share few loads. A distance of 1 is that of channels."""
    return 0 < distance < spacing * width and (spacing <= distance or spacing == 2 * distance > 2)


def sliding_loops(nest: Nest, address: Address) -> Iterator[Expr]:
    """The loops that move a window by less than its width, innermost first."""
    for reduction in reductions_in(nest.value):
        tap = reduction.taps[-1]
        for access in loads_in(reduction):
            if (spacing := step(access, tap, address)) is None:
                continue
            for loop in reversed(nest.loops):
                distance = step(access, loop, address)
                if distance is not None and _slides(guess(distance), guess(spacing), guess(tap.extent)):
                    yield loop


def has_windows_in_groups(nest: Nest, address: Address) -> bool:
    """Whether a nest is a depthwise or grouped convolution whose innermost sum runs along a row of the window."""
    product = Contraction.within(nest)
    if product is None or product.depth.extent.high > LONGEST_WINDOW:
        return False
    left, rows = product.left, set(product.own_loops(product.left, nest.loops))
    is_grouped = any(loop in left.free and loop not in rows for loop in nest.loops)
    has_channels_last = step(left, product.depth, address) is not ONE
    return is_grouped and has_channels_last and not rows.isdisjoint(sliding_loops(nest, address))
