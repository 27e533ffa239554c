"""The `prim` dialect: Python's values, calls and control flow, in SSA form.

A type at this stage is what the source declares or plainly shows. It informs the reader and the verifier;
where code contradicts it, the code wins, as in Python. Specialisation works out the real types.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr, StringAttr, UnitAttr
from xdsl.ir import Attribute, Dialect, Operation, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, Pure

from tensorscript.dialects.ir.attributes import (
    BindingsAttr,
    FlagAttr,
    NamesAttr,
    SymbolAttr,
)
from tensorscript.dialects.ir.base import CallLikeOp, CompactOp, ReadOnly, expect
from tensorscript.dialects.terms import TermAttr


class PythonType(ParametrizedAttribute, TypeAttribute):
    """A Python type without parameters."""


@irdl_attr_definition
class AnyType(PythonType):
    """Any value. At run time it is tagged."""

    name = "prim.any"


@irdl_attr_definition
class NoneType(PythonType):
    """`None`."""

    name = "prim.none"


@irdl_attr_definition
class BoolType(PythonType):
    """`bool`."""

    name = "prim.bool"


@irdl_attr_definition
class IntType(PythonType):
    """`int`, of 64 bits."""

    name = "prim.int"


@irdl_attr_definition
class FloatType(PythonType):
    """`float`."""

    name = "prim.float"


@irdl_attr_definition
class StrType(PythonType):
    """`str`."""

    name = "prim.str"


@irdl_attr_definition
class TensorType(PythonType):
    """A tensor or array whose dtype and rank are not known yet."""

    name = "prim.tensor"


@irdl_attr_definition
class FunctionType(PythonType):
    """A function, a class or any other callable that is no instance."""

    name = "prim.function"


@irdl_attr_definition
class CellType(PythonType):
    """A variable that a closure captures, or that a `try` statement assigns."""

    name = "prim.cell"


class GenericType(ParametrizedAttribute, TypeAttribute):
    """A Python type over other types."""

    arguments: ArrayAttr[Attribute]
    ARITY: ClassVar[int | None] = None

    @classmethod
    def of(cls, *arguments: Attribute) -> GenericType:
        return cls.new([ArrayAttr(arguments)])

    def verify(self) -> None:
        expect(self.ARITY in (None, len(self.arguments)), f"{self.name} takes {self.ARITY} type(s)")

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        return [ArrayAttr(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_type))]

    def print_parameters(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_list(self.arguments, printer.print_attribute)


@irdl_attr_definition
class ListType(GenericType):
    """`list`, by the type of its items."""

    name = "prim.list"
    ARITY: ClassVar[int | None] = 1


@irdl_attr_definition
class SetType(GenericType):
    """`set`, by the type of its items."""

    name = "prim.set"
    ARITY: ClassVar[int | None] = 1


@irdl_attr_definition
class DictType(GenericType):
    """`dict`, by the types of its keys and values."""

    name = "prim.dict"
    ARITY: ClassVar[int | None] = 2


@irdl_attr_definition
class TupleType(GenericType):
    """A tuple of known length."""

    name = "prim.tuple"


@irdl_attr_definition
class UnionType(GenericType):
    """One of several types. At run time it is tagged."""

    name = "prim.union"

    def verify(self) -> None:
        expect(len(set(self.arguments)) == len(self.arguments) > 1, "a union needs two or more distinct types")


ANY, NONE, BOOL, INT, FLOAT = AnyType(), NoneType(), BoolType(), IntType(), FloatType()
STR, TENSOR, FUNCTION, CELL = StrType(), TensorType(), FunctionType(), CellType()
SCALAR_TYPES: dict[type, Attribute] = {type(None): NONE, bool: BOOL, int: INT, float: FLOAT, str: STR}


def alternatives(type_: Attribute) -> tuple[Attribute, ...]:
    return type_.arguments.data if isinstance(type_, UnionType) else (type_,)


def union(types: Iterable[Attribute]) -> Attribute:
    members = list(dict.fromkeys(member for type_ in types for member in alternatives(type_)))
    if not members or ANY in members:
        return ANY
    return members[0] if len(members) == 1 else UnionType.of(*members)


def may_hold(declared: Attribute, actual: Attribute) -> bool:
    """Whether a value of type `actual` can be one of type `declared`."""
    if ANY in (declared, actual) or declared == actual:
        return True
    if isinstance(actual, UnionType):
        return all(may_hold(declared, member) for member in actual.arguments)
    if isinstance(declared, UnionType):
        return any(may_hold(member, actual) for member in declared.arguments)
    if isinstance(declared, GenericType) and isinstance(actual, GenericType) and declared.name == actual.name:
        pairs = zip(declared.arguments, actual.arguments)
        return len(declared.arguments) == len(actual.arguments) and all(may_hold(*pair) for pair in pairs)
    return False


@irdl_op_definition
class ConstantOp(CompactOp):
    """A value that the source fixes: a literal, a function, a class."""

    name = "prim.constant"
    value = prop_def(TermAttr)
    result = result_def()
    traits = traits_def(Pure())


@irdl_op_definition
class UnsupportedOp(CompactOp):
    """Something that cannot be compiled. It is an error only if it survives specialisation."""

    name = "prim.unsupported"
    reason = prop_def(StringAttr)
    operator = opt_prop_def(StringAttr)
    """The operator that has no definition, if that is the reason."""
    result = result_def()


@irdl_op_definition
class CastOp(CompactOp):
    """The same value under another declared type."""

    name = "prim.cast"
    value = operand_def()
    result = result_def()
    traits = traits_def(Pure())


@irdl_op_definition
class DefinedOp(CompactOp):
    """The value of a variable that may not have been assigned; raises `UnboundLocalError` if it was not."""

    name = "prim.defined"
    variable = prop_def(StringAttr)
    value = operand_def()
    result = result_def()


@irdl_op_definition
class CellOp(CompactOp):
    """A new cell."""

    name = "prim.cell"
    value = operand_def()
    result = result_def(CellType)
    traits = traits_def(ReadOnly())


@irdl_op_definition
class LoadOp(CompactOp):
    """What a cell holds."""

    name = "prim.load"
    cell = operand_def(CellType)
    result = result_def()
    traits = traits_def(ReadOnly())


@irdl_op_definition
class StoreOp(CompactOp):
    """Puts a value into a cell."""

    name = "prim.store"
    cell = operand_def(CellType)
    value = operand_def()


@irdl_op_definition
class ClosureOp(CallLikeOp):
    """A nested function: `target` with its leading parameters bound to cells, and keywords as defaults."""

    name = "prim.closure"
    target = prop_def(SymbolAttr)
    labels = opt_prop_def(NamesAttr)
    arguments = var_operand_def()
    result = result_def()


@irdl_op_definition
class CallOp(CallLikeOp):
    """Calls its first operand with the others."""

    name = "prim.call"
    labels = opt_prop_def(NamesAttr)
    callee = operand_def()
    arguments = var_operand_def()
    result = result_def()


class BuiltinOp(CallLikeOp):
    """A direct call of the builtin that the operation is named after."""

    labels = opt_prop_def(NamesAttr)
    arguments = var_operand_def()
    result = result_def()

    @property
    def builtin(self) -> str:
        return self.name.removeprefix("prim.")


def define_builtin_op(name: str, summary: str) -> type[BuiltinOp]:
    class_name = name.split(".", 1)[1].title().replace("_", "").replace(".", "") + "Op"
    return irdl_op_definition(type(class_name, (BuiltinOp,), {"name": name, "__doc__": summary}))


BINARY_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"},
    **{"matmul": "@", "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"},
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
UNARY_OPERATORS = {"neg": "-", "pos": "+", "invert": "~"}
_SYNTAX = {
    **{name: f"`a {sign} b`." for name, sign in (BINARY_OPERATORS | COMPARISONS).items()},
    **{f"i{name}": f"`a {sign}= b`; gives what `a` is bound to." for name, sign in BINARY_OPERATORS.items()},
    **{name: f"`{sign}a`." for name, sign in UNARY_OPERATORS.items()},
    "not": "`not a`.",
    "is": "`a is b`.",
    "contains": "`b in a`.",
    "getitem": "`a[b]`.",
    "setitem": "`a[b] = c`.",
    "delitem": "`del a[b]`.",
    "make_tuple": "A tuple of the operands.",
    "make_list": "A new list of the operands.",
    "make_set": "A new set of the operands.",
    "make_dict": "A new dict of the operands, each of which is a pair.",
    "make_string": "The operands, which are strings, one after another.",
    "unpack": "The items of `a` as a tuple: `b` of them, or `b`, a list and `c` more.",
    "iter": "An iterator over `a`.",
    "has_next": "Whether an iterator has another item.",
    "advance": "The item that `prim.has_next` has found.",
}
BUILTIN_OPS = {name: define_builtin_op(f"prim.{name}", summary) for name, summary in _SYNTAX.items()}


def _enclosing(op: Operation, kind: type[Operation]) -> Operation | None:
    parent = op.parent_op()
    while parent is not None and not isinstance(parent, kind):
        parent = parent.parent_op()
    return parent


class ExitOp(CompactOp):
    """Ends a region."""

    values = var_operand_def()
    traits = traits_def(IsTerminator())

    def expect_count(self, count: int, what: str) -> None:
        expect(len(self.values) == count, f"passes {len(self.values)} value(s), but {what} {count}")


@irdl_op_definition
class IfOp(CompactOp):
    """Runs one of two regions, by the truth of its operand."""

    name = "prim.if"
    REGION_KEYWORDS: ClassVar[tuple[str, ...]] = ("else",)
    condition = operand_def()
    outputs = var_result_def()
    then_region = region_def("single_block")
    else_region = region_def("single_block")


@irdl_op_definition
class LoopOp(CompactOp):
    """Runs its region on the operands, and again on those of each `prim.continue`, until a `prim.break`."""

    name = "prim.loop"
    initial = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")

    def verify_(self) -> None:
        expect(len(self.initial) == len(self.body.block.args), "needs one operand for each argument of its body")


@irdl_op_definition
class TryOp(CompactOp):
    """Runs its first region; if that raises, runs the second on the exception."""

    name = "prim.try"
    REGION_KEYWORDS: ClassVar[tuple[str, ...]] = ("except",)
    outputs = var_result_def()
    body = region_def("single_block")
    handler = region_def("single_block")

    def verify_(self) -> None:
        expect(len(self.handler.block.args) == 1, "the handler takes one argument, the exception")


@irdl_op_definition
class FinallyOp(CompactOp):
    """Runs its first region, and then the second, however the first is left.

    With `local`, the second only restores state of the call itself, so it is skipped if an exception ends the call.
    """

    name = "prim.finally"
    local = opt_prop_def(UnitAttr)
    REGION_KEYWORDS: ClassVar[tuple[str, ...]] = ("cleanup",)
    body = region_def("single_block")
    cleanup = region_def("single_block")


@irdl_op_definition
class YieldOp(ExitOp):
    """Gives the results of the `prim.if`, `prim.try` or `prim.finally` around it."""

    name = "prim.yield"

    def verify_(self) -> None:
        parent = self.parent_op()
        expect(isinstance(parent, IfOp | TryOp | FinallyOp), "must end a region of an if, try or finally")
        self.expect_count(len(parent.results) if parent else 0, "its parent gives")


@irdl_op_definition
class BreakOp(ExitOp):
    """Leaves the innermost loop with its results."""

    name = "prim.break"

    def verify_(self) -> None:
        loop = _enclosing(self, LoopOp)
        expect(loop, "must be inside a loop")
        self.expect_count(len(loop.results) if loop else 0, "the loop gives")


@irdl_op_definition
class ContinueOp(ExitOp):
    """Starts the next iteration of the innermost loop."""

    name = "prim.continue"

    def verify_(self) -> None:
        loop = _enclosing(self, LoopOp)
        expect(loop, "must be inside a loop")
        self.expect_count(len(loop.operands) if loop else 0, "the loop carries")


@irdl_op_definition
class ReturnOp(ExitOp):
    """Leaves the function, from any depth."""

    name = "prim.return"

    def verify_(self) -> None:
        self.expect_count(1, "a function returns")


@irdl_op_definition
class RaiseOp(ExitOp):
    """Raises an exception, or an instance of an exception class."""

    name = "prim.raise"

    def verify_(self) -> None:
        self.expect_count(1, "raising takes")


@irdl_op_definition
class UnreachableOp(ExitOp):
    """Follows an operation that no path leaves by its results."""

    name = "prim.unreachable"


Prim = Dialect(
    "prim",
    [
        *(ConstantOp, UnsupportedOp, CastOp, DefinedOp, CellOp, LoadOp, StoreOp, ClosureOp, CallOp),
        *(IfOp, LoopOp, TryOp, FinallyOp, YieldOp, BreakOp, ContinueOp, ReturnOp, RaiseOp, UnreachableOp),
        *BUILTIN_OPS.values(),
    ],
    [
        *(AnyType, NoneType, BoolType, IntType, FloatType, StrType, TensorType, FunctionType, CellType),
        *(ListType, SetType, DictType, TupleType, UnionType),
        *(TermAttr, SymbolAttr, NamesAttr, BindingsAttr, FlagAttr),
    ],
)
