"""A compact way to build operations of the `llvm` dialect."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

from xdsl.dialects import llvm as xdsl_llvm
from xdsl.dialects.builtin import (
    AnyFloat,
    BytesAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntAttr,
    IntegerAttr,
    IntegerType,
    SymbolRefAttr,
    TensorType,
    VectorType,
    i1,
    i8,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tensorscript.dialects import abi, llvm
from tensorscript.dialects.abi import WORD_BYTES
from tensorscript.dialects.ir.attributes import UNIT, integer_attr, string_attr
from tensorscript.dialects.ir.builder import Builder, create, segments
from tensorscript.dialects.kernel import element_of, lanes_of, vector_type
from tensorscript.dialects.llvm import POINTER, TAGGED

STACK_ALIGNMENT = 16
"""What the calling conventions keep the stack at, so it costs nothing."""
_UNALIGNED = integer_attr(1)
"""Without it, LLVM would take a vector to be aligned to its own size."""
_ATOMIC = {"ordering": llvm.enum_attr(llvm.ORDERINGS, "seq_cst"), "alignment": integer_attr(WORD_BYTES)}

# xDSL verifies each new attribute, which takes several times as long as finding it again.
_remembered = lru_cache(maxsize=1 << 12)
_symbol = _remembered(SymbolRefAttr)
_linkage = cache(xdsl_llvm.LinkageAttr)


@_remembered
def _integer(value: int, type_: IntegerType) -> IntegerAttr:
    return IntegerAttr(value, type_, truncate_bits=True)


@_remembered
def _integer_vector(lanes: tuple[int, ...], element: IntegerType) -> Attribute:
    values = [_integer(lane, element).value.data for lane in lanes]
    return DenseIntOrFPElementsAttr.from_list(VectorType(element, [len(lanes)]), values)


@_remembered
def _float(value: str, element: AnyFloat, lanes: int | None) -> Attribute:
    """The value comes in hexadecimal, since Python holds 0.0 and -0.0 equal."""
    if lanes is None:
        return FloatAttr(float.fromhex(value), element)
    return DenseIntOrFPElementsAttr.from_list(VectorType(element, [lanes]), [float.fromhex(value)] * lanes)


def _number(value: float, type_: Attribute) -> Attribute | None:
    """A scalar, or a vector with it in every lane. None if the type is not one of numbers."""
    element, lanes = element_of(type_), lanes_of(type_)
    if isinstance(element, IntegerType):
        return _integer(int(value), element) if lanes is None else _integer_vector((int(value),) * lanes, element)
    if isinstance(element, AnyFloat):
        return _float(float(value).hex(), element, lanes)
    return None


@cache
def _position(index: int) -> DenseArrayBase:
    return DenseArrayBase.from_list(i64, [index])


@cache
def _predicate(kind: type[llvm.CompareOp], keyword: str) -> IntegerAttr:
    return llvm.enum_attr(kind.PREDICATES, keyword)


@_remembered
def _byte_types(size: int) -> tuple[xdsl_llvm.LLVMArrayType, TensorType[IntegerType]]:
    """The type of a global, and that of its value."""
    return xdsl_llvm.LLVMArrayType(IntAttr(size), i8), TensorType(i8, [size])


def llvm_function(
    name: str, inputs: Sequence[Attribute], output: Attribute, linkage: str, body: Region
) -> xdsl_llvm.FuncOp:
    return xdsl_llvm.FuncOp(name, xdsl_llvm.LLVMFunctionType(inputs, output), _linkage(linkage), body=body)


def llvm_global(name: str, content: bytes, count: int = 1, *, is_constant: bool) -> xdsl_llvm.GlobalOp:
    """`count` copies of some bytes. A constant is private to its object file, and all files share a variable."""
    array, tensor = _byte_types(len(content) * count)
    access = {"linkage": _linkage("private"), "constant": UNIT} if is_constant else {"linkage": _linkage("external")}
    return create(
        xdsl_llvm.GlobalOp,
        (),
        (),
        [Region()],
        sym_name=string_attr(name),
        addr_space=_integer(0, i32),
        alignment=integer_attr(abi.ALIGNMENT if count > 1 else WORD_BYTES),
        global_type=array,
        value=DenseIntOrFPElementsAttr(tensor, BytesAttr(content * count)),
        **access,
    )


class LlvmBuilder(Builder):
    """One method for each instruction."""

    def constant(self, value: float, type_: Attribute = i64) -> SSAValue:
        """A number, a vector with it in every lane, or the null pointer."""
        if (number := _number(value, type_)) is not None:
            return self.value(xdsl_llvm.ConstantOp, (), type_, value=number)
        assert value == 0
        return self.value(xdsl_llvm.ZeroOp, (), type_)

    def binary(self, name: str, left: SSAValue, right: SSAValue | float) -> SSAValue:
        right = right if isinstance(right, SSAValue) else self.constant(right, left.type)
        return self.value(llvm.OPERATIONS[name], (left, right), left.type)

    def compare(self, predicate: str, left: SSAValue, right: SSAValue | float) -> SSAValue:
        right = right if isinstance(right, SSAValue) else self.constant(right, left.type)
        kind = llvm.FCmpOp if isinstance(element_of(left.type), AnyFloat) else llvm.ICmpOp
        result = vector_type(i1, lanes_of(left.type))
        return self.value(kind, (left, right), result, predicate=_predicate(kind, predicate))

    def convert(self, name: str, value: SSAValue, type_: Attribute) -> SSAValue:
        """The conversion of that name, unless the value has the type already."""
        return value if value.type == type_ else self.value(llvm.OPERATIONS[name], (value,), type_)

    def freeze(self, value: SSAValue) -> SSAValue:
        return self.value(llvm.FreezeOp, (value,), value.type)

    def select(self, condition: SSAValue, chosen: SSAValue, otherwise: SSAValue) -> SSAValue:
        return self.value(llvm.SelectOp, (condition, chosen, otherwise), chosen.type)

    def offset(self, pointer: SSAValue, count: SSAValue | int, element: Attribute = i8) -> SSAValue:
        """`count` elements further on; a vector of counts gives a vector of pointers."""
        if isinstance(count, int):
            if count == 0:
                return pointer
            count = self.constant(count)
        lanes = lanes_of(count.type)
        type_ = POINTER if lanes is None else vector_type(POINTER, lanes)
        return self.value(llvm.GEPOp, (pointer, count), type_, elem_type=element)

    def load(self, pointer: SSAValue, type_: Attribute) -> SSAValue:
        return self.value(xdsl_llvm.LoadOp, (pointer,), type_, alignment=_UNALIGNED)

    def store(self, value: SSAValue, pointer: SSAValue) -> None:
        self.op(llvm.StoreOp, (value, pointer), alignment=_UNALIGNED)

    def atomic_load(self, pointer: SSAValue) -> SSAValue:
        """Like the other atomic accesses, it is of one word, and sequentially consistent."""
        return self.value(xdsl_llvm.LoadOp, (pointer,), i64, **_ATOMIC)

    def atomic_store(self, value: SSAValue, pointer: SSAValue) -> None:
        self.op(llvm.StoreOp, (value, pointer), **_ATOMIC | {"ordering": llvm.enum_attr(llvm.ORDERINGS, "release")})

    def atomic_update(self, operation: str, pointer: SSAValue, value: SSAValue) -> SSAValue:
        """Gives what was there before."""
        bin_op = llvm.enum_attr(llvm.ATOMIC_OPERATIONS, operation)
        return self.value(llvm.AtomicRMWOp, (pointer, value), i64, bin_op=bin_op, **_ATOMIC)

    def alloca(self, size: int, alignment: int = STACK_ALIGNMENT) -> SSAValue:
        properties = {"elem_type": i8, "alignment": integer_attr(alignment)}
        return self.value(xdsl_llvm.AllocaOp, (self.constant(size),), POINTER, **properties)

    def address_of(self, name: str) -> SSAValue:
        return self.value(xdsl_llvm.AddressOfOp, (), POINTER, global_name=_symbol(name))

    def call(self, callee: str | SSAValue, arguments: Sequence[SSAValue], *results: Attribute) -> Operation:
        operands = arguments if isinstance(callee, str) else [callee, *arguments]
        properties: dict[str, Attribute] = {"operandSegmentSizes": segments(len(operands), 0)}
        if isinstance(callee, str):
            properties["callee"] = _symbol(callee)
        return self.op(xdsl_llvm.CallOp, operands, results, **properties)

    def intrinsic(self, name: str, arguments: Sequence[SSAValue], *results: Attribute) -> Operation:
        """Call `llvm.<name>`. LLVM works out the types that it is overloaded on."""
        properties = {"intrin": string_attr(f"llvm.{name}"), "operandSegmentSizes": segments(len(arguments), 0)}
        return self.op(xdsl_llvm.CallIntrinsicOp, arguments, results, **properties)

    def field(self, aggregate: SSAValue, index: int, type_: Attribute = i64) -> SSAValue:
        return self.value(xdsl_llvm.ExtractValueOp, (aggregate,), type_, position=_position(index))

    def aggregate(self, fields: Sequence[SSAValue], type_: Attribute = TAGGED) -> SSAValue:
        result = self.value(xdsl_llvm.UndefOp, (), type_)
        for index, field in enumerate(fields):
            result = self.value(xdsl_llvm.InsertValueOp, (result, field), type_, position=_position(index))
        return result

    def lane(self, vector: SSAValue, index: SSAValue | int) -> SSAValue:
        position = self.constant(index) if isinstance(index, int) else index
        return self.value(llvm.ExtractElementOp, (vector, position), element_of(vector.type))

    def shuffle(self, first: SSAValue, second: SSAValue, lanes: Sequence[int]) -> SSAValue:
        type_ = vector_type(element_of(first.type), len(lanes))
        return self.value(xdsl_llvm.ShuffleVectorOp, (first, second), type_, mask=segments(*lanes))

    def counting(self, element: IntegerType, lanes: int) -> SSAValue:
        """The vector 0, 1, 2, ..."""
        return self.value(
            xdsl_llvm.ConstantOp, (), vector_type(element, lanes), value=_integer_vector(tuple(range(lanes)), element)
        )

    def splat(self, value: SSAValue, lanes: int) -> SSAValue:
        single = vector_type(value.type, 1)
        operands = (self.value(xdsl_llvm.UndefOp, (), single), value, self.constant(0))
        vector = self.value(xdsl_llvm.InsertElementOp, operands, single)
        return self.shuffle(vector, vector, [0] * lanes)

    def new_block(self, *argument_types: Attribute) -> Block:
        """A block that follows the current one."""
        block = Block(arg_types=argument_types)
        assert self.block.parent is not None
        self.block.parent.insert_block_after(block, self.block)
        return block

    def jump(self, target: Block, arguments: Sequence[SSAValue] = ()) -> None:
        self.op(xdsl_llvm.BrOp, arguments, (), (), [target])

    def branch(
        self,
        condition: SSAValue,
        if_true: Block,
        if_false: Block,
        true_arguments: Sequence[SSAValue] = (),
        false_arguments: Sequence[SSAValue] = (),
    ) -> None:
        operands = [condition, *true_arguments, *false_arguments]
        sizes = segments(1, len(true_arguments), len(false_arguments))
        self.op(xdsl_llvm.CondBrOp, operands, (), (), [if_true, if_false], operandSegmentSizes=sizes)

    def leave(self, *values: SSAValue) -> None:
        self.op(xdsl_llvm.ReturnOp, values)
