"""When a tree of modules gets twins, making whatever referred to one of them refer to its twin."""

from __future__ import annotations

import enum
import functools
import types
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from tensorscript.frontend import containers
from tensorscript.frontend.class_types import SOURCE, is_instance

_CONTAINERS = (dict, list, set, deque)
_CALLABLES = (types.MethodType, types.FunctionType, types.CellType, functools.partial)
_SCALARS = (str, int, float, bool, types.NoneType)


def _is_copyable(value: Any) -> bool:
    if type(value) in (*containers.LIST_TYPES, *containers.DICT_TYPES, set) or isinstance(value, (tuple, *_CALLABLES)):
        return True
    is_unique = isinstance(value, enum.Enum) or hasattr(type(value), "__del__")
    return is_instance(value) and not is_unique and SOURCE not in getattr(value, "__dict__", ())


def _slots(value: Any) -> dict[str, Any]:
    members = (member for cls in type(value).__mro__ if "__slots__" in vars(cls) for member in vars(cls).values())
    names = (member.__name__ for member in members if isinstance(member, types.MemberDescriptorType))
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _parts(value: Any) -> Iterable[Any]:
    match value:
        case types.MethodType():
            return value.__func__, value.__self__
        case types.FunctionType():
            defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
            return *(value.__closure__ or ()), *defaults, *vars(value).values()
        case types.CellType():
            return () if value == types.CellType() else (value.cell_contents,)
        case functools.partial():
            return value.func, *value.args, *value.keywords.values()
    items = (*value, *value.values()) if isinstance(value, dict) else value
    fields = (*getattr(value, "__dict__", {}).values(), *_slots(value).values())
    return (*items, *fields) if isinstance(value, (tuple, *_CONTAINERS)) else fields


class _Redirector:
    def __init__(self, twins: dict[int, Any]) -> None:
        self.twins = twins
        self.copies = dict(twins)
        self.seen = {id(twin): twin for twin in twins.values()}
        self.holders: dict[int, list[int]] = defaultdict(list)
        self.stale: set[int] = set()
        """The values through which an original is reached."""

    def explore(self, values: Iterable[Any], kinds: Any = object) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            is_new = id(value) not in self.seen and id(value) not in self.twins
            if is_new and isinstance(value, kinds) and _is_copyable(value):
                self.seen[id(value)] = value
                for part in _parts(value):
                    if type(part) not in _SCALARS:
                        self.holders[id(part)].append(id(value))
                        pending.append(part)

    def find_stale(self) -> None:
        pending = list(self.twins)
        while pending:
            found = set(self.holders.get(pending.pop(), ())) - self.stale
            self.stale |= found
            pending += found

    def moved(self, value: Any) -> Any:
        if id(value) in self.stale and id(value) not in self.copies:
            self.copies.setdefault(id(value), self._copy(value))
        return self.copies.get(id(value), value)

    def _table(self, table: dict[Any, Any]) -> dict[Any, Any]:
        return {self.moved(key): self.moved(item) for key, item in table.items()}

    def _copy(self, value: Any) -> Any:
        """What can be part of a cycle is noted before it is filled in."""
        new: Any
        match value:
            case types.MethodType():
                return types.MethodType(*map(self.moved, _parts(value)))
            case functools.partial():
                return functools.partial(
                    self.moved(value.func), *map(self.moved, value.args), **self._table(value.keywords)
                )
            case tuple():
                return tuple.__new__(type(value), map(self.moved, value))
            case types.CellType():
                new = self.copies[id(value)] = types.CellType()
                new.cell_contents = self.moved(value.cell_contents)
                return new
            case types.FunctionType():
                cells = tuple(map(self.moved, value.__closure__ or ()))
                new = types.FunctionType(value.__code__, value.__globals__, value.__name__, None, cells)
                if self.copies.setdefault(id(value), new) is not new:
                    return self.copies[id(value)]
                for name in functools.WRAPPER_ASSIGNMENTS:
                    setattr(new, name, getattr(value, name))
                new.__defaults__ = tuple(map(self.moved, value.__defaults__ or ())) or None
                new.__kwdefaults__ = self._table(value.__kwdefaults__ or {}) or None
            case _:
                makers = (cls.__new__ for cls in type(value).__mro__)
                allocate = next(maker for maker in makers if isinstance(maker, types.BuiltinFunctionType))
                new = self.copies[id(value)] = allocate(type(value))
                fields = containers.builtin_fields(value) if containers.has_contents(value) else {}
                fields.pop(containers.CONTENTS, None)
                for name, field in self._table(fields | _slots(value)).items():
                    containers.set_field(new, name, field)
                if isinstance(value, _CONTAINERS):
                    containers.refill(new, self._table(value) if isinstance(value, dict) else map(self.moved, value))
        if hasattr(value, "__dict__"):
            vars(new).update(self._table(vars(value)))
        return new


def redirect(twins: dict[int, Any]) -> None:
    """In the attributes of the twins, which are given by the ids of their originals, copy all that reaches an original.

    The objects that a hook alone refers to stay as they are, since its owner looks there for what it has recorded.
    """
    entries = [
        (vars(twin), name, value)
        for twin in twins.values()
        for name, value in vars(twin).items()
        if not name.startswith("_tensorscript")
    ]
    hooks = {id(value): value for _, name, value in entries if name.endswith("_hooks") and isinstance(value, dict)}
    redirector = _Redirector(twins)
    redirector.explore(value for _, _, value in entries if id(value) not in hooks)
    for registry in hooks.values():
        redirector.explore(registry.values(), _CALLABLES)
        for hook in registry.values():
            redirector.holders[id(hook)].append(id(registry))
    redirector.find_stale()
    for own, name, value in entries:
        own[name] = redirector.moved(value)
