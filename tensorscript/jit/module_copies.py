"""Copying what a tree of modules holds: all of it, or what refers to a module that has got a twin."""

from __future__ import annotations

import abc
import copy
import enum
import functools
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from tensorscript.frontend import containers, library
from tensorscript.frontend.assumptions import is_mutable
from tensorscript.frontend.class_types import SOURCE, is_compiled_class, is_instance
from tensorscript.frontend.fields import SCALARS, items_in, own_fields, slot_fields
from tensorscript.jit.frozen import Memo

_CONTAINERS = (dict, list, set, deque)
_CALLABLES = (types.MethodType, types.FunctionType, types.CellType, functools.partial)
_PLAIN_BASES = (object, tuple, OrderedDict, defaultdict, types.SimpleNamespace, Generic, abc.ABC, *_CONTAINERS)
_COPYING = {"__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"}
T = TypeVar("T")
K = TypeVar("K")
V = TypeVar("V")


def _is_copyable(value: object) -> bool:
    if type(value) in (*containers.LIST_TYPES, *containers.DICT_TYPES, set) or isinstance(value, (tuple, *_CALLABLES)):
        return True
    is_unique = isinstance(value, enum.Enum) or hasattr(type(value), "__del__")
    return is_instance(value) and not is_unique and SOURCE not in own_fields(value)


def _parts(value: object) -> Iterable[object]:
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
    keys = dict.keys(value) if isinstance(value, dict) else ()
    items = items_in(value) if isinstance(value, (tuple, *_CONTAINERS)) else ()
    return *keys, *items, *own_fields(value).values(), *slot_fields(value).values()


class _Copier:
    """Copies an object part by part, without calling any method of its class."""

    copies: Memo
    """By the id of the original."""

    def moved(self, value: T) -> T:
        """What stands for a part in the copy."""
        raise NotImplementedError

    def _table(self, table: dict[K, V]) -> dict[K, V]:
        items = OrderedDict.items(table) if isinstance(table, OrderedDict) else dict.items(table)
        return {self.moved(key): self.moved(item) for key, item in items}

    def _copy(self, value: object) -> Any:
        """What can be part of a cycle is entered in `copies` before it is filled in."""
        new: Any
        match value:
            case types.MethodType():
                return types.MethodType(self.moved(value.__func__), self.moved(value.__self__))
            case functools.partial():
                return functools.partial(
                    self.moved(value.func), *map(self.moved, value.args), **self._table(value.keywords)
                )
            case tuple():
                new = tuple.__new__(type(value), [self.moved(item) for item in items_in(value)])
                new = self.copies.setdefault(id(value), new)
            case types.CellType():
                new = self.copies[id(value)] = types.CellType()
                new.cell_contents = self.moved(value.cell_contents)
                return new
            case types.FunctionType():
                cells = tuple(map(self.moved, value.__closure__ or ()))
                new = types.FunctionType(value.__code__, value.__globals__, value.__name__, None, cells)
                # Its cells may have led back to it, and have had it copied by now.
                if id(value) in self.copies:
                    return self.copies[id(value)]
                self.copies[id(value)] = new
                for attribute in functools.WRAPPER_ASSIGNMENTS:
                    setattr(new, attribute, getattr(value, attribute))
                new.__defaults__ = tuple(map(self.moved, value.__defaults__ or ())) or None
                new.__kwdefaults__ = self._table(value.__kwdefaults__ or {}) or None
            case _:
                makers = (cls.__new__ for cls in type(value).__mro__)
                allocate = next(maker for maker in makers if isinstance(maker, types.BuiltinFunctionType))
                new = self.copies[id(value)] = allocate(type(value))
                fields = containers.builtin_fields(value) if containers.has_contents(value) else {}
                fields.pop(containers.CONTENTS, None)
                for name, field in self._table(fields | slot_fields(value)).items():
                    containers.set_field(new, name, field)
                if isinstance(value, dict):
                    containers.refill(new, self._table(value))
                elif isinstance(value, _CONTAINERS):
                    containers.refill(new, map(self.moved, items_in(value)))
        own_fields(new).update(self._table(own_fields(value)))
        return new


class _DeepCopier(_Copier):
    def __init__(self, memo: Memo) -> None:
        self.copies = memo

    def moved(self, value: object) -> Any:
        if type(value) in SCALARS:
            return value
        if id(value) in self.copies:
            return self.copies[id(value)]
        if type(value) in (dict, OrderedDict, set) and not value and not own_fields(value):
            # Each module has a dozen empty tables of hooks.
            self.copies.setdefault(id(self.copies), []).append(value)
            return self.copies.setdefault(id(value), type(value)())
        if isinstance(value, library.torch_type("jit.ScriptFunction")):
            # It cannot be copied, and no more needs to be than any other function.
            return value
        if isinstance(value, library.torch_type("Tensor")) and value.is_sparse_csr:
            # torch cannot copy one deeply.
            return self.copies.setdefault(id(value), value.detach().clone().requires_grad_(value.requires_grad))
        if isinstance(value, _CALLABLES) or not _is_copyable(value) or _says_how_to_copy(type(value)):
            return copy.deepcopy(value, self.copies)
        # As in `deepcopy`, the memo keeps alive what its ids stand for.
        self.copies.setdefault(id(self.copies), []).append(value)
        return self._copy(value)


def _says_how_to_copy(cls: type) -> bool:
    """A class of the user's does by the methods that exist for it; one that is written in C may hold anything."""
    bases = (base for base in cls.__mro__ if base not in _PLAIN_BASES)
    return any(not is_mutable(base) or not is_compiled_class(base) or _COPYING & vars(base).keys() for base in bases)


def deep_copy(value: T, memo: Memo) -> T:
    """`copy.deepcopy`, which would ask each object's `__getattr__` for `__deepcopy__`, and iterate over containers."""
    copier: _Copier = _DeepCopier(memo)
    return copier.moved(value)


class _Redirector(_Copier):
    def __init__(self, twins: dict[int, object]) -> None:
        self.twins = twins
        self.copies = dict(twins)
        self.seen = {id(twin): twin for twin in twins.values()}
        self.holders: dict[int, list[int]] = defaultdict(list)
        self.stale: set[int] = set()
        """The values through which an original is reached."""

    def explore(self, values: Iterable[object], kinds: type | tuple[type, ...] = object) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            is_new = id(value) not in self.seen and id(value) not in self.twins
            if is_new and isinstance(value, kinds) and _is_copyable(value):
                self.seen[id(value)] = value
                for part in _parts(value):
                    if type(part) not in SCALARS:
                        self.holders[id(part)].append(id(value))
                        pending.append(part)

    def find_stale(self) -> None:
        pending = list(self.twins)
        while pending:
            found = set(self.holders.get(pending.pop(), ())) - self.stale
            self.stale |= found
            pending += found

    def moved(self, value: object) -> Any:
        if id(value) in self.stale and id(value) not in self.copies:
            self.copies.setdefault(id(value), self._copy(value))
        return self.copies.get(id(value), value)


def redirect(twins: dict[int, object]) -> None:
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
