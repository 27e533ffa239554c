"""Telling what a library defines from what has been patched into it.

The compiler knows the functions of torch by their names, which `functools.wraps` gives to a replacement too.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
import types

from tensorscript.dialects import prim
from tensorscript.dialects.errors import CompileError, Place
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend import library
from tensorscript.frontend.assumptions import Assumptions, Look, item_of, table_of

_KNOWN_BY_NAME = {"torch", "torchvision", "numpy", "einops", *sys.stdlib_module_names}
_WRAPPING = {"torch", "tensorscript", "typing_extensions"}
"""Beside Python's own, the packages whose decorators those libraries use."""
_DESCRIPTORS = (
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.WrapperDescriptorType,
    types.BuiltinFunctionType,
)
_OPERATORS = [prefix + name for name in prim.BINARY_OPERATORS for prefix in ("", "r", "i")]
_PROTOCOLS = ("getitem", "setitem", "len", "iter", "contains", "bool", "int", "float", "index", "abs")
_COMPUTING = {f"__{name}__" for name in (*_OPERATORS, *prim.COMPARISONS, *prim.UNARY_OPERATORS, *_PROTOCOLS)}
_TO_TEXT = ("print", "str", "repr", "format")


def _package(module_name: object) -> str:
    return module_name.partition(".")[0] if isinstance(module_name, str) else ""


def home_of(function: types.FunctionType) -> str:
    """The module that defined a function, whatever its `__module__` says."""
    return str(function.__globals__.get("__name__"))


def is_wrapper_of_library(function: types.FunctionType) -> bool:
    home = home_of(function)
    return _package(home) in _WRAPPING or not library.is_compiled_source(home)


def is_disguised(function: object) -> bool:
    """Whether a function has the name of a library's, and other code."""
    if not isinstance(function, types.FunctionType) or _package(function.__module__) not in _KNOWN_BY_NAME:
        return False
    if _package(home_of(function)) != _package(function.__module__):
        return not is_wrapper_of_library(function)
    file = function.__code__.co_filename
    return not file.startswith("<") and file != function.__globals__.get("__file__", file)


def function_in(member: object) -> object:
    """What a class's member calls."""
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    return member.fget if isinstance(member, property) else member


def is_patch(member: object, name: str, home: str) -> bool:
    """Whether a member of a library's class or module is not the one that the module or package `home` put there."""
    function = function_in(member)
    if isinstance(function, types.FunctionType):
        # Dynamo wraps methods of `nn.Module` for its own bookkeeping.
        return is_disguised(function) or not f"{function.__module__}.".startswith((f"{home}.", "torch._dynamo."))
    if isinstance(function, _DESCRIPTORS):
        return function.__name__ != name and not name.startswith("_")
    is_active = callable(function) or isinstance(function, functools.partialmethod)
    return is_active and not isinstance(function, type) and _package(type(function).__module__) != _package(home)


@functools.cache
def _attributes_read(code: types.CodeType) -> list[tuple[str | None, str]]:
    """Each with the global that it is read from, if it is."""
    return [
        (before.argval if before.opname == "LOAD_GLOBAL" else None, read.argval)
        for before, read in itertools.pairwise(dis.get_instructions(code))
        if read.opname in ("LOAD_ATTR", "LOAD_METHOD")
    ]


class TorchPatches:
    """What has been patched into `Tensor`, and into the functions through which torch's own do their work."""

    def __init__(self, assumed: Assumptions) -> None:
        self.assumed = assumed
        self._used: set[str] = set()

    @functools.cached_property
    def _table(self) -> dict[str, object]:
        if not (tensor := library.torch_type("Tensor")):
            self.assumed.item(sys.modules, "torch")
            return {}
        self.assumed.names(tensor)
        return table_of(tensor)

    @functools.cached_property
    def members(self) -> dict[str, object]:
        """The patches of `Tensor`."""
        names = [name for name in list(self._table) if is_patch(item_of(self._table, name), name, "torch")]
        return {name: self.assumed.item(self._table, name) for name in names}

    def member(self, name: str) -> object | None:
        """The patch that code reaches by this attribute of a tensor, if there is one."""
        self._used.add(name)
        if item_of(self._table, name) is not UNDEFINED:
            self.assumed.item(self._table, name)
        return self.members.get(name)

    def use_builtin(self, name: str) -> None:
        """Code uses an operator or a builtin function, which for a tensor calls special methods."""
        plain = name[1:] if name[1:] in prim.BINARY_OPERATORS else name
        for special in _TO_TEXT if name in _TO_TEXT else (name, plain, f"r{plain}"):
            self.member(f"__{special}__")

    def require_own_operators(self) -> None:
        for name, member in self.members.items():
            if name in _COMPUTING or (name.startswith("__") and name in self._used):
                code = member.__code__ if isinstance(member, types.FunctionType) else None
                places = [Place(code.co_filename, code.co_firstlineno)] if code else []
                raise CompileError(f"torch.Tensor.{name} has been replaced, which compiled code cannot follow", places)

    def is_reached_by(self, function: types.FunctionType) -> bool:
        """Whether a function that is compiled as an operator would call a patch, as `F.relu` calls `torch.relu`."""
        self.assumed.assume(function, Look.ATTRIBUTE, "__code__")
        torch, reaches = loaded_torch(), False
        for holder, name in _attributes_read(function.__code__) if torch else ():
            if holder is None:
                reaches |= self.member(name) is not None
            elif holder == "torch" and callable(table_of(torch).get(name)):
                reaches |= is_patch(self.assumed.item(table_of(torch), name), name, "torch")
        return reaches
