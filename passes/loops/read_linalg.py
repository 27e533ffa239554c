"""Reads a kernel in `linalg` as one nest over flat memory. `docs/kernels.md` specifies the subset that it takes.

Reading starts at the returned tensor, and asks for its element at the nest's loops. A `linalg.generic` answers with its
body, for which it asks its own operands in turn, and an argument answers with a load. So no tensor in between comes to
exist. A fill of 5 and a sum of the rows of a 4x8 argument become `a0[i] = 5 + sum([k < 8], a1[8 * i + k])`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from xdsl.dialects import func, scf, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, NoneAttr, TensorType
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr

from tensorscript.dialects import kernel
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import (
    FALSE,
    TRUE,
    Expr,
    Op,
    Size,
    apply,
    as_expr,
    cast,
    const,
    linear_index,
    load,
    plain,
    reduce,
    symbol,
    tensor_symbol,
    variable,
)
from tensorscript.dialects.formula.build import identity_of
from tensorscript.dialects.formula.expr import INT_RANGE, SIZE_RANGE
from tensorscript.dialects.formula.index import ONE, ZERO
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.passes.analysis.nests import Nest, loads_in
from tensorscript.passes.loops.indexing_maps import Space, evaluate, space_of
from tensorscript.passes.loops.read_arithmetic import read_arithmetic, read_combiner
from tensorscript.passes.loops.refusals import refusal, scalar_dtype

Scope = dict[SSAValue, Expr]
"""The formulas of the scalars that an operation can see."""


class Dimension(NamedTuple):
    """A `?` in the type of an argument."""

    argument: int
    position: int


class Requirement(NamedTuple):
    """A condition on sizes that only a launch can test."""

    condition: Expr
    message: str
    """For `rt.check`."""


class Reading(NamedTuple):
    nest: Nest
    """Its symbols and tensors stand for the arguments, by position."""
    independent: set[Expr]
    """The loops whose iterations may run in any order."""
    dimensions: dict[Expr, Dimension]
    """The symbols that stand for sizes of arguments."""
    requirements: list[Requirement]


class _Accumulation(NamedTuple):
    """What a loop does to one accumulator."""

    merge: kernel.Merge
    term: Expr
    taps: list[Expr]

    def starting_from(self, start: Expr) -> Expr:
        combiner, dtype = self.merge
        total, start = reduce(combiner, cast(self.term, dtype), self.taps), cast(start, dtype)
        return total if start is identity_of(combiner, dtype) else apply(combiner, start, total)


def _scalar(scope: Scope, value: SSAValue, user: Operation) -> Expr:
    if value in scope:
        return scope[value]
    if isinstance(value.type, TensorType):
        raise refusal(user, "cannot take a tensor in a kernel")
    raise refusal(user, "uses the running value of a reduction, which only its combiner may do, and only once")


def _index(scope: Scope, values: Sequence[SSAValue], user: Operation) -> list[Expr]:
    return [_scalar(scope, value, user) for value in values]


class _Reader:
    def __init__(self, function: func.FuncOp) -> None:
        self.function = function
        self.scalars: Scope = {}
        self.tensors: dict[SSAValue, Expr] = {}
        """The symbols of the arguments that are tensors."""
        self.shapes: dict[SSAValue, list[Expr]] = {}
        self.spaces: dict[Operation, Space] = {}
        self.taps: dict[Operation, list[Expr]] = {}
        self.elements: dict[tuple[SSAValue, tuple[Expr, ...]], Expr] = {}
        self.strides: dict[SSAValue, Sequence[Size]] = {}
        self.dimensions: dict[Expr, Dimension] = {}
        self.requirements: list[Requirement] = []

    # The function's own block

    def read(self) -> Reading:
        function = self.function
        signature = function.function_type
        if len(function.body.blocks) != 1 or signature.outputs.data != signature.inputs.data[:1]:
            raise refusal(function, "is a kernel, so it must be one block that returns the type of its first argument")
        block, marker = function.body.block, function.attributes.get(kernel.SIZES)
        sizes = marker.data if isinstance(marker, kernel.SizesAttr) else ()
        if any(not 0 <= size < len(block.args) or block.args[size].type != INDEX.ir_type for size in sizes):
            raise refusal(function, f"lists an argument that is no index in its {kernel.SIZES}")
        for argument in block.args:
            self.declare_argument(argument, is_size=argument.index in sizes)
        *ops, last = block.ops
        for op in ops:
            if op.results and isinstance(op.results[0].type, TensorType):
                self.declare_tensors(op)
            else:
                self.run(op, self.scalars, ())
        if not isinstance(last, func.ReturnOp):
            raise refusal(last, "cannot end a kernel")
        return self.store(last.operands[0], block.args[0], last)

    def declare_argument(self, argument: BlockArgument, is_size: bool) -> None:
        type_, function = argument.type, self.function
        if not isinstance(type_, TensorType):
            bounds = SIZE_RANGE if is_size else INT_RANGE
            self.scalars[argument] = symbol(argument.index, scalar_dtype(function, type_), bounds)
            return
        if not isinstance(type_.encoding, NoneAttr):
            raise refusal(function, f"takes {type_}, but a kernel's tensors have no encoding")
        self.tensors[argument] = tensor_symbol(argument.index, scalar_dtype(function, type_.element_type))
        shape = self.shapes[argument] = []
        for position, size in enumerate(type_.get_shape()):
            if size == DYNAMIC_INDEX:
                shape.append(symbol(len(function.args) + len(self.dimensions), INDEX, SIZE_RANGE))
                self.dimensions[shape[-1]] = Dimension(argument.index, position)
            else:
                shape.append(const(size))
        self.strides[argument] = dense_strides([1 if size is ZERO else plain(size) for size in shape])

    def declare_tensors(self, op: Operation) -> None:
        """Check an operation that makes tensors, and note their shapes. Elements are read only when asked for."""
        match op:
            case tensor.EmptyOp(tensor=SSAValue(type=TensorType() as type_)):
                dynamic = _index(self.scalars, op.operands, op)
                if len(dynamic) != type_.get_shape().count(DYNAMIC_INDEX):
                    raise refusal(op, "needs an operand for each `?` of its type")
                shapes = [[dynamic.pop(0) if size == DYNAMIC_INDEX else const(size) for size in type_.get_shape()]]
            case linalg.FillOp():
                filled = op.results[0].type
                assert isinstance(filled, TensorType)
                if op.operand_types != (filled.element_type, filled):
                    raise refusal(op, "needs one value, of the element type of its one result")
                shapes = [self.shapes[op.operands[1]]]
            case linalg.GenericOp():
                space = self.spaces[op] = space_of(op, self.shapes.__getitem__, partial(self.require, op))
                shapes = [self.shapes[output] for output in tuple(op.operands)[space.inputs :]]
            case kernel.UpdateOp():
                for part in (op.mask, *op.position):
                    self.require_same_shape(op, part, op.values, "needs values, a mask and positions of one shape")
                shapes = [self.shapes[op.destination]]
            case _:
                raise refusal(op, "cannot stand in a kernel")
        self.shapes.update(zip(op.results, shapes))

    def require(self, op: Operation, condition: Expr, complaint: str) -> None:
        if condition is FALSE:
            raise refusal(op, complaint)
        # Sizes that a launch passes as numbers are its own promise, like the positions of `tensor.extract`.
        if not condition.free.isdisjoint(self.dimensions):
            self.requirements.append(Requirement(condition, str(refusal(op, complaint)).replace("{", "{{")))

    def require_same_shape(self, op: Operation, first: SSAValue, second: SSAValue, complaint: str) -> None:
        if len(self.shapes[first]) != len(self.shapes[second]):
            raise refusal(op, complaint)
        for size, other in zip(self.shapes[first], self.shapes[second]):
            if size is not other:
                self.require(op, size == other, complaint)

    def store(self, result: SSAValue, destination: SSAValue, last: Operation) -> Reading:
        """The nest that leaves `result` in the memory of `destination`."""
        update = result.owner if isinstance(result.owner, kernel.UpdateOp) else None
        if update is not None and update.destination is not destination:
            raise refusal(update, "must update the kernel's first argument")
        self.require_same_shape(last, result, destination, "gives a tensor of another size than the destination")
        source = result if update is None else update.values
        loops = [variable(extent) for extent in self.shapes[source]]
        index = [ZERO if loop.extent is ONE else loop for loop in loops]
        target, value = self.tensors[destination], self.element(source, index, last)
        mask, position, merge = TRUE, index, None
        if update is not None:
            mask, merge = self.element(update.mask, index, update), update.combine.data
            position = [self.element(part, index, update) for part in update.position]
        nest = Nest(
            target,
            tuple(loop for loop in loops if loop.extent is not ONE),
            cast(value, target.dtype if merge is None else merge.dtype),
            tuple(position),
            mask,
            None if merge is None else merge.combiner,
        )
        independent = set(nest.independent_loops())
        nest = replace(nest, position=(self.offset(destination, position),))
        if not _runs_in_place(nest, independent):
            writer = result.owner if isinstance(result.owner, Operation) else last
            raise refusal(writer, "reads elements of the destination that another of its iterations may write")
        return Reading(nest, independent, self.dimensions, self.requirements)

    # Elements of tensors

    def offset(self, argument: SSAValue, index: Sequence[Expr]) -> Expr:
        return linear_index(index, self.strides[argument])

    def element(self, value: SSAValue, index: Sequence[Expr], user: Operation) -> Expr:
        op = value.owner
        if isinstance(op, Block):
            return load(self.tensors[value], [self.offset(value, index)])
        if isinstance(op, linalg.FillOp):
            return self.scalars[op.operands[0]]
        if isinstance(op, tensor.EmptyOp):
            raise refusal(user, "reads a tensor.empty, whose elements are not set")
        if not isinstance(op, linalg.GenericOp):
            raise refusal(user, f"reads the result of {op.name}, which can only be returned")
        key = (value, tuple(index))
        if key not in self.elements:
            self.elements[key] = self.generic(op, op.results.index(value), index)
        return self.elements[key]

    def generic(self, op: linalg.GenericOp, number: int, index: Sequence[Expr]) -> Expr:
        """One element of the result with this number."""
        space, block, operands = self.spaces[op], op.body.block, tuple(op.operands)
        output = space.inputs + number
        if op not in self.taps:
            # Reductions over the same variables are emitted in one loop.
            self.taps[op] = [variable(space.extents[loop]) for loop in space.reduced]
        loops = dict(zip(space.reduced, self.taps[op]))
        loops |= {dim.position: at for dim, at in zip(space.maps[output], index) if isinstance(dim, AffineDimExpr)}
        point = [loops[position] for position in range(len(loops))]

        def operand_at(position: int) -> Expr:
            operand = operands[position]
            if not isinstance(operand.type, TensorType):
                return self.scalars[operand]
            return self.element(operand, [as_expr(evaluate(affine, point)) for affine in space.maps[position]], op)

        # In a reduction, the arguments for the `outs` are the accumulators.
        given = block.args[: space.inputs] if space.reduced else block.args
        scope = self.scalars | {argument: operand_at(argument.index) for argument in given if argument.uses}
        if space.reduced:
            return self.accumulations(block, scope, point, self.taps[op])[number].starting_from(operand_at(output))
        *ops, last = block.ops
        for inner in ops:
            self.run(inner, scope, point)
        return _scalar(scope, last.operands[number], last)

    # Reductions

    def accumulations(self, block: Block, scope: Scope, point: Sequence[Expr], taps: list[Expr]) -> list[_Accumulation]:
        """Read the body of a loop. It yields each accumulator, which are its last arguments, combined with a term."""
        *ops, last = block.ops
        steps = [value.owner for value in last.operands]
        for op in ops:
            if op not in steps:
                self.run(op, scope, point)
        found = []
        for step, accumulator in zip(steps, block.args[len(block.args) - len(steps) :]):
            if not isinstance(step, Operation) or step.parent is not block or accumulator not in step.operands:
                raise refusal(last, "must yield the running value of the reduction, combined with a term")
            if isinstance(step, scf.ForOp):
                if tuple(step.iter_args) != (accumulator,):
                    raise refusal(step, "must carry the running value of the reduction around it, and nothing else")
                found += self.loop(step, scope, point, taps)
            else:
                merge = read_combiner(step)
                term = step.operands[1] if step.operands[0] is accumulator else step.operands[0]
                found.append(_Accumulation(merge, _scalar(scope, term, step), taps))
        return found

    def loop(self, op: scf.ForOp, scope: Scope, point: Sequence[Expr], taps: list[Expr]) -> list[_Accumulation]:
        start, stop, step = _index(scope, (op.lb, op.ub, op.step), op)
        if op.lb.type != INDEX.ir_type or step.op is not Op.CONST or step.data < 1:
            raise refusal(op, "needs bounds of type index, and a step that is a positive constant")
        count = (stop - start + (step.data - 1)) // step
        tap = variable(ZERO if count.high <= 0 else count)
        scope[op.body.block.args[0]] = start + tap * step
        return self.accumulations(op.body.block, scope, point, [*taps, tap])

    # Scalars

    def run(self, op: Operation, scope: Scope, point: Sequence[Expr]) -> None:
        """Add the results of an operation to the scope. `point` has the loops of the `linalg.generic` around it."""
        if isinstance(op, scf.ForOp) and op.results:
            starts = _index(scope, op.iter_args, op)
            for result, start, accumulation in zip(op.results, starts, self.loop(op, scope, point, [])):
                scope[result] = accumulation.starting_from(start)
        elif len(op.results) == 1 and not op.regions:
            scope[op.results[0]] = self.scalar(op, scope, point)
        else:
            raise refusal(op, "cannot stand in a kernel")

    def scalar(self, op: Operation, scope: Scope, point: Sequence[Expr]) -> Expr:
        if isinstance(op, linalg.IndexOp):
            if not 0 <= (loop := op.dim.value.data) < len(point):
                raise refusal(op, f"names the loop d{loop}, which does not exist")
            return point[loop]
        if isinstance(op, tensor.DimOp):
            position, shape = _scalar(scope, op.index, op), self.shapes[op.source]
            if position.op is not Op.CONST or not 0 <= position.data < len(shape):
                raise refusal(op, "needs a constant that is a dimension of its tensor")
            return shape[int(position.data)]
        if isinstance(op, tensor.ExtractOp):
            index = _index(scope, op.indices, op)
            if len(index) != len(self.shapes[op.tensor]):
                raise refusal(op, "needs an index for each dimension")
            return self.element(op.tensor, index, op)
        if isinstance(op, kernel.MaskedExtractOp):
            if op.tensor not in self.tensors:
                raise refusal(op, "can read only an argument of the kernel")
            mask, other, *index = _index(scope, (op.mask, op.other, *op.position), op)
            return load(self.tensors[op.tensor], [self.offset(op.tensor, index)], mask, other)
        return read_arithmetic(op, _index(scope, op.operands, op))


def _runs_in_place(nest: Nest, independent: set[Expr]) -> bool:
    """Tensors are values, but the nest overwrites its destination as it goes. So each point may read only its own."""
    if not nest.loops or not any(nest.target in formula.free for formula in nest.formulas):
        return True
    addresses = {access.address for access in loads_in(*nest.formulas) if access.tensor is nest.target}
    # A loop that the position ignores may be a dimension of stride 0, whose size the host has found to be at most 1.
    repeating = [loop for loop in nest.loops if loop not in independent]
    repeats = any(nest.position[0].reads_memory or loop.extent.op is Op.CONST for loop in repeating)
    return addresses == {nest.position[0]} and not repeats


def read_linalg(function: func.FuncOp) -> Reading:
    """Raises `CompileError` if a function, which xDSL's verifier must accept, lies outside the subset."""
    return _Reader(function).read()
