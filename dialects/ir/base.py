"""What this project's operations share: one syntax, and the traits that state their effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, OptPropertyDef
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import OpTrait, Pure
from xdsl.utils.exceptions import VerifyException

from tensorscript.dialects.terms import Term, TermAttr, parse_term


class ReadOnly(OpTrait):
    """The operation changes nothing and cannot fail, but what it gives depends on when it runs."""


def is_removable(op: Operation) -> bool:
    """Whether an operation matters only for its results."""
    return op.has_trait(ReadOnly) or op.has_trait(Pure)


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


class TermOp(IRDLOperation):
    """An operation whose properties are terms: `name property, ... (operands) : result types regions`.

    Optional properties come last. Operands are defined before they are used, so their types are not repeated.
    """

    REGION_KEYWORDS: ClassVar[tuple[str, ...]] = ()
    """What stands before each region after the first."""

    def term(self, name: str, default: Term = None) -> Term:
        attribute = self.properties.get(name)
        return attribute.data if isinstance(attribute, TermAttr) else default

    @classmethod
    def property_names(cls) -> list[str]:
        """In the order in which they are written: a symbol's own name comes first."""
        return sorted(cls.get_irdl_definition().properties, key=lambda name: name != "sym")

    def print(self, printer: Printer) -> None:
        present = [self.properties[name] for name in self.property_names() if name in self.properties]
        if present:
            printer.print_string(" " + ", ".join(p.text for p in present if isinstance(p, TermAttr)))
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
        for name in cls.property_names():
            if not properties and isinstance(definition.properties[name], OptPropertyDef) and _at_region(parser):
                break
            if properties and parser.parse_optional_punctuation(",") is None:
                if isinstance(definition.properties[name], OptPropertyDef):
                    break
                parser.raise_error(f"expected ',' and the {name}")
            properties[name] = TermAttr(parse_term(parser))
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


class CallLikeOp(TermOp):
    """An operation with Python's arguments: `(%a, *%b, "key" = %c, **%d)`.

    `labels`, where present, has one entry for each operand: "" for a positional one, "*", "**" or a keyword.
    """

    @property
    def labelled_operands(self) -> list[tuple[str, SSAValue]]:
        return list(zip(self.term("labels") or [""] * len(self.operands), self.operands))

    def verify_(self) -> None:
        labels = self.term("labels")
        fits = labels is None or (isinstance(labels, tuple) and len(labels) == len(self.operands))
        expect(fits and all(isinstance(label, str) for label in labels or ()), "needs one label for each operand")

    def print(self, printer: Printer) -> None:
        def print_argument(argument: tuple[str, SSAValue]) -> None:
            label, value = argument
            printer.print_string(label if label in ("", "*", "**") else f"{TermAttr(label).text} = ")
            printer.print_operand(value)

        target = self.properties.get("target")
        if isinstance(target, TermAttr):
            printer.print_string(f" {target.text} ")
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
                label = parse_term(parser)
                parser.parse_punctuation("=")
                value = parse_defined(parser)
            return label, value

        properties: dict[str, Attribute] = {}
        if "target" in cls.get_irdl_definition().properties:
            properties["target"] = TermAttr(parse_term(parser))
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_argument)
        if any(label for label, _ in arguments):
            properties["labels"] = TermAttr(tuple(label for label, _ in arguments))
        operands = [value for _, value in arguments]
        return cls.create(operands=operands, result_types=parse_result_types(parser), properties=properties)
