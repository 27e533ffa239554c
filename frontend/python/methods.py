"""The methods that stand for a member of a Python class: a function, a property or another descriptor."""

from __future__ import annotations

import ast
import enum
import functools
import types
from typing import Any, NamedTuple

from tensorscript.dialects import module
from tensorscript.dialects.module import MethodKind
from tensorscript.frontend import library
from tensorscript.frontend.class_types import is_compiled_class
from tensorscript.frontend.fields import own_fields
from tensorscript.frontend.python import dataclass_methods
from tensorscript.frontend.python.trees import Given, function_template
from tensorscript.frontend.standins import modules, objects


class Method(NamedTuple):
    kind: MethodKind
    function: object
    definition: ast.FunctionDef | None = None
    """What to compile in place of the function's own source."""
    suffix: str = ""
    """What follows the member's name in the method's."""


def methods_for(member: Any, owner: type, name: str) -> list[Method] | None:
    """None for a member that is plain data; no methods for one that is built in, or that compiled code lacks."""
    if _is_from_namedtuple(member):
        return [Method(MethodKind.CLASSMETHOD, objects.make_record)] if name == "_make" else []
    if isinstance(member, staticmethod | classmethod):
        return [
            Method(
                MethodKind.STATICMETHOD if isinstance(member, staticmethod) else MethodKind.CLASSMETHOD, member.__func__
            )
        ]
    if isinstance(member, types.FunctionType):
        return _for_function(member, owner, name)
    if isinstance(member, functools.cached_property):
        return [Method(MethodKind.METHOD, member.func, suffix=module.CACHED)]
    if isinstance(member, library.torch_type("distributions.utils.lazy_property")):
        return [Method(MethodKind.METHOD, member.wrapped, suffix=module.CACHED)]
    if isinstance(member, property):
        return _for_property(member, name)
    if "_tensorscript_inline" in own_fields(member):
        return [Method(MethodKind.METHOD, member)]
    if hasattr(type(member), "__get__") and is_compiled_class(type(member)):
        return [Method(MethodKind(kind), function) for kind, function in objects.described(member, name).items()]
    return [] if isinstance(member, enum.Enum) or hasattr(type(member), "__set__") else None


def _for_function(function: types.FunctionType, owner: type, name: str) -> list[Method]:
    if function is vars(modules.Module).get(name):
        return [Method(MethodKind.METHOD, function, _passing_on(function))]
    if not dataclass_methods.is_generated(owner, function):
        return [Method(MethodKind.METHOD, function)]
    definition = dataclass_methods.definition_of(owner, function, name)
    return [] if definition is None else [Method(MethodKind.METHOD, function, definition)]


def _for_property(member: property, name: str) -> list[Method]:
    if type(member).__get__ is not property.__get__:
        return [Method(MethodKind.PROPERTY, objects.refuse_property)]
    if library.qualified_name(member.fget) == modules.PARAMETRIZED:
        return [Method(MethodKind.PROPERTY, modules.parametrized(name))]
    return [
        Method(MethodKind.PROPERTY, member.fget),
        *([Method(MethodKind.SETTER, member.fset)] if member.fset else []),
    ]


def _passing_on(function: types.FunctionType) -> ast.FunctionDef:
    """A method that calls `function`. Every module has those of `nn.Module`, which are so translated only once."""
    text = "def method(self, /, *args, **kwargs): return shared(self, *args, **kwargs)"
    return function_template(text, function.__code__.co_firstlineno, shared=Given(function))


def _is_from_namedtuple(member: object) -> bool:
    function = member.__func__ if isinstance(member, classmethod | staticmethod) else member
    return isinstance(function, types.FunctionType) and function.__code__.co_qualname.startswith("namedtuple.<locals>.")
