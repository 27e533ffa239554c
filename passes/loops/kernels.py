"""Reads a kernel in `linalg` as one nest over flat memory, and holds the schedule that passes choose for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from xdsl.dialects import func, scf, tensor
from xdsl.dialects.builtin import TensorType
from xdsl.dialects.linalg import attrs as linalg_attrs
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineConstantExpr, AffineDimExpr, AffineExpr

from tensorscript.dialects import dtypes, kernel
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.formula import (
    TRUE,
    Expr,
    Op,
    as_expr,
    cast,
    linear_index,
    load,
    nodes,
    reduce,
    symbol,
    tensor_symbol,
    transform,
    variable,
)
from tensorscript.dialects.formula.expr import INT_RANGE, SIZE_RANGE
from tensorscript.dialects.formula.index import ONE, ZERO
from tensorscript.dialects.formula.rewrite import Substitution, slope
from tensorscript.dialects.kernel import Schedule
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.passes import scalars
from tensorscript.passes.analysis.nests import Nest, guess, loads_in

_KINDS = {Op.OR: Op.MAXIMUM, Op.AND: Op.MINIMUM}


def schedule_of(function: func.FuncOp) -> Schedule:
    attribute = function.attributes.get(kernel.SCHEDULE)
    return attribute.data if isinstance(attribute, kernel.ScheduleAttr) else Schedule()


def set_schedule(function: func.FuncOp, schedule: Schedule) -> None:
    function.attributes[kernel.SCHEDULE] = kernel.ScheduleAttr.of(schedule)


def flat_address(_: Expr, index: Sequence[Expr]) -> Expr:
    return index[0]


def _offset(memory: SSAValue, index: Sequence[Expr]) -> Expr:
    assert isinstance(memory.type, TensorType)
    return linear_index(index, dense_strides([max(size, 1) for size in memory.type.get_shape()]))


def _evaluate(affine: AffineExpr, index: Sequence[Expr]) -> Expr:
    if isinstance(affine, AffineDimExpr | AffineConstantExpr):
        return index[affine.position] if isinstance(affine, AffineDimExpr) else as_expr(affine.value)
    assert isinstance(affine, AffineBinaryOpExpr)
    a, b, kinds = _evaluate(affine.lhs, index), _evaluate(affine.rhs, index), AffineBinaryOpKind
    return {kinds.Add: a + b, kinds.Mul: a * b, kinds.Mod: a % b, kinds.FloorDiv: a // b, kinds.CeilDiv: -(-a // b)}[
        affine.kind
    ]


class _Reader:
    def __init__(self, function: func.FuncOp) -> None:
        self.values: dict[SSAValue, Expr] = {}
        self.taps: dict[Operation, list[Expr]] = {}
        marker = function.attributes.get(kernel.SIZES)
        sizes = marker.data if isinstance(marker, kernel.SizesAttr) else ()
        for position, argument in enumerate(function.body.block.args):
            if isinstance(argument.type, TensorType):
                self.values[argument] = tensor_symbol(position, dtypes.from_ir_type(argument.type.element_type))
            else:
                bounds = SIZE_RANGE if position in sizes else INT_RANGE
                self.values[argument] = symbol(position, dtypes.from_ir_type(argument.type), bounds)
        for op in function.body.block.ops:
            if op.results and not isinstance(op.results[0].type, TensorType):
                self.scalar(op, self.values, ())

    def extents(self, value: SSAValue) -> list[Expr]:
        op = value.owner
        if isinstance(op, linalg.GenericOp | linalg.FillOp):
            return self.extents(op.outputs[op.results.index(value)])
        assert isinstance(value.type, TensorType)
        dynamic = iter(op.operands if isinstance(op, tensor.EmptyOp) else ())
        return [as_expr(size) if size >= 0 else self.values[next(dynamic)] for size in value.type.get_shape()]

    def element(self, value: SSAValue, index: Sequence[Expr], mask: Expr = TRUE, other: Expr | int = 0) -> Expr:
        op = value.owner
        if isinstance(op, Block):
            return load(self.values[value], [_offset(value, index)], mask, other)
        if isinstance(op, linalg.GenericOp):
            return self.generic(op, index)[op.results.index(value)]
        raise CompileError(f"a kernel cannot read the result of {op.name}")

    def generic(self, op: linalg.GenericOp, index: Sequence[Expr]) -> list[Expr]:
        maps = [attribute.data.results for attribute in op.indexing_maps]
        is_reduction = any(kind.data == linalg_attrs.IteratorType.REDUCTION for kind in op.iterator_types)
        if is_reduction and op not in self.taps:
            self.taps[op] = [variable(extent) for extent in self.extents(op.inputs[-1])]
        point = [*index, *self.taps.get(op, ())]
        values = dict(self.values)
        for argument, operand, results in zip(op.body.block.args, op.inputs, maps):
            if argument.uses:
                values[argument] = self.element(operand, [_evaluate(result, point) for result in results])
        if is_reduction:
            return [self.fold(op.body.block, values, point, self.taps[op])]
        self.run(op.body.block, values, point)
        return [values[operand] for operand in op.body.block.last_op.operands]  # type: ignore[union-attr]

    def run(self, block: Block, values: dict[SSAValue, Expr], point: Sequence[Expr], skip: object = None) -> None:
        for op in block.ops:
            if op.results and op is not skip:
                self.scalar(op, values, point)

    def fold(self, block: Block, values: dict[SSAValue, Expr], point: Sequence[Expr], taps: list[Expr]) -> Expr:
        """The reduction that a block takes one step of: it yields its last argument, combined with a term."""
        step = block.last_op.operands[0].owner  # type: ignore[union-attr]
        assert isinstance(step, Operation)
        self.run(block, values, point, skip=step)
        if isinstance(step, scf.ForOp):
            return self.loop(step, values, point, taps)
        name = step.function.data if isinstance(step, kernel.ApplyOp) else scalars.FUNCTION_OF[type(step)]
        dtype = step.dtype.data if isinstance(step, kernel.ApplyOp) else dtypes.from_ir_type(step.results[0].type)
        return reduce(_KINDS.get(name, name), cast(values[step.operands[1]], dtype), taps)

    def loop(self, op: scf.ForOp, values: dict[SSAValue, Expr], point: Sequence[Expr], taps: list[Expr]) -> Expr:
        tap = values[op.body.block.args[0]] = variable(values[op.ub])
        return self.fold(op.body.block, values, point, [*taps, tap])

    def scalar(self, op: Operation, values: dict[SSAValue, Expr], point: Sequence[Expr]) -> None:
        result: Expr | None
        if isinstance(op, linalg.IndexOp):
            result = point[op.dim.value.data]
        elif isinstance(op, scf.ForOp):
            result = self.loop(op, values, point, [])
        elif isinstance(op, tensor.ExtractOp):
            result = self.element(op.operands[0], [values[index] for index in op.operands[1:]])
        elif isinstance(op, kernel.MaskedExtractOp):
            result = self.element(
                op.tensor, [values[index] for index in op.position], values[op.mask], values[op.other]
            )
        else:
            result = scalars.read_node(op, [values[operand] for operand in op.operands])
        if result is None:
            raise CompileError(f"{op.name} cannot stand in a kernel")
        values[op.results[0]] = result

    def nest(self, function: func.FuncOp) -> tuple[Nest, set[Expr]]:
        """The nest, and those of its loops that may run in any order."""
        destination, result = function.body.block.args[0], function.body.block.last_op.operands[0]  # type: ignore[union-attr]
        update = result.owner if isinstance(result.owner, kernel.UpdateOp) else None
        source = result if update is None else update.values
        loops = [variable(extent) for extent in self.extents(source)]
        index = [ZERO if loop.extent is ONE else loop for loop in loops]
        value = self.element(source, index)
        mask, *position = (
            [TRUE, *index] if update is None else [self.element(part, index) for part in update.operands[2:]]
        )
        how = update and update.combine.data
        value = cast(value, how.dtype if how else self.values[destination].dtype)
        loops = [loop for loop in loops if loop.extent is not ONE]
        nest = Nest(self.values[destination], tuple(loops), value, tuple(position), mask, how.combiner if how else None)
        return replace(nest, position=(_offset(destination, position),)), set(nest.independent_loops())


def _merged(formulas: Sequence[Expr], outer: Expr, inner: Expr, addresses: Sequence[Expr]) -> Expr | None:
    """One loop for two, if every address runs on from one turn of the outer to the next."""
    for address in addresses:
        far, near = slope(address, outer), slope(address, inner)
        if far is None or near is None or far is not near * inner.extent:
            return None
    direct = nodes(*formulas, enter=lambda part: part.op not in (Op.LOAD, Op.REDUCE))
    elsewhere = [part for part in direct if part.op is Op.VARIABLE]
    elsewhere += [mask_or_fill for access in loads_in(*formulas) for mask_or_fill in access.args[1:3]]
    for reduction in (part for part in nodes(*formulas) if part.op is Op.REDUCE):
        if (outer in reduction.free) != (inner in reduction.free):
            return None
        inside = nodes(reduction.args[0], enter=lambda part: part.op not in (Op.LOAD, Op.REDUCE))
        elsewhere += [part for part in inside if part.op is Op.VARIABLE] + [tap.extent for tap in reduction.args[1:]]
    if any(outer in part.free or inner in part.free for part in elsewhere):
        return None
    return variable(outer.extent * inner.extent)


def _collapse_taps(part: Expr) -> Expr:
    if part.op is not Op.REDUCE:
        return part
    body, taps = part.args[0], list(part.args[1:])
    for position in reversed(range(1, len(taps))):
        outer, inner = taps[position - 1 : position + 1]
        if (both := _merged([body], outer, inner, [access.address for access in loads_in(body)])) is not None:
            body, taps[position - 1 : position + 1] = Substitution({outer: ZERO, inner: both})(body), [both]
    return reduce(part.data, body, taps)


@dataclass(frozen=True)
class Kernel:
    nest: Nest
    independent: tuple[int, ...]


def _normalize(nest: Nest, independent: set[Expr]) -> Kernel:
    """Put the loops in the order of the destination's memory, and merge those that are one run."""
    nest = nest.mapped(transform(_collapse_taps))

    def stride(loop: Expr) -> float:
        step = slope(nest.position[0], loop) if loop in independent else None
        return float("inf") if step is None else guess(step)

    loops = sorted(nest.loops, key=stride, reverse=True) if len(independent) == len(nest.loops) else list(nest.loops)
    for position in reversed(range(1, len(loops))):
        outer, inner = loops[position - 1 : position + 1]
        addresses = [nest.position[0], *(access.address for access in loads_in(*nest.formulas))]
        formulas = (nest.value, nest.mask, *loads_in(*nest.position))
        both = _merged(formulas, outer, inner, addresses) if {outer, inner} <= independent else None
        if both is not None:
            loops[position - 1 : position + 1] = [both]
            nest = nest.reindexed(loops, {outer: ZERO, inner: both})
            independent.add(both)
    return Kernel(replace(nest, loops=tuple(loops)), tuple(i for i, loop in enumerate(loops) if loop in independent))


_read: WeakKeyDictionary[Operation, Kernel] = WeakKeyDictionary()


def read_kernel(function: func.FuncOp) -> Kernel:
    # Passes that schedule leave the body as it is, so it is read once.
    key = function.body.block.last_op
    assert key is not None
    if key not in _read:
        _read[key] = _normalize(*_Reader(function).nest(function))
    return _read[key]


def is_on_tensors(function: func.FuncOp) -> bool:
    return bool(function.function_type.outputs)
