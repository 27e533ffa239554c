"""The builtins by name. The package `builtins` fills this table, and the layers below it look names up here."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tensorscript.dialects.operators.core import Raise
from tensorscript.passes.specialize.abstract.values import Value
from tensorscript.passes.specialize.core.machine import Machine

T = TypeVar("T")
Implementation = TypeVar("Implementation", bound=Callable[..., Value])
BUILTINS: dict[str, Callable[..., Value]] = {}


def builtin(*names: str) -> Callable[[Implementation], Implementation]:
    """Implement builtins. A method is named `kind.name`, and an attribute `kind:name`.

    The function gets the machine and then the arguments, which may be of any type and may still be tagged. Only the
    receiver of a method is known to be of its kind.
    """

    def register(implementation: Implementation) -> Implementation:
        BUILTINS.update(dict.fromkeys(names, implementation))
        return implementation

    return register


def fold(function: Callable[..., T], *arguments: object, **keywords: object) -> T:
    """Let Python compute with constants; what it raises, the program raises."""
    try:
        return function(*arguments, **keywords)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        name = next(cls.__name__ for cls in type(error).__mro__ if not cls.__name__.startswith("Unicode"))
        raise Raise(name, str(error).replace("\0", "\\0")) from None


def is_builtin(name: str) -> bool:
    return name in BUILTINS


def run_builtin(m: Machine, name: str, *arguments: Value) -> Value:
    """For a layer that cannot import the builtin. The program's own calls go through `calls.call_builtin`."""
    return BUILTINS[name](m, *arguments)
