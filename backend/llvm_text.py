"""The `llvm` dialect as LLVM's own text. Functions that are called and not defined are declared by their use."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from functools import cache

from xdsl.dialects import llvm
from xdsl.dialects.builtin import AnyFloat, IntegerType, VectorType
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.dialects import llvm as extra
from tensorscript.dialects.ir.internals import operands_of
from tensorscript.dialects.terms import quote

_FLOATS = {"f16": "half", "f32": "float", "f64": "double"}
_CASTS = {*extra.CONVERSIONS, "bitcast", "inttoptr", "ptrtoint"}
_ATTRIBUTES = (
    'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" "probe-stack"="inline-asm" }'
)
_VARIADIC = {"snprintf": 3}
"""C functions with a variable number of arguments, and how many they always have."""


@cache
def type_text(type_: Attribute) -> str:
    match type_:
        case IntegerType():
            return f"i{type_.width.data}"
        case VectorType():
            return f"<{type_.get_shape()[0]} x {type_text(type_.element_type)}>"
        case llvm.LLVMStructType():
            return f"{{{', '.join(map(type_text, type_.types))}}}"
        case llvm.LLVMPointerType() | llvm.LLVMVoidType():
            return type_.name.removeprefix("llvm.")
    return _FLOATS[type_.name]


def _number(value: float, type_: Attribute) -> str:
    if isinstance(type_, AnyFloat):
        exact = struct.unpack("f", struct.pack("f", value))[0] if type_.name == "f32" else value
        return "0x" + struct.pack(">d", exact).hex()
    bits = type_.width.data  # type: ignore[attr-defined]
    return str(int(value) & 1) if bits == 1 else str((int(value) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))


def _global(name: str) -> str:
    return f"@{quote(name)}"


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.defined: set[str] = set()
        self.used: dict[str, str] = {}
        self.names: dict[SSAValue | Block, str] = {}
        self._types: dict[int, str] = {}

    def type_of(self, value: SSAValue) -> str:
        text = self._types.get(id(value.type))
        if text is None:
            text = self._types[id(value.type)] = type_text(value.type)
        return text

    def typed(self, *values: SSAValue) -> str:
        return ", ".join([f"{self.type_of(value)} {self.names[value]}" for value in values])

    def literal(self, op: Operation) -> str | None:
        """The text of an operation that LLVM writes in place of its uses."""
        kind = type(op)
        if kind is llvm.ConstantOp:
            return _number(op.properties["value"].value.data, op.results[0].type)  # type: ignore[attr-defined]
        if isinstance(op, extra.VectorConstantOp):
            element = op.result.type.element_type
            lanes = [f"{type_text(element)} {_number(lane, element)}" for lane in op.lanes.data]
            return f"splat ({lanes[0]})" if len(lanes) == 1 else f"<{', '.join(lanes)}>"
        if isinstance(op, llvm.AddressOfOp):
            name = op.global_name.root_reference.data
            self.used.setdefault(name, f"{_global(name)} = external global i8")
            return _global(name)
        return "zeroinitializer" if kind is llvm.ZeroOp else "poison" if kind is llvm.UndefOp else None

    def data(self, op: extra.DataOp) -> None:
        content = bytes.fromhex(op.content.data)
        size = len(content) * op.count.data
        value = (
            'c"' + "".join(f"\\{byte:02X}" for byte in content) * op.count.data + '"'
            if any(content)
            else "zeroinitializer"
        )
        kind = "private constant" if op.access.data == "constant" else "global"
        self.defined.add(op.symbol.data)
        self.lines.append(
            f"{_global(op.symbol.data)} = {kind} [{size} x i8] {value}, align {64 if op.count.data > 1 else 8}"
        )

    def function(self, op: llvm.FuncOp) -> None:
        names = self.names = {}
        blocks = list(op.body.blocks)
        if not blocks:
            return
        instructions: dict[Block, list[Operation]] = {}
        for block in blocks:
            names[block] = f"b{len(names)}"
            instructions[block] = kept = []
            for argument in block.args:
                names[argument] = f"%v{len(names)}"
            for inner in block.ops:
                text = None if inner.operands else self.literal(inner)
                if text is None:
                    kept.append(inner)
                if inner.results:
                    names[inner.results[0]] = text or f"%v{len(names)}"
        self.defined.add(op.sym_name.data)
        linkage = "internal " * (op.linkage.linkage.data == "internal")
        result = type_text(op.function_type.output)
        self.lines.append(f"define {linkage}{result} {_global(op.sym_name.data)}({self.typed(*blocks[0].args)}) #0 {{")
        for block in blocks:
            self.lines.append(f"{names[block]}:")
            if block is not blocks[0]:
                self.phis(block)
            for inner in instructions[block]:
                text = self.instruction(inner)
                self.lines.append(f"  {names[inner.results[0]]} = {text}" if inner.results else f"  {text}")
        self.lines.append("}")

    def phis(self, block: Block) -> None:
        edges = []
        for use in block.uses if block.args else ():
            jump = use.operation
            values = (
                jump.operands if isinstance(jump, llvm.BrOp) else (jump.then_arguments, jump.else_arguments)[use.index]
            )
            edges.append((values, self.names[jump.parent]))
        for position, argument in enumerate(block.args):
            incoming = ", ".join(f"[{self.names[values[position]]}, %{source}]" for values, source in edges)
            self.lines.append(f"  {self.names[argument]} = phi {self.type_of(argument)} {incoming}")

    def call(self, op: llvm.CallOp | llvm.CallIntrinsicOp) -> str:
        result, arguments = self.type_of(op.results[0]) if op.results else "void", list(op.operands)
        if isinstance(op, llvm.CallIntrinsicOp):
            flags = "".join(f"{flag.value} " for flag in op.fastmathFlags.data) if op.fastmathFlags else ""
            return f"call {flags}{result} @{op.intrin.data}({self.typed(*arguments)})"
        if op.callee is None:
            return f"call {result} {self.names[arguments[0]]}({self.typed(*arguments[1:])})"
        name = op.callee.root_reference.data
        types = [self.type_of(argument) for argument in arguments]
        signature = ", ".join([*types[: _VARIADIC[name]], "..."] if name in _VARIADIC else types)
        self.used[name] = f"declare {result} {_global(name)}({signature})"
        return f"call {result} ({signature}) {_global(name)}({self.typed(*arguments)})"

    def instruction(self, op: Operation) -> str:
        name, operands, typed = op.name[5:], operands_of(op), self.typed
        match name:
            case "getelementptr":
                return f"getelementptr {type_text(op.properties['elem_type'])}, {typed(*operands)}"
            case "pointers":
                return f"getelementptr {type_text(op.properties['element'])}, {typed(*operands)}"
            case "load":
                return f"load {self.type_of(op.results[0])}, {typed(*operands)}, align 1"
            case "store":
                return f"store {typed(*operands)}, align 1"
            case "call" | "call_intrinsic":
                return self.call(op)  # type: ignore[arg-type]
            case "cmp":
                is_float = self.type_of(operands[0]).rstrip(">").endswith(("float", "double"))
                predicate = op.properties["predicate"].data  # type: ignore[attr-defined]
                return f"{'fcmp' if is_float else 'icmp'} {predicate} {typed(operands[0])}, {self.names[operands[1]]}"
            case "br":
                return f"br label %{self.names[op.successors[0]]}"
            case "cond_br":
                return f"br {typed(operands[0])}, " + ", ".join(
                    f"label %{self.names[block]}" for block in op.successors
                )
            case "return":
                return f"ret {typed(*operands) or 'void'}"
            case "select" | "fneg" | "freeze" | "insertelement" | "extractelement" | "unreachable":
                return f"{name} {typed(*operands)}"
            case "shufflevector":
                lanes = op.properties["mask"].get_values()  # type: ignore[attr-defined]
                mask = f"<{', '.join(f'i32 {lane}' for lane in lanes)}>" if any(lanes) else "zeroinitializer"
                return f"shufflevector {typed(*operands)}, <{len(lanes)} x i32> {mask}"
            case "extractvalue" | "insertvalue":
                return f"{name} {typed(*operands)}, {op.properties['position'].get_values()[0]}"  # type: ignore[attr-defined]
            case "alloca":
                return f"alloca [{self.names[operands[0]]} x i8], align {op.properties['alignment'].value.data}"  # type: ignore[attr-defined]
            case "atomic":
                return self.atomic(op)  # type: ignore[arg-type]
        if name in _CASTS:
            return f"{name} {typed(*operands)} to {self.type_of(op.results[0])}"
        if len(operands) != 2:
            raise ValueError(f"{op.name} cannot be written as LLVM IR")
        return f"{name} {typed(operands[0])}, {self.names[operands[1]]}"

    def atomic(self, op: extra.AtomicOp) -> str:
        if op.operation.data == "load":
            return f"load atomic {self.type_of(op.results[0])}, {self.typed(op.address)} seq_cst, align 8"
        if op.operation.data == "store":
            return f"store atomic {self.typed(*op.values, op.address)} seq_cst, align 8"
        return f"atomicrmw {op.operation.data} {self.typed(op.address, *op.values)} seq_cst, align 8"


def to_llvm(ops: Iterable[Operation]) -> tuple[str, list[str], list[str]]:
    """The text, the symbols that it defines for others, and those that it needs."""
    writer, exported = _Writer(), []
    for op in ops:
        if isinstance(op, llvm.FuncOp):
            writer.function(op)
            exported += [op.sym_name.data] * (op.linkage.linkage.data != "internal" and bool(op.body.blocks))
        elif isinstance(op, extra.DataOp):
            writer.data(op)
            exported += [op.symbol.data] * (op.access.data != "constant")
        else:
            raise ValueError(f"{op.name} is not of the llvm stage")
    needed = [name for name in writer.used if name not in writer.defined]
    return "\n".join([*writer.lines, *(writer.used[name] for name in needed), _ATTRIBUTES, ""]), exported, needed
