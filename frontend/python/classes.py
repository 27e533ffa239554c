"""The members of a Python class, as members of a `module.class`."""

from __future__ import annotations

import abc
import collections.abc
import dataclasses
import enum
import inspect
import numbers
import sys
import types
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from xdsl.ir import Attribute

from tensorscript.dialects import module, prim
from tensorscript.dialects.module import MethodKind
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.frontend import library, markers, standins
from tensorscript.frontend.assumptions import is_mutable, item_of, table_of
from tensorscript.frontend.class_types import ClassType, Typer, assigned_attributes, is_compiled_class
from tensorscript.frontend.patches import is_patch
from tensorscript.frontend.program import ClassBuilder, add_call
from tensorscript.frontend.python.hints import annotations_of
from tensorscript.frontend.python.methods import methods_for
from tensorscript.frontend.standins import modules, objects, pytorch

_OPERATORS = [prefix + name for name in prim.BINARY_OPERATORS for prefix in ("", "r", "i")]
_CONTAINER_METHODS = ("len", "iter", "next", "reversed", "contains", "getitem", "setitem", "delitem")
_CONVERSIONS = ("bool", "int", "float", "index", "str", "repr", "format", "hash", "abs", "call", "getattr", "setattr")
_OTHERS = ("getattribute", "copy", "deepcopy", "round")
IMPLICIT_METHODS = [
    f"__{name}__"
    for name in (*_OPERATORS, *prim.COMPARISONS, *prim.UNARY_OPERATORS, *_CONTAINER_METHODS, *_CONVERSIONS, *_OTHERS)
]
"""Methods that Python calls without their names standing in the source."""
_REFLECTED = {f"__r{name}__" for name in prim.BINARY_OPERATORS}
_ABSTRACT = [getattr(home, name) for home in (collections.abc, numbers) for name in home.__all__]
_ACCESSORS = ("__getattr__", "__setattr__")
CONSTRUCTORS = ("__new__", "__init__")
CALLED_GETATTR = "called.__getattr__"
"""`__getattr__` where code calls it by name. Every module has this, but only a class's own is a fallback."""
_annotations: WeakKeyDictionary[type, dict[str, object]] = WeakKeyDictionary()


def super_member(owner_name: str, name: str) -> str:
    """The member that `super().name` means in a method of that class."""
    return f"super({owner_name}).{name}"


def class_type_of(obj: object) -> ClassType:
    return Typer(PythonClass).type_of(obj)


class Member(NamedTuple):
    owner: type | None
    """The class that provides it. None if no class does."""
    value: object


@dataclass(frozen=True)
class PythonClass:
    """The `MemberSource` that translates members from Python's source."""

    cls: type

    @property
    def name(self) -> str:
        return self.cls.__name__

    @property
    def is_module(self) -> bool:
        return issubclass(self.cls, library.torch_type("nn.Module"))

    @property
    def is_interface(self) -> bool:
        return markers.is_interface(self.cls)

    @property
    def annotations(self) -> dict[str, object]:
        if self.cls not in _annotations:
            is_torch = self.cls.__module__.startswith("torch.")
            _annotations[self.cls] = {} if is_torch else annotations_of(self.cls)
        return _annotations[self.cls]

    def declared(self, slot: str) -> Attribute | ClassType | None:
        hint = self.annotations.get(slot)
        options = [option for option in typing.get_args(hint) if option is not types.NoneType]
        if typing.get_origin(hint) in (typing.Union, types.UnionType) and len(options) == 1:
            hint = options[0]
        if isinstance(hint, type) and markers.is_interface(hint):
            return ClassType(PythonClass(hint))
        return prim.ANY if slot in assigned_attributes(self.cls) else None

    def is_constant(self, slot: str) -> bool:
        hint = self.annotations.get(slot)
        return slot in getattr(self.cls, "__constants__", ()) or typing.Final in (hint, typing.get_origin(hint))

    def entry_points(self) -> list[str]:
        """The methods that Python's calls reach in compiled form."""
        own = [vars(owner) for owner in self.cls.__mro__]
        marked = (markers.Modifier.EXPORT, markers.Modifier.SCRIPT_METHOD)
        # Looking a name up takes long, so only those are tried that some class has marked.
        likely = {name for table in own for name, member in table.items() if markers.modifier_of(member) in marked}
        names = dict.fromkeys(name for table in own for name in table if name == "forward" or name in likely)
        return [name for name in names if name == "forward" or markers.modifier_of(self.find(name).value) in marked]

    def start(self, builder: ClassBuilder) -> None:
        names = [builder.program.python_name(owner) for owner in self.cls.__mro__ if owner is not object]
        builder.set_lineage(names or ["builtins:object"])
        if self.is_interface:
            for owner in filter(markers.is_interface, self.cls.__mro__):
                for name, member in vars(owner).items():
                    if isinstance(member, types.FunctionType) and name != "__init__":
                        builder.need(name)
            return
        self._assume_unchanged(builder)
        if self.is_module and (builder.has_hooks or self.find(modules.CALL).owner):
            builder.need("__call__")
        for name in (*self.entry_points(), *self._implicit_members()):
            builder.need(name)
        for name, value in self._facts(builder):
            builder.add_attribute(name, value)
        if builder.is_constructible and not self.is_module:
            for name in CONSTRUCTORS:
                builder.need(name)

    def _assume_unchanged(self, builder: ClassBuilder) -> None:
        assume = builder.program.assume
        for owner in filter(_may_change, self.cls.__mro__):
            assume.names(owner)
        if self.is_module:
            for name in ("__call__", modules.CALL, *_ACCESSORS):
                assume.item(table_of(library.torch_type("nn.Module")), name)

    def _implicit_members(self) -> Iterator[str]:
        """The members that Python may use although no source names them, such as `__add__` for `a + b`."""
        defined = {
            name
            for owner in self.cls.__mro__[:-1]
            for name in dir(standins.CLASSES.get(library.qualified_name(owner), owner))
        }
        if any(library.qualified_name(owner) in standins.CLASSES for owner in self.cls.__mro__):
            defined.update(name for name in ("__call__", *_ACCESSORS) if self._is_users_member(name))
        hidden: list[str] = []
        if self.is_module:
            # What torch's own classes do on reading and assigning is built in.
            hidden = ["__repr__", "__str__", "__hash__", *(n for n in _ACCESSORS if not self._is_users_member(n))]
        yield from (name for name in IMPLICIT_METHODS if name in defined and name not in hidden)
        if {"keys", "__getitem__"} <= defined:
            yield "keys"
        if "__getattribute__" in defined and self.find("__getattribute__").owner:
            # It may look up names that the source does not spell.
            for name in sorted(defined):
                member = self.find(name).value
                if not (name.startswith("__") or callable(member) or isinstance(member, classmethod)):
                    yield name

    def _facts(self, builder: ClassBuilder) -> Iterator[tuple[str, object]]:
        """What the evaluator must know of a class beside its members, as class attributes."""
        cls = self.cls
        if builder.is_constructible and _tests_own_instances(cls):
            yield "_tests_own_instances", True
        if builder.is_constructible and _is_users(self.find("__del__").owner):
            yield "_has_finalizer", True
        if bases := _virtual_bases(cls):
            yield module.VIRTUAL_BASES, tuple(f"{base.__module__}:{base.__name__}" for base in bases)
        if issubclass(cls, enum.Enum):
            if issubclass(cls, enum.Flag) or self.find("_missing_").owner:
                yield "_makes_own_members", True
            yield "_member_order", tuple(member.name for member in cls)
            yield from cls.__members__.items()
        elif issubclass(cls, tuple) and hasattr(cls, "_fields"):
            yield "_fields", cls._fields
            yield "_field_default_pairs", tuple(getattr(cls, "_field_defaults", {}).items())

    def _is_users_member(self, name: str) -> bool:
        owner, member = self.find(name)
        return owner is not None and (_is_users(owner) or _patch_of(owner, name) is member)

    def find(self, name: str, after: type | None = None) -> Member:
        """Look a member up as Python would, but in the stand-ins of library classes. `after` is as for `super`."""
        order = self.cls.__mro__
        for owner in order[order.index(after) + 1 :] if after else order:
            if standin := standins.CLASSES.get(library.qualified_name(owner)):
                # A stand-in has the members of the class's bases too.
                definer = next((base for base in owner.__mro__ if name in vars(base)), owner)
                if (patch := _patch_of(definer, name)) is not UNDEFINED:
                    return Member(definer, patch)
                holders = standin.__mro__[:-1]
            else:
                is_compiled = library.is_compiled_source(owner.__module__) or (name == "forward" and _is_graph(owner))
                holders = (owner,) if is_compiled else ()
            for holder in holders:
                if name in vars(holder):
                    return Member(owner, _standing_in(vars(holder)[name]))
        return Member(None, None)

    def add_member(self, builder: ClassBuilder, name: str) -> None:
        after, short = builder.program.super_members.get(name, (None, name))
        if name == CALLED_GETATTR:
            short = "__getattr__"
        if after is not None and after not in self.cls.__mro__:
            return
        has_own_maker = isinstance(type(self.cls).__call__, types.FunctionType)
        if name in CONSTRUCTORS and (has_own_maker or (self.is_module and not builder.is_constructible)):
            return
        owner, member = self.find(short, after)
        if owner is None or (short == "__new__" and "_fields" in vars(owner)):
            if (inherited := self._inherited(short, is_super=short != name)) is not None:
                builder.add_method(
                    name, MethodKind.STATICMETHOD if short == "__new__" else MethodKind.METHOD, inherited
                )
            elif name == "__call__" and self.is_module and self.find(modules.CALL).owner:
                builder.add_method(name, MethodKind.METHOD, modules.call_module)
            elif not (self.is_module and add_call(builder, name)):
                self._add_for_standins(builder, name)
            return
        if name in _REFLECTED:
            builder.add_attribute(name + module.OWNER, builder.program.python_name(owner))
        methods = methods_for(member, owner, short)
        if methods is None and _is_users(owner) and after is None and not hasattr(type(member), "__get__"):
            builder.add_variable(name, self.cls)
            return
        order = self.cls.__mro__[self.cls.__mro__.index(after) + 1 :] if after else self.cls.__mro__
        builder.program.assume.member(tuple(filter(_may_change, order)), short)
        if methods is None:
            builder.add_attribute(name, member)
            return
        for method in methods:
            builder.add_method(name + method.suffix, method.kind, method.function, method.definition)

    def _inherited(self, name: str, is_super: bool) -> object:
        """What stands for a method that the class gets from a builtin base, if anything can."""
        is_exception = issubclass(self.cls, BaseException)
        if is_super:
            initialiser = objects.set_arguments if is_exception else objects.do_nothing
            of_modules = {"__call__": modules.call_module, "__getattr__": modules.find_registered}
            return {**objects.INHERITED, "__init__": initialiser, **(of_modules if self.is_module else {})}.get(name)
        foreign = [base for base in self.cls.__mro__[:-1] if not is_compiled_class(base) and name in vars(base)]
        if name != "__init__" or self.is_module or (foreign and not is_exception):
            return None
        return objects.do_nothing if is_exception or self.find("__new__").owner else objects.take_no_arguments

    def _add_for_standins(self, builder: ClassBuilder, name: str) -> None:
        """Add a member by which a stand-in asks what only Python can tell of a class."""
        if name == objects.FIELDS and dataclasses.is_dataclass(self.cls):
            fields = (objects.Field(field.name, field.init) for field in dataclasses.fields(self.cls))
            builder.add_attribute(name, tuple(fields))
        elif name == pytorch.DIVERGENCE and (divergences := sys.modules.get("torch.distributions.kl")):
            if (divergence := divergences._dispatch_kl(self.cls, self.cls)) is not NotImplemented:
                builder.add_method(name, MethodKind.METHOD, divergence)
        elif name == modules.OWN_FORWARD and self.is_module and _is_users(self.find("forward").owner):
            builder.add_attribute(name, True)


def _is_users(cls: type | None) -> bool:
    home = cls.__module__ if cls else "builtins"
    return not home.startswith(("torch.", "tensorscript.")) and library.is_compiled_source(home)


def _may_change(cls: type) -> bool:
    """Whether compiled code uses the members of a class, and Python can replace them."""
    return (
        is_mutable(cls)
        and (is_compiled_class(cls) or _is_graph(cls))
        and not cls.__module__.startswith("tensorscript.")
    )


def _patch_of(cls: type, name: str) -> object:
    """What has been put in place of a member of a library's class, or UNDEFINED."""
    member = item_of(table_of(cls), name) if is_mutable(cls) else UNDEFINED
    return member if is_patch(member, name, cls.__module__) else UNDEFINED


def _tests_own_instances(cls: type) -> bool:
    """Whether `isinstance` may hold for an object that does not derive from the class."""
    checks = any(_is_users(meta) and "__instancecheck__" in vars(meta) for meta in inspect.getmro(type(cls)))
    has_hook = isinstance(vars(cls).get("__subclasshook__"), classmethod)
    return checks or has_hook or bool(vars(cls).get("_is_protocol")) or _has_registered(cls)


def _has_registered(cls: type) -> bool:
    """Whether `register` has been called on an abstract class, or on one that derives from it."""
    if not issubclass(type(cls), abc.ABCMeta):
        return False
    return bool(abc._get_dump(cls)[0]) or any(map(_has_registered, cls.__subclasses__()))  # type: ignore[attr-defined]


def _virtual_bases(cls: type) -> list[type]:
    if cls is objects.Variables:
        return [dict]
    unrelated = (base for base in _ABSTRACT if base not in cls.__mro__ and base.__subclasshook__(cls) is NotImplemented)
    return [base for base in unrelated if issubclass(cls, base)]


def _standing_in(member: object) -> object:
    """A class may borrow a method of a builtin one, as in `__getattr__ = dict.__getitem__`."""
    if not isinstance(member, types.MethodDescriptorType | types.WrapperDescriptorType):
        return member
    if library.qualified_name(member.__objclass__) not in standins.CLASSES:
        return member
    return PythonClass(member.__objclass__).find(member.__name__).value or member


def _is_graph(cls: type) -> bool:
    """torch makes a class for each `GraphModule`, and writes its graph into that as `forward`."""
    return issubclass(cls, library.torch_type("fx.GraphModule"))
