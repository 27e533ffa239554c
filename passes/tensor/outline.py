"""The `outline-kernels` pass."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, rt
from tensorscript.dialects.abi import ALIGNMENT
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import (
    Expr,
    Op,
    Size,
    as_expr,
    linear_index,
    load,
    nodes,
    product,
    symbol,
    syntax,
    transform,
    unravel,
)
from tensorscript.dialects.formula.closed import Formula
from tensorscript.dialects.formula.expr import INT_RANGE, SIZE_RANGE
from tensorscript.dialects.formula.index import ZERO, opaque
from tensorscript.dialects.formula.rewrite import rebuild
from tensorscript.dialects.formula.tree import Source
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.kernel import SERIAL
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.target import target_of
from tensorscript.dialects.terms import Ref
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.nests import Nest
from tensorscript.passes.analysis.repeats import Repeats
from tensorscript.passes.analysis.statements import (
    Statement,
    dimension_sizes,
    launches,
    read,
    read_layout,
    shared_loops,
    tensor_of,
)
from tensorscript.passes.tensor.linalg import FLAT, Shape
from tensorscript.passes.tensor.parameters import Parameters

_BLOCK = symbol(-1, INDEX, SIZE_RANGE)
"""The number of the block that a step of a group works on. No SSA value stands for it."""


def memory_shape(tensor: SSAValue) -> Shape:
    """How a kernel sees a tensor: its sizes in memory order, or flat if its strides are not constants."""
    info = aten.info_of(tensor)
    if info.order is None:
        return FLAT
    shape = tuple(info.shape[d] for d in info.order)
    return FLAT if None in shape[1:] else shape


def _block_shape(tensor: SSAValue) -> Shape:
    """How a kernel sees a tensor of which only one block exists."""
    inner = aten.info_of(tensor).shape[1:]
    return FLAT if None in inner else (1, *memory_shape(tensor)[1:])


def strides_of(builder: Builder, tensor: SSAValue) -> Sequence[Size]:
    """In elements. Those that are not constants are read or computed at the builder's place."""
    info = aten.info_of(tensor)
    if info.strides is not None:
        return [read_layout(builder, aten.StrideOp, tensor, d) if s is None else s for d, s in enumerate(info.strides)]
    assert info.order is not None
    needs_sizes = any(info.shape[d] is None for d in info.order[1:])
    return dense_strides(dimension_sizes(builder, tensor) if needs_sizes else [n or 1 for n in info.shape], info.order)


def _in_memory_order(builder: Builder, nest: Nest) -> Nest:
    """The nest with each index as `memory_shape` has it."""

    def locate(tensor: SSAValue, index: Sequence[Expr]) -> tuple[Expr, ...]:
        order = aten.info_of(tensor).order
        if order is not None and len(memory_shape(tensor)) == len(order):
            return tuple(index[d] for d in order)
        return (linear_index(index, strides_of(builder, tensor)),)

    def reorder(part: Expr) -> Expr:
        if part.op is not Op.LOAD:
            return part
        return load(part.tensor, locate(tensor_of(part), part.position), part.mask, part.other)

    moved = nest.mapped(transform(reorder))
    return replace(moved, position=locate(tensor_of(nest.target), moved.position))


def _lift_sizes(builder: Builder, nest: Nest) -> Nest:
    """Compute derived sizes in the caller, so that layers that differ only in those share a kernel."""

    def is_derived(part: Expr) -> bool:
        return (
            bool(part.free)
            and part.is_uniform
            and _BLOCK not in part.free
            and part.op not in (Op.SYMBOL, Op.TERMS, Op.PRODUCT)
        )

    roots = (*nest.loops, *nest.formulas)
    if not any(leaf.op is Op.SYMBOL for root in roots for leaf in root.free):
        return nest
    derived = [part for part in nodes(*roots, enter=lambda part: not is_derived(part)) if is_derived(part)]
    if not derived:
        return nest
    values = aten.ScalarOp.emit(builder, (), derived, [part.dtype.ir_type for part in derived]).results
    done = {
        part: symbol(value, part.dtype, SIZE_RANGE if part.dtype is INDEX and part.low >= 0 else INT_RANGE)
        for part, value in zip(derived, values)
    }

    def visit(part: Expr) -> Expr:
        if part not in done:
            done[part] = rebuild(part, [visit(arg) for arg in part.args])
        return done[part]

    return replace(nest.mapped(visit), loops=tuple(map(visit, nest.loops)))


def _lay_out_scratch(builder: Builder, tensors: Sequence[SSAValue]) -> tuple[dict[SSAValue, Size], Size]:
    """Where one block of each tensor starts, in its own elements, and how many bytes they take together."""
    starts: dict[SSAValue, Size] = {}
    size: Size = 0
    for tensor in tensors:
        itemsize = aten.info_of(tensor).dtype.itemsize
        starts[tensor] = size // itemsize
        needed = product(dimension_sizes(builder, tensor)[1:]) * itemsize
        size += (needed + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
    return starts, size


def _one_block(nest: Nest, counts: Sequence[Expr], scratch: Collection[SSAValue]) -> Nest:
    """The iteration `_BLOCK` of a nest's first loops, which have these extents. Scratch tensors hold only that."""

    def first_block(part: Expr) -> Expr:
        is_scratch = part.op is Op.LOAD and tensor_of(part) in scratch
        return load(part.tensor, [0, *part.position[1:]], part.mask, part.other) if is_scratch else part

    fixed = {loop: opaque(index, (0, loop.high)) for loop, index in zip(nest.loops, unravel(_BLOCK, counts))}
    step = nest.mapped(transform(first_block)).reindexed(nest.loops[len(counts) :], fixed)
    return replace(step, position=(ZERO, *step.position[1:])) if tensor_of(nest.target) in scratch else step


class _Outliner:
    def __init__(self, program: ModuleOp) -> None:
        self.program = program
        self.names: dict[object, str] = {}
        self.runs_once = False

    def outline(self, function: func.FuncOp) -> None:
        self.runs_once, repeats = function.sym_name.data == rt.INITIALIZER, Repeats()
        for block in function.body.blocks:
            for members in launches(block):
                is_group = shared_loops(members[0])
                repeats.rewrite(members, partial(self.group, members) if is_group else partial(self.single, members[0]))

    def kernel(
        self, builder: Builder, nest: Nest, scratch: Collection[SSAValue] | None = None
    ) -> tuple[Ref, list[SSAValue | aten.Implicit]]:
        """The kernel of a nest, and what to call it with. Of the `scratch` tensors it sees one block."""
        nest = _lift_sizes(builder, _in_memory_order(builder, nest))
        leaves = {leaf for part in (nest.target, *nest.formulas) for leaf in part.free if leaf.op is Op.TENSOR}
        whole = {leaf: memory_shape(leaf.source) for leaf in leaves if scratch is None or leaf.source not in scratch}
        parameters = Parameters(nest, whole)
        if self.runs_once:
            parameters.open_sizes()
        else:
            parameters.open_places()
        nest, shape_of = parameters.nest, {leaf.source: shape for leaf, shape in parameters.shapes.items()}
        formula, sources = Formula.close(nest.loops, nest.formulas, [nest.target])
        tensors = [source for source, leaf in zip(sources, formula.inputs) if leaf.op is Op.TENSOR]
        shapes = tuple(shape_of[tensor] if tensor in shape_of else _block_shape(tensor) for tensor in tensors)
        key = (formula, shapes, nest.combine, scratch is None)
        if key not in self.names:
            text = repr((syntax.to_text(formula), *key[1:], target_of(self.program)))
            name = self.names[key] = f"kernel_{hashlib.sha256(text.encode()).hexdigest()[:20]}"
            declared = Builder(self.program.body.block, location=builder.location).op(
                aten.KernelOp, sym=Ref(name), formula=aten.FormulaAttr(formula), shapes=shapes, combine=nest.combine
            )
            if scratch is not None:
                declared.attributes[SERIAL] = UnitAttr()
        given: dict[Source, SSAValue | aten.Implicit] = {_BLOCK.input_number: aten.Implicit.BLOCK}
        if parameters.values:
            numbers = list(map(as_expr, parameters.values.values()))
            values = aten.ScalarOp.emit(builder, (), numbers, [INDEX.ir_type] * len(numbers)).results
            given.update(zip(parameters.values, values))
        return Ref(self.names[key]), [given.get(source, source) for source in sources]

    def single(self, statement: Statement) -> None:
        builder = Builder.at(statement)
        kernel, sources = self.kernel(builder, read(statement))
        operands = [source for source in sources if isinstance(source, SSAValue)]
        if isinstance(statement, aten.ComputeOp):
            operands[0] = aten.EmptyOp.emit(builder, statement.open()[0], (), statement.result_types).result
            statement.result.replace_all_uses_with(operands[0])
        builder.op(aten.LaunchOp, operands, kernel=kernel, origins=statement.origins.data)
        erase(statement)

    def group(self, members: Sequence[Statement]) -> None:
        """Statements that share their first loops. What only they use needs room for one iteration of those."""
        builder, nests = Builder.at(members[-1]), list(map(read, members))
        targets = [tensor_of(nest.target) for nest in nests[:-1]]
        private = [tensor for tensor in targets if all(use.operation in members for use in tensor.uses)]
        starts, size = _lay_out_scratch(builder, private)
        counts = [loop.extent for loop in nests[0].loops[: shared_loops(members[0])]]
        numbers = [as_expr(number) for number in (product(counts), size, *starts.values())]
        count, room, *offsets = aten.ScalarOp.emit(builder, (), numbers, [INDEX.ir_type] * len(numbers)).results
        arguments: dict[SSAValue, int] = {offset: position for position, offset in enumerate(offsets)}
        scratch = {t: aten.Scratch(position, aten.info_of(t).dtype) for position, t in enumerate(starts)}

        def place_of(source: SSAValue | aten.Implicit) -> int | aten.Scratch | aten.Implicit:
            if isinstance(source, aten.Implicit):
                return source
            return scratch[source] if source in scratch else arguments.setdefault(source, len(arguments))

        steps = []
        for member, nest in zip(members, nests):
            kernel, sources = self.kernel(builder, _one_block(nest, counts, scratch), scratch)
            steps.append(aten.Step(kernel, member.origins.data, tuple(map(place_of, sources))))
        builder.op(aten.LaunchBlocksOp, [count, room, *arguments], steps=tuple(steps))
        for member in reversed(members):
            erase(member)


@dataclass(frozen=True)
class OutlineKernels(ModulePass):
    """Makes each fused statement a kernel, named by its hash, so that equal ones compile once.

        %y = aten.compute "neg", #aten.formula<"a0: f32[]; i0 < 64; -a0[i0]"> (%x) : !aten.tensor<64xf32>

    becomes

        %y = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>
        aten.launch @kernel_0, "neg" (%y, %x)
        ...
        aten.kernel @kernel_0, #aten.formula<"a0: f32[], a1: f32[]; i0 < 64; -a1[i0], True, i0">, [[64], [64]]

    `parameters` says which constants become arguments, so that more kernels are equal.
    """

    name = "outline-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        outliner = _Outliner(op)
        for function in host_functions(op):
            outliner.outline(function)
