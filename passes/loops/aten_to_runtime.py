"""The `convert-aten-to-runtime` pass."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from xdsl.context import Context
from xdsl.dialects import func, memref, scf
from xdsl.dialects.builtin import IntegerAttr, MemRefType, ModuleOp, SymbolRefAttr, i8, i64
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import abi, aten, kernel, rt
from tensorscript.dialects.dtypes import INDEX, UINT8
from tensorscript.dialects.formula import Expr, Op, Size, linear_index, load, plain, symbol, transform
from tensorscript.dialects.formula.expr import SIZE_RANGE
from tensorscript.dialects.formula.index import ONE, ZERO
from tensorscript.dialects.ir.attributes import number_in
from tensorscript.dialects.ir.builder import Builder, erase, replace, segments
from tensorscript.dialects.origins import Origins, OriginsAttr
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.rt import ARENA
from tensorscript.dialects.target import Target, target_of
from tensorscript.dialects.terms import Ref
from tensorscript.passes.analysis.functions import host_blocks, host_functions
from tensorscript.passes.analysis.statements import tensor_of
from tensorscript.passes.loops.emitter import memory_type
from tensorscript.passes.loops.plan_memory import is_planned, offset_of, scale_of
from tensorscript.passes.loops.reductions import ReducingEmitter
from tensorscript.passes.tensor.outline import strides_of

LARGEST_ON_STACK = 1 << 15
"""In bytes, for all arenas of a function. A thread of the caller may have a small stack."""

_symbol = lru_cache(maxsize=1 << 10)(SymbolRefAttr)


def _call(builder: Builder, callee: Ref, origins: Origins, operands: Sequence[SSAValue]) -> None:
    call = builder.op(func.CallOp, operands, callee=_symbol(callee.symbol))
    call.attributes[OriginsAttr.name] = OriginsAttr.of(origins)


class _Function:
    def __init__(self, function: func.FuncOp, target: Target) -> None:
        self.function, self.target = function, target
        first = function.body.blocks[0]
        self.builder = Builder(first, first.first_op)
        self.emitter = ReducingEmitter(self.builder, self.leaf, target)
        self.arenas: dict[SSAValue | None, SSAValue] = {}
        """By the size that each grows with."""
        self.replacements: list[tuple[Operation, Sequence[SSAValue]]] = []
        may_recurse = function.sym_name.data not in rt.ENTRY_POINTS
        self.stack_left = 0 if may_recurse else LARGEST_ON_STACK
        if ARENA in function.attributes:
            self.make_arena(function)

    def on_stack(self, size: int) -> SSAValue:
        self.stack_left -= size
        alignment = IntegerAttr(abi.ALIGNMENT, i64)
        return self.builder.value(
            memref.AllocaOp, (), MemRefType(i8, [size]), alignment=alignment, operandSegmentSizes=segments(0, 0)
        )

    def make_arena(self, holder: Operation) -> None:
        """The arena that `plan-memory` has asked for on the function, or on the size that it grows with."""
        size, scale = number_in(holder.attributes.pop(ARENA)), next(iter(holder.results), None)
        may_use_stack = size <= self.stack_left
        if scale is None and may_use_stack:
            self.arenas[None] = self.on_stack(size)
            return
        count = ONE if scale is None else symbol(scale, INDEX, SIZE_RANGE)
        room = self.stack_left if may_use_stack else 0
        arena = self.arenas[scale] = self.builder.value(
            rt.CallOp,
            [self.numbers([count, size, room]), self.on_stack(room)],
            aten.TensorType(aten.TensorInfo(UINT8, (None,), (0,))),
            callee=Routine.TENSORS_ARENA,
        )
        for block in self.function.body.blocks:
            if isinstance(block.last_op, func.ReturnOp):
                Builder.at(block.last_op).op(rt.ReleaseOp, [arena])

    def memory(self, tensor: SSAValue) -> SSAValue:
        info = aten.info_of(tensor)
        type_ = memory_type(info.dtype)
        if not is_planned(tensor):
            return self.builder.value(rt.BufferOp, [tensor], type_, offset=0)
        offset, scale = offset_of(tensor), scale_of(tensor)
        if scale is None:
            count = math.prod(size or 0 for size in info.shape)
            return self.builder.value(rt.BufferOp, [self.arenas[None]], type_, offset=offset, count=count)
        start = self.emitter.value(symbol(scale, INDEX, SIZE_RANGE) * (offset // info.dtype.itemsize))
        whole = self.builder.value(rt.BufferOp, [self.arenas[scale]], type_, offset=0)
        return self.builder.value(kernel.OffsetOp, (whole, start), type_)

    def leaf(self, leaf: Expr) -> SSAValue:
        return self.memory(leaf.data[0]) if leaf.op is Op.TENSOR else leaf.data[0]

    def numbers(self, values: Sequence[Size]) -> SSAValue:
        values = [plain(value) for value in values]
        dynamic = [self.emitter.value(value) for value in values if isinstance(value, Expr)]
        fixed = tuple(None if isinstance(value, Expr) else value for value in values)
        return self.builder.value(rt.NumbersOp, dynamic, memory_type(INDEX), values=fixed)

    def new_tensor(self, type_: aten.TensorType, sizes: Sequence[Size]) -> SSAValue:
        info = type_.data
        description = self.numbers([info.dtype.code, info.rank, *sizes, *(info.order or ())])
        return self.builder.value(rt.CallOp, [description], type_, callee=Routine.TENSORS_NEW)

    def flat(self, part: Expr) -> Expr:
        if part.op is not Op.LOAD:
            return part
        address = linear_index(part.position, strides_of(self.builder, tensor_of(part)))
        return load(part.tensor, [address], part.mask, part.other)

    def passed(self, operands: Sequence[SSAValue]) -> list[SSAValue]:
        return [self.memory(value) if isinstance(value.type, aten.TensorType) else value for value in operands]

    def launch_blocks(self, op: aten.LaunchBlocksOp) -> None:
        operands, inside = self.passed(op.arguments), Builder(Block(arg_types=[INDEX.ir_type]), location=op.location)

        def argument(place: int | aten.Scratch | aten.Implicit) -> SSAValue:
            if isinstance(place, aten.Scratch):
                own = inside.value(kernel.ScratchOp, [op.scratch], memory_type(place.dtype))
                return inside.value(kernel.OffsetOp, (own, operands[place.offset_argument]), own.type)
            return inside.block.args[0] if isinstance(place, aten.Implicit) else operands[place]

        for callee, origins, places in op.steps.data:
            _call(inside, callee, origins, list(map(argument, places)))
        inside.op(scf.ReduceOp)
        bounds = [self.emitter.value(ZERO), op.count, self.emitter.value(ONE)]
        self.builder.op(scf.ParallelOp, bounds, (), [Region(inside.block)], operandSegmentSizes=segments(1, 1, 1, 0))
        erase(op)

    def convert(self, op: Operation) -> None:
        if isinstance(op, aten.LaunchOp):
            _call(self.builder, op.kernel.data, op.origins.data, self.passed(op.operands))
            erase(op)
        elif ARENA in op.attributes:
            self.builder.before = op.next_op
            self.make_arena(op)
        elif isinstance(op, aten.LaunchBlocksOp):
            self.launch_blocks(op)
        elif isinstance(op, aten.EmptyOp) and not is_planned(op.result):
            assert isinstance(op.result.type, aten.TensorType)
            self.replace_later(op, [self.new_tensor(op.result.type, [loop.extent for loop in op.open()[0]])])
        elif isinstance(op, aten.ViewOp):
            description = self.numbers([aten.info_of(op.result).rank, *op.open()[1]])
            view = self.builder.op(
                rt.CallOp, [op.operands[0], description], op.result_types, callee=Routine.TENSORS_VIEW
            )
            self.replace_later(op, view.results)
        elif isinstance(op, aten.ScalarOp):
            formulas = list(map(transform(self.flat), op.open()[1]))
            # What is read from memory holds only here, so later operations must not reuse it.
            known = self.emitter.levels[0].known
            kept = dict(known) if any(formula.reads_memory for formula in formulas) else known
            self.replace_later(op, [self.emitter.value(formula) for formula in formulas])
            self.emitter.levels[0].known = kept

    def replace_later(self, op: Operation, values: Sequence[SSAValue]) -> None:
        # Later formulas are opened over the old results, and ask their operations for their sizes.
        self.replacements.append((op, values))

    def run(self) -> None:
        blocks: list[Block] = list(self.function.body.blocks)
        for block in blocks:
            self.emitter.levels[0].known = {}
            for op in list(block.ops):
                self.builder.block, self.builder.before, self.builder.location = block, op, op.location
                self.convert(op)
        for op, values in reversed(self.replacements):
            replace(op, values)
        for op in [op for block in blocks for op in block.ops]:
            if isinstance(op, aten.DimensionOp):
                # A tensor's layout lists its sizes, and then its strides.
                first = aten.info_of(op.tensor).rank if isinstance(op, aten.StrideOp) else 0
                position = first + number_in(op.dimension)
                replace(op, [Builder.at(op).value(rt.LayoutOp, op.operands, op.result.type, position=position)])
            elif isinstance(op, aten.EmptyOp):
                erase(op)


@dataclass(frozen=True)
class ConvertAtenToRuntime(ModulePass):
    """Turns what is left of `aten` into arithmetic, calls of kernels on memrefs, and calls of the runtime.

        %y = aten.allocate #aten.formula<"; i0 < 64; "> () attributes {rt.offset = 256 : i64} : !aten.tensor<64xf32>
        aten.launch @negate, "neg" (%y, %x)

    becomes

        %0 = rt.buffer 256, 64 (%arena) : memref<?xf32>
        %1 = rt.buffer 0 (%x) : memref<?xf32>
        func.call @negate(%0, %1) {aten.origins = #aten.origins<"neg">} : (memref<?xf32>, memref<?xf32>) -> ()
    """

    name = "convert-aten-to-runtime"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            _Function(function, target_of(op)).run()
        # A kernel that is loaded already may have been taken out of the program.
        defined = {function.sym_name.data for function in op.body.block.ops if isinstance(function, func.FuncOp)}
        calls = (inner for block in host_blocks(op) for inner in block.walk() if isinstance(inner, func.CallOp))
        for name, call in {call.callee.root_reference.data: call for call in calls}.items():
            if name not in defined:
                op.body.block.add_op(func.FuncOp.external(name, call.operand_types, ()))
