"""Conversion of host functions: `cf`, `func` and `rt`.

A host function takes the record of the call first. It returns its results through a pointer, and returns
whether it got to its end. If not, the record says why, and each function on the way out releases what it holds:
every value that holds a reference is also kept in an array on the stack while it does.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import cf, func
from xdsl.dialects.builtin import f64, i1, i8, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.dialects import abi, aten, rt
from tensorscript.dialects.ir.attributes import number_in
from tensorscript.dialects.llvm import POINTER, TAGGED
from tensorscript.dialects.routines import Routine
from tensorscript.passes.llvm.converter import Converter, Output, converts, llvm_type
from tensorscript.passes.loops.count_references import is_owned

_SLOT_BYTES = 16
_CANNOT_FAIL = (
    rt.BoxOp,
    rt.UnboxOp,
    rt.CastOp,
    rt.TagOp,
    rt.ReleaseOp,
    rt.RetainOp,
    rt.BufferOp,
    rt.StringOp,
    rt.StoreOp,
)


class HostConverter(Converter):
    def __init__(self, output: Output, function: func.FuncOp) -> None:
        types = list(map(llvm_type, function.function_type.inputs))
        super().__init__(output, function.sym_name.data, [POINTER, POINTER, *types])
        self.record, self.results, *arguments = self.entry.block.args
        blocks = list(function.body.blocks)
        self.values.update(zip(blocks[0].args, arguments))
        self.blocks = {blocks[0]: self.block}
        for block in blocks[1:]:
            self.blocks[block] = Block(arg_types=list(map(llvm_type, block.arg_types)))
            self.body.add_block(self.blocks[block])
            self.values.update(zip(block.args, self.blocks[block].args))
        defined = [value for block in blocks for value in (*block.args, *(r for op in block.ops for r in op.results))]
        held = [value for value in defined if is_owned(value) and self.outlives_a_failure(value)]
        self.held = {value: position for position, value in enumerate(held)}
        self.holder = self.entry.alloca(8 * len(held))
        size = self.entry.constant(8 * len(held))
        self.entry.intrinsic("memset", (self.holder, self.entry.constant(0, i8), size, self.entry.constant(0, i1)))
        self.slots = self.entry.load(self.entry.offset(self.record, abi.CALL_SLOTS), POINTER)
        self.unwind = Block()
        self.body.add_block(self.unwind)
        self.block = self.unwind
        self.runtime(Routine.VALUES_UNWIND, (self.record, self.holder, self.constant(len(held))))
        self.leave(self.constant(0, i1))
        self.numbers: SSAValue | None = None

    @staticmethod
    def outlives_a_failure(value: SSAValue) -> bool:
        op = value.owner.next_op if isinstance(value.owner, Operation) else value.owner.first_op
        while op is not None and (isinstance(op, _CANNOT_FAIL) or op.name.startswith("arith.")):
            if isinstance(op, rt.ReleaseOp) and op.value is value:
                return False
            op = op.next_op
        return True

    def pointer_of(self, value: SSAValue) -> SSAValue:
        """The counted object of a value, or null."""
        if value.type != TAGGED:
            return value
        is_counted = self.compare("ne", self.binary("and", self.field(value, 0), abi.COUNTED_BIT), 0)
        return self.convert("inttoptr", self.select(is_counted, self.field(value, 1), self.constant(0)), POINTER)

    def hold(self, value: SSAValue, pointer: SSAValue | None = None) -> None:
        if value in self.held:
            pointer = self.pointer_of(self.values[value]) if pointer is None else pointer
            self.store(pointer, self.offset(self.holder, 8 * self.held[value]))

    def after(self, op: Operation) -> None:
        for result in op.results:
            if isinstance(op, rt.BoxOp | rt.UnboxOp | rt.CastOp | rt.LoadOp) and is_owned(result):
                self.runtime(Routine.VALUES_RETAIN, [self.pointer_of(self.values[result])])
            self.hold(result)

    def go_on_if(self, condition: SSAValue, report: Callable[[], object] | None = None) -> None:
        following, failure = self.new_block(), self.unwind
        if report is not None:
            failure = Block()
            self.body.add_block(failure)
        self.branch(condition, following, failure)
        if report is not None:
            self.block = failure
            report()
            self.jump(self.unwind)
        self.block = following

    def slot(self, name: str) -> SSAValue:
        return self.offset(self.slots, _SLOT_BYTES * self.output.slots[name])

    def text(self, text: str) -> SSAValue:
        return self.data(text.encode("utf-8", "replace").replace(b"\0", b"?") + b"\0")

    def untagged(self, value: SSAValue, type_: Attribute) -> SSAValue:
        if type_ == TAGGED:
            return value
        name = "inttoptr" if type_ == POINTER else "trunc" if type_ == i1 else "bitcast"
        return self.convert(name, self.field(value, 1), type_)

    def array(self, values: Sequence[SSAValue | int]) -> SSAValue:
        """Numbers for the runtime to read before the next such array is made."""
        if all(isinstance(value, int) for value in values):
            return self.data(struct.pack(f"<{len(values) or 1}q", *(values or [0])))
        self.numbers = self.numbers or self.entry.alloca(8 * (4 + 2 * abi.MAX_RANK))
        memory = self.numbers if len(values) <= 4 + 2 * abi.MAX_RANK else self.entry.alloca(8 * len(values))
        for position, value in enumerate(values):
            self.store(self.constant(value) if isinstance(value, int) else value, self.offset(memory, 8 * position))
        return memory


def in_host(*kinds: type[Operation]) -> Callable[[Callable[[HostConverter, Any, list[SSAValue]], Any]], Any]:
    return converts(*kinds)  # type: ignore[return-value]


@in_host(rt.InputOp, rt.LoadOp)
def _input(c: HostConverter, op: rt.InputOp, operands: list[SSAValue]) -> SSAValue:
    type_ = llvm_type(op.result.type)
    if type_ in (POINTER, i64, f64):
        return c.load(c.offset(c.slot(op.slot.data), 8), type_)
    return c.untagged(c.load(c.slot(op.slot.data), TAGGED), type_)


@in_host(rt.StoreOp)
def _store(c: HostConverter, op: rt.StoreOp, operands: list[SSAValue]) -> None:
    c.runtime(Routine.VALUES_ASSIGN, (c.slot(op.slot.data), operands[0]))


@in_host(rt.StringOp)
def _string(c: HostConverter, op: rt.StringOp, operands: list[SSAValue]) -> SSAValue:
    return c.data(abi.constant_string(op.text.data))


@in_host(rt.BoxOp)
def _box(c: HostConverter, op: rt.BoxOp, operands: list[SSAValue]) -> SSAValue:
    payload = operands[0] if operands else c.constant(0)
    name = "ptrtoint" if payload.type == POINTER else "zext" if payload.type == i1 else "bitcast"
    return c.aggregate([c.constant(number_in(op.tag)), c.convert(name, payload, i64)])


@in_host(rt.UnboxOp)
def _unbox(c: HostConverter, op: rt.UnboxOp, operands: list[SSAValue]) -> SSAValue:
    return c.untagged(operands[0], llvm_type(op.result.type))


@in_host(rt.CastOp)
def _cast(c: HostConverter, op: rt.CastOp, operands: list[SSAValue]) -> SSAValue:
    return operands[0]


@in_host(rt.TagOp)
def _tag(c: HostConverter, op: rt.TagOp, operands: list[SSAValue]) -> SSAValue:
    return c.field(operands[0], 0)


@in_host(rt.CallOp)
def _runtime_call(c: HostConverter, op: rt.CallOp, operands: list[SSAValue]) -> SSAValue:
    """A function that may run out of memory gives a null pointer then, or false if it has no result."""
    name = op.callee.data
    type_ = llvm_type(op.results[0].type) if op.results else i1
    result: SSAValue = c.runtime(name, [c.record, *operands] if name.takes_call else operands, type_)
    if type_ == POINTER or not op.results:
        c.go_on_if(c.compare("ne", result, 0) if op.results else result)
    return result


@in_host(rt.CheckOp)
def _check(c: HostConverter, op: rt.CheckOp, operands: list[SSAValue]) -> None:
    def report() -> None:
        c.runtime(
            Routine.CALLS_FAIL, (c.record, c.text(op.exception.data), c.text(op.message.data), c.array(operands[1:]))
        )

    c.go_on_if(operands[0], report)


@in_host(rt.AssumeOp)
def _assume(c: HostConverter, op: rt.AssumeOp, operands: list[SSAValue]) -> None:
    c.go_on_if(operands[0], lambda: c.runtime(Routine.CALLS_DEOPTIMIZE, (c.record, c.text(op.site.data), operands[1])))


@in_host(rt.RaiseOp)
def _raise(c: HostConverter, op: rt.RaiseOp, operands: list[SSAValue]) -> None:
    c.runtime(Routine.CALLS_THROW, (c.record, c.text(op.exception.data), *operands))
    c.jump(c.unwind)


@in_host(rt.UnreachableOp)
def _unreachable(c: HostConverter, op: rt.UnreachableOp, operands: list[SSAValue]) -> None:
    c.runtime(
        Routine.CALLS_FAIL,
        (c.record, c.text("InternalError"), c.text("a path that was ruled out was taken"), c.array([])),
    )
    c.jump(c.unwind)


@in_host(rt.PollOp)
def _poll(c: HostConverter, op: rt.PollOp, operands: list[SSAValue]) -> None:
    place = c.offset(c.record, abi.CALL_FUEL)
    left = c.binary("sub", c.load(place, i64), number_in(op.fuel))
    c.store(left, place)
    following, empty = c.new_block(), c.new_block()
    c.branch(c.compare("sgt", left, 0), following, empty)
    c.block = empty
    c.branch(c.runtime(Routine.CALLS_REFUEL, [c.record], i1), following, c.unwind)
    c.block = following


@in_host(rt.RetainOp)
def _retain(c: HostConverter, op: rt.RetainOp, operands: list[SSAValue]) -> None:
    c.runtime(Routine.VALUES_RETAIN, [c.pointer_of(operands[0])])


@in_host(rt.ReleaseOp, rt.MoveOp)
def _release(c: HostConverter, op: rt.CountOp, operands: list[SSAValue]) -> None:
    c.hold(op.value, c.constant(0, POINTER))
    if isinstance(op, rt.ReleaseOp):
        c.runtime(Routine.VALUES_RELEASE, [c.pointer_of(operands[0])])


@in_host(rt.BufferOp)
def _buffer(c: HostConverter, op: rt.BufferOp, operands: list[SSAValue]) -> SSAValue:
    is_tensor = isinstance(op.source.type, aten.TensorType)
    return c.offset(
        c.load(c.offset(operands[0], abi.TENSOR_DATA), POINTER) if is_tensor else operands[0], number_in(op.offset)
    )


@in_host(rt.LayoutOp)
def _layout(c: HostConverter, op: rt.LayoutOp, operands: list[SSAValue]) -> SSAValue:
    return c.load(c.offset(operands[0], abi.TENSOR_SIZES + 8 * number_in(op.position)), i64)


@in_host(rt.NumbersOp)
def _numbers(c: HostConverter, op: rt.NumbersOp, operands: list[SSAValue]) -> SSAValue:
    dynamic = iter(operands)
    return c.array([next(dynamic) if value is None else value for value in op.values.data])


@in_host(cf.BranchOp)
def _jump(c: HostConverter, op: cf.BranchOp, operands: list[SSAValue]) -> None:
    c.jump(c.blocks[op.successor], operands)


@in_host(cf.ConditionalBranchOp)
def _branch(c: HostConverter, op: cf.ConditionalBranchOp, operands: list[SSAValue]) -> None:
    split = 1 + len(op.then_arguments)
    c.branch(operands[0], c.blocks[op.then_block], c.blocks[op.else_block], operands[1:split], operands[split:])


@in_host(func.ReturnOp)
def _return(c: HostConverter, op: func.ReturnOp, operands: list[SSAValue]) -> None:
    for position, value in enumerate(operands):
        c.store(value, c.offset(c.results, _SLOT_BYTES * position))
    c.leave(c.constant(1, i1))


@in_host(func.CallOp)
def _call(c: HostConverter, op: func.CallOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
    name = op.callee.root_reference.data
    if name not in c.output.host_functions:
        c.call(name, operands)
        return ()
    results = c.entry.alloca(_SLOT_BYTES * len(op.results))
    c.go_on_if(c.call(name, [c.record, results, *operands], i1).results[0])
    return [c.load(c.offset(results, _SLOT_BYTES * i), llvm_type(type_)) for i, type_ in enumerate(op.result_types)]


def convert_host(output: Output, function: func.FuncOp) -> None:
    c = HostConverter(output, function)
    for block in function.body.blocks:
        c.block = c.blocks[block]
        for argument in block.args:
            c.hold(argument)
        c.convert_ops(block.ops)
    c.finish(i1, "external" if function.sym_name.data in (rt.MAIN, rt.INITIALIZER) else "internal")
