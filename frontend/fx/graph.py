"""A graph, read from the JSON that `torch.export.save` writes. Each value in it is checked to have its type."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from tensorscript.dialects import dtypes
from tensorscript.dialects.errors import LoadError, Place
from tensorscript.dialects.operators.core.complex import COMPLEX_NUMBER
from tensorscript.dialects.terms import Opaque, Record, Term, Token

T = TypeVar("T")
DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"), 1)),
    **{10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16", 34: "uint32", 35: "uint64"},
}
STRIDED = 7
_MEMORY_FORMATS = dict(enumerate(("contiguous_format", "channels_last", "channels_last_3d", "preserve_format"), 1))
_BY_KEYWORD = 2
_FRAME = re.compile(r'^ *File "([^"<\n]+)", line (\d{1,9})', re.MULTILINE)


def expect(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise LoadError(f"the file is damaged: its JSON has a {type(value).__name__} in place of a {kind.__name__}")
    return value


class Json:
    """A value of which only the reader knows the type."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __getitem__(self, key: str) -> Json:
        """An absent field is null."""
        return Json(expect(self.value, dict).get(key))

    def of(self, kind: type[T]) -> T:
        return expect(self.value, kind)

    def items(self) -> list[Json]:
        return [] if self.value is None else list(map(Json, expect(self.value, list)))

    def fields(self) -> dict[str, Json]:
        return {} if self.value is None else {key: Json(each) for key, each in expect(self.value, dict).items()}

    def variant(self) -> tuple[str, Json]:
        """The tag and the content of a union."""
        (only,) = self.fields().items()
        return only


@dataclass(frozen=True)
class Name:
    """Of an input or of a node's result."""

    text: str


Argument: TypeAlias = "Name | Graph | Term | list[Argument]"


class Operand(NamedTuple):
    parameter: str
    is_keyword: bool
    value: Argument


class Node(NamedTuple):
    target: str
    operands: list[Operand]
    result: Argument
    """Names, in the structure that the result has."""
    place: Place | None


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: list[Argument]
    nodes: list[Node]
    outputs: list[Argument]
    gives_one: bool
    """Whether its one output is not put into a tuple."""


def _dtype(number: Json) -> Term:
    name = DTYPES.get(number.of(int), "")
    if name.startswith("complex"):
        return Token("complex_dtype", name)
    return dtypes.BY_NAME.get(name) or Opaque(f"torch's dtype number {number.value} is not supported")


def _float(number: Json) -> float:
    """Infinity and NaN are strings."""
    return float(number.value if isinstance(number.value, int | str) else number.of(float))


_SINGLE: Mapping[str, Callable[[Json], Argument]] = {
    "none": lambda _: None,
    "name": lambda name: Name(name.of(str)),
    "tensor": lambda tensor: Name(tensor["name"].of(str)),
    "int": lambda number: number.of(int),
    "float": _float,
    "bool": lambda flag: flag.of(bool),
    "string": lambda text: text.of(str),
    "complex": lambda parts: Record(COMPLEX_NUMBER, (_float(parts["real"]), _float(parts["imag"]))),
    "scalar_type": _dtype,
    "memory_format": lambda number: Token("memory_format", _MEMORY_FORMATS[number.of(int)]),
    "layout": lambda number: Token("layout", "strided" if number.value == STRIDED else "sparse_coo"),
    # As with `map_location`, a program for another device runs on the CPU.
    "device": lambda _: Token("device", "cpu"),
    "graph": lambda named: graph_of(named["graph"]),
}
_NESTED = {"nested_tensors": "tensors", "int_lists": "ints", "float_lists": "floats"}


def _of_kind(kind: str, content: Json) -> Argument:
    if kind in _SINGLE:
        return _SINGLE[kind](content)
    if kind in _NESTED or kind.endswith("s"):
        return [_of_kind(_NESTED.get(kind, kind[:-1]), item) for item in content.items()]
    if kind.startswith(("sym_", "optional_")):
        return argument_of(content)
    return Opaque(f"an argument of the kind '{kind}' in an exported program is not supported")


def argument_of(argument: Json) -> Argument:
    tag, content = argument.variant()
    return _of_kind(tag.removeprefix("as_"), content)


def _place(metadata: Json) -> Place | None:
    """The innermost frame that is the user's."""
    frames = _FRAME.findall(expect(metadata["stack_trace"].value or "", str))
    places = [Place(file, int(line)) for file, line in frames]
    return next((place for place in reversed(places) if not place.is_library), places[-1] if places else None)


def _node(node: Json) -> Node:
    operands = [
        Operand(each["name"].of(str), each["kind"].value == _BY_KEYWORD, argument_of(each["arg"]))
        for each in node["inputs"].items()
    ]
    results = list(map(argument_of, node["outputs"].items()))
    is_wrapped = node["is_hop_single_tensor_return"].value is False
    result = results[0] if len(results) == 1 and (isinstance(results[0], list) or not is_wrapped) else results
    return Node(node["target"].of(str), operands, result, _place(node["metadata"]))


def graph_of(graph: Json) -> Graph:
    inputs, outputs = (list(map(argument_of, graph[key].items())) for key in ("inputs", "outputs"))
    nodes = list(map(_node, graph["nodes"].items()))
    return Graph(inputs, nodes, outputs, graph["is_single_tensor_return"].value is True)
