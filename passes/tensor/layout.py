"""The `choose-layouts` pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import Expr
from tensorscript.dialects.formula.index import ONE
from tensorscript.dialects.formula.rewrite import slope
from tensorscript.dialects.ir.internals import set_type
from tensorscript.dialects.target import target_of
from tensorscript.passes.analysis.aliasing import is_private
from tensorscript.passes.analysis.nests import Contraction, Nest, guess, is_window, loads_in, points, reductions_in
from tensorscript.passes.analysis.products import FEW_CHANNELS, FEW_COLUMNS, column_loop, has_channels
from tensorscript.passes.analysis.statements import all_statements, read, tensor_of
from tensorscript.passes.analysis.stepping import (
    split_divided_loops,
    step,
    typical_address,
    vector_cost,
    vectorizable_loops,
)


class _Wishes(NamedTuple):
    """What the tuned kernel of a nest needs. Other kernels can work with any layout."""

    vector_loop: Expr | None = None
    """The loop that it is vectorised along, which should be innermost in its result."""
    source: SSAValue | None = None
    channels: int | None = None
    """The dimension that should be innermost in `source`."""


def _dimension_along(position: Sequence[Expr], loop: Expr) -> int | None:
    """The last dimension whose index goes up by one with a loop."""
    return next((d for d in reversed(range(len(position))) if slope(position[d], loop) is ONE), None)


def _wish_for(vector_loop: Expr | None, access: Expr, channel: Expr) -> _Wishes:
    is_wide = guess(channel.extent) >= FEW_CHANNELS
    return _Wishes(vector_loop, tensor_of(access), _dimension_along(access.position, channel) if is_wide else None)


def _wishes_of_window(nest: Nest) -> _Wishes | None:
    """A pool or a depthwise convolution is vectorised along its channels."""
    for reduction in reductions_in(nest.value):
        for access in loads_in(reduction):
            if is_window(access, reduction):
                loops = set(nest.long_loops)
                channels = [loop for loop in access.position if loop in loops and guess(loop.extent) >= FEW_CHANNELS]
                return _wish_for(channels[-1], access, channels[-1]) if channels else None
    return None


def _wishes(nest: Nest) -> _Wishes:
    contraction = Contraction.within(nest)
    column = None if contraction is None else column_loop(nest, contraction)
    if column is not None and guess(column.extent) < FEW_COLUMNS:
        column = None
    if column is None and (wishes := _wishes_of_window(nest)) is not None:
        return wishes
    if contraction is None or not has_channels(contraction):
        return _Wishes(column)
    return _wish_for(column, contraction.left, contraction.depth)


def _innermost_like_input(nest: Nest, lanes: int) -> int | None:
    """The dimension of a nest's result that runs along the innermost one of its largest input."""
    loads, loops = loads_in(*nest.formulas), vectorizable_loops(nest)
    if not loads or not loops:
        return None
    lead = min(loops, key=lambda loop: vector_cost(nest, loop, lanes, typical_address, counts_store=False))
    largest = max(loads, key=lambda access: points(access.variables))
    return _dimension_along(nest.position, lead) if step(largest, lead) is ONE else None


def _set_innermost(tensor: SSAValue, dimension: int) -> None:
    info = aten.info_of(tensor)
    assert info.order is not None
    if info.order[-1] != dimension:
        order = (*(other for other in info.order if other != dimension), dimension)
        # Formulas index by dimension, not by address, so nothing else changes.
        set_type(tensor, aten.TensorType(replace(info, order=order)))


@dataclass(frozen=True)
class ChooseLayouts(ModulePass):
    """Orders the dimensions of the tensors that only formulas see, so that kernels step through them with stride 1.

    Convolutions make and want channels last, and what lies between them follows its inputs. Only types change:

        %y = aten.compute "conv2d", <...> (%x, %w) : !aten.tensor<1x64x14x14xf32>

    becomes

        %y = aten.compute "conv2d", <...> (%x, %w) : !aten.tensor<1x64x14x14xf32, order [0, 2, 3, 1]>
    """

    name = "choose-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        nests = [split_divided_loops(read(statement)) for statement in all_statements(op)]
        wishes = [_wishes(nest) for nest in nests]
        # Where readers disagree, the first has its way.
        wanted = {each.source: each.channels for each in reversed(wishes) if each.channels is not None}
        settled: set[SSAValue] = set()
        for nest, wish in zip(nests, wishes):
            tensor = tensor_of(nest.target)
            if tensor in settled or not is_private(tensor):
                continue
            settled.add(tensor)
            lead = wish.vector_loop
            innermost = wanted.get(tensor) if lead is None else _dimension_along(nest.position, lead)
            if innermost is None:
                innermost = _innermost_like_input(nest, target_of(op).lanes())
            if innermost is not None:
                _set_innermost(tensor, innermost)
