"""The members of a Python class, as members of a `module.class`."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import inspect
import sys
import types
import typing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from xdsl.ir import Attribute

from tensorscript.dialects import module, prim
from tensorscript.frontend import dataclass_methods, library, markers, standins
from tensorscript.frontend.class_types import ClassType, assigned_attributes, is_compiled_class
from tensorscript.frontend.hints import annotations_of
from tensorscript.frontend.standins import modules, objects, pytorch
from tensorscript.frontend.trees import Given, template

if TYPE_CHECKING:
    from tensorscript.frontend.program import ClassBuilder

_OPERATORS = [prefix + name for name in prim.BINARY_OPERATORS for prefix in ("", "r", "i")]
_CONTAINER_METHODS = ("len", "iter", "next", "reversed", "contains", "getitem", "setitem", "delitem")
_CONVERSIONS = ("bool", "int", "float", "index", "str", "repr", "format", "hash", "abs", "call", "getattr", "setattr")
_OTHERS = ("copy", "deepcopy", "round")
IMPLICIT_METHODS = [
    f"__{name}__"
    for name in (*_OPERATORS, *prim.COMPARISONS, *prim.UNARY_OPERATORS, *_CONTAINER_METHODS, *_CONVERSIONS, *_OTHERS)
]
"""Methods that Python calls without their names standing in the source."""
_ACCESSORS = ("__getattr__", "__setattr__")
CONSTRUCTORS = ("__new__", "__init__")
_annotations: WeakKeyDictionary[type, dict[str, Any]] = WeakKeyDictionary()


def super_member(owner_name: str, name: str) -> str:
    """The member that `super().name` means in a method of that class."""
    return f"super({owner_name}).{name}"


def add_call(builder: ClassBuilder, name: str) -> bool:
    """Add a member through which a module's hooks run, if that is what `name` is. They depend on the instance."""
    if name == modules.CALL:
        builder.add_method(name, "method", modules.call_with_hooks if builder.has_hooks else modules.call_forward)
    elif name == "__call__" and builder.has_hooks:
        builder.add_method(name, "method", modules.call_module)
    else:
        return False
    return True


@dataclass(frozen=True)
class PythonClass:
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
    def annotations(self) -> dict[str, Any]:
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
        names = dict.fromkeys(name for owner in self.cls.__mro__ for name in vars(owner))
        marked = ("export", "script_method")
        return [name for name in names if name == "forward" or markers.modifier_of(self.find(name)[1]) in marked]

    def start(self, builder: ClassBuilder) -> None:
        names = [builder.program.python_name(owner) for owner in self.cls.__mro__ if owner is not object]
        builder.set_lineage(names or ["builtins:object"])
        if self.is_interface:
            for owner in filter(markers.is_interface, self.cls.__mro__):
                for name, member in vars(owner).items():
                    if isinstance(member, types.FunctionType) and name != "__init__":
                        builder.need(name)
            return
        if builder.has_hooks:
            builder.need("__call__")
        defined = {
            name
            for owner in self.cls.__mro__[:-1]
            for name in dir(standins.CLASSES.get(library.qualified_name(owner), owner))
        }
        # What torch's own classes do on reading and assigning is built in.
        hidden = ["__repr__", "__str__", "__hash__"] * self.is_module
        hidden += [name for name in _ACCESSORS if self.is_module and not _is_users(self.find(name)[0])]
        for name in (*self.entry_points(), *(n for n in IMPLICIT_METHODS if n in defined and n not in hidden)):
            builder.need(name)
        if builder.is_constructible and _tests_own_instances(self.cls):
            builder.add_attribute("_tests_own_instances", True)
        if {"keys", "__getitem__"} <= defined:
            builder.need("keys")
        if issubclass(self.cls, enum.Enum):
            if issubclass(self.cls, enum.Flag) or self.find("_missing_")[0]:
                builder.add_attribute("_makes_own_members", True)
            builder.add_attribute("_member_order", tuple(member.name for member in self.cls))
            for name, member in self.cls.__members__.items():
                builder.add_attribute(name, member)
        elif issubclass(self.cls, tuple) and hasattr(self.cls, "_fields"):
            builder.add_attribute("_fields", self.cls._fields)
            builder.add_attribute("_field_default_pairs", tuple(getattr(self.cls, "_field_defaults", {}).items()))
        for name in CONSTRUCTORS if builder.is_constructible and not self.is_module else ():
            builder.need(name)

    def find(self, name: str, after: type | None = None) -> tuple[type | None, Any]:
        """The class that provides a member, and the member."""
        order = self.cls.__mro__
        for owner in order[order.index(after) + 1 :] if after else order:
            standin = standins.CLASSES.get(library.qualified_name(owner))
            is_compiled = library.is_compiled_source(owner.__module__)
            for holder in standin.__mro__[:-1] if standin else [owner] if is_compiled else []:
                if name in vars(holder):
                    return owner, _standing_in(vars(holder)[name])
        return None, None

    def _inherited(self, name: str, is_super: bool) -> Any:
        """What stands for a method that the class gets from a builtin base, if anything can."""
        is_exception = issubclass(self.cls, BaseException)
        if is_super:
            initialiser = objects.set_arguments if is_exception else objects.do_nothing
            methods = {"__new__": objects.allocate, "__init__": initialiser, "__post_init__": objects.do_nothing}
            return {**methods, "__getattr__": objects.find_nothing, "__setattr__": objects.set_field}.get(name)
        foreign = [base for base in self.cls.__mro__[:-1] if not is_compiled_class(base) and name in vars(base)]
        if name != "__init__" or self.is_module or (foreign and not is_exception):
            return None
        return objects.do_nothing if is_exception or self.find("__new__")[0] else objects.take_no_arguments

    def add_member(self, builder: ClassBuilder, name: str) -> None:
        after, short = builder.program.super_members.get(name, (None, name))
        if after is not None and after not in self.cls.__mro__:
            return
        has_own_maker = isinstance(type(self.cls).__call__, types.FunctionType)
        if name in CONSTRUCTORS and (has_own_maker or (self.is_module and not builder.is_constructible)):
            return
        if name == objects.FIELDS and dataclasses.is_dataclass(self.cls):
            fields = (objects.Field(field.name, field.init) for field in dataclasses.fields(self.cls))
            builder.add_attribute(name, tuple(fields))
        if name == pytorch.DIVERGENCE and (divergences := sys.modules.get("torch.distributions.kl")):
            if (divergence := divergences._dispatch_kl(self.cls, self.cls)) is not NotImplemented:
                builder.add_method(name, "method", divergence)
        if name == modules.OWN_FORWARD and self.is_module and _is_users(self.find("forward")[0]):
            builder.add_attribute(name, True)
        owner, member = self.find(short, after)
        if owner is None or (short == "__new__" and "_fields" in vars(owner)):
            if (inherited := self._inherited(short, after is not None)) is not None:
                builder.add_method(name, "staticmethod" if short == "__new__" else "method", inherited)
            elif self.is_module and after is not None and short == "__call__":
                builder.add_method(name, "method", modules.call_module)
            elif self.is_module:
                add_call(builder, name)
            return
        is_users = _is_users(owner)
        if is_users and isinstance(member, types.FunctionType | staticmethod | property):
            builder.program.assume(builder.program.class_namespace(owner if after else self.cls), short)
        if _is_from_namedtuple(member):
            # The evaluator has the others built in.
            if short == "_make":
                builder.add_method(name, "classmethod", objects.make_record)
        elif isinstance(member, staticmethod | classmethod):
            builder.add_method(name, type(member).__name__, member.__func__)
        elif isinstance(member, property) and library.qualified_name(member.fget) == modules.PARAMETRIZED:
            builder.add_method(name, "property", modules.parametrized(short))
        elif isinstance(member, functools.cached_property):
            builder.add_method(name + module.CACHED, "method", member.func)
        elif isinstance(member, library.torch_type("distributions.utils.lazy_property")):
            builder.add_method(name + module.CACHED, "method", member.wrapped)
        elif isinstance(member, property):
            builder.add_method(name, "property", member.fget)
            if member.fset is not None:
                builder.add_method(name, "setter", member.fset)
        elif member is vars(modules.Module).get(short) and isinstance(member, types.FunctionType):
            builder.add_method(name, "method", member, _passing_on(member))
        elif isinstance(member, types.FunctionType):
            generated = dataclass_methods.definition_of(owner, member, short)
            if generated is not dataclass_methods.LEFT_OUT:
                builder.add_method(name, "method", member, generated)
        elif "_tensorscript_inline" in getattr(member, "__dict__", ()):
            builder.add_method(name, "method", member)
        elif hasattr(type(member), "__get__") and is_compiled_class(type(member)):
            for kind, function in objects.described(member, short).items():
                builder.add_method(name, kind, function)
        elif not isinstance(member, types.MemberDescriptorType | enum.Enum) and not hasattr(type(member), "__set__"):
            if is_users and after is None and not hasattr(type(member), "__get__"):
                builder.add_variable(name, self.cls)
            else:
                builder.add_attribute(name, member)


def _passing_on(function: types.FunctionType) -> Any:
    """A method that calls `function`. Every module has those of `nn.Module`, which are so translated only once."""
    here = ast.Pass(lineno=function.__code__.co_firstlineno, col_offset=0)
    text = "def method(self, /, *args, **kwargs): return shared(self, *args, **kwargs)"
    return template(text, here, shared=Given(function))[0]


def _is_users(cls: type | None) -> bool:
    home = cls.__module__ if cls else "builtins"
    return not home.startswith(("torch.", "tensorscript.")) and library.is_compiled_source(home)


def _tests_own_instances(cls: type) -> bool:
    """Whether `isinstance` may hold for an object that does not derive from the class."""
    checks = any(_is_users(meta) and "__instancecheck__" in vars(meta) for meta in inspect.getmro(type(cls)))
    return checks or bool(vars(cls).get("_is_protocol")) or isinstance(vars(cls).get("__subclasshook__"), classmethod)


def _is_from_namedtuple(member: Any) -> bool:
    code = getattr(getattr(member, "__func__", member), "__code__", None)
    return isinstance(code, types.CodeType) and code.co_qualname.startswith("namedtuple.<locals>.")


def _standing_in(member: Any) -> Any:
    """A class may borrow a method of a builtin one, as in `__getattr__ = dict.__getitem__`."""
    if not isinstance(member, types.MethodDescriptorType | types.WrapperDescriptorType):
        return member
    if library.qualified_name(member.__objclass__) not in standins.CLASSES:
        return member
    return PythonClass(member.__objclass__).find(member.__name__)[1] or member
