"""The frame of the conversion to `llvm`: a function is built anew, one handler for each operation."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from xdsl.dialects.builtin import IndexType, MemRefType, VectorType, bf16, f16, i16, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tensorscript.dialects import abi, kernel, llvm, rt
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.ir.builder import create
from tensorscript.dialects.ir.llvm_builder import LlvmBuilder, llvm_function
from tensorscript.dialects.llvm import POINTER, TAGGED
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.target import Target

OpT = TypeVar("OpT", bound=Operation)
Result = SSAValue | Sequence[SSAValue] | None
Handler = Callable[["Converter", OpT, list[SSAValue]], Result]
HANDLERS: dict[type[Operation], Handler[Any]] = {}


def converts(*kinds: type[OpT]) -> Callable[[Handler[OpT]], Handler[OpT]]:
    def register(handler: Handler[OpT]) -> Handler[OpT]:
        HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


@cache
def llvm_type(type_: Attribute) -> Attribute:
    """Half-precision numbers are only loaded, converted and stored, so they are held as their bits."""
    if isinstance(type_, VectorType):
        return kernel.vector_type(llvm_type(type_.element_type), type_.get_shape()[0])
    if isinstance(type_, IndexType) or type_ in (f16, bf16):
        return i64 if isinstance(type_, IndexType) else i16
    if rt.is_tagged(type_):
        return TAGGED
    return POINTER if isinstance(type_, MemRefType) or rt.is_counted(type_) else type_


def lanes_like(value: SSAValue, element: Attribute) -> Attribute:
    return kernel.vector_type(element, kernel.lanes_of(value.type))


class Output:
    """The operations of the new module."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.ops: list[Operation] = []
        self.slots: dict[str, int] = {}
        self.host_functions: set[str] = set()
        self.callees: dict[str, tuple[list[Attribute], Attribute]] = {}
        self.defined: set[str] = set()
        self._data: set[str] = set()

    def declarations(self) -> list[Operation]:
        missing = [name for name in self.callees if name not in self.defined]
        return [llvm_function(name, *self.callees[name], "external", Region()) for name in missing]

    def data(self, content: bytes, count: int = 1) -> str:
        name = f"data.{hashlib.sha256(content).hexdigest()[:16]}.{count}"
        if name not in self._data:
            self._data.add(name)
            self.ops.append(create(llvm.DataOp, symbol=name, access="constant", content=content.hex(), count=count))
        return name


class Converter(LlvmBuilder):
    def __init__(self, output: Output, name: str, argument_types: Sequence[Attribute]) -> None:
        self.output, self.name = output, name
        self.entry = LlvmBuilder(Block(arg_types=argument_types))
        """For allocations on the stack and constants, which are made once."""
        super().__init__(Block())
        self.first = self.block
        self.body = Region([self.entry.block, self.block])
        self.values: dict[SSAValue, SSAValue] = {}
        self.blocks: dict[Block, Block] = {}
        self.known: dict[SSAValue, float] = {}
        """The numbers of constants, be they scalars or the same in every lane."""
        self._constants: dict[object, SSAValue] = {}

    def constant(self, value: float, type_: Attribute = i64) -> SSAValue:
        key = (repr(value), id(type_))
        if key not in self._constants:
            self._constants[key] = self.entry.constant(value, type_)
            self.known[self._constants[key]] = value
        return self._constants[key]

    def call(self, callee: str | SSAValue, arguments: Sequence[SSAValue], *results: Attribute) -> Operation:
        if isinstance(callee, str):
            self.output.callees[callee] = (
                [argument.type for argument in arguments],
                results[0] if results else llvm.VOID,
            )
        return super().call(callee, arguments, *results)

    def data(self, content: bytes, count: int = 1) -> SSAValue:
        return self.address_of(self.output.data(content, count))

    def runtime(self, name: Routine, arguments: Sequence[SSAValue], *results: Attribute) -> Any:
        call = self.call(abi.RUNTIME_PREFIX + name, arguments, *results)
        return call.results[0] if results else None

    def convert_ops(self, ops: Any) -> None:
        values = self.values
        for op in ops:
            handler = HANDLERS.get(type(op))
            if handler is None:
                raise CompileError(f"{op.name} cannot be converted to the llvm dialect")
            self.location = op.location
            result = handler(self, op, [values[operand] for operand in op.operands])
            if result is not None:
                values.update(zip(op.results, (result,) if isinstance(result, SSAValue) else result))
            self.after(op)

    def after(self, op: Operation) -> None:
        """What a kind of function adds behind each operation."""

    def finish(self, result: Attribute, linkage: str) -> None:
        self.entry.jump(self.first)
        self.output.defined.add(self.name)
        self.output.ops.append(llvm_function(self.name, self.entry.block.arg_types, result, linkage, self.body))
