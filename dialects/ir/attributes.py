"""Attributes that hold plain Python data of a declared type, and the short spelling of properties in custom syntax.

An attribute declares its content by a type annotation: `class NamesAttr(Typed[tuple[str, ...]])`. Its text is that of a
term, and both parsing and verifying check the content against the annotation. The content may be made of numbers,
strings, dtypes, symbols, string enums, tuples, named tuples, `None`, and classes that are `Spelt`.
"""

from __future__ import annotations

import dataclasses
import types
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import cache, cached_property, lru_cache
from typing import Self, TypeVar

from xdsl.dialects.builtin import IntegerAttr, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tensorscript.dialects.terms import Ref, Term, TermAttr, map_term, parse_term, spell

T = TypeVar("T")
WordT = TypeVar("WordT", bound=StrEnum)
AnyTerm: typing.TypeAlias = typing.Annotated[Term, "any term"]
"""In the annotation of an attribute: a place that takes any of Python's own values."""
Bindings: typing.TypeAlias = tuple[tuple[str, AnyTerm], ...]


class Misfit(ValueError):
    """Content that does not have the declared type."""


class Spelt(ABC):
    """Content with a spelling of its own."""

    @abstractmethod
    def as_term(self) -> Term: ...

    @classmethod
    @abstractmethod
    def of_term(cls, term: Term) -> Self:
        """Raises `Misfit`."""


@cache
def _field_types(record: type) -> dict[str, object]:
    return typing.get_type_hints(record, include_extras=True)


def _described(hint: object) -> str:
    if isinstance(hint, type) and issubclass(hint, StrEnum):
        return f"a {hint.__name__}, such as {', '.join(spell(member.value) for member in list(hint)[:6])}"
    return hint.__name__ if isinstance(hint, type) else str(hint)


def from_term(hint: object, term: Term) -> object:
    """A term as a value of the annotated type. Raises `Misfit`."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return term
    if origin in (typing.Union, types.UnionType):
        for part in parts:
            try:
                return from_term(part, term)
            except Misfit:
                continue
    elif origin is tuple and isinstance(term, tuple):
        hints = parts[:1] * len(term) if parts[-1] is ... else parts
        if len(hints) == len(term):
            return tuple([from_term(*pair) for pair in zip(hints, term)])
    elif origin is None and isinstance(hint, type):
        if issubclass(hint, Spelt):
            return hint.of_term(term)
        if issubclass(hint, tuple) and isinstance(term, tuple) and len(term) == len(_field_types(hint)):
            return hint(*[from_term(*pair) for pair in zip(_field_types(hint).values(), term)])  # type: ignore[arg-type]
        if issubclass(hint, StrEnum) and isinstance(term, str) and term in list(hint):
            return hint(term)
        if isinstance(term, hint) and (hint is bool or not isinstance(term, bool)):
            return term
    raise Misfit(f"expected {_described(hint)}, not {spell(term)}")


def to_term(value: object) -> Term:
    if isinstance(value, StrEnum):
        return value.value
    if isinstance(value, tuple):
        return tuple([to_term(part) for part in value])
    return value.as_term() if isinstance(value, Spelt) else typing.cast(Term, value)


class Typed(Data[T]):
    """Its text is `<term>`."""

    @classmethod
    @cache
    def content_type(cls) -> object:
        bases = (base for kind in cls.__mro__ for base in vars(kind).get("__orig_bases__", ()))
        return typing.get_args(next(bases))[0]

    @classmethod
    def of(cls, content: T) -> Self:
        """Unchecked, since a compile makes thousands. The verifier of the operation checks it."""
        return cls.new(content)

    @classmethod
    def content_of(cls, term: Term) -> T:
        return typing.cast(T, from_term(cls.content_type(), term))

    @classmethod
    def of_term(cls, term: Term) -> Self:
        """Raises `Misfit`."""
        attribute = cls.new(cls.content_of(term))
        attribute.check()
        return attribute

    @property
    def term(self) -> Term:
        return to_term(self.data)

    @cached_property
    def text(self) -> str:
        return spell(self.term)

    def __eq__(self, other: object) -> bool:
        # By text, since Python holds 1, 1.0 and True equal.
        return isinstance(other, Typed) and self.name == other.name and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def check(self) -> None:
        """Raise `Misfit` if the content breaks a rule that its type cannot state."""

    def verify_content(self) -> None:
        try:
            self.of_term(self.term)
        except Misfit as error:
            raise VerifyException(f"#{self.name}: {error}") from None

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        with parser.in_angle_brackets():
            start = parser.pos
            try:
                return cls.of_term(cls.parse_content(parser)).data
            except Misfit as error:
                parser.raise_error(f"#{cls.name}: {error}", start)

    @classmethod
    def parse_content(cls, parser: AttrParser) -> Term:
        return parse_term(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.text}>")


class Word(Typed[WordT]):
    """It holds a member of an enum."""

    @classmethod
    @cache
    def of(cls, content: WordT) -> Self:
        return cls.of_term(content)


class Fields(Typed[T]):
    """It holds a dataclass, and its text is `<name = term, ...>` for the fields that differ from their defaults."""

    @classmethod
    def _record(cls) -> type:
        return typing.cast(type, cls.content_type())

    @classmethod
    def _defaults(cls) -> Mapping[str, object]:
        return {field.name: field.default for field in dataclasses.fields(cls._record())}

    @classmethod
    def content_of(cls, term: Term) -> T:
        assert isinstance(term, tuple)
        fields = [from_term(*pair) for pair in zip(_field_types(cls._record()).values(), term, strict=True)]
        return typing.cast(T, cls._record()(*fields))

    @property
    def term(self) -> Term:
        return tuple([to_term(getattr(self.data, name)) for name in self._defaults()])

    @classmethod
    def parse_content(cls, parser: AttrParser) -> Term:
        values = dict(cls._defaults())
        while (name := parser.parse_optional_identifier()) is not None:
            if name not in values:
                raise Misfit(f"there is no field '{name}': the fields are {', '.join(values)}")
            parser.parse_punctuation("=")
            values[name] = parse_term(parser)
            if parser.parse_optional_punctuation(",") is None:
                break
        if missing := [name for name, value in values.items() if value is dataclasses.MISSING]:
            raise Misfit(f"the field '{missing[0]}' is missing")
        return to_term(tuple(values.values()))

    def print_parameter(self, printer: Printer) -> None:
        given = [name for name, default in self._defaults().items() if getattr(self.data, name) != default]
        fields = (f"{name} = {spell(to_term(getattr(self.data, name)))}" for name in given)
        printer.print_string(f"<{', '.join(fields)}>")


@irdl_attr_definition
class SymbolAttr(Typed[Ref]):
    """The name of a function, class, instance or kernel of the program."""

    name = "prim.symbol"


@irdl_attr_definition
class NamesAttr(Typed[tuple[str, ...]]):
    """A list of names."""

    name = "prim.names"


@irdl_attr_definition
class BindingsAttr(Typed[Bindings]):
    """Python's values by name, as `[name, value]` pairs."""

    name = "prim.bindings"

    @property
    def term(self) -> Term:
        return self.data


def bindings_in(optional: BindingsAttr | None) -> Bindings:
    return () if optional is None else optional.data


@irdl_attr_definition
class FlagAttr(Typed[bool]):
    """`true` or `false`."""

    name = "prim.flag"


UNIT = UnitAttr()
# xDSL verifies each new attribute, which takes several times as long as finding it again.
string_attr: Callable[[str], StringAttr] = lru_cache(maxsize=1 << 12)(StringAttr)


@lru_cache(maxsize=1 << 12)
def integer_attr(value: int) -> IntegerAttr:
    return IntegerAttr(value, i64)


def number_in(attribute: Attribute) -> int:
    assert isinstance(attribute, IntegerAttr)
    return attribute.value.data


def wrapper_for(kind: type[Attribute]) -> Callable[..., Attribute | None]:
    """From a plain value to the attribute of a property of this class. None leaves an optional property out."""
    if kind is UnitAttr:
        return lambda is_set: UNIT if is_set else None
    if kind is TermAttr:
        return TermAttr.new
    known: dict[type, Callable[..., Attribute]] = {StringAttr: string_attr, IntegerAttr: integer_attr}
    wrap = kind.of if issubclass(kind, Typed) else known.get(kind, kind)
    return lambda value: None if value is None else wrap(value)


def attribute_of_term(kind: type[Attribute], term: Term) -> Attribute:
    """The attribute that a term spells in an operation's custom syntax. Raises `Misfit`."""
    if issubclass(kind, Typed):
        return kind.of_term(term)
    if kind is TermAttr:
        return TermAttr(term)
    if kind is StringAttr:
        return string_attr(typing.cast(str, from_term(str, term)))
    if kind is IntegerAttr:
        if (number := typing.cast(int, from_term(int, term))).bit_length() > 63:
            raise Misfit(f"{number} does not fit into 64 bits")
        return integer_attr(number)
    return typing.cast(Attribute, from_term(kind, term))


def term_of_attribute(attribute: Attribute) -> Term:
    if isinstance(attribute, Typed):
        return attribute.term
    if isinstance(attribute, TermAttr | StringAttr):
        return attribute.data
    return attribute.value.data if isinstance(attribute, IntegerAttr) else attribute


def mapped_attribute(attribute: Attribute, change: Callable[[Term], Term]) -> Attribute:
    """An attribute of the same class, with `change` applied to every part of its content."""
    term = term_of_attribute(attribute)
    changed = map_term(term, change)
    if changed is term:
        return attribute
    return typing.cast(Attribute, changed) if term is attribute else attribute_of_term(type(attribute), changed)
