"""The frame of the conversion to `llvm`: a function is built anew, one rule for each operation."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar, cast

from xdsl.dialects.builtin import IndexType, MemRefType, VectorType, bf16, f16, i16, i64
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue

from tensorscript.dialects import abi, kernel, llvm, rt
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.ir.identity import remembered_by_identity
from tensorscript.dialects.ir.internals import operands_of
from tensorscript.dialects.ir.llvm_builder import LlvmBuilder, llvm_function, llvm_global
from tensorscript.dialects.llvm import POINTER, TAGGED
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.target import Target

OpT = TypeVar("OpT", bound=Operation)
ConverterT = TypeVar("ConverterT", bound="Converter")
Result: TypeAlias = SSAValue | Sequence[SSAValue] | None
Rule: TypeAlias = Callable[[ConverterT, OpT, list[SSAValue]], Result]
"""It builds the code of an operation from the new values of its operands, and gives those of its results."""


class Rules(dict[type[Operation], Rule[ConverterT, Operation]]):
    """The rule for each kind of operation."""

    def converts(self, *kinds: type[OpT]) -> Callable[[Rule[ConverterT, OpT]], Rule[ConverterT, OpT]]:
        def add(rule: Rule[ConverterT, OpT]) -> Rule[ConverterT, OpT]:
            # A rule is found by the type of its operation, so it gets no other.
            self.update(dict.fromkeys(kinds, cast("Rule[ConverterT, Operation]", rule)))
            return rule

        return add


@remembered_by_identity
def llvm_type(type_: Attribute) -> Attribute:
    """Half-precision numbers are only loaded, converted and stored, so they are held as their bits."""
    if isinstance(type_, VectorType):
        return kernel.vector_type(llvm_type(type_.element_type), type_.get_shape()[0])
    if isinstance(type_, IndexType):
        return i64
    if type_ in (f16, bf16):
        return i16
    if rt.is_tagged(type_):
        return TAGGED
    return POINTER if isinstance(type_, MemRefType) or rt.is_counted(type_) else type_


def lanes_like(value: SSAValue, element: Attribute) -> Attribute:
    return kernel.vector_type(element, kernel.lanes_of(value.type))


class _Signature(NamedTuple):
    inputs: list[Attribute]
    output: Attribute


class Output:
    """The operations of the new module, and what the conversions of all its functions share."""

    def __init__(self, target: Target, rules: Mapping[type[Operation], Rule[Converter, Operation]]) -> None:
        self.target, self.rules = target, rules
        self.ops: list[Operation] = []
        self.slots: dict[str, int] = {}
        self.host_functions: set[str] = set()
        self.callees: dict[str, _Signature] = {}
        self.defined: set[str] = set()
        self._data: set[str] = set()

    def declarations(self) -> list[Operation]:
        missing = [name for name in self.callees if name not in self.defined]
        return [llvm_function(name, *self.callees[name], "external", Region()) for name in missing]

    def data(self, content: bytes, count: int = 1) -> str:
        """The symbol of a constant that holds `count` copies of these bytes."""
        name = f"data.{hashlib.sha256(content).hexdigest()[:16]}.{count}"
        if name not in self._data:
            self._data.add(name)
            self.ops.append(llvm_global(name, content, count, is_constant=True))
        return name


class Converter(LlvmBuilder):
    """Builds one function."""

    def __init__(self, output: Output, name: str, argument_types: Sequence[Attribute]) -> None:
        self.output, self.name = output, name
        self.entry = LlvmBuilder(Block(arg_types=argument_types))
        """For allocations on the stack and constants, which are made once."""
        super().__init__(Block())
        self.first = self.block
        self.body = Region([self.entry.block, self.block])
        self.values: dict[SSAValue, SSAValue] = {}
        """For each value of the old function, that of the new."""
        self.known: dict[SSAValue, float] = {}
        """The numbers of constants, be they scalars or the same in every lane."""
        self._constants: dict[tuple[str, int], SSAValue] = {}

    def constant(self, value: float, type_: Attribute = i64) -> SSAValue:
        # By text, since Python holds 0.0 and -0.0 equal, and by identity, since hashing a type is slow.
        key = (repr(value), id(type_))
        if key not in self._constants:
            self._constants[key] = self.entry.constant(value, type_)
            self.known[self._constants[key]] = value
        return self._constants[key]

    def call(self, callee: str | SSAValue, arguments: Sequence[SSAValue], *results: Attribute) -> Operation:
        if isinstance(callee, str):
            output = results[0] if results else llvm.VOID
            self.output.callees[callee] = _Signature([argument.type for argument in arguments], output)
        return super().call(callee, arguments, *results)

    def data(self, content: bytes, count: int = 1) -> SSAValue:
        return self.address_of(self.output.data(content, count))

    def runtime(self, routine: Routine, arguments: Sequence[SSAValue]) -> None:
        self.call(abi.RUNTIME_PREFIX + routine, arguments)

    def runtime_value(self, routine: Routine, arguments: Sequence[SSAValue], result: Attribute) -> SSAValue:
        return self.call(abi.RUNTIME_PREFIX + routine, arguments, result).results[0]

    def convert_ops(self, ops: Iterable[Operation]) -> None:
        values = self.values
        for op in ops:
            self.location = op.location
            result = self.apply_rule(op, [values[operand] for operand in operands_of(op)])
            if type(result) is OpResult:
                for old in op.results:
                    values[old] = result
            elif result is not None:
                values.update(zip(op.results, (result,) if isinstance(result, SSAValue) else result))
            self.after(op)

    def apply_rule(self, op: Operation, operands: list[SSAValue]) -> Result:
        if (rule := self.output.rules.get(type(op))) is None:
            raise CompileError(f"{op.name} cannot be converted to the llvm dialect")
        return rule(self, op, operands)

    def after(self, op: Operation) -> None:
        """What a kind of function adds behind each operation."""

    def finish(self, result: Attribute, linkage: str) -> None:
        self.entry.jump(self.first)
        self.output.defined.add(self.name)
        self.output.ops.append(llvm_function(self.name, self.entry.block.arg_types, result, linkage, self.body))
