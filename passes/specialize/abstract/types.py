"""The types of values that live in the runtime.

Containers hold tagged values, so the type of their items is knowledge, not layout. It is kept in a
`Summary`, which containers that may be the same object share, and which only ever widens.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Protocol, TypeAlias

from xdsl.ir import Attribute

from tensorscript.dialects import abi, aten, prim, rt
from tensorscript.dialects.abi import Kind
from tensorscript.dialects.aten import TensorInfo
from tensorscript.dialects.dtypes import BOOL, FLOAT64, INDEX, DType
from tensorscript.dialects.formula import Size, same
from tensorscript.dialects.operators.core.layout import dense_strides, has_order
from tensorscript.dialects.terms import UNDEFINED, Builtin, Opaque, Ref, Term, Token, Undefined, spell

MOST_ALTERNATIVES = 8
DEEPEST_TUPLE = 6
"""Beyond either limit a type becomes `any`, so that loops settle."""
BORN_OUTSIDE = 1
"""No summary of containers that the caller has made is younger."""
CONTAINER_KINDS = {"list": Kind.LIST, "tuple": Kind.TUPLE, "dict": Kind.DICT, "set": Kind.SET, "object": Kind.OBJECT}


Class: TypeAlias = Ref | Builtin
Named: TypeAlias = EllipsisType | Undefined | DType | Token | Builtin | Ref | Opaque | None
"""The values that have no parts and are told apart by their names."""


class Instance(Protocol):
    """An object of the caller, such as a module. `values.Object` is the one implementation."""

    external: str | None


def number_of(term: Term) -> int:
    """The number that stands for a class or static value in tags. It is the same in every compile."""
    return zlib.crc32(spell(term).encode()) >> 1 or 1


@dataclass(frozen=True)
class NumberType:
    dtype: DType
    is_size: bool = False

    @property
    def tag(self) -> int:
        if self.dtype is BOOL:
            return Kind.BOOL
        return Kind.INT if self.dtype is INDEX else Kind.FLOAT


@dataclass(frozen=True)
class StringType:
    tag = Kind.STR


@dataclass(frozen=True)
class StaticType:
    value: Named | Instance

    @property
    def term(self) -> Term:
        return self.value if isinstance(self.value, Named) else Ref(str(self.value.external))

    @property
    def tag(self) -> int:
        if self.value is None or self.value is UNDEFINED:
            return Kind.NONE if self.value is None else Kind.UNDEFINED
        return Kind.STATIC | number_of(self.term) << abi.NUMBER_SHIFT


@dataclass(frozen=True, eq=False)
class TensorType:
    info: TensorInfo
    sizes: tuple[Size | None, ...]
    """A formula for each size, where one is known."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorType) or self.info != other.info:
            return False
        return all(a is b or (isinstance(a, int) and isinstance(b, int)) for a, b in zip(self.sizes, other.sizes))

    def __hash__(self) -> int:
        return hash(self.info)

    @property
    def tag(self) -> int:
        return abi.tensor_tag(self.info.dtype, self.info.rank, self.info.flavor)


@dataclass(frozen=True)
class TupleType:
    cls: Class | None
    items: tuple[Type, ...]

    @property
    def tag(self) -> int:
        return abi.tuple_tag(len(self.items), number_of(self.cls) if self.cls else 0)


@dataclass(frozen=True, eq=False)
class HeapType:
    summary: Summary

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HeapType) and self.summary.root is other.summary.root

    def __hash__(self) -> int:
        return self.tag

    @property
    def tag(self) -> int:
        cls = self.summary.cls
        return CONTAINER_KINDS[self.summary.kind] | (number_of(cls) if cls else 0) << abi.NUMBER_SHIFT


Single: TypeAlias = NumberType | StringType | StaticType | TensorType | TupleType | HeapType


@dataclass(frozen=True)
class Union:
    """Types with distinct tags, in the order of those. Of no types, it is the type of what cannot happen."""

    members: tuple[Single, ...]


@dataclass(frozen=True)
class Anything:
    """Nothing is known. A guard finds out the type when the program needs it."""


Type: TypeAlias = Single | Union | Anything
NEVER, ANYTHING, STRING = Union(()), Anything(), StringType()
BOOLEAN, INTEGER, REAL = NumberType(BOOL), NumberType(INDEX), NumberType(FLOAT64)


class Summary:
    """What is known of every container in a set. Parts are "item", "key" and "value", or the names of fields."""

    def __init__(self, kind: str, cls: Class | None, born: int, length: int | None = None) -> None:
        self.kind, self.cls, self.born, self.length = kind, cls, born, length
        self.parts: dict[str, Type] = {}
        self.is_mutated = False
        self.is_unknown = False
        self.merged_into: Summary | None = None

    @property
    def root(self) -> Summary:
        return self if self.merged_into is None else self.merged_into.root

    def part(self, name: str) -> Type:
        root = self.root
        return ANYTHING if root.is_unknown else root.parts.get(name, NEVER)


def members_of(type_: Type) -> tuple[Single, ...]:
    assert not isinstance(type_, Anything)
    return type_.members if isinstance(type_, Union) else (type_,)


def known_members(type_: Type) -> tuple[Single, ...]:
    return () if isinstance(type_, Anything) else members_of(type_)


def parts_of(type_: Type) -> tuple[Type, ...]:
    """The members of a union, or the items of a tuple."""
    if isinstance(type_, Union):
        return type_.members
    return type_.items if isinstance(type_, TupleType) else ()


def leaves_of(type_: Type) -> list[Type]:
    """What is left when all unions and tuples are taken apart."""
    if isinstance(type_, Union | TupleType):
        return [leaf for part in parts_of(type_) for leaf in leaves_of(part)]
    return [type_]


def class_of_type(type_: Single) -> Class | None:
    if isinstance(type_, HeapType):
        return type_.summary.cls
    return type_.cls if isinstance(type_, TupleType) else None


def may_reach(type_: Type, summary: Summary) -> bool:
    """Whether a value of this type may be, or hold at any depth, one of the containers of a summary."""
    pending, seen = [type_], set[Summary]()
    while pending:
        match pending.pop():
            case Anything() if summary.root.is_unknown:
                return True
            case Union(parts) | TupleType(_, parts):
                pending += parts
            case HeapType(inner) if inner.root not in seen:
                if inner.root is summary.root:
                    return True
                seen.add(inner.root)
                pending += [ANYTHING] if inner.root.is_unknown else inner.root.parts.values()
    return False


def _depth(type_: Type) -> int:
    if isinstance(type_, Union):
        return max(map(_depth, type_.members), default=0)
    return 1 + max(map(_depth, type_.items), default=0) if isinstance(type_, TupleType) else 0


def _static_strides(type_: TensorType) -> tuple[int | None, ...]:
    info = type_.info
    if info.strides is not None:
        return info.strides
    # Two stand-ins for the unknown sizes tell which strides depend on one.
    low, high = (dense_strides([guess if n is None else n for n in info.shape], info.order) for guess in (2, 3))
    return tuple(int(a) if a == b else None for a, b in zip(low, high))


def _fits_order(type_: TensorType, order: tuple[int, ...]) -> bool:
    shape = [3 if size is None else size for size in type_.info.shape]
    return type_.info.order is not None and has_order(shape, dense_strides(shape, type_.info.order), order)


def _join_tensors(a: TensorType, b: TensorType) -> TensorType:
    sizes = tuple(x if x is not None and y is not None and same(x, y) else None for x, y in zip(a.sizes, b.sizes))
    shape = tuple(size if isinstance(size, int) else None for size in sizes)
    for order in (a.info.order, b.info.order):
        if order is not None and _fits_order(a, order) and _fits_order(b, order):
            return TensorType(replace(a.info, shape=shape, order=order, strides=None), sizes)
    strides = tuple(x if x == y else None for x, y in zip(_static_strides(a), _static_strides(b)))
    return TensorType(replace(a.info, shape=shape, order=None, strides=strides), sizes)


class Lattice:
    """Joins types. It remembers when summaries changed, since a loop has settled only once they stop."""

    def __init__(self) -> None:
        self.clock = 0
        self.changes: list[int] = []
        """The birth of each summary that changed, in order."""
        self.numbered: dict[int, Class | StaticType] = {}
        """The classes and static values that tags refer to."""
        self.fields: dict[Class, list[str]] = {}
        """The order in which objects of the runtime hold their fields."""
        self._unknown: dict[tuple[str, Class | None], Summary] = {}

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def register(self, type_: Single) -> int:
        """The tag of a type that values are given."""
        number = type_.tag >> abi.NUMBER_SHIFT
        if number and number not in self.numbered:
            meaning = type_ if isinstance(type_, StaticType) else class_of_type(type_)
            assert meaning is not None
            self.numbered[number] = meaning
            self.changes.append(0)
        return int(type_.tag)

    def field_position(self, cls: Class | None, name: str) -> int:
        assert cls is not None
        names = self.fields.setdefault(cls, [])
        if name not in names:
            names.append(name)
        return names.index(name)

    def unknown(self, kind: str, cls: Class | None) -> Summary:
        """The summary of all containers of a kind that have been seen as `any`."""
        if (kind, cls) not in self._unknown:
            summary = self._unknown[kind, cls] = Summary(kind, cls, 0)
            summary.is_unknown = summary.is_mutated = True
        return self._unknown[kind, cls]

    def forget(self, type_: Type) -> Anything:
        """Values of this type are now also reached as `any`, through which anything can be put into them."""
        for member in known_members(type_):
            if isinstance(member, HeapType):
                self.unify(self.unknown(member.summary.kind, member.summary.cls), member.summary)
            elif isinstance(member, TupleType):
                for item in member.items:
                    self.forget(item)
        return ANYTHING

    def join(self, a: Type, b: Type) -> Type:
        if a == b:
            return a
        if isinstance(a, Anything) or isinstance(b, Anything):
            self.forget(a)
            return self.forget(b)
        by_tag = {member.tag: member for member in members_of(a)}
        for member in members_of(b):
            by_tag[member.tag] = self._join_alike(by_tag.get(member.tag, member), member)
        members = tuple(by_tag[tag] for tag in sorted(by_tag))
        joined = members[0] if len(members) == 1 else Union(members)
        is_wide = sum(not isinstance(member, StaticType) for member in members) > MOST_ALTERNATIVES
        return self.forget(joined) if is_wide or _depth(joined) > DEEPEST_TUPLE else joined

    def join_all(self, types: Iterable[Type]) -> Type:
        result: Type = NEVER
        for type_ in types:
            result = self.join(result, type_)
        return result

    def _join_alike(self, a: Single, b: Single) -> Single:
        if a == b:
            return a
        if isinstance(a, TensorType) and isinstance(b, TensorType):
            return _join_tensors(a, b)
        if isinstance(a, TupleType) and isinstance(b, TupleType):
            return TupleType(a.cls, tuple(map(self.join, a.items, b.items)))
        if isinstance(a, HeapType) and isinstance(b, HeapType):
            self.unify(a.summary, b.summary)
            return a
        assert isinstance(a, NumberType), f"{a} and {b} have one tag"
        return INTEGER

    def unify(self, a: Summary, b: Summary) -> None:
        kept, dropped = sorted((a.root, b.root), key=lambda summary: summary.born)
        if kept is dropped:
            return
        dropped.merged_into = kept
        self.changes.append(dropped.born)
        self.mark_changed(kept, dropped.is_mutated, resized=kept.length != dropped.length)
        for name in dict.fromkeys([*kept.parts, *dropped.parts]):
            missing = StaticType(UNDEFINED) if kept.kind == "object" else NEVER
            if name not in kept.parts:
                self.widen(kept, name, missing)
            self.widen(kept, name, dropped.parts.get(name, missing))

    def mark_changed(self, summary: Summary, mutated: bool = True, resized: bool = False) -> None:
        root = summary.root
        if (mutated and not root.is_mutated) or (resized and root.length is not None):
            root.is_mutated |= mutated
            root.length = None if resized else root.length
            self.changes.append(root.born)

    def widen(self, summary: Summary, name: str, type_: Type) -> None:
        # Joining can merge this very summary with another, and widen this very part.
        while (joined := self.join(summary.part(name), type_)) != summary.part(name):
            summary.root.parts[name] = self.join(summary.part(name), joined)
            self.changes.append(summary.root.born)


def ir_type(type_: Type) -> Attribute:
    """The type of the SSA value that holds a value of this type."""
    match type_:
        case NumberType():
            return type_.dtype.ir_type
        case StringType():
            return prim.STR
        case TensorType():
            return aten.TensorType(type_.info)
        case HeapType() if type_.summary.kind in ("dict", "set"):
            return rt.TABLE
        case HeapType() | TupleType():
            return rt.SEQUENCE
        case Union() if len(shown := {_shown(member) for member in type_.members}) > 1:
            return prim.union(sorted(shown, key=str))
    return prim.ANY


def _shown(member: Single) -> Attribute:
    if isinstance(member, NumberType):
        return {BOOL: prim.BOOL, INDEX: prim.INT}.get(member.dtype, prim.FLOAT)
    if isinstance(member, TupleType):
        return prim.TupleType.of(*[prim.ANY] * len(member.items))
    return prim.NONE if member == StaticType(None) else ir_type(member)
