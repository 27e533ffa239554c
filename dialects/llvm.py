"""MLIR's `llvm` dialect: xDSL's operations, and those that it lacks or defines too narrowly.

Each operation here has the name, the properties and the syntax that it has upstream, so MLIR's own tools read it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, Self

from xdsl.dialects import llvm
from xdsl.dialects.builtin import AnyFloat, DenseArrayBase, IntegerAttr, IntegerType, VectorType, i1, i32, i64
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    ParsePropInAttrDict,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from tensorscript.dialects.ir.attributes import integer_attr, number_in
from tensorscript.dialects.ir.base import expect
from tensorscript.dialects.kernel import element_of, lanes_of, vector_type

POINTER = llvm.LLVMPointerType()
VOID = llvm.LLVMVoidType()
TAGGED = llvm.LLVMStructType.from_type_list([i64, i64])
"""A tagged value: the tag, then the payload."""

# MLIR holds an enum as its number. These give the keyword of each number; `arith` numbers its predicates alike.
INTEGER_PREDICATES = dict(enumerate(flag.value for flag in llvm.ICmpPredicateFlag))
FLOAT_PREDICATES = dict(enumerate(flag.value for flag in llvm.FCmpPredicateFlag))
ATOMIC_OPERATIONS = {0: "xchg", 1: "add"}
ORDERINGS = llvm.ATOMIC_ORDERING_KEYWORDS

_ONE_DYNAMIC_INDEX = DenseArrayBase.from_list(i32, [llvm.GEP_USE_SSA_VAL])
_NO_FLAGS = IntegerAttr(0, i32)


def enum_attr(keywords: Mapping[int, str], keyword: str) -> IntegerAttr:
    return integer_attr(next(number for number, each in keywords.items() if each == keyword))


def _parse_enum(parser: Parser, keywords: Mapping[int, str], keyword: str) -> IntegerAttr:
    if keyword not in keywords.values():
        parser.raise_error(f"expected one of {', '.join(keywords.values())}, not '{keyword}'")
    return enum_attr(keywords, keyword)


def ordering_of(access: Operation) -> str | None:
    """The keyword of its ordering, or None if the access is not atomic."""
    ordering = access.properties.get("ordering")
    return None if ordering is None else ORDERINGS.get(number_in(ordering))


def _print_end_of_access(printer: Printer, access: Operation) -> None:
    """`{alignment = 8 : i64} : types of the operands`"""
    printer.print_op_attributes(access.properties | access.attributes, reserved_attr_names=("bin_op", "ordering"))
    printer.print_string(" : ")
    printer.print_list(access.operand_types, printer.print_attribute)


def _parse_end_of_access(
    parser: Parser, properties: dict[str, Attribute]
) -> tuple[dict[str, Attribute], list[Attribute]]:
    """Adds the alignment to `properties`, and gives the other attributes and the types."""
    attributes = parser.parse_optional_attr_dict()
    if "alignment" in attributes:
        properties["alignment"] = attributes.pop("alignment")
    parser.parse_punctuation(":")
    return attributes, parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)


@irdl_op_definition
class UIToFPOp(llvm.GenericCastOp):
    """An unsigned integer as a float, or each lane of a vector."""

    name = "llvm.uitofp"


@irdl_op_definition
class FPToSIOp(llvm.GenericCastOp):
    """A float rounded towards zero to a signed integer; poison if it does not fit."""

    name = "llvm.fptosi"


@irdl_op_definition
class FPToUIOp(llvm.GenericCastOp):
    """A float rounded towards zero to an unsigned integer; poison if it does not fit."""

    name = "llvm.fptoui"


@irdl_op_definition
class FreezeOp(IRDLOperation):
    """Its operand, or some fixed value if that is poison."""

    name = "llvm.freeze"
    T: ClassVar = VarConstraint("T", AnyAttr())
    value = operand_def(T)
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = "$value attr-dict `:` type($value)"


@irdl_op_definition
class SelectOp(IRDLOperation):
    """One of two values. Unlike xDSL's, it takes a condition for each lane."""

    name = "llvm.select"
    T: ClassVar = VarConstraint("T", AnyAttr())
    condition = operand_def()
    chosen = operand_def(T)
    otherwise = operand_def(T)
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = "$condition `,` $chosen `,` $otherwise attr-dict `:` type($condition) `,` type($result)"

    def verify_(self) -> None:
        conditions = (i1, vector_type(i1, lanes_of(self.result.type)))
        expect(self.condition.type in conditions, "needs one i1 as its condition, or one for each lane")


class CompareOp(IRDLOperation):
    """What `icmp` and `fcmp` share. They are written `llvm.icmp "slt" %a, %b : i64`."""

    PREDICATES: ClassVar[Mapping[int, str]]
    T: ClassVar = VarConstraint("T", AnyAttr())
    predicate = prop_def(IntegerAttr)
    left = operand_def(T)
    right = operand_def(T)
    result = result_def()
    traits = traits_def(Pure())

    @property
    def keyword(self) -> str:
        return self.PREDICATES[number_in(self.predicate)]

    def verify_(self) -> None:
        expect(number_in(self.predicate) in self.PREDICATES, "has an unknown predicate")
        is_float = isinstance(element_of(self.left.type), AnyFloat)
        expect(is_float == (self.PREDICATES is FLOAT_PREDICATES), "fcmp compares floats, and icmp all else")
        expect(self.result.type == vector_type(i1, lanes_of(self.left.type)), "gives one i1 for each lane")

    def print(self, printer: Printer) -> None:
        printer.print_string(f' "{self.keyword}" ')
        printer.print_list(self.operands, printer.print_operand)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.left.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        predicate = _parse_enum(parser, cls.PREDICATES, parser.parse_str_literal())
        operands = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type_ = parser.parse_type()
        return cls.create(
            operands=[parser.resolve_operand(operand, type_) for operand in operands],
            result_types=[vector_type(i1, lanes_of(type_))],
            properties={"predicate": predicate},
            attributes=attributes,
        )


@irdl_op_definition
class ICmpOp(CompareOp):
    """Compares integers. Unlike xDSL's, it takes pointers too."""

    name = "llvm.icmp"
    PREDICATES: ClassVar[Mapping[int, str]] = INTEGER_PREDICATES


@irdl_op_definition
class FCmpOp(CompareOp):
    """Compares floats. Unlike xDSL's, it takes vectors too."""

    name = "llvm.fcmp"
    PREDICATES: ClassVar[Mapping[int, str]] = FLOAT_PREDICATES


@irdl_op_definition
class ExtractElementOp(IRDLOperation):
    """One lane of a vector."""

    name = "llvm.extractelement"
    T: ClassVar = VarConstraint("T", AnyAttr())
    vector = operand_def(VectorType.constr(T))
    position = operand_def(IntegerType)
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = "$vector `[` $position `:` type($position) `]` attr-dict `:` type($vector)"


@irdl_op_definition
class GEPOp(IRDLOperation):
    """The address `index` elements after `base`. Unlike xDSL's, it takes a vector of indices and gives one of pointers.

    Upstream's further indices, which lead into an element, are left out.
    """

    name = "llvm.getelementptr"
    elem_type = prop_def()
    rawConstantIndices = prop_def(_ONE_DYNAMIC_INDEX, default_value=_ONE_DYNAMIC_INDEX)
    noWrapFlags = prop_def(_NO_FLAGS, default_value=_NO_FLAGS)
    base = operand_def(llvm.LLVMPointerType)
    index = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = "$base `[` $index `]` attr-dict `:` functional-type(operands, results) `,` $elem_type"

    def verify_(self) -> None:
        expect(isinstance(element_of(self.index.type), IntegerType), "needs integers as indices")
        expect(self.result.type == vector_type(POINTER, lanes_of(self.index.type)), "gives one pointer for each index")


@irdl_op_definition
class StoreOp(IRDLOperation):
    """Writes a value to memory. Unlike xDSL's, its text keeps the ordering of an atomic store."""

    name = "llvm.store"
    ordering = opt_prop_def(IntegerAttr)
    alignment = opt_prop_def(IntegerAttr)
    value = operand_def()
    address = operand_def(llvm.LLVMPointerType)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_operand)
        if ordering := ordering_of(self):
            printer.print_string(f" atomic {ordering}")
        _print_end_of_access(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        properties: dict[str, Attribute] = {}
        if parser.parse_optional_keyword("atomic"):
            properties["ordering"] = _parse_enum(parser, ORDERINGS, parser.parse_identifier())
        attributes, types = _parse_end_of_access(parser, properties)
        resolved = parser.resolve_operands(operands, types, parser.pos)
        return cls.create(operands=resolved, properties=properties, attributes=attributes)


@irdl_op_definition
class AtomicRMWOp(IRDLOperation):
    """Exchanges a value with memory, or adds it, in one step. It gives what was there before."""

    name = "llvm.atomicrmw"
    T: ClassVar = VarConstraint("T", AnyAttr())
    bin_op = prop_def(IntegerAttr)
    ordering = prop_def(IntegerAttr)
    alignment = opt_prop_def(IntegerAttr)
    address = operand_def(llvm.LLVMPointerType)
    value = operand_def(T)
    result = result_def(T)

    def verify_(self) -> None:
        expect(number_in(self.bin_op) in ATOMIC_OPERATIONS, "only exchanges or adds")
        expect(number_in(self.ordering) in ORDERINGS, "has an unknown ordering")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {ATOMIC_OPERATIONS[number_in(self.bin_op)]} ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_string(f" {ordering_of(self)}")
        _print_end_of_access(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {"bin_op": _parse_enum(parser, ATOMIC_OPERATIONS, parser.parse_identifier())}
        operands = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        properties["ordering"] = _parse_enum(parser, ORDERINGS, parser.parse_identifier())
        attributes, types = _parse_end_of_access(parser, properties)
        return cls.create(
            operands=parser.resolve_operands(operands, types, parser.pos),
            result_types=types[-1:],
            properties=properties,
            attributes=attributes,
        )


_DEFINED_HERE: list[type[Operation]] = [
    *(UIToFPOp, FPToSIOp, FPToUIOp, FreezeOp, SelectOp, ICmpOp, FCmpOp),
    *(ExtractElementOp, GEPOp, StoreOp, AtomicRMWOp),
]
OPERATIONS = {op.name.removeprefix("llvm."): op for op in (*llvm.LLVM.operations, *_DEFINED_HERE)}
"""By their names without the prefix. One that is defined here takes the place of xDSL's."""
Llvm = Dialect("llvm", list(OPERATIONS.values()), list(llvm.LLVM.attributes))
