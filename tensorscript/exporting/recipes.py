"""The values that a library starts with, as the recipes that `backend.runtime.exported.recipes` follows."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from tensorscript.backend.assembly import Assembly, Word
from tensorscript.backend.runtime.exported.image import STORAGE, Recipe
from tensorscript.backend.runtime.exported.recipes import ORDERED_DICT
from tensorscript.dialects import abi, aten
from tensorscript.dialects.abi import Kind
from tensorscript.dialects.terms import Container, ContainerKind, Input, Record, Term
from tensorscript.exporting.checkpoint import Checkpoint
from tensorscript.jit.memory_regions import address_and_strides
from tensorscript.passes.specialize.abstract.types import Named, StaticType, number_of

Composite: TypeAlias = tuple[Term, ...] | Record | Container


def items_of(term: Composite) -> Sequence[Term]:
    """As the runtime holds them: for a dict or a set, keys and values alternately."""
    if isinstance(term, tuple):
        return term
    if isinstance(term, Record) or term.kind is ContainerKind.LIST:
        return term.items
    if term.kind is ContainerKind.SET:
        return [part for member in term.items for part in (member, None)]
    return [part for pair in term.items if isinstance(pair, tuple) for part in pair]


def _tag_of(term: Container) -> int:
    return ORDERED_DICT if term.kind is ContainerKind.DICT and term.cls is not None else Kind[term.kind.name]


class Recipes:
    def __init__(self, data: Assembly, start: Checkpoint) -> None:
        self.data, self.start = data, start
        self._nodes: list[Word] = []
        self._shared: dict[object, int] = {}

    def scalar(self, term: Term) -> tuple[Word, Word]:
        """The tag and the bits of a value that has no parts."""
        match term:
            case bool():
                return Kind.BOOL, int(term)
            case int():
                return Kind.INT, (term + (1 << 63)) % (1 << 64) - (1 << 63)
            case float():
                return Kind.FLOAT, struct.unpack("q", struct.pack("d", term))[0]
            case str():
                return Kind.STR, self.data.constant(abi.constant_string(term), alignment=8)
        assert isinstance(term, Named), f"{term} has parts"
        return StaticType(term).tag, 0

    def of_list(self, terms: Iterable[Term]) -> str:
        self._nodes, self._shared = [], {}
        self._node(Container(ContainerKind.LIST, "", tuple(terms)))
        return self.data.struct(Recipe, count=len(self._nodes), nodes=self.data.words(self._nodes))

    def _add(self, *words: Word) -> int:
        self._nodes.append(self.data.words(words))
        return len(self._nodes) - 1

    def _node(self, term: Term) -> int:
        if isinstance(term, Input | Container):
            if term.name not in self._shared:
                self._shared[term.name] = (
                    self._tensor(term) if isinstance(term, Input) else self._container(_tag_of(term), term)
                )
            return self._shared[term.name]
        if isinstance(term, tuple | Record):
            number = number_of(term.cls) if isinstance(term, Record) else 0
            return self._container(abi.tuple_tag(len(items_of(term)), number), term)
        return self._add(*self.scalar(term))

    def _container(self, tag: int, term: Composite) -> int:
        items = [self._node(item) for item in items_of(term)]
        return self._add(tag, len(items), *items)

    def _tensor(self, term: Input) -> int:
        assert isinstance(term.type, aten.TensorType)
        info, region = term.type.data, self.start.regions[term.name]
        if region not in self._shared:
            content = self.start.bytes[region]
            self._shared[region] = self._add(STORAGE, self.data.constant(content), len(content))
        tensor = self.start.tensors[term.name]
        address, strides = address_and_strides(tensor)
        tag = abi.tensor_tag(info.dtype, info.rank, info.flavor)
        return self._add(tag, self._shared[region], address - region.start, *tensor.shape, *strides)
