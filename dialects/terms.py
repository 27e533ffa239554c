"""Terms: the Python values that IR can name, such as constants, the state of an instance, and arguments.

None, bools, numbers, strings, tuples, dtypes and IR types are terms as they are. The classes here are the
rest. A tuple is written `[a, b]`, a reference `@name`, and any other term `keyword<fields>`.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cached_property
from types import EllipsisType
from typing import ClassVar, TypeAlias, Union

from xdsl.ir import Attribute, Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tensorscript.dialects import dtypes

Term: TypeAlias = Union[
    bool,
    int,
    float,
    str,
    EllipsisType,
    "Undefined",
    tuple["Term", ...],
    "Ref",
    "Compound",
    dtypes.DType,
    dtypes.NumpyDType,
    Attribute,
    None,
]


class Undefined(Enum):
    """The value of a variable that has not been assigned."""

    UNDEFINED = "undefined"


UNDEFINED = Undefined.UNDEFINED


@dataclass(frozen=True)
class Ref:
    """A function, class or instance of the same program."""

    symbol: str


class Compound:
    """A frozen dataclass whose fields are terms. Its keyword is its name in lower case: `token<"device", "cpu">`."""

    keyword: ClassVar[str]
    by_keyword: ClassVar[dict[str, type[Compound]]] = {}

    def __init_subclass__(cls) -> None:
        cls.keyword = cls.__name__.lower()
        Compound.by_keyword[cls.keyword] = cls

    @property
    def fields(self) -> tuple[Term, ...]:
        return tuple(getattr(self, field.name) for field in dataclasses.fields(self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Builtin(Compound):
    """A function or class that the compiler implements: `len`, `math.sqrt`, `aten.relu`, `ValueError`."""

    name: str


@dataclass(frozen=True)
class Token(Compound):
    """A named constant of a library: a device, a memory format, a layout."""

    kind: str
    name: str


@dataclass(frozen=True)
class Opaque(Compound):
    """A Python object that compiled code cannot look into. Holding one is harmless; using one is an error."""

    description: str
    operator: str = ""
    """Its name, if it is an operator that has no definition."""

    @staticmethod
    def of_operator(name: str) -> Opaque:
        return Opaque(f"the operator {name.removeprefix('aten.')} is not supported", name)


@dataclass(frozen=True)
class Input(Compound):
    """A value that each call supplies: a tensor, or a scalar or container whose content is left open."""

    name: str
    type: Attribute
    sizes: tuple[str, ...] = ()
    """Names for the dynamic sizes of a tensor. Sizes with one name are equal."""
    frozen: bool = False
    """The same in every call, so whatever depends on it alone may be computed once."""
    requires_grad: bool = False
    """For a container: whether any of its tensors does."""


@dataclass(frozen=True)
class Record(Compound):
    """An immutable value of a class: a NamedTuple, `torch.Size`, a slice, a range, a bound method."""

    cls: Ref | Builtin
    items: tuple[Term, ...]


class ContainerKind(StrEnum):
    LIST = auto()
    DICT = auto()
    SET = auto()


@dataclass(frozen=True)
class Container(Compound):
    """A list, dict or set. Two with one name are one object. A dict's items are pairs."""

    kind: ContainerKind
    name: str
    items: tuple[Term, ...]
    cls: Builtin | None = None
    """Of an `OrderedDict` or a `frozenset`."""
    layout: tuple[tuple[int, ...], int] | None = None
    """Of a set whose order is the same in every process: see `frontend.sets.Layout`."""

    def __post_init__(self) -> None:
        # The parser gives the kind as a string.
        object.__setattr__(self, "kind", ContainerKind(self.kind))


def subterms(term: Term) -> Iterator[Term]:
    yield term
    if isinstance(term, tuple | Compound):
        for part in term if isinstance(term, tuple) else term.fields:
            yield from subterms(part)


def map_term(term: Term, change: Callable[[Term], Term]) -> Term:
    """Apply `change` to every subterm, parts first."""
    if isinstance(term, tuple):
        term = tuple([map_term(part, change) for part in term])
    elif isinstance(term, Compound):
        term = type(term)(*[map_term(part, change) for part in term.fields])
    return change(term)


_WORDS: dict[str, Term] = {
    **{"none": None, "true": True, "false": False, "ellipsis": ..., "undefined": UNDEFINED},
    **{"inf": math.inf, "neg_inf": -math.inf, "nan": math.nan},
    **dtypes.BY_NAME,
    **dtypes.NUMPY_DTYPES_BY_WORD,
}
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_$.]*")


def quote(text: str) -> str:
    escaped = _NEEDS_ESCAPE.sub(lambda m: b"\\%02X" % m[0][0], text.encode("utf-8", "surrogatepass"))
    return f'"{escaped.decode()}"'


def spell(term: Term) -> str:
    match term:
        case str():
            return quote(term)
        case None | bool():
            return str(term).lower()
        case int():
            return str(term)
        case float():
            if not math.isfinite(term):
                return str(term).replace("-", "neg_")
            return repr(term) if "." in repr(term) else repr(term).replace("e", ".0e")
        case tuple():
            return f"[{', '.join(map(spell, term))}]"
        case Ref(name):
            return f"@{name if _IDENTIFIER.fullmatch(name) else quote(name)}"
        case Compound():
            values = list(term.fields)
            for field in reversed(dataclasses.fields(term)):  # type: ignore[arg-type]
                if values[-1] != field.default:
                    break
                values.pop()
            return f"{term.keyword}<{', '.join(map(spell, values))}>"
        case dtypes.NumpyDType():
            return term.word
        case dtypes.DType():
            return term.name
        case Attribute():
            return str(term)
    return next(word for word, value in _WORDS.items() if value is term)


def parse_optional_string(parser: AttrParser) -> str | None:
    if (text := AttrParser.parse_optional_str_literal(parser)) is not None:
        return text
    if (data := parser.parse_optional_bytes_literal()) is None:
        return None
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        parser.raise_error("this string is not UTF-8")


def parse_term(parser: AttrParser) -> Term:
    if (text := parse_optional_string(parser)) is not None:
        return text
    if (number := parser.parse_optional_number()) is not None:
        return number
    if (symbol := parser.parse_optional_symbol_name()) is not None:
        return Ref(symbol.data)
    items = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_term(parser))
    if items is not None:
        return tuple(items)
    # Any other word may start a builtin type, such as `f32`.
    ahead = _IDENTIFIER.match(parser.lexer.input.content, parser.pos)
    if ahead is None or not (ahead[0] in _WORDS or ahead[0] in Compound.by_keyword):
        complaint = f"'{ahead[0]}' is no kind of value" if ahead else "expected a value"
        return parser.expect(parser.parse_optional_attribute, complaint)
    if (word := parser.parse_identifier()) in _WORDS:
        return _WORDS[word]
    fields = parser.parse_comma_separated_list(parser.Delimiter.ANGLE, lambda: parse_term(parser))
    try:
        return Compound.by_keyword[word](*fields)
    except TypeError:
        parser.raise_error(f"'{word}' does not take {len(fields)} fields")
    except ValueError as error:
        parser.raise_error(str(error))


@irdl_attr_definition
class TermAttr(Data[Term]):
    """A Python value: a constant, a reference to a symbol, or a description of an input."""

    name = "prim.term"

    @cached_property
    def text(self) -> str:
        return spell(self.data)

    def __eq__(self, other: object) -> bool:
        # By text, since Python holds 1, 1.0 and True equal.
        return isinstance(other, TermAttr) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Term:
        with parser.in_angle_brackets():
            return parse_term(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.text}>")
