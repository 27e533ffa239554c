"""Looking into an object without running any method of its class, which may raise, count or lie."""

from __future__ import annotations

import types
from collections import deque
from contextlib import suppress
from typing import Any

SCALARS = (types.NoneType, bool, int, float, str, bytes)


def own_fields(obj: object) -> dict[str, Any]:
    """Its `__dict__`, or an empty one."""
    for cls in type(obj).__mro__:
        if type(look_up := cls.__dict__.get("__getattribute__")) is types.WrapperDescriptorType:
            try:
                return look_up(obj, "__dict__")  # type: ignore[no-any-return]
            except AttributeError:
                break
    return {}


def slot_descriptors(cls: type) -> dict[str, types.MemberDescriptorType]:
    """By name, those that `__slots__` has made."""
    tables = (vars(owner) for owner in reversed(cls.__mro__) if "__slots__" in vars(owner))
    return {name: each for table in tables for name, each in table.items() if type(each) is types.MemberDescriptorType}


def slot_fields(obj: object) -> dict[str, object]:
    """Those of its `__slots__` that are filled."""
    found = {}
    for name, descriptor in slot_descriptors(type(obj)).items():
        with suppress(AttributeError):
            found[name] = descriptor.__get__(obj)
    return found


def modules_in(root: object) -> list[Any]:
    """`root.modules()`, which would hash them, and which a class may override."""
    found: dict[int, object] = {}
    pending = [root]
    while pending:
        if (module := pending.pop()) is not None and id(module) not in found:
            found[id(module)] = module
            pending += reversed(own_fields(module)["_modules"].values())
    return list(found.values())


def tuple_items(value: tuple[object, ...]) -> tuple[object, ...]:
    return tuple(tuple.__iter__(value))


def items_in(container: object) -> list[Any]:
    """The items of a builtin container, or of an instance of a subclass. Those of a dict are its values."""
    if isinstance(container, dict):
        return list(dict.values(container))
    base: Any = next(base for base in (tuple, list, set, frozenset, deque) if isinstance(container, base))
    return list(base.__iter__(container))


def describe(value: object) -> str:
    """Like `repr`, but any other object than a scalar, a tuple or a list is told by its class alone."""
    if type(value) in SCALARS:
        return repr(value)
    if isinstance(value, tuple):
        items = [describe(item) for item in tuple_items(value)]
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    if type(value) is list:
        return f"[{', '.join(map(describe, value))}]"
    return f"<{type(value).__name__}>"
