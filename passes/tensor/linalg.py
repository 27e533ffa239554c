"""A kernel as a function over tensors, in `linalg`.

Its first argument is the destination, and it returns that updated. Each reduction over fixed extents is a
`linalg.generic` of its own. A load that an affine map describes is an input; any other is extracted in the body.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from xdsl.dialects import func, scf, tensor
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    ArrayAttr,
    IntegerAttr,
    LocationAttr,
    TensorType,
    i64,
)
from xdsl.dialects.linalg import attrs as linalg_attrs
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Block, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from tensorscript.dialects import kernel
from tensorscript.dialects.dtypes import INDEX, DType
from tensorscript.dialects.formula import TRUE, Expr, Op, const, nodes
from tensorscript.dialects.formula.build import identity_of
from tensorscript.dialects.formula.closed import Formula
from tensorscript.dialects.formula.index import ONE, ZERO, factors_of, terms_of
from tensorscript.dialects.ir.builder import Builder, segments
from tensorscript.passes import scalars

Shape = tuple[int | None, ...]
_PARALLEL, _REDUCTION = linalg_attrs.IteratorTypeAttr.parallel(), linalg_attrs.IteratorTypeAttr.reduction()


def _tensor_type(dtype: DType, shape: Shape) -> TensorType:
    return TensorType(dtype.ir_type, [DYNAMIC_INDEX if size is None else size for size in shape])


def _affine(index: Expr, dimensions: dict[Expr, int]) -> AffineExpr | None:
    """A sum of loop indices with constant factors, as an affine expression."""
    parts = []
    for monomial, c in terms_of(index).items():
        if monomial is not ONE and monomial not in dimensions:
            return None
        part = AffineExpr.constant(c) if monomial is ONE else AffineExpr.dimension(dimensions[monomial])
        parts.append(part if monomial is ONE or c == 1 else part * c)
    return reduce(lambda a, b: a + b, parts) if parts else AffineExpr.constant(0)


class _Body:
    """Emits formulas as scalar operations into one block."""

    def __init__(self, block: Block, known: dict[Expr, SSAValue]) -> None:
        self.builder, self.known = Builder(block), dict(known)

    def value(self, node: Expr) -> SSAValue:
        if node not in self.known:
            self.known[node] = self._emit(node)
        return self.known[node]

    def _combine(self, name: Op, parts: Sequence[SSAValue]) -> SSAValue:
        return reduce(lambda a, b: scalars.emit_function(self.builder, name, INDEX, (a, b)), parts)

    def _emit(self, node: Expr) -> SSAValue:
        builder, type_ = self.builder, node.dtype.ir_type
        match node.op:
            case Op.CONST:
                return scalars.constant(builder, node.data, node.dtype)
            case Op.TERMS | Op.PRODUCT:
                products = [[*factors_of(m), *[const(c)] * (c != 1 or m is ONE)] for m, c in terms_of(node).items()]
                return self._combine(Op.ADD, [self._combine(Op.MUL, list(map(self.value, p))) for p in products])
            case Op.LOAD if node.args[1] is TRUE:
                return builder.value(tensor.ExtractOp, list(map(self.value, (node.args[0], *node.position))), type_)
            case Op.LOAD:
                return builder.value(kernel.MaskedExtractOp, list(map(self.value, node.args)), type_)
            case Op.REDUCE:
                return self._loop(node, node.args[1:], self.value(identity_of(node.data, node.dtype)))
        return scalars.emit_node(builder, node, list(map(self.value, node.args)))

    def _loop(self, reduction: Expr, taps: Sequence[Expr], start: SSAValue) -> SSAValue:
        """A reduction whose extent depends on where it is."""
        bounds = [self.value(ZERO), self.value(taps[0].extent), self.value(ONE)]
        block = Block(arg_types=[INDEX.ir_type, start.type])
        inner = _Body(block, {**self.known, taps[0]: block.args[0]})
        if len(taps) > 1:
            result = inner._loop(reduction, taps[1:], block.args[1])
        else:
            operands = (block.args[1], inner.value(reduction.args[0]))
            result = scalars.emit_function(inner.builder, scalars.combiner_of(reduction), reduction.dtype, operands)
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
        is_regular = part.op is Op.REDUCE and all(tap.extent.is_uniform for tap in part.args[1:])
        return is_regular and part.variables <= set(self.loops)

    def reduction(self, node: Expr) -> tuple[SSAValue, list[Expr]]:
        if node not in self.reduced:
            loops = [loop for loop in self.loops if loop in node.free]
            start = self.outside.value(identity_of(node.data, node.dtype))
            empty = self.empty(loops, node.dtype)
            filled = self.builder.insert(linalg.FillOp([start], [empty], [empty.type])).results[0]
            self.reduced[node] = (self.generic(loops, node.args[0], filled, node), loops)
        return self.reduced[node]

    def generic(self, loops: Sequence[Expr], result: Expr, output: SSAValue, reduction: Expr | None = None) -> SSAValue:
        taps = reduction.args[1:] if reduction is not None else ()
        dimensions = {loop: position for position, loop in enumerate((*loops, *taps))}
        inputs: dict[Expr, tuple[SSAValue, Sequence[AffineExpr]]] = {}
        parts = list(nodes(result, enter=lambda part: not self.is_generic(part)))
        for part in parts:
            if self.is_generic(part):
                value, over = self.reduction(part)
                inputs[part] = (value, [AffineExpr.dimension(dimensions[loop]) for loop in over])
            elif part.op is Op.LOAD and part.args[1] is TRUE:
                indices = [_affine(index, dimensions) for index in part.position]
                sizes = self.outside.value(part.args[0]).type.get_shape()  # type: ignore[attr-defined]
                # In `linalg`, a loop that indexes a dimension directly takes its extent from it.
                spans = all(i.op is not Op.VARIABLE or i.extent.data == size for i, size in zip(part.position, sizes))
                if None not in indices and part.variables and spans and DYNAMIC_INDEX not in sizes:
                    inputs[part] = (self.outside.value(part.args[0]), indices)  # type: ignore[assignment]
        operands = list(inputs.values())
        if reduction is not None:
            # As for `linalg`'s pooling, an operand that is never read gives the extents of the window.
            operands.append(
                (self.empty(taps, reduction.dtype), [AffineExpr.dimension(dimensions[tap]) for tap in taps])
            )
        own = [AffineExpr.dimension(position) for position in range(len(loops))]
        maps = [indices for _, indices in operands] + [own]
        values = [value for value, _ in operands] + [output]
        block = Block(arg_types=[value.type.element_type for value in values])  # type: ignore[attr-defined]
        outer = {leaf: value for leaf, value in self.outside.known.items() if leaf.op in (Op.SYMBOL, Op.TENSOR)}
        body = _Body(block, {**outer, **dict(zip(inputs, block.args))})
        for part in nodes(result, enter=lambda part: part not in inputs and part not in dimensions):
            if part in dimensions:
                body.known[part] = body.builder.value(
                    linalg.IndexOp, (), INDEX.ir_type, dim=IntegerAttr(dimensions[part], i64)
                )
        yielded = [body.value(result)]
        if reduction is not None:
            yielded = [
                scalars.emit_function(
                    body.builder, scalars.combiner_of(reduction), reduction.dtype, (block.args[-1], yielded[0])
                )
            ]
        body.builder.op(linalg.YieldOp, yielded)
        properties = {
            "indexing_maps": ArrayAttr(
                [AffineMapAttr(AffineMap(len(dimensions), 0, tuple(indices))) for indices in maps]
            ),
            "iterator_types": ArrayAttr([_PARALLEL] * len(loops) + [_REDUCTION] * len(taps)),
            "operandSegmentSizes": segments(len(operands), 1),
        }
        return self.builder.op(linalg.GenericOp, values, [output.type], [Region(block)], **properties).results[0]


def kernel_function(
    name: str, formula: Formula, shapes: Sequence[Shape], combine: Op | None, location: LocationAttr
) -> func.FuncOp:
    """`formula` gives a value, a mask and a position in its first input, for each point of its loops."""
    types = [_tensor_type(leaf.dtype, shape) for leaf, shape in zip(formula.inputs, shapes)]
    block = Block(arg_types=[*types, *(leaf.dtype.ir_type for leaf in formula.inputs[len(shapes) :])])
    writer, (value, mask, *position) = _Kernel(block, formula), formula.results
    writer.builder.location = location
    # The same loops in the order of the destination's dimensions, if they run over just those.
    spare = [loop for loop in formula.loops if loop.extent is ONE]
    ordered = [spare.pop() if index is ZERO and spare else index for index in position]
    is_whole = set(ordered) == set(formula.loops) and len(ordered) == len(formula.loops)
    if (
        is_whole
        and mask is TRUE
        and combine is None
        and all(loop.extent.data == n for loop, n in zip(ordered, shapes[0]))
        and None not in shapes[0]
    ):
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
