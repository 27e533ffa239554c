"""The `choose-layouts` pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from tensorscript.passes.analysis.nests import Contraction, Nest, guess, loads_in, points, reductions_in
from tensorscript.passes.analysis.products import FEW_CHANNELS, FEW_COLUMNS, column_loop
from tensorscript.passes.analysis.statements import all_statements, read, tensor_of
from tensorscript.passes.analysis.stepping import (
    split_divided_loops,
    step,
    typical_address,
    vector_cost,
    vectorizable_loops,
)


def _dimension_along(index: Sequence[Expr], loop: Expr) -> int | None:
    return next((d for d in reversed(range(len(index))) if slope(index[d], loop) is ONE), None)


def _channel_loop(nest: Nest) -> tuple[Expr, Expr] | None:
    """For a window (pooling, depthwise convolution): its input, and the loop that indexes channels."""
    for reduction in reductions_in(nest.value):
        taps = frozenset(reduction.args[1:])
        for access in loads_in(reduction):
            index = access.position
            if any(i.variables & taps and i.variables - taps for i in index):
                plain = [i for i in index if i in set(nest.long_loops) and guess(i.extent) >= FEW_CHANNELS]
                return (access, plain[-1]) if plain else None
    return None


def _wishes(nest: Nest) -> tuple[Expr | None, dict[SSAValue, int | None]]:
    """The loop that a nest must be vectorised along, and the dimensions of its inputs that it wants innermost."""
    contraction = Contraction.within(nest)
    column = None if contraction is None else column_loop(nest, contraction)
    if contraction is not None and column is not None and guess(column.extent) >= FEW_COLUMNS:
        depth = contraction.taps[-1]
        wanted = _dimension_along(contraction.left.position, depth) if guess(depth.extent) >= FEW_CHANNELS else None
        return column, {tensor_of(contraction.left): wanted}
    if (found := _channel_loop(nest)) is not None:
        return found[1], {tensor_of(found[0]): _dimension_along(found[0].position, found[1])}
    if contraction is not None and guess((depth := contraction.taps[-1]).extent) >= FEW_CHANNELS:
        return None, {tensor_of(contraction.left): _dimension_along(contraction.left.position, depth)}
    return None, {}


def _follow_inputs(nest: Nest, info: aten.TensorInfo, lanes: int) -> tuple[int, ...]:
    """The order in which a nest goes through its largest input."""
    assert info.order is not None
    loads = loads_in(*nest.formulas)
    loops = vectorizable_loops(nest)
    if not loads or not loops:
        return info.order
    lead = min(loops, key=lambda loop: vector_cost(nest, loop, lanes, typical_address, counts_store=False))
    largest = max(loads, key=lambda access: points(access.variables))
    stride, inner = step(largest, lead), _dimension_along(nest.position, lead)
    return info.order if stride is not ONE or inner is None else _with_innermost(info.order, inner)


def _with_innermost(order: Sequence[int], dimension: int) -> tuple[int, ...]:
    return (*(d for d in order if d != dimension), dimension)


@dataclass(frozen=True)
class ChooseLayouts(ModulePass):
    """Orders the dimensions of the tensors that only formulas see, so that kernels step through them with stride 1.

    Convolutions make and want channels last; what lies between them follows its inputs.
    """

    name = "choose-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        nests = [split_divided_loops(read(statement)) for statement in all_statements(op)]
        wishes = [_wishes(nest) for nest in nests]
        wanted = {tensor: d for _, inputs in reversed(wishes) for tensor, d in inputs.items() if d is not None}
        settled: set[SSAValue] = set()
        for nest, (lead, _) in zip(nests, wishes):
            tensor = tensor_of(nest.target)
            if tensor in settled or not is_private(tensor):
                continue
            settled.add(tensor)
            info = aten.info_of(tensor)
            assert info.order is not None
            inner = _dimension_along(nest.position, lead) if lead is not None else wanted.get(tensor)
            order = (
                _follow_inputs(nest, info, target_of(op).lanes())
                if inner is None
                else _with_innermost(info.order, inner)
            )
            if order != info.order:
                # Formulas index by dimension, not by address, so nothing else changes.
                set_type(tensor, aten.TensorType(replace(info, order=order)))
