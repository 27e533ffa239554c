"""The `llvm` dialect as LLVM's own text. Functions that are called and not defined are declared by their use."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, singledispatch
from typing import NamedTuple

from xdsl.dialects import llvm as xdsl_llvm
from xdsl.dialects.builtin import (
    AnyFloat,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    Float32Type,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    VectorType,
    i8,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.dialects import llvm
from tensorscript.dialects.ir.attributes import number_in
from tensorscript.dialects.ir.identity import remembered_by_identity
from tensorscript.dialects.ir.internals import operands_of, ops_in
from tensorscript.dialects.terms import quote

_FLOATS = {"bf16": "bfloat", "f16": "half", "f32": "float", "f64": "double"}
FUNCTION_ATTRIBUTES = "#0"
"""Every function has this group. What it holds depends on the system, so `codegen` adds that."""


class LlvmText(NamedTuple):
    text: str
    defines: list[str]
    """The symbols that others can use."""
    needs: list[str]


@cache
def _type_text(type_: Attribute) -> str:
    match type_:
        case IntegerType():
            return f"i{type_.width.data}"
        case VectorType():
            return f"<{type_.get_shape()[0]} x {_type_text(type_.element_type)}>"
        case xdsl_llvm.LLVMStructType():
            return f"{{{', '.join(map(_type_text, type_.types))}}}"
        case xdsl_llvm.LLVMPointerType() | xdsl_llvm.LLVMVoidType():
            return type_.name.removeprefix("llvm.")
    return _FLOATS[type_.name]


def _number_text(value: float, type_: Attribute) -> str:
    """An integer is written with a sign, and a float as the bits of the double that equals it."""
    if isinstance(type_, IntegerType):
        if (bits := type_.width.data) == 1:
            return str(int(value) & 1)
        sign_bit = 1 << bits - 1
        return str((int(value) + sign_bit) % (1 << bits) - sign_bit)
    if isinstance(type_, Float32Type):
        (value,) = struct.unpack("f", struct.pack("f", value))
    return "0x" + struct.pack(">d", value).hex()


def _vector_text(vector: DenseIntOrFPElementsAttr[IntegerType] | DenseIntOrFPElementsAttr[AnyFloat]) -> str:
    element = vector.get_element_type()
    lanes = [f"{_type_text(element)} {_number_text(lane, element)}" for lane in vector.get_values()]
    return f"splat ({lanes[0]})" if len(set(lanes)) == 1 else f"<{', '.join(lanes)}>"


@remembered_by_identity
def _constant_text(value: Attribute) -> str:
    if isinstance(value, DenseIntOrFPElementsAttr):
        return _vector_text(value)
    assert isinstance(value, IntegerAttr | FloatAttr)
    return _number_text(value.value.data, value.type)


@remembered_by_identity
def _integers(array: DenseArrayBase[IntegerType]) -> tuple[int, ...]:
    return tuple(array.get_values())


def _bytes_text(content: bytes) -> str:
    return 'c"\\' + content.hex("\\").upper() + '"'


@lru_cache(maxsize=1 << 10)
def _global_name(name: str) -> str:
    return f"@{quote(name)}"


def _keyword(op: Operation) -> str:
    return op.name.removeprefix("llvm.")


def _alignment(op: Operation) -> str:
    alignment = op.properties.get("alignment")
    return "" if alignment is None else f", align {number_in(alignment)}"


def _is_local(op: xdsl_llvm.FuncOp | xdsl_llvm.GlobalOp) -> bool:
    return op.linkage.linkage.data in ("internal", "private")


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.defined: dict[str, xdsl_llvm.FuncOp | xdsl_llvm.GlobalOp] = {}
        self.declarations: dict[str, str] = {}
        """For each symbol that is used, the line that declares it in case nothing here defines it."""
        self.names: dict[SSAValue | Block, str] = {}
        self._types: dict[int, str] = {}

    def type_of(self, value: SSAValue) -> str:
        # By identity, since hashing a type takes longer than writing an instruction.
        text = self._types.get(id(value.type))
        if text is None:
            text = self._types[id(value.type)] = _type_text(value.type)
        return text

    def result_type(self, op: Operation) -> str:
        return self.type_of(op.results[0]) if op.results else "void"

    def typed(self, values: Sequence[SSAValue]) -> str:
        return ", ".join([f"{self.type_of(value)} {self.names[value]}" for value in values])

    def operands(self, op: Operation) -> str:
        return self.typed(operands_of(op))

    def pair(self, op: Operation) -> str:
        """Two operands of one type, which is written once."""
        left, right = operands_of(op)
        return f"{self.type_of(left)} {self.names[left]}, {self.names[right]}"

    def literal(self, op: Operation) -> str | None:
        """The text of an operation that LLVM writes in place of its uses."""
        if type(op) is xdsl_llvm.ConstantOp:
            return _constant_text(op.properties["value"])
        match op:
            case xdsl_llvm.AddressOfOp():
                name = op.global_name.root_reference.data
                self.declarations.setdefault(name, f"{_global_name(name)} = external global i8")
                return _global_name(name)
            case xdsl_llvm.ZeroOp():
                return "zeroinitializer"
            case xdsl_llvm.UndefOp():
                return "poison"
        return None

    def write_global(self, op: xdsl_llvm.GlobalOp) -> None:
        name = op.sym_name.data
        if not isinstance(op.value, DenseIntOrFPElementsAttr) or op.value.get_element_type() != i8:
            raise ValueError(f"the global {name} cannot be written as LLVM IR: its value must be dense bytes")
        content = op.value.data.data
        value = _bytes_text(content) if any(content) else "zeroinitializer"
        linkage = "private " if _is_local(op) else ""
        kind = "global" if op.constant is None else "constant"
        self.defined[name] = op
        self.lines.append(f"{_global_name(name)} = {linkage}{kind} [{len(content)} x i8] {value}{_alignment(op)}")

    def write_function(self, op: xdsl_llvm.FuncOp) -> None:
        if (entry := op.body.first_block) is None:
            return
        self.defined[op.sym_name.data] = op
        self.names = {}
        instructions = {block: self.name_values(block) for block in op.body.blocks}
        linkage = "internal " if _is_local(op) else ""
        result, name = _type_text(op.function_type.output), _global_name(op.sym_name.data)
        self.lines.append(f"define {linkage}{result} {name}({self.typed(entry.args)}) {FUNCTION_ATTRIBUTES} {{")
        for block, ops in instructions.items():
            self.lines.append(f"{self.names[block]}:")
            if block.args and block is not entry:
                self.write_phis(block)
            for inner in ops:
                text = _writer_of(type(inner))(inner, self)
                for value in inner.results:
                    text = f"{self.names[value]} = {text}"
                self.lines.append(f"  {text}")
        self.lines.append("}")

    def name_values(self, block: Block) -> list[Operation]:
        """Names a block and what it defines. Gives its operations without the literals."""
        names, instructions = self.names, []
        names[block] = f"b{len(names)}"
        for argument in block.args:
            names[argument] = f"%v{len(names)}"
        for op in ops_in(block):
            literal = None if operands_of(op) else self.literal(op)
            if literal is None:
                instructions.append(op)
            for result in op.results:
                names[result] = literal or f"%v{len(names)}"
        return instructions

    def write_phis(self, block: Block) -> None:
        """MLIR passes arguments to a block. In LLVM, a `phi` lists what each predecessor would pass."""
        edges: list[tuple[Sequence[SSAValue], str]] = []
        for use in block.uses:
            jump, values = use.operation, operands_of(use.operation)
            if isinstance(jump, xdsl_llvm.CondBrOp):
                values = jump.then_arguments if use.index == 0 else jump.else_arguments
            assert jump.parent is not None
            edges.append((values, self.names[jump.parent]))
        for position, argument in enumerate(block.args):
            incoming = ", ".join(f"[{self.names[values[position]]}, %{source}]" for values, source in edges)
            self.lines.append(f"  {self.names[argument]} = phi {self.type_of(argument)} {incoming}")


@singledispatch
def _instruction(op: Operation, writer: _Writer) -> str:
    """The text of an instruction, without the name of its result."""
    raise ValueError(f"{op.name} cannot be written as LLVM IR")


@_instruction.register(xdsl_llvm.ArithmeticBinOperation)
@_instruction.register(xdsl_llvm.ArithmeticBinOpOverflow)
@_instruction.register(xdsl_llvm.ArithmeticBinOpExact)
@_instruction.register(xdsl_llvm.ArithmeticBinOpDisjoint)
@_instruction.register(xdsl_llvm.AbstractFloatArithOp)
def _binary(op: Operation, writer: _Writer) -> str:
    return f"{_keyword(op)} {writer.pair(op)}"


@_instruction.register(xdsl_llvm.GenericCastOp)
@_instruction.register(xdsl_llvm.FPTruncOp)
@_instruction.register(xdsl_llvm.SExtOp)
@_instruction.register(xdsl_llvm.ZExtOp)
@_instruction.register(xdsl_llvm.TruncOp)
@_instruction.register(xdsl_llvm.IntToPtrOp)
@_instruction.register(xdsl_llvm.PtrToIntOp)
def _conversion(op: Operation, writer: _Writer) -> str:
    return f"{_keyword(op)} {writer.operands(op)} to {writer.result_type(op)}"


@_instruction.register(llvm.SelectOp)
@_instruction.register(llvm.FreezeOp)
@_instruction.register(llvm.ExtractElementOp)
@_instruction.register(xdsl_llvm.InsertElementOp)
@_instruction.register(xdsl_llvm.FNegOp)
@_instruction.register(xdsl_llvm.UnreachableOp)
def _plain(op: Operation, writer: _Writer) -> str:
    return f"{_keyword(op)} {writer.operands(op)}"


@_instruction.register(llvm.CompareOp)
def _compare(op: llvm.CompareOp, writer: _Writer) -> str:
    # MLIR spells two of the predicates `_false` and `_true`.
    return f"{_keyword(op)} {op.keyword.removeprefix('_')} {writer.pair(op)}"


@_instruction.register(xdsl_llvm.ShuffleVectorOp)
def _shuffle(op: xdsl_llvm.ShuffleVectorOp, writer: _Writer) -> str:
    lanes = _integers(op.mask)
    mask = f"<{', '.join(f'i32 {lane}' for lane in lanes)}>" if any(lanes) else "zeroinitializer"
    return f"shufflevector {writer.operands(op)}, <{len(lanes)} x i32> {mask}"


@_instruction.register(xdsl_llvm.ExtractValueOp)
@_instruction.register(xdsl_llvm.InsertValueOp)
def _field(op: xdsl_llvm.ExtractValueOp | xdsl_llvm.InsertValueOp, writer: _Writer) -> str:
    return f"{_keyword(op)} {writer.operands(op)}, {', '.join(map(str, _integers(op.position)))}"


@_instruction.register(llvm.GEPOp)
def _address(op: llvm.GEPOp, writer: _Writer) -> str:
    return f"getelementptr {_type_text(op.elem_type)}, {writer.operands(op)}"


@_instruction.register(xdsl_llvm.AllocaOp)
def _alloca(op: xdsl_llvm.AllocaOp, writer: _Writer) -> str:
    return f"alloca [{writer.names[op.size]} x {_type_text(op.elem_type)}]{_alignment(op)}"


@_instruction.register(xdsl_llvm.LoadOp)
def _load(op: xdsl_llvm.LoadOp, writer: _Writer) -> str:
    if ordering := llvm.ordering_of(op):
        return f"load atomic {writer.result_type(op)}, {writer.operands(op)} {ordering}{_alignment(op)}"
    return f"load {writer.result_type(op)}, {writer.operands(op)}{_alignment(op)}"


@_instruction.register(llvm.StoreOp)
def _store(op: llvm.StoreOp, writer: _Writer) -> str:
    if ordering := llvm.ordering_of(op):
        return f"store atomic {writer.operands(op)} {ordering}{_alignment(op)}"
    return f"store {writer.operands(op)}{_alignment(op)}"


@_instruction.register(llvm.AtomicRMWOp)
def _atomic_update(op: llvm.AtomicRMWOp, writer: _Writer) -> str:
    operation = llvm.ATOMIC_OPERATIONS[number_in(op.bin_op)]
    return f"atomicrmw {operation} {writer.operands(op)} {llvm.ordering_of(op)}{_alignment(op)}"


@_instruction.register(xdsl_llvm.CallIntrinsicOp)
def _call_intrinsic(op: xdsl_llvm.CallIntrinsicOp, writer: _Writer) -> str:
    flags = "".join(f"{flag.value} " for flag in op.fastmathFlags.data)
    return f"call {flags}{writer.result_type(op)} @{op.intrin.data}({writer.operands(op)})"


@_instruction.register(xdsl_llvm.CallOp)
def _call(op: xdsl_llvm.CallOp, writer: _Writer) -> str:
    result = writer.result_type(op)
    if op.callee is None:
        pointer, *arguments = operands_of(op)
        return f"call {result} {writer.names[pointer]}({writer.typed(arguments)})"
    if op.var_callee_type is None:
        signature = ", ".join(map(writer.type_of, operands_of(op)))
    else:
        signature = ", ".join([*map(_type_text, op.var_callee_type.inputs), "..."])
    name = op.callee.root_reference.data
    writer.declarations[name] = f"declare {result} {_global_name(name)}({signature})"
    return f"call {result} ({signature}) {_global_name(name)}({writer.operands(op)})"


@_instruction.register(xdsl_llvm.BrOp)
def _jump(op: xdsl_llvm.BrOp, writer: _Writer) -> str:
    return f"br label %{writer.names[op.successors[0]]}"


@_instruction.register(xdsl_llvm.CondBrOp)
def _branch(op: xdsl_llvm.CondBrOp, writer: _Writer) -> str:
    if_true, if_false = (writer.names[block] for block in op.successors)
    return f"br {writer.typed(operands_of(op)[:1])}, label %{if_true}, label %{if_false}"


@_instruction.register(xdsl_llvm.ReturnOp)
def _return(op: xdsl_llvm.ReturnOp, writer: _Writer) -> str:
    return f"ret {writer.operands(op) or 'void'}"


_writer_of = cache(_instruction.dispatch)


def to_llvm(ops: Iterable[Operation]) -> LlvmText:
    """One module of LLVM, made of these functions and globals."""
    writer = _Writer()
    for op in ops:
        if isinstance(op, xdsl_llvm.FuncOp):
            writer.write_function(op)
        elif isinstance(op, xdsl_llvm.GlobalOp):
            writer.write_global(op)
        else:
            raise ValueError(f"{op.name} is not of the llvm stage")
    defines = [name for name, op in writer.defined.items() if not _is_local(op)]
    needs = [name for name in writer.declarations if name not in writer.defined]
    lines = [*writer.lines, *(writer.declarations[name] for name in needs), ""]
    return LlvmText("\n".join(lines), defines, needs)
