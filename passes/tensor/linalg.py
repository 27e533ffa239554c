"""The `convert-kernels-to-linalg` pass, which writes a kernel as a function over tensors.

Its first argument is the destination, and it returns that updated. Each reduction over fixed extents is a
`linalg.generic` of its own. A load that an affine map describes is an input; any other is extracted in the body.
`docs/kernels.md` specifies what the next stage reads back.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import func, scf, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, AffineMapAttr, ArrayAttr, LocationAttr, ModuleOp, TensorType
from xdsl.dialects.linalg import attrs as linalg_attrs
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Block, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, kernel
from tensorscript.dialects.dtypes import INDEX, DType
from tensorscript.dialects.formula import TRUE, Expr, Op, const, nodes
from tensorscript.dialects.formula.build import identity_of
from tensorscript.dialects.formula.closed import Formula
from tensorscript.dialects.formula.index import ONE, ZERO, factors_of, terms_of
from tensorscript.dialects.ir.attributes import integer_attr
from tensorscript.dialects.ir.builder import Builder, erase, segments
from tensorscript.passes import scalars

Shape = tuple[int | None, ...]
FLAT: Shape = (None,)
"""The shape of memory in which a kernel finds the elements itself."""
_PARALLEL, _REDUCTION = linalg_attrs.IteratorTypeAttr.parallel(), linalg_attrs.IteratorTypeAttr.reduction()


def _tensor_type(dtype: DType, shape: Shape) -> TensorType:
    return TensorType(dtype.ir_type, [DYNAMIC_INDEX if size is None else size for size in shape])


def _affine(index: Expr, dimensions: dict[Expr, int]) -> AffineExpr | None:
    """A sum of loop indices with constant factors, as an affine expression."""
    parts = []
    for monomial, c in terms_of(index).items():
        if monomial is ONE:
            parts.append(AffineExpr.constant(c))
        elif monomial in dimensions:
            dimension = AffineExpr.dimension(dimensions[monomial])
            parts.append(dimension if c == 1 else dimension * c)
        else:
            return None
    return reduce(lambda a, b: a + b, parts) if parts else AffineExpr.constant(0)


def _type_of(value: SSAValue) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def _factors(monomial: Expr, coefficient: int) -> tuple[Expr, ...]:
    factors = factors_of(monomial)
    return factors if factors and coefficient == 1 else (*factors, const(coefficient))


class _Operand(NamedTuple):
    """An operand of `linalg.generic`, with the results of its indexing map."""

    tensor: SSAValue
    indices: tuple[AffineExpr, ...]

    @staticmethod
    def along(tensor: SSAValue, loops: Sequence[Expr], dimensions: dict[Expr, int]) -> _Operand:
        return _Operand(tensor, tuple(AffineExpr.dimension(dimensions[loop]) for loop in loops))


class _Body:
    """Emits formulas as scalar operations into one block."""

    def __init__(self, block: Block, known: dict[Expr, SSAValue]) -> None:
        self.builder, self.known = Builder(block), dict(known)

    def value(self, node: Expr) -> SSAValue:
        if node not in self.known:
            self.known[node] = self._emit(node)
        return self.known[node]

    def step(self, reduction: Expr, accumulator: SSAValue) -> SSAValue:
        """The accumulator, combined with one term of a reduction."""
        operands = (accumulator, self.value(reduction.body))
        return scalars.emit_function(self.builder, scalars.combiner_of(reduction), reduction.dtype, operands)

    def _combine(self, name: Op, parts: Sequence[SSAValue]) -> SSAValue:
        return reduce(lambda a, b: scalars.emit_function(self.builder, name, INDEX, (a, b)), parts)

    def _emit(self, node: Expr) -> SSAValue:
        builder, type_ = self.builder, node.dtype.ir_type
        match node.op:
            case Op.CONST:
                return scalars.constant(builder, node.data, node.dtype)
            case Op.TERMS | Op.PRODUCT:
                products = [_factors(*term) for term in terms_of(node).items()]
                return self._combine(Op.ADD, [self._combine(Op.MUL, list(map(self.value, p))) for p in products])
            case Op.LOAD if node.mask is TRUE:
                return builder.value(tensor.ExtractOp, list(map(self.value, (node.tensor, *node.position))), type_)
            case Op.LOAD:
                return builder.value(kernel.MaskedExtractOp, list(map(self.value, node.args)), type_)
            case Op.REDUCE:
                return self._loop(node, node.taps, self.value(identity_of(node.combiner, node.dtype)))
        return scalars.emit_node(builder, node, list(map(self.value, node.args)))

    def _loop(self, reduction: Expr, taps: Sequence[Expr], start: SSAValue) -> SSAValue:
        """A reduction whose extent depends on where it is."""
        bounds = [self.value(ZERO), self.value(taps[0].extent), self.value(ONE)]
        block = Block(arg_types=[INDEX.ir_type, start.type])
        inner = _Body(block, {**self.known, taps[0]: block.args[0]})
        if len(taps) > 1:
            result = inner._loop(reduction, taps[1:], block.args[1])
        else:
            result = inner.step(reduction, block.args[1])
        inner.builder.op(scf.YieldOp, [result])
        return self.builder.op(scf.ForOp, [*bounds, start], [start.type], [Region(block)]).results[0]


class _Kernel:
    def __init__(self, block: Block, formula: Formula) -> None:
        self.outside = _Body(block, dict(zip(formula.inputs, block.args)))
        self.builder = self.outside.builder
        self.loops = formula.loops
        self.reduced: dict[Expr, tuple[SSAValue, list[Expr]]] = {}

    def empty(self, loops: Sequence[Expr], dtype: DType) -> SSAValue:
        extents = [loop.extent for loop in loops]
        sizes = [self.outside.value(extent) for extent in extents if extent.op is not Op.CONST]
        shape = tuple(extent.data if extent.op is Op.CONST else None for extent in extents)
        return self.builder.value(tensor.EmptyOp, sizes, _tensor_type(dtype, shape))

    def is_generic(self, part: Expr) -> bool:
        """Whether a node is a reduction that a `linalg.generic` of its own can compute."""
        is_regular = part.op is Op.REDUCE and all(tap.extent.is_uniform for tap in part.taps)
        return is_regular and part.variables <= set(self.loops)

    def reduction(self, node: Expr) -> tuple[SSAValue, list[Expr]]:
        """The tensor of a reduction's results, and the loops that index it."""
        if node not in self.reduced:
            loops = [loop for loop in self.loops if loop in node.free]
            start = self.outside.value(identity_of(node.combiner, node.dtype))
            empty = self.empty(loops, node.dtype)
            filled = self.builder.insert(linalg.FillOp([start], [empty], [empty.type])).results[0]
            self.reduced[node] = (self.generic(loops, node.body, filled, node), loops)
        return self.reduced[node]

    def as_input(self, access: Expr, dimensions: dict[Expr, int]) -> _Operand | None:
        """A load as an operand, if an indexing map can describe it."""
        argument = self.outside.value(access.tensor)
        sizes = _type_of(argument).get_shape()
        if access.mask is not TRUE or not access.variables or DYNAMIC_INDEX in sizes:
            return None
        index = []
        for position, size in zip(access.position, sizes):
            affine = _affine(position, dimensions)
            # In `linalg`, a loop that indexes a dimension directly takes its extent from it.
            if affine is None or (position.op is Op.VARIABLE and position.extent is not const(size)):
                return None
            index.append(affine)
        return _Operand(argument, tuple(index))

    def inputs(self, result: Expr, dimensions: dict[Expr, int]) -> dict[Expr, _Operand]:
        """The parts of a formula that become operands."""
        found = {}
        for part in nodes(result, enter=lambda part: not self.is_generic(part)):
            if self.is_generic(part):
                found[part] = _Operand.along(*self.reduction(part), dimensions)
            elif part.op is Op.LOAD and (operand := self.as_input(part, dimensions)) is not None:
                found[part] = operand
        return found

    def generic(self, loops: Sequence[Expr], result: Expr, output: SSAValue, reduction: Expr | None = None) -> SSAValue:
        """`result` at each point of the loops. With `reduction`, that is its term, and `output` its initial value."""
        taps = () if reduction is None else reduction.taps
        dimensions = {loop: position for position, loop in enumerate((*loops, *taps))}
        inputs = self.inputs(result, dimensions)
        operands = list(inputs.values())
        if reduction is not None:
            # As for `linalg`'s pooling, an operand that is never read gives the extents of the window.
            operands.append(_Operand.along(self.empty(taps, reduction.dtype), taps, dimensions))
        operands.append(_Operand.along(output, loops, dimensions))

        block = Block(arg_types=[_type_of(operand.tensor).element_type for operand in operands])
        outer = {leaf: value for leaf, value in self.outside.known.items() if leaf.op in (Op.SYMBOL, Op.TENSOR)}
        body = _Body(block, {**outer, **dict(zip(inputs, block.args))})
        for part in nodes(result, enter=lambda part: part not in inputs and part not in dimensions):
            if part in dimensions:
                body.known[part] = body.builder.value(
                    linalg.IndexOp, (), INDEX.ir_type, dim=integer_attr(dimensions[part])
                )
        yielded = body.value(result) if reduction is None else body.step(reduction, block.args[-1])
        body.builder.op(linalg.YieldOp, [yielded])
        return self.builder.op(
            linalg.GenericOp,
            [operand.tensor for operand in operands],
            [output.type],
            [Region(block)],
            indexing_maps=ArrayAttr([AffineMapAttr(AffineMap(len(dimensions), 0, index)) for _, index in operands]),
            iterator_types=ArrayAttr([_PARALLEL] * len(loops) + [_REDUCTION] * len(taps)),
            operandSegmentSizes=segments(len(operands) - 1, 1),
        ).results[0]


def _covering_loops(loops: Sequence[Expr], position: Sequence[Expr], shape: Shape) -> list[Expr] | None:
    """The loops in the order of the destination's dimensions, if they run over exactly all its elements."""
    spare = [loop for loop in loops if loop.extent is ONE]
    ordered = [spare.pop() if index is ZERO and spare else index for index in position]
    if len(ordered) != len(loops) or set(ordered) != set(loops):
        return None
    is_whole = all(size is not None and loop.extent is const(size) for loop, size in zip(ordered, shape))
    return ordered if is_whole else None


def _kernel_function(
    name: str, formula: Formula, shapes: Sequence[Shape], combine: Op | None, location: LocationAttr
) -> func.FuncOp:
    """`formula` gives a value, a mask and a position in its first input, for each point of its loops."""
    types = [_tensor_type(leaf.dtype, shape) for leaf, shape in zip(formula.inputs, shapes)]
    block = Block(arg_types=[*types, *(leaf.dtype.ir_type for leaf in formula.inputs[len(shapes) :])])
    writer, (value, mask, *position) = _Kernel(block, formula), formula.results
    writer.builder.location = location
    ordered = _covering_loops(formula.loops, position, shapes[0])
    if ordered is not None and mask is TRUE and combine is None:
        result = writer.generic(ordered, value, block.args[0])
    else:
        stored = [
            writer.generic(formula.loops, part, writer.empty(formula.loops, part.dtype)) for part in formula.results
        ]
        how = kernel.MergeAttr.of(None if combine is None else kernel.Merge(combine, value.dtype))
        result = writer.builder.value(kernel.UpdateOp, [block.args[0], *stored], types[0], combine=how)
    writer.builder.op(func.ReturnOp, [result])
    function = func.FuncOp(name, ([argument.type for argument in block.args], [types[0]]), Region(block), "private")
    sizes = tuple(
        i for i, leaf in enumerate(formula.inputs) if leaf.op is Op.SYMBOL and leaf.dtype is INDEX and leaf.low >= 0
    )
    if sizes:
        function.attributes[kernel.SIZES] = kernel.SizesAttr.of(sizes)
    function.location = location
    return function


@dataclass(frozen=True)
class ConvertKernelsToLinalg(ModulePass):
    """Writes out each kernel in `linalg`.

        aten.kernel @kernel_0, #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; -a1[i0], True, i0">, [[64], [64]]

    becomes

        func.func private @kernel_0(%0: tensor<64xf32>, %1: tensor<64xf32>) -> tensor<64xf32> {
          %2 = linalg.generic {...} ins(%1 : tensor<64xf32>) outs(%0 : tensor<64xf32>) { ... arith.negf ... }
          func.return %2 : tensor<64xf32>
        }

    This is a pass of its own so that the JIT can first take out the kernels that it has, and share out the others.
    """

    name = "convert-kernels-to-linalg"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for each in [each for each in op.body.block.ops if isinstance(each, aten.KernelOp)]:
            combine = None if each.combine is None else each.combine.data
            function = _kernel_function(
                each.sym.data.symbol, each.formula.data, each.shapes.data, combine, each.location
            )
            function.attributes.update(each.attributes)
            Builder.at(each).insert(function)
            erase(each)
