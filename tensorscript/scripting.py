"""`script`."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from tensorscript.collector import without_collection
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.torch_version import old_torch
from tensorscript.frontend import library
from tensorscript.frontend.class_types import is_instance
from tensorscript.frontend.dynamic_sizes import DynamicSizes, checked_sizes
from tensorscript.frontend.python.source import NoSource, definition_of
from tensorscript.frontend.python.wrappers import unwrap
from tensorscript.functions import ENGINE, P, R, ScriptFunction, script_object, with_dynamic_sizes

if TYPE_CHECKING:
    from tensorscript.script_module import ScriptModule

T = TypeVar("T")


class _Module(Protocol):
    """An `nn.Module`, to a type checker that may not have torch."""

    def named_modules(self) -> object: ...


@overload
def script(obj: type[T], optimize: object = None, *, example_inputs: object = None) -> type[T]: ...  # type: ignore[overload-overlap]
@overload
def script(
    obj: _Module, optimize: object = None, *, example_inputs: object = None, dynamic_sizes: DynamicSizes | None = None
) -> ScriptModule: ...
@overload
def script(
    obj: Callable[P, R],
    optimize: object = None,
    *,
    example_inputs: object = None,
    dynamic_sizes: DynamicSizes | None = None,
) -> ScriptFunction[P, R]: ...
@overload
def script(
    obj: T, optimize: object = None, *, example_inputs: object = None, dynamic_sizes: DynamicSizes | None = None
) -> T: ...
def script(
    obj: Any,
    optimize: object = None,
    _frames_up: int = 0,
    _rcb: object = None,
    example_inputs: object = None,
    *,
    dynamic_sizes: DynamicSizes | None = None,
) -> Any:
    """Compile a module, an exported program, a function, or an object with methods.

    Machine code is made at the first call. A module shares its weights with the original. A class comes back as it is:
    its instances are compiled wherever compiled code uses them. `dynamic_sizes` lists, by the name of a parameter, the
    dimensions that take any size from the first compile on. The other parameters are those of `torch.jit.script`, and
    have no effect.
    """
    declared = checked_sizes(dynamic_sizes)
    return with_dynamic_sizes(_scripted(obj), declared)


def _scripted(obj: Any) -> Any:
    if isinstance(obj, type):
        return obj
    if library.is_torchs(obj) and (message := old_torch()):
        raise CompileError(message)
    if isinstance(obj, library.torch_type("export.ExportedProgram")):
        from tensorscript.script_module import from_exported

        return from_exported(obj)
    if isinstance(obj, library.torch_type("nn.Module")):
        with without_collection():
            from tensorscript.script_module import script_module

            return script_module(obj)
    if isinstance(obj, types.FunctionType) and "__prepare_scriptable__" in vars(obj):
        obj = vars(obj)["__prepare_scriptable__"]()
    elif is_instance(obj) and hasattr(type(obj), "__prepare_scriptable__") and not hasattr(type(obj), ENGINE):
        obj = obj.__prepare_scriptable__()
    if hasattr(type(obj), ENGINE) or isinstance(obj, ScriptFunction | list | dict):
        return obj
    function = unwrap(obj)
    if isinstance(function, types.FunctionType) and library.builtin_term(function) is None:
        try:
            definition_of(function)
        except NoSource as error:
            raise CompileError(str(error)) from None
    if is_instance(obj) and function is obj and not isinstance(obj, functools.partial):
        return script_object(obj)
    if not callable(obj):
        raise TypeError(
            f"script takes a module, a function, a class or an object with methods, not {type(obj).__name__}"
        )
    return ScriptFunction(obj)
