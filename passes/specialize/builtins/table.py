"""Finding and calling builtins by name."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.terms import UNDEFINED, Builtin, Opaque
from tensorscript.passes.specialize import boxing, exceptions, objects, tensors
from tensorscript.passes.specialize.machine import Machine
from tensorscript.passes.specialize.values import FROZENSET, Value, kind_of

Implementation = TypeVar("Implementation", bound=Callable[..., Value])
_TABLE: dict[str, Callable[..., Value]] = {}


def builtin(*names: str) -> Callable[[Implementation], Implementation]:
    """Implement builtins. A method is named `kind.name`, and an attribute `kind:name`.

    The function gets the machine and then the arguments, which may still be tagged.
    """

    def register(implementation: Implementation) -> Implementation:
        _TABLE.update(dict.fromkeys(names, implementation))
        return implementation

    return register


@cache
def table() -> dict[str, Callable[..., Value]]:
    package = importlib.import_module(__name__.rsplit(".", 1)[0])
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _TABLE


def fold(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Let Python compute with constants; what it raises, the program raises."""
    try:
        return function(*arguments, **keywords)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        name = next(cls.__name__ for cls in type(error).__mro__ if not cls.__name__.startswith("Unicode"))
        raise Raise(name, str(error).replace("\0", "\\0")) from None


def is_builtin(name: str) -> bool:
    return name in table()


def call_builtin(m: Machine, name: str, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    if name.startswith("aten."):
        return tensors.call_operator(m, name, arguments, keywords)
    if name.startswith("method.") and arguments:
        receiver = objects.contents_of(m, boxing.narrow(m, arguments[0]))
        return call_builtin_method(m, receiver, name[len("method.") :], arguments[1:], keywords)
    if name not in table():
        if exceptions.is_exception_class(m, Builtin(name)):
            return exceptions.new_exception(m, name, *arguments)
        raise Unsupported(f"'{name}' is not supported in compiled code")
    try:
        return _TABLE[name](m, *arguments, **keywords)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        raise Raise("TypeError", f"{name}() does not take these {len(arguments) + len(keywords)} argument(s)") from None


def find_method(receiver: Value, name: str) -> str | None:
    if getattr(receiver, "cls", None) == FROZENSET and not hasattr(frozenset, name):
        return None
    if (qualified := f"{kind_of(receiver)}.{name}") in table():
        return qualified
    found = tensors.operator_name(receiver, name)
    return found and f"aten.{found}"


def call_builtin_method(
    m: Machine, receiver: Value, name: str, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    found = find_method(receiver, name)
    if found is None:
        if isinstance(receiver, Tensor):
            raise Unsupported.of(Opaque.of_operator(f"{kind_of(receiver)}.{name}"))
        raise Raise("AttributeError", f"'{kind_of(receiver)}' object has no attribute '{name}'")
    return call_builtin(m, found, [receiver, *arguments], keywords)


def find_property(m: Machine, value: Value, name: str) -> Value:
    if operator := tensors.operator_name(value, name, "property"):
        return tensors.call_operator(m, operator, [value], {})
    found = table().get(f"{kind_of(value)}:{name}") or table().get(f":{name}")
    return UNDEFINED if found is None else found(m, value)
