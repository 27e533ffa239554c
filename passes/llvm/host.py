"""Conversion of host functions: `cf`, `func` and `rt`.

A host function takes the record of the call first. It returns its results through a pointer, and returns
whether it got to its end. If not, the record says why, and each function on the way out releases what it holds:
every value that holds a reference is also kept in an array on the stack while it does.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

from xdsl.dialects import cf, func
from xdsl.dialects.builtin import f64, i1, i8, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.dialects import abi, aten, rt
from tensorscript.dialects.abi import TAGGED_BYTES, WORD_BYTES
from tensorscript.dialects.ir.attributes import number_in
from tensorscript.dialects.llvm import POINTER, TAGGED
from tensorscript.dialects.routines import Routine
from tensorscript.passes.llvm.converter import Converter, Output, Result, Rules, llvm_type
from tensorscript.passes.loops.count_references import is_owned

RULES: Rules[HostConverter] = Rules()

_SHARED_ARRAY_WORDS = 4 + 2 * abi.MAX_RANK
"""Enough for the description of any tensor: a few fields, then its sizes and strides."""
_TAG, _PAYLOAD = 0, 1
"""The fields of a tagged value."""
_TO_PAYLOAD: dict[Attribute, str] = {POINTER: "ptrtoint", i1: "zext"}
_FROM_PAYLOAD: dict[Attribute, str] = {POINTER: "inttoptr", i1: "trunc"}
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


def _defined_in(block: Block) -> list[SSAValue]:
    return [*block.args, *(result for op in block.ops for result in op.results)]


class HostConverter(Converter):
    """Builds a host function: `i1 name(record, results, arguments...)`."""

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
        held = [
            value
            for block in blocks
            for value in _defined_in(block)
            if is_owned(value) and self.outlives_a_failure(value)
        ]
        self.held = {value: position for position, value in enumerate(held)}
        """The position of each such value in `holder`, the array of references that a failure releases."""
        self.holder = self.entry.alloca(WORD_BYTES * len(held))
        size = self.entry.constant(WORD_BYTES * len(held))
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
        """False if it is released before anything can fail."""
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
        is_counted = self.compare("ne", self.binary("and", self.field(value, _TAG), abi.COUNTED_BIT), 0)
        return self.convert("inttoptr", self.select(is_counted, self.field(value, _PAYLOAD), self.constant(0)), POINTER)

    def hold(self, value: SSAValue, pointer: SSAValue | None = None) -> None:
        if value in self.held:
            pointer = self.pointer_of(self.values[value]) if pointer is None else pointer
            self.store(pointer, self.offset(self.holder, WORD_BYTES * self.held[value]))

    def apply_rule(self, op: Operation, operands: list[SSAValue]) -> Result:
        rule = RULES.get(type(op))
        return super().apply_rule(op, operands) if rule is None else rule(self, op, operands)

    def after(self, op: Operation) -> None:
        for result in op.results:
            if isinstance(op, rt.BoxOp | rt.UnboxOp | rt.CastOp | rt.LoadOp) and is_owned(result):
                self.runtime(Routine.VALUES_RETAIN, [self.pointer_of(self.values[result])])
            self.hold(result)

    def go_on_if(self, condition: SSAValue, report: Callable[[], None] | None = None) -> None:
        """Unless the condition holds, the code that `report` builds runs, and the function fails."""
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
        return self.offset(self.slots, TAGGED_BYTES * self.output.slots[name])

    def text(self, text: str) -> SSAValue:
        return self.data(text.encode("utf-8", "replace").replace(b"\0", b"?") + b"\0")

    def untagged(self, value: SSAValue, type_: Attribute) -> SSAValue:
        if type_ == TAGGED:
            return value
        return self.convert(_FROM_PAYLOAD.get(type_, "bitcast"), self.field(value, _PAYLOAD), type_)

    def array(self, values: Sequence[SSAValue | int]) -> SSAValue:
        """Numbers for the runtime to read before the next such array is made."""
        if all(isinstance(value, int) for value in values):
            # Even an empty array needs an address.
            return self.data(struct.pack(f"<{len(values)}q", *values) if values else bytes(WORD_BYTES))
        if self.numbers is None:
            self.numbers = self.entry.alloca(WORD_BYTES * _SHARED_ARRAY_WORDS)
        memory = self.numbers if len(values) <= _SHARED_ARRAY_WORDS else self.entry.alloca(WORD_BYTES * len(values))
        for position, value in enumerate(values):
            self.store(
                self.constant(value) if isinstance(value, int) else value, self.offset(memory, WORD_BYTES * position)
            )
        return memory


@RULES.converts(rt.InputOp, rt.LoadOp)
def _input(code: HostConverter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    assert isinstance(op, rt.InputOp | rt.LoadOp)
    type_ = llvm_type(op.result.type)
    if type_ in (POINTER, i64, f64):
        return code.load(code.offset(code.slot(op.slot.data), WORD_BYTES * _PAYLOAD), type_)
    return code.untagged(code.load(code.slot(op.slot.data), TAGGED), type_)


@RULES.converts(rt.StoreOp)
def _store(code: HostConverter, op: rt.StoreOp, operands: list[SSAValue]) -> None:
    code.runtime(Routine.VALUES_ASSIGN, (code.slot(op.slot.data), operands[0]))


@RULES.converts(rt.StringOp)
def _string(code: HostConverter, op: rt.StringOp, operands: list[SSAValue]) -> SSAValue:
    return code.data(abi.constant_string(op.text.data))


@RULES.converts(rt.BoxOp)
def _box(code: HostConverter, op: rt.BoxOp, operands: list[SSAValue]) -> SSAValue:
    payload = operands[0] if operands else code.constant(0)
    bits = code.convert(_TO_PAYLOAD.get(payload.type, "bitcast"), payload, i64)
    return code.aggregate([code.constant(number_in(op.tag)), bits])


@RULES.converts(rt.UnboxOp)
def _unbox(code: HostConverter, op: rt.UnboxOp, operands: list[SSAValue]) -> SSAValue:
    return code.untagged(operands[0], llvm_type(op.result.type))


@RULES.converts(rt.CastOp)
def _cast(code: HostConverter, op: rt.CastOp, operands: list[SSAValue]) -> SSAValue:
    return operands[0]


@RULES.converts(rt.TagOp)
def _tag(code: HostConverter, op: rt.TagOp, operands: list[SSAValue]) -> SSAValue:
    return code.field(operands[0], _TAG)


@RULES.converts(rt.CallOp)
def _runtime_call(code: HostConverter, op: rt.CallOp, operands: list[SSAValue]) -> SSAValue:
    """A function that may run out of memory gives a null pointer then, or false if it has no result."""
    routine = op.callee.data
    type_ = llvm_type(op.results[0].type) if op.results else i1
    result = code.runtime_value(routine, [code.record, *operands] if routine.takes_call else operands, type_)
    if type_ == POINTER or not op.results:
        code.go_on_if(code.compare("ne", result, 0) if op.results else result)
    return result


@RULES.converts(rt.CheckOp)
def _check(code: HostConverter, op: rt.CheckOp, operands: list[SSAValue]) -> None:
    condition, *numbers = operands

    def report() -> None:
        code.runtime(
            Routine.CALLS_FAIL,
            (code.record, code.text(op.exception.data), code.text(op.message.data), code.array(numbers)),
        )

    code.go_on_if(condition, report)


@RULES.converts(rt.AssumeOp)
def _assume(code: HostConverter, op: rt.AssumeOp, operands: list[SSAValue]) -> None:
    condition, found = operands
    code.go_on_if(
        condition, lambda: code.runtime(Routine.CALLS_DEOPTIMIZE, (code.record, code.text(op.site.data), found))
    )


@RULES.converts(rt.RaiseOp)
def _raise(code: HostConverter, op: rt.RaiseOp, operands: list[SSAValue]) -> None:
    code.runtime(Routine.CALLS_THROW, (code.record, code.text(op.exception.data), *operands))
    code.jump(code.unwind)


@RULES.converts(rt.UnreachableOp)
def _unreachable(code: HostConverter, op: rt.UnreachableOp, operands: list[SSAValue]) -> None:
    code.runtime(
        Routine.CALLS_FAIL,
        (code.record, code.text("InternalError"), code.text("a path that was ruled out was taken"), code.array([])),
    )
    code.jump(code.unwind)


@RULES.converts(rt.PollOp)
def _poll(code: HostConverter, op: rt.PollOp, operands: list[SSAValue]) -> None:
    place = code.offset(code.record, abi.CALL_FUEL)
    left = code.binary("sub", code.load(place, i64), number_in(op.fuel))
    code.store(left, place)
    following, empty = code.new_block(), code.new_block()
    code.branch(code.compare("sgt", left, 0), following, empty)
    code.block = empty
    code.branch(code.runtime_value(Routine.CALLS_REFUEL, [code.record], i1), following, code.unwind)
    code.block = following


@RULES.converts(rt.RetainOp)
def _retain(code: HostConverter, op: rt.RetainOp, operands: list[SSAValue]) -> None:
    code.runtime(Routine.VALUES_RETAIN, [code.pointer_of(operands[0])])


@RULES.converts(rt.ReleaseOp, rt.MoveOp)
def _release(code: HostConverter, op: rt.CountOp, operands: list[SSAValue]) -> None:
    code.hold(op.value, code.constant(0, POINTER))
    if isinstance(op, rt.ReleaseOp):
        code.runtime(Routine.VALUES_RELEASE, [code.pointer_of(operands[0])])


@RULES.converts(rt.BufferOp)
def _buffer(code: HostConverter, op: rt.BufferOp, operands: list[SSAValue]) -> SSAValue:
    (memory,) = operands
    if isinstance(op.source.type, aten.TensorType):
        memory = code.load(code.offset(memory, abi.TENSOR_DATA), POINTER)
    return code.offset(memory, number_in(op.offset))


@RULES.converts(rt.LayoutOp)
def _layout(code: HostConverter, op: rt.LayoutOp, operands: list[SSAValue]) -> SSAValue:
    return code.load(code.offset(operands[0], abi.TENSOR_SIZES + WORD_BYTES * number_in(op.position)), i64)


@RULES.converts(rt.NumbersOp)
def _numbers(code: HostConverter, op: rt.NumbersOp, operands: list[SSAValue]) -> SSAValue:
    dynamic = iter(operands)
    return code.array([next(dynamic) if value is None else value for value in op.values.data])


@RULES.converts(cf.BranchOp)
def _jump(code: HostConverter, op: cf.BranchOp, operands: list[SSAValue]) -> None:
    code.jump(code.blocks[op.successor], operands)


@RULES.converts(cf.ConditionalBranchOp)
def _branch(code: HostConverter, op: cf.ConditionalBranchOp, operands: list[SSAValue]) -> None:
    (condition, *arguments), split = operands, len(op.then_arguments)
    code.branch(condition, code.blocks[op.then_block], code.blocks[op.else_block], arguments[:split], arguments[split:])


@RULES.converts(func.ReturnOp)
def _return(code: HostConverter, op: func.ReturnOp, operands: list[SSAValue]) -> None:
    for position, value in enumerate(operands):
        code.store(value, code.offset(code.results, TAGGED_BYTES * position))
    code.leave(code.constant(1, i1))


@RULES.converts(func.CallOp)
def _call(code: HostConverter, op: func.CallOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
    name = op.callee.root_reference.data
    if name not in code.output.host_functions:
        code.call(name, operands)
        return ()
    results = code.entry.alloca(TAGGED_BYTES * len(op.results))
    code.go_on_if(code.call(name, [code.record, results, *operands], i1).results[0])
    return [
        code.load(code.offset(results, TAGGED_BYTES * i), llvm_type(type_)) for i, type_ in enumerate(op.result_types)
    ]


def convert_host(output: Output, function: func.FuncOp) -> None:
    code = HostConverter(output, function)
    for block in function.body.blocks:
        code.block = code.blocks[block]
        for argument in block.args:
            code.hold(argument)
        code.convert_ops(block.ops)
    code.finish(i1, "external" if function.sym_name.data in rt.ENTRY_POINTS else "internal")
