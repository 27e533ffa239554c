"""A compact way to build operations of the `llvm` dialect."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from xdsl.dialects import llvm
from xdsl.dialects.builtin import (
    AnyFloat,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    StringAttr,
    SymbolRefAttr,
    VectorType,
    i1,
    i8,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tensorscript.dialects.ir.builder import Builder, segments
from tensorscript.dialects.kernel import element_of, lanes_of, vector_type
from tensorscript.dialects.llvm import (
    POINTER,
    TAGGED,
    CompareOp,
    ExtractElementOp,
    Llvm,
    PointersOp,
    SelectOp,
    VectorConstantOp,
)

_BY_NAME = {op.name.removeprefix("llvm."): op for op in Llvm.operations}
_DYNAMIC_INDEX = DenseArrayBase.from_list(i32, [llvm.GEP_USE_SSA_VAL])
_NO_FLAGS = IntegerAttr(0, i32)
_symbol = cache(SymbolRefAttr)


@cache
def _integer(value: int, type_: IntegerType) -> IntegerAttr:
    return IntegerAttr(value, type_, truncate_bits=True)


@cache
def _position(index: int) -> DenseArrayBase:
    return DenseArrayBase.from_list(i64, [index])


def llvm_function(name: str, inputs: Sequence[Attribute], output: Attribute, linkage: str, body: Region) -> llvm.FuncOp:
    return llvm.FuncOp(name, llvm.LLVMFunctionType(inputs, output), llvm.LinkageAttr(linkage), body=body)


class LlvmBuilder(Builder):
    """One method for each instruction."""

    def constant(self, value: float, type_: Attribute = i64) -> SSAValue:
        if isinstance(type_, VectorType):
            return self.value(VectorConstantOp, (), type_, lanes=(value,))
        if isinstance(type_, IntegerType):
            return self.value(llvm.ConstantOp, (), type_, value=_integer(int(value), type_))
        if isinstance(type_, AnyFloat):
            return self.value(llvm.ConstantOp, (), type_, value=FloatAttr(float(value), type_))
        assert value == 0
        return self.value(llvm.ZeroOp, (), type_)

    def binary(self, name: str, left: SSAValue, right: SSAValue | float) -> SSAValue:
        right = right if isinstance(right, SSAValue) else self.constant(right, left.type)
        return self.value(_BY_NAME[name], (left, right), left.type)

    def compare(self, predicate: str, left: SSAValue, right: SSAValue | float) -> SSAValue:
        right = right if isinstance(right, SSAValue) else self.constant(right, left.type)
        return self.value(CompareOp, (left, right), vector_type(i1, lanes_of(left.type)), predicate=predicate)

    def convert(self, name: str, value: SSAValue, type_: Attribute) -> SSAValue:
        return value if value.type == type_ and name != "freeze" else self.value(_BY_NAME[name], (value,), type_)

    def select(self, condition: SSAValue, chosen: SSAValue, otherwise: SSAValue) -> SSAValue:
        return self.value(SelectOp, (condition, chosen, otherwise), chosen.type)

    def offset(self, pointer: SSAValue, count: SSAValue | int, element: Attribute = i8) -> SSAValue:
        """`count` elements further on; a vector of counts gives a vector of pointers."""
        if isinstance(count, int):
            if count == 0:
                return pointer
            count = self.constant(count)
        if (lanes := lanes_of(count.type)) is not None:
            return self.value(PointersOp, (pointer, count), vector_type(POINTER, lanes), element=element)
        properties = {"elem_type": element, "noWrapFlags": _NO_FLAGS, "rawConstantIndices": _DYNAMIC_INDEX}
        return self.value(llvm.GEPOp, (pointer, count), POINTER, **properties)

    def load(self, pointer: SSAValue, type_: Attribute) -> SSAValue:
        return self.value(llvm.LoadOp, (pointer,), type_)

    def store(self, value: SSAValue, pointer: SSAValue) -> None:
        self.op(llvm.StoreOp, (value, pointer))

    def alloca(self, size: int, alignment: int = 16) -> SSAValue:
        properties = {"elem_type": i8, "alignment": _integer(alignment, i64)}
        return self.value(llvm.AllocaOp, (self.constant(size),), POINTER, **properties)

    def address_of(self, name: str) -> SSAValue:
        return self.value(llvm.AddressOfOp, (), POINTER, global_name=_symbol(name))

    def call(self, callee: str | SSAValue, arguments: Sequence[SSAValue], *results: Attribute) -> Operation:
        operands = arguments if isinstance(callee, str) else [callee, *arguments]
        properties: dict[str, Attribute] = {"operandSegmentSizes": segments(len(operands), 0)}
        if isinstance(callee, str):
            properties["callee"] = _symbol(callee)
        return self.op(llvm.CallOp, operands, results, **properties)

    def intrinsic(self, name: str, arguments: Sequence[SSAValue], *results: Attribute) -> Operation:
        """Call `llvm.<name>`. LLVM works out the types that it is overloaded on."""
        properties = {"intrin": StringAttr(f"llvm.{name}"), "operandSegmentSizes": segments(len(arguments), 0)}
        return self.op(llvm.CallIntrinsicOp, arguments, results, **properties)

    def field(self, aggregate: SSAValue, index: int, type_: Attribute = i64) -> SSAValue:
        return self.value(llvm.ExtractValueOp, (aggregate,), type_, position=_position(index))

    def aggregate(self, fields: Sequence[SSAValue], type_: Attribute = TAGGED) -> SSAValue:
        result = self.value(llvm.UndefOp, (), type_)
        for index, field in enumerate(fields):
            result = self.value(llvm.InsertValueOp, (result, field), type_, position=_position(index))
        return result

    def lane(self, vector: SSAValue, index: SSAValue | int) -> SSAValue:
        position = self.constant(index) if isinstance(index, int) else index
        return self.value(ExtractElementOp, (vector, position), element_of(vector.type))

    def shuffle(self, first: SSAValue, second: SSAValue, lanes: Sequence[int]) -> SSAValue:
        type_ = vector_type(element_of(first.type), len(lanes))
        return self.value(llvm.ShuffleVectorOp, (first, second), type_, mask=segments(*lanes))

    def counting(self, element: Attribute, lanes: int) -> SSAValue:
        """The vector 0, 1, 2, ..."""
        return self.value(VectorConstantOp, (), vector_type(element, lanes), lanes=tuple(range(lanes)))

    def splat(self, value: SSAValue, lanes: int) -> SSAValue:
        single = vector_type(value.type, 1)
        operands = (self.value(llvm.UndefOp, (), single), value, self.constant(0))
        vector = self.value(llvm.InsertElementOp, operands, single)
        return self.shuffle(vector, vector, [0] * lanes)

    def new_block(self, *argument_types: Attribute) -> Block:
        """A block that follows the current one."""
        block = Block(arg_types=argument_types)
        assert self.block.parent is not None
        self.block.parent.insert_block_after(block, self.block)
        return block

    def jump(self, target: Block, arguments: Sequence[SSAValue] = ()) -> None:
        self.op(llvm.BrOp, arguments, (), (), [target])

    def branch(self, condition: SSAValue, if_true: Block, if_false: Block, *arguments: Sequence[SSAValue]) -> None:
        first, second = arguments or ((), ())
        properties = {"operandSegmentSizes": segments(1, len(first), len(second))}
        self.op(llvm.CondBrOp, [condition, *first, *second], (), (), [if_true, if_false], **properties)

    def leave(self, *values: SSAValue) -> None:
        self.op(llvm.ReturnOp, values)
