"""The indexing maps of `linalg.generic`: their values, their ranges, and the loops that they imply."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import TensorType
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorType
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineConstantExpr, AffineDimExpr, AffineExpr

from tensorscript.dialects.formula import Expr, Op, Size, any_of, as_expr, plain
from tensorscript.dialects.formula.index import ONE
from tensorscript.passes.loops.refusals import refusal

Require = Callable[[Expr, str], None]
"""Takes a condition on sizes that must hold, and what to say if it does not."""


class Space(NamedTuple):
    """The iteration space of a `linalg.generic`."""

    maps: list[tuple[AffineExpr, ...]]
    """For each operand, inputs first: its index in terms of the loops."""
    extents: list[Expr]
    reduced: list[int]
    """The positions of the reduction loops."""
    inputs: int
    """How many of the operands are inputs. xDSL takes long to tell."""


def evaluate(affine: AffineExpr, point: Sequence[Expr]) -> Size:
    if isinstance(affine, AffineDimExpr):
        return point[affine.position]
    if isinstance(affine, AffineConstantExpr):
        return affine.value
    assert isinstance(affine, AffineBinaryOpExpr)
    return _combine(affine.kind, evaluate(affine.lhs, point), evaluate(affine.rhs, point))


def _combine(kind: AffineBinaryOpKind, a: Size, b: Size) -> Size:
    match kind:
        case AffineBinaryOpKind.Add:
            return a + b
        case AffineBinaryOpKind.Mul:
            return a * b
        case AffineBinaryOpKind.Mod:
            return a % b
        case AffineBinaryOpKind.FloorDiv:
            return a // b
    return (a + b - 1) // b


def _bounds(op: linalg.GenericOp, affine: AffineExpr, extents: Sequence[Size]) -> tuple[Size, Size]:
    """Inclusive bounds of an index, by interval arithmetic: `2 * d0 + d1` over 5 by 3 lies between 0 and 10."""
    match affine:
        case AffineDimExpr():
            return 0, extents[affine.position] - 1
        case AffineConstantExpr():
            return affine.value, affine.value
        case AffineBinaryOpExpr(kind=AffineBinaryOpKind.Add):
            (low, high), (least, most) = _bounds(op, affine.lhs, extents), _bounds(op, affine.rhs, extents)
            return low + least, high + most
        case AffineBinaryOpExpr(kind=AffineBinaryOpKind.Mul, rhs=AffineConstantExpr(value=factor)):
            low, high = _bounds(op, affine.lhs, extents)
            return (low * factor, high * factor) if factor >= 0 else (high * factor, low * factor)
        case AffineBinaryOpExpr(rhs=AffineConstantExpr(value=divisor)) if divisor > 0:
            low, high = _bounds(op, affine.lhs, extents)
            if affine.kind is AffineBinaryOpKind.Mod:
                return 0, divisor - 1
            return _combine(affine.kind, low, divisor), _combine(affine.kind, high, divisor)
    raise refusal(op, f"has the index {affine}: only loops and constants can be used, and divisors must be positive")


def _check_structure(op: linalg.GenericOp, outputs: Sequence[SSAValue]) -> None:
    """What xDSL's verifier leaves out."""
    types = [output.type for output in outputs]
    if not types or [result.type for result in op.results] != types:
        raise refusal(op, "needs a result for each of its `outs`, of the same type")
    last, accumulators = op.body.block.last_op, op.body.block.arg_types[-len(types) :]
    if not isinstance(last, linalg.YieldOp) or last.operand_types != accumulators:
        raise refusal(op, "must yield an element for each of its `outs`")
    if any(kind.data not in (IteratorType.PARALLEL, IteratorType.REDUCTION) for kind in op.iterator_types):
        raise refusal(op, "can have only parallel and reduction iterators")


def _extents(op: linalg.GenericOp, indexed: Sequence[tuple[AffineExpr, Expr]], require: Require) -> list[Expr]:
    """Each loop runs over the dimensions that it indexes directly, which must be of one size."""
    sizes: list[list[Expr]] = [[] for _ in op.iterator_types]
    for affine, size in indexed:
        if isinstance(affine, AffineDimExpr):
            sizes[affine.position].append(size)
    extents = []
    for loop, options in enumerate(sizes):
        if not options:
            raise refusal(op, f"has no operand that d{loop} indexes directly, to take its extent from")
        extent = next((size for size in options if size.op is Op.CONST), options[-1])
        for size in options:
            if size is not extent:
                require(size == extent, f"has operands of different sizes along d{loop}")
        extents.append(extent)
    return extents


def _check_output(
    op: linalg.GenericOp, index: Sequence[AffineExpr], shape: Sequence[Expr], parallel: list[int]
) -> None:
    """Each element of a result must belong to exactly one point of the parallel loops."""
    varying = [affine for affine, size in zip(index, shape) if size is not ONE or isinstance(affine, AffineDimExpr)]
    loops = sorted(affine.position for affine in varying if isinstance(affine, AffineDimExpr))
    if len(loops) < len(varying) or loops != parallel:
        raise refusal(op, "must index each of its `outs` by every parallel loop once, and by nothing else")


def space_of(op: linalg.GenericOp, shape_of: Callable[[SSAValue], list[Expr]], require: Require) -> Space:
    """Refuses an operation whose maps and shapes do not fit together, also where its sizes are dynamic."""
    outputs = op.outputs
    _check_structure(op, outputs)
    inputs = len(op.operands) - len(outputs)
    shapes = [shape_of(operand) if isinstance(operand.type, TensorType) else [] for operand in op.operands]
    for attribute, shape in zip(op.indexing_maps, shapes):
        found = attribute.data
        if (found.num_dims, found.num_symbols, len(found.results)) != (len(op.iterator_types), 0, len(shape)):
            raise refusal(op, f"has the map {found}, which does not fit its loops and its operand's rank")
    maps = [attribute.data.results for attribute in op.indexing_maps]
    indexed = [pair for index, shape in zip(maps, shapes) for pair in zip(index, shape)]
    extents = _extents(op, indexed, require)

    reduced = [loop for loop, kind in enumerate(op.iterator_types) if kind.data == IteratorType.REDUCTION]
    parallel = [loop for loop in range(len(extents)) if loop not in reduced]
    for index, shape in zip(maps[inputs:], shapes[inputs:]):
        _check_output(op, index, shape, parallel)

    counts: list[Size] = [plain(extent) for extent in extents]
    for affine, size in indexed:
        if not isinstance(affine, AffineDimExpr):
            low, high = _bounds(op, affine, counts)
            if isinstance(low, int) and isinstance(high, int) and low >= 0 and high < size.low:
                continue
            is_inside = (as_expr(low) >= 0) & (as_expr(high) < size)
            require(is_inside | any_of(extent < 1 for extent in extents), f"goes out of bounds at the index {affine}")
    return Space(maps, extents, reduced, inputs)
