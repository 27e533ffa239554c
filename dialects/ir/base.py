"""What this project's operations share: one syntax, and the traits that state their effects."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Sequence
from functools import cache
from typing import ClassVar, Self

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Operation, Region, SSAValue, TypeAttribute
from xdsl.irdl import IRDLOperation, OptPropertyDef
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import OpTrait, Pure
from xdsl.utils.exceptions import VerifyException

from tensorscript.dialects.ir.attributes import UNIT, Misfit, NamesAttr, Typed, attribute_of_term, term_of_attribute
from tensorscript.dialects.terms import TermAttr, parse_term, spell


class ReadOnly(OpTrait):
    """The operation changes nothing and cannot fail, but what it gives depends on when it runs."""


@cache
def _has_no_effect(kind: type[Operation]) -> bool:
    return kind.has_trait(ReadOnly) or kind.has_trait(Pure)


def is_removable(op: Operation) -> bool:
    """Whether an operation matters only for its results."""
    return _has_no_effect(type(op))


def expect(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def parse_optional_defined(parser: Parser) -> SSAValue | None:
    """An operand that is written without its type, and so must be defined already."""
    if (operand := parser.parse_optional_unresolved_operand()) is None:
        return None
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error("this value is not defined", operand.span)
    return values[operand.index]


def parse_defined(parser: Parser) -> SSAValue:
    return parser.expect(lambda: parse_optional_defined(parser), "expected an operand")


def parse_result_types(parser: Parser) -> list[Attribute]:
    if parser.parse_optional_punctuation(":") is None:
        return []
    types: list[Attribute] = [parser.parse_type()]
    while parser.parse_optional_punctuation(","):
        types.append(parser.parse_type())
    return types


def _at_region(parser: Parser) -> bool:
    return parser.lexer.input.at(parser.pos) == "{"


def print_result_types(printer: Printer, types: Sequence[Attribute]) -> None:
    if types:
        printer.print_string(" : ")
        printer.print_list(types, printer.print_attribute)


def parse_property(parser: Parser, kind: type[Attribute], name: str) -> Attribute:
    start = parser.pos
    if kind is UnitAttr:
        parser.parse_keyword(name)
        return UNIT
    try:
        return attribute_of_term(kind, parse_term(parser))
    except Misfit as error:
        parser.raise_error(f"the {name}: {error}", start)


def spell_property(op: Operation, name: str) -> str:
    attribute = op.properties[name]
    if isinstance(attribute, Typed | TermAttr):
        return attribute.text
    return name if isinstance(attribute, UnitAttr) else spell(term_of_attribute(attribute))


class _Concrete(ABCMeta):
    """xDSL's classes are abstract ones, for which `isinstance` runs Python code. Nothing registers with ours."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


class CompactOp(IRDLOperation, metaclass=_Concrete):
    """An operation that is written `name property, ... (operands) : result types regions`.

    A property is spelt as a term, since its declared class says what it is, and a flag by its name. Optional properties
    come last. Operands are defined before they are used, so their types are not repeated.
    """

    REGION_KEYWORDS: ClassVar[tuple[str, ...]] = ()
    """What stands before each region after the first."""

    @classmethod
    @cache
    def property_classes(cls) -> dict[str, type[Attribute]]:
        """In the order in which they are written: the name that an operation defines comes first."""
        declared = cls.get_irdl_definition().properties
        classes = {name: each.constr.get_bases() or {TypeAttribute} for name, each in declared.items()}
        return {
            name: next(iter(classes[name])) for name in sorted(declared, key=lambda name: name not in ("sym", "member"))
        }

    def verify(self, verify_nested_ops: bool = True) -> None:
        for attribute in (*self.properties.values(), *self.attributes.values()):
            if isinstance(attribute, Typed):
                attribute.verify_content()
        super().verify(verify_nested_ops)

    def print(self, printer: Printer) -> None:
        present = [name for name in self.property_classes() if name in self.properties]
        if present:
            printer.print_string(" " + ", ".join(spell_property(self, name) for name in present))
        if self.get_irdl_definition().operands:
            printer.print_string(" " if present else "")
            printer.print_operands(self.operands)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        print_result_types(printer, self.result_types)
        for keyword, region in zip(("", *self.REGION_KEYWORDS), self.regions):
            printer.print_string(f" {keyword} " if keyword else " ")
            printer.print_region(region)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        definition = cls.get_irdl_definition()
        properties: dict[str, Attribute] = {}
        for name, kind in cls.property_classes().items():
            follows = parser.parse_optional_punctuation(",") is not None if properties else not _at_region(parser)
            if not follows and isinstance(definition.properties[name], OptPropertyDef):
                break
            if not follows:
                parser.raise_error(f"expected ',' and the {name}" if properties else f"expected the {name}")
            properties[name] = parse_property(parser, kind, name)
        operands: list[SSAValue] = []
        if definition.operands:
            operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_defined(parser))
        attributes = parser.parse_optional_attr_dict_with_keyword()
        result_types = parse_result_types(parser)
        regions: list[Region] = []
        for keyword in ("", *cls.REGION_KEYWORDS)[: len(definition.regions)]:
            if keyword:
                parser.parse_keyword(keyword)
            regions.append(parser.parse_region())
        return cls.create(
            operands=operands,
            result_types=result_types,
            properties=properties,
            attributes=attributes.data if attributes else {},
            regions=regions,
        )


class CallLikeOp(CompactOp):
    """An operation with Python's arguments: `(%a, *%b, "key" = %c, **%d)`.

    `labels`, where present, has one entry for each operand: "" for a positional one, "*", "**" or a keyword.
    """

    @property
    def argument_labels(self) -> tuple[str, ...]:
        """Empty if all arguments are positional."""
        labels = self.properties.get("labels")
        return labels.data if isinstance(labels, NamesAttr) else ()

    @property
    def labelled_operands(self) -> list[tuple[str, SSAValue]]:
        return list(zip(self.argument_labels or [""] * len(self.operands), self.operands))

    def verify_(self) -> None:
        fits = "labels" not in self.properties or len(self.argument_labels) == len(self.operands)
        expect(fits, "needs one label for each operand")

    def print(self, printer: Printer) -> None:
        def print_argument(argument: tuple[str, SSAValue]) -> None:
            label, value = argument
            printer.print_string(label if label in ("", "*", "**") else f"{spell(label)} = ")
            printer.print_operand(value)

        if "target" in self.properties:
            printer.print_string(f" {spell_property(self, 'target')} ")
        with printer.in_parens():
            printer.print_list(self.labelled_operands, print_argument)
        print_result_types(printer, self.result_types)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_argument() -> tuple[str, SSAValue]:
            label = ""
            while parser.parse_optional_punctuation("*"):
                label += "*"
            if (value := parse_optional_defined(parser)) is None:
                label = parser.parse_str_literal()
                parser.parse_punctuation("=")
                value = parse_defined(parser)
            return label, value

        properties: dict[str, Attribute] = {}
        if (kind := cls.property_classes().get("target")) is not None:
            properties["target"] = parse_property(parser, kind, "target")
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_argument)
        if any(label for label, _ in arguments):
            properties["labels"] = NamesAttr.of(tuple(label for label, _ in arguments))
        operands = [value for _, value in arguments]
        return cls.create(operands=operands, result_types=parse_result_types(parser), properties=properties)
