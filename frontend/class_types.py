"""Class types: a Python class with the types of its slots. Equal instances share one."""

from __future__ import annotations

import dis
import enum
import types
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

from xdsl.ir import Attribute

from tensorscript.dialects import module, prim
from tensorscript.dialects.module import SlotKind
from tensorscript.frontend import containers, library, markers, standins
from tensorscript.frontend.fields import describe, own_fields, slot_fields, tuple_items

SOURCE = "_tensorscript_source"
"""Where a compiled module keeps the `ClassSource` that stands for its Python class."""
SET_ASIDE = "_tensorscript_python"
"""Where a traced module, and its unpickled copy, keep their hooks and the attributes that the trace has no use for."""
HOOKS = {"_forward_pre_hooks": "_forward_pre_hooks_with_kwargs", "_forward_hooks": "_forward_hooks_with_kwargs"}
"""A module's tables of hooks, each with the table that tells which of them take keywords."""
_BOOKKEEPING = (
    "_backward_",
    "_forward_hooks",
    "_forward_pre_hooks",
    "_state_dict_",
    "_load_state_dict_",
    "_tensorscript",
)
_HIDDEN = {*module.REGISTRIES.values(), "_non_persistent_buffers_set", "_is_full_backward_hook", "__objclass__"}


class CodeValue:
    """An object that stands for a function, a class or a constant that exists in IR only."""

    def __call__(self, *args: object, **kwargs: object) -> object:
        raise TypeError("this part of a loaded module can be called from its compiled code only")

    def __deepcopy__(self, memo: object) -> CodeValue:
        return self


class ClassSource(Protocol):
    """What a class is made from: a Python class, a trace, or a class of a program that was saved or transformed.

    This is the part that decides the types of slots. `program.MemberSource` adds how its members are translated.
    """

    @property
    def name(self) -> str: ...

    @property
    def is_module(self) -> bool: ...

    @property
    def is_interface(self) -> bool: ...

    def declared(self, slot: str) -> Attribute | ClassType | None:
        """The type, or the interface, of a slot whose present value does not decide it."""

    def is_constant(self, slot: str) -> bool: ...


@dataclass(frozen=True)
class Slot:
    name: str
    kind: SlotKind = SlotKind.ATTRIBUTE
    type: Attribute | ClassType = prim.ANY
    fixed: Hashable = None
    """The value of a constant, or which functions the slot holds."""


@dataclass(frozen=True, eq=False, repr=False)
class ClassType:
    """An immutable value. A transformation makes new ones, so code for the old ones cannot run by mistake."""

    source: ClassSource
    slots: tuple[Slot, ...] = field(default=())

    @cached_property
    def _hash(self) -> int:
        return hash((self.source, self.slots))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ClassType) or self._hash != other._hash:
            return False
        return self is other or (self.source, self.slots) == (other.source, other.slots)

    def __repr__(self) -> str:
        return f"<class type {self.source.name}({', '.join(slot.name for slot in self.slots)})>"


def source_of(obj: object) -> ClassSource | None:
    """The source that a compiled object names for its class. None for an ordinary one, whose class is its source."""
    found: ClassSource | None = own_fields(obj).get(SOURCE) or vars(type(obj)).get(SOURCE)
    return found


def is_instance(obj: object) -> bool:
    """Whether compiled code sees an object as an instance of a class of the program."""
    if source_of(obj) or isinstance(obj, enum.Enum):
        return not isinstance(obj, type | tuple)
    is_builtin = isinstance(obj, type | int | float | str | tuple | set | types.FunctionType | CodeValue)
    is_plain = type(obj) in (*containers.LIST_TYPES, *containers.DICT_TYPES)
    return not (is_builtin or is_plain or library.is_tensor(obj)) and is_compiled_class(type(obj))


def is_compiled_class(cls: type) -> bool:
    return library.is_compiled_source(cls.__module__) or library.qualified_name(cls) in standins.CLASSES


class SlotValue(NamedTuple):
    name: str
    kind: SlotKind
    value: Any


def slot_values(obj: object) -> Iterator[SlotValue]:
    """All that compiled code can see of an object's state."""
    own = own_fields(obj)
    if isinstance(obj, enum.Enum):
        yield SlotValue("name", SlotKind.CONSTANT, obj.name)
        yield SlotValue("value", SlotKind.CONSTANT, obj.value)
    if containers.has_contents(obj):
        for name, value in containers.builtin_fields(obj).items():
            yield SlotValue(name, SlotKind.ATTRIBUTE, value)
    is_module = "_modules" in own and "_parameters" in own
    if is_module:
        for kind, registry in module.REGISTRIES.items():
            yield from (SlotValue(name, kind, value) for name, value in own[registry].items())
    for name, value in list(own.items()):
        if isinstance(name, str) and name not in _HIDDEN and not name.startswith(_BOOKKEEPING):
            yield SlotValue(name, SlotKind.ATTRIBUTE, value)
    for name, value in slot_fields(obj).items():
        yield SlotValue(name, SlotKind.ATTRIBUTE, value)
    if is_module and any(own.get(hooks) for hooks in HOOKS):
        always = own["_forward_hooks_always_called"]
        for hooks, with_keywords in HOOKS.items():
            listed = [(hook, key in own[with_keywords], key in always) for key, hook in own[hooks].items()]
            yield SlotValue(hooks, SlotKind.CONSTANT, tuple(listed))


_INITIALISERS = ("__init__", "__post_init__", "__setstate__")
_assigned: WeakKeyDictionary[type, frozenset[str]] = WeakKeyDictionary()


@lru_cache(maxsize=1 << 12)
def _stored_by(code: types.CodeType) -> list[str]:
    """The attributes that some code assigns. Disassembling is slow, and most methods assign none."""
    if dis.opmap["STORE_ATTR"] not in code.co_code[::2]:
        return []
    return [instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "STORE_ATTR"]


def assigned_attributes(cls: type, after_init: bool = True) -> frozenset[str]:
    """The attribute names that the methods of a class assign."""
    if after_init and cls in _assigned:
        return _assigned[cls]
    names: set[str] = set()
    for owner in cls.__mro__:
        if not library.is_compiled_source(owner.__module__) or owner.__module__.startswith("torch."):
            continue
        for name, member in list(vars(owner).items()):
            function = member.fset if isinstance(member, property) else member
            if isinstance(function, types.FunctionType) and not (after_init and name in _INITIALISERS):
                names.update(_stored_by(vars(function).get(markers.IGNORED, function).__code__))
    if after_init:
        _assigned[cls] = frozenset(names)
    return frozenset(names)


def _plain_type(value: object) -> Attribute:
    if type(value) in prim.SCALAR_TYPES:
        return prim.SCALAR_TYPES[type(value)]
    if library.is_tensor(value):
        return prim.TENSOR
    if type(value) is tuple:
        return prim.TupleType.of(*map(_plain_type, value))
    return prim.ListType.of(prim.ANY) if type(value) in containers.LIST_TYPES else prim.ANY


def _code_in(value: object) -> Hashable:
    """The functions and classes that a value is or holds. Instances that differ in these do not share a type."""
    if isinstance(value, tuple):
        return tuple(map(_code_in, tuple_items(value))) or None
    is_code = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
    return value if is_code else None


class Typer:
    """Finds the class types of a graph of objects."""

    def __init__(
        self,
        source_of_class: Callable[[type], ClassSource],
        overlooks_constants: Callable[[ClassSource], bool] = lambda _: False,
    ) -> None:
        """`overlooks_constants` tells the classes whose instances get one type though their constants differ."""
        self._source_of_class, self._overlooks_constants = source_of_class, overlooks_constants
        self._types: dict[int, tuple[object, ClassType | None]] = {}
        self._interned: dict[ClassType, ClassType] = {}

    def type_of(self, obj: object) -> ClassType:
        found = self._type_unless_cyclic(obj)
        assert found is not None
        return found

    def _type_unless_cyclic(self, obj: object) -> ClassType | None:
        """None for an object that is reached from itself, while its type is being found."""
        if id(obj) not in self._types:
            self._types[id(obj)] = (obj, None)
            source = source_of(obj) or self._source_of_class(type(obj))
            found = ClassType(source, tuple(self._slot(source, *slot) for slot in slot_values(obj)))
            self._types[id(obj)] = (obj, self._interned.setdefault(found, found))
        return self._types[id(obj)][1]

    def _slot(self, source: ClassSource, name: str, kind: SlotKind, value: Any) -> Slot:
        declared = source.declared(name)
        if declared is not None and (is_instance(value) or not isinstance(declared, ClassType)):
            return Slot(name, kind, declared)
        if is_instance(value):
            return Slot(name, kind, self._type_unless_cyclic(value) or prim.ANY)
        if (
            kind is SlotKind.ATTRIBUTE
            and source.is_constant(name)
            and _plain_type(value) not in (prim.ANY, prim.TENSOR)
        ):
            fixed = None if self._overlooks_constants(source) else describe(value)
            return Slot(name, SlotKind.CONSTANT, _plain_type(value), fixed)
        if name in HOOKS:
            return Slot(
                name, kind, prim.ANY, _code_in(tuple(hook if _code_in(hook) else type(hook) for hook, *_ in value))
            )
        return Slot(name, kind, _plain_type(value), None if isinstance(value, tuple) else _code_in(value))
