"""The `check-bounds` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith, func, memref, vector
from xdsl.dialects.builtin import FunctionType, MemRefType, ModuleOp, i1
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import dtypes, kernel, rt
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.errors import Place
from tensorscript.dialects.formula import Op
from tensorscript.dialects.interface import options_of
from tensorscript.dialects.ir.attributes import number_in
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.origins import OriginsAttr
from tensorscript.dialects.routines import Routine
from tensorscript.passes import scalars
from tensorscript.passes.analysis.functions import host_blocks, is_kernel

_PLAIN = {memref.LoadOp: 0, vector.LoadOp: 0, memref.StoreOp: 1, vector.StoreOp: 1}
"""Which operand is the memory. The index follows it."""
_MASKED = (vector.MaskedLoadOp, vector.MaskedStoreOp, kernel.GatherOp, kernel.ScatterOp)
"""Their first operands are the memory, the index or the offsets, and the mask."""


def _memrefs(values: tuple[SSAValue, ...]) -> list[SSAValue]:
    return [value for value in values if isinstance(value.type, MemRefType)]


class _Bounds:
    """For each memref, where the memory that it points into starts and ends."""

    def __init__(self) -> None:
        self.known: dict[SSAValue, tuple[SSAValue, SSAValue]] = {}

    def of(self, memory: SSAValue) -> tuple[SSAValue, SSAValue]:
        if memory not in self.known:
            op = memory.owner
            assert isinstance(op, Operation) and op.parent is not None
            self.known[memory] = self._derive(op, Builder(op.parent, op.next_op, location=op.location))
        return self.known[memory]

    def _derive(self, op: Operation, after: Builder) -> tuple[SSAValue, SSAValue]:
        memory = op.results[0]
        if isinstance(op, kernel.OffsetOp):
            return self.of(op.source)
        if isinstance(op, arith.SelectOp):
            pairs = zip(self.of(op.lhs), self.of(op.rhs))
            start, end = (after.value(arith.SelectOp, (op.cond, *pair), memory.type) for pair in pairs)
            return start, end
        if isinstance(op, rt.BufferOp) and op.count is None:
            count = after.value(rt.CallOp, [op.source], INDEX.ir_type, callee=Routine.CHECKS_SPAN)
        elif isinstance(op, kernel.ScratchOp):
            assert isinstance(memory.type, MemRefType)
            itemsize = scalars.constant(after, dtypes.from_ir_type(memory.type.element_type).itemsize, INDEX)
            count = scalars.emit_function(after, Op.FLOORDIV, INDEX, (op.size, itemsize))
        elif isinstance(op, memref.AllocaOp):
            count = scalars.constant(after, op.memref.type.element_count(), INDEX)
        else:
            assert isinstance(op, rt.BufferOp | kernel.FilledOp), f"the extent of {op.name} is not known"
            count = scalars.constant(after, number_in(op.properties["count"]), INDEX)
        return memory, after.value(kernel.OffsetOp, (memory, count), memory.type)

    def take_ends(self, function: func.FuncOp) -> None:
        """A kernel gets one more argument for each memref, with its end."""
        inputs = list(function.function_type.inputs)
        ends = [type_ for type_ in inputs if isinstance(type_, MemRefType)]
        function.function_type = FunctionType.from_lists(inputs + ends, [])
        for block in function.body.blocks:
            for memory in _memrefs(block.args):
                self.known[memory] = memory, block.insert_arg(memory.type, len(block.args))

    def check(self, op: Operation) -> bool:
        """Guard an operation if it touches memory, and tell whether it does."""
        before, operands = Builder.at(op), tuple(op.operands)
        if isinstance(op, func.CallOp) and OriginsAttr.name in op.attributes:
            op.operands = [*operands, *(self.of(memory)[1] for memory in _memrefs(operands))]
        elif isinstance(op, _MASKED):
            memory, offsets, mask, *rest = operands
            inside = before.value(kernel.CheckLanesOp, (memory, offsets, mask, *self.of(memory)), mask.type)
            op.operands = [memory, offsets, inside, *rest]
        elif (position := _PLAIN.get(type(op))) is not None:
            memory, index = operands[position : position + 2]
            data = op.results[0] if op.results else operands[0]
            count = kernel.lanes_of(data.type) or 1
            op.operands[position] = before.value(
                kernel.CheckOp, (memory, index, *self.of(memory)), memory.type, count=count
            )
        else:
            return False
        return True


def _stop_on_fault(op: Operation, callee: Routine, operands: list[SSAValue], what: str) -> None:
    assert op.parent is not None
    after, place = Builder(op.parent, op.next_op, location=op.location), Place.of(op.location)
    is_fine = after.value(rt.CallOp, operands, i1, callee=callee)
    message = f"internal error in tensorscript: {what} out of bounds" + (f"\n  at {place}" if place else "")
    after.op(rt.CheckOp, [is_fine], exception="InternalError", message=message.replace("{", "{{"))


@dataclass(frozen=True)
class CheckBounds(ModulePass):
    """Checks every load, store and view against the tensor that it belongs to, if the options ask for that.

    A kernel cannot raise. So an access that is out of bounds is recorded and skipped, and the host raises afterwards.

        %read = vector.load %x[%at] : memref<?xf32>, vector<8xf32>

    becomes, in a kernel that now takes the end of `%x` too,

        %safe = kernel.check 8 (%x, %at, %x, %end) : memref<?xf32>
        %read = vector.load %safe[%at] : memref<?xf32>, vector<8xf32>
    """

    name = "check-bounds"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not options_of(op).checked:
            return
        bounds = _Bounds()
        for function in op.body.block.ops:
            if isinstance(function, func.FuncOp) and is_kernel(function):
                bounds.take_ends(function)
                for inner in list(function.walk())[1:]:
                    bounds.check(inner)
        for statement in [statement for block in host_blocks(op) for statement in block.ops]:
            if isinstance(statement, rt.CallOp) and statement.routine is Routine.TENSORS_VIEW:
                _stop_on_fault(
                    statement, Routine.CHECKS_HOLDS, [statement.operands[0], *statement.results], "a view is"
                )
            elif touching := [inner for inner in list(statement.walk()) if bounds.check(inner)]:
                found = [inner.attributes.get(OriginsAttr.name) for inner in touching]
                titles = [origins.data.title for origins in found if isinstance(origins, OriginsAttr)]
                _stop_on_fault(
                    statement, Routine.CHECKS_PASSED, [], f"an access of {', '.join(titles) or 'an element'} is"
                )
