"""What a compile may take as fixed about its inputs.

At first everything is: sizes, strides, numbers, the lengths of lists. Whatever is then seen to change is left
open from there on, so the number of variants is bounded while that which never changes stays a constant.

    call with x of shape   compiled for
    [8, 64]                8x64
    [5, 64]                ?x64
    [3, 64]                (the same code)
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from tensorscript.dialects import aten, dtypes, prim
from tensorscript.dialects.aten import TensorInfo
from tensorscript.dialects.operators.core.layout import dense_order
from tensorscript.dialects.terms import Input, Opaque, Term
from tensorscript.frontend import library
from tensorscript.frontend.containers import DICT_TYPES, LIST_TYPES

LONGEST_FIXED_CONTAINER = 64
"""A longer one is an input from the start: each item that is fixed takes a guard in every call."""
MOST_RECORD_OUTLINES = 4
"""So many sets of keys of a dict of unlike tensors get variants of their own, since one type for all says little."""
_DEEPEST_TYPE = 8
"""Ends the search for a type in a container that holds itself."""
_HARMLESS = {"__new__", "__init__", "__deepcopy__", "__reduce_ex__", "__repr__", "__torch_function__"}
"""The methods of `Tensor` that a subclass may override without changing what is computed."""


class Unusable(Exception):
    """A tensor that compiled code cannot take."""


class TrueArray(np.ndarray[Any, Any]):
    """Without torch, arrays stand for the tensors of a loaded module. This one was an array all along."""


def needs_copy(value: object) -> bool:
    """Whether this is an array with negative or uneven strides, or of the other byte order."""
    if not isinstance(value, np.ndarray) or not value.itemsize:
        return False
    steps = [stride for size, stride in zip(value.shape, value.strides) if size > 1]
    return any(step < 0 or step % value.itemsize for step in steps) or not value.dtype.isnative


def plain_array(value: object) -> np.ndarray[Any, Any]:
    """A NumPy scalar or an instance of a subclass as an array, unless it computes otherwise than one."""
    if isinstance(value, np.ndarray) and type(value).__mul__ is not np.ndarray.__mul__:
        raise Unusable(f"is a {type(value).__name__}, whose operators are not those of an array")
    return np.asarray(value)


def is_plain_tensor(tensor: object) -> bool:
    """Whether torch computes with a tensor as with one that is of no subclass, and gives such results."""
    torch = sys.modules["torch"]
    cls: Any = type(tensor)
    if cls is torch.Tensor or cls is torch.nn.Parameter:
        return True
    own = {name for base in cls.__mro__ if base not in torch.nn.Parameter.__mro__ for name in vars(base)}
    overrides = {name for name in own - _HARMLESS if callable(getattr(torch.Tensor, name, None))}
    return cls.__torch_function__ is torch.nn.Parameter.__torch_function__ and not overrides


def _fits_storage(tensor: Any) -> bool:
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return not tensor.numel() or bool((last + 1) * tensor.itemsize <= tensor.untyped_storage().nbytes())


def tensor_info(tensor: Any, as_torch: bool = False) -> TensorInfo:
    """Everything about a tensor or array but its elements."""
    flavor: aten.Flavor = "torch"
    if isinstance(tensor, np.ndarray | np.generic):
        if needs_copy(plain_array(tensor)):
            raise Unusable("has negative or uneven strides, or the other byte order: make a plain copy of it")
        if isinstance(tensor, np.generic):
            flavor = "numpy_scalar"
        elif not as_torch or isinstance(tensor, TrueArray):
            flavor = "numpy"
        name, strides = tensor.dtype.name, tuple(stride // max(tensor.itemsize, 1) for stride in tensor.strides)
    elif tensor.device.type != "cpu" or str(tensor.layout) != "torch.strided" or tensor.is_nested:
        raise Unusable(f"is on {tensor.device} with layout {tensor.layout}: only strided CPU tensors can be compiled")
    elif tensor.is_neg():
        raise Unusable("is a lazily negated view: call resolve_neg() on it")
    elif not sys.modules["torch"]._C._has_storage(tensor) or tensor._is_zerotensor():
        raise Unusable("has no memory of its own, as inside the transforms of torch.func")
    elif type(tensor).__name__.startswith("Uninitialized"):
        raise Unusable("is not initialised: call the lazy module once first")
    elif not is_plain_tensor(tensor):
        raise Unusable(f"is a {type(tensor).__name__}, which has its own rules: use as_subclass(torch.Tensor)")
    elif not _fits_storage(tensor):
        raise Unusable("reaches beyond its storage, which has been resized")
    else:
        name, strides = str(tensor.dtype).removeprefix("torch."), tuple(tensor.stride())
    if name not in dtypes.BY_NAME:
        raise Unusable(f"has the dtype {name}, which is not supported")
    shape = tuple(tensor.shape)
    order = dense_order(shape, strides)
    return TensorInfo(dtypes.BY_NAME[name], shape, order, strides if order is None else None, flavor)


def _requires_grad(value: object) -> bool:
    """Whether a tensor does, or any in a container that has a type."""
    if isinstance(value, tuple | list | dict):
        return any(map(_requires_grad, value.values() if isinstance(value, dict) else value))
    return isinstance(value, library.torch_type("Tensor")) and bool(value.requires_grad)


def _is_record(container: object) -> bool:
    """Whether this is a dict whose names stand for tensors of several dtypes or ranks."""
    if not isinstance(container, dict) or not all(isinstance(key, str) for key in container):
        return False
    return len({(value.dtype, value.ndim) for value in container.values() if library.is_tensor(value)}) > 1


def _all_known(types: list[Attribute | None]) -> list[Attribute] | None:
    known = [each for each in types if each is not None]
    return known if len(known) == len(types) else None


def _common(old: Iterable[int | None], new: Iterable[int | None]) -> tuple[int | None, ...]:
    return tuple(a if a == b else None for a, b in zip(old, new))


class History:
    """What the inputs of one entry point have been."""

    def __init__(self) -> None:
        self._shapes: dict[object, tuple[int | None, ...]] = {}
        self._strides: dict[object, tuple[int | None, ...]] = {}
        self._opened: dict[tuple[str, int], frozenset[int]] = {}
        self._values: dict[str, frozenset[object]] = {}
        self._changed: set[str] = set()

    def copy(self) -> History:
        twin = object.__new__(type(self))
        twin.__dict__ = {name: table.copy() for name, table in vars(self).items()}
        return twin

    def _varies(self, name: str, summary: object, most: int = 1) -> bool:
        if name not in self._changed:
            self._values[name] = self._values.get(name, frozenset()) | {summary}
            if len(self._values[name]) > most:
                self._changed.add(name)
        return name in self._changed

    def open_sizes(self, name: str, rank: int, dimensions: Iterable[int]) -> None:
        """Treat these sizes as if they had been seen to change."""
        self._opened[name, rank] = frozenset(dimensions)

    def _tensor(self, name: str, info: TensorInfo, exact_ones: bool) -> tuple[TensorInfo, tuple[str, ...]]:
        key = (name, info.rank)
        seen = self._shapes[key] = _common(self._shapes.get(key, info.shape), info.shape)
        shape: list[int | None] = []
        names: list[str] = []
        for dimension, (size, common) in enumerate(zip(info.shape, seen)):
            # 0 and 1 broadcast and reshape unlike other sizes, so they keep variants of their own.
            is_special = exact_ones and size in (0, 1)
            if dimension in self._opened.get(key, ()):
                shape.append(None)
                names.append(f"{name}/{dimension}")
            elif common is None and not is_special:
                # Sizes that are equal now get one name, and are guarded to stay equal. "+" means at least 2.
                shape.append(None)
                names.append(f"{size}+" if exact_ones else f"{size}")
            else:
                shape.append(size)
        if info.strides is not None:
            self._strides[key] = _common(self._strides.get(key, info.strides), info.strides)
            info = replace(info, strides=self._strides[key])
        return replace(info, shape=tuple(shape)), tuple(names)

    def _item_type(self, name: str, values: Iterable[Any], as_torch: bool, depth: int = 0) -> Attribute | None:
        """One type for all items of a container, if they are made of scalars, tensors and containers alone."""
        if depth > _DEEPEST_TYPE:
            return None
        found: dict[object, list[Any]] = {}
        for value in values:
            kind = (value.dtype, value.ndim, type(value)) if library.is_tensor(value) else type(value)
            found.setdefault((kind, len(value)) if kind is tuple else kind, []).append(value)
        types = [self._alike_type(name, alike, as_torch, depth) for alike in found.values()]
        known = _all_known(types)
        return prim.union(known) if known else None

    def _alike_type(self, name: str, alike: list[Any], as_torch: bool, depth: int) -> Attribute | None:
        first = alike[0]
        if library.is_tensor(first):
            infos = [tensor_info(tensor, as_torch) for tensor in alike]
            info = [self._tensor(f"{name}[]", each, exact_ones=False)[0] for each in infos][-1]
            if any(each.order is None or each.order != info.order for each in infos):
                info = replace(info, order=None, strides=(None,) * info.rank)
            return aten.TensorType(info)
        columns: list[Iterable[Any]]
        generic: type[prim.GenericType]
        if type(first) is tuple:
            generic, columns = prim.TupleType, list(zip(*alike))
        elif type(first) in (*LIST_TYPES, set):
            generic = prim.SetType if type(first) is set else prim.ListType
            columns = [[item for items in alike for item in items]]
        elif type(first) in DICT_TYPES:
            generic = prim.DictType
            columns = [[key for table in alike for key in table], [v for table in alike for v in table.values()]]
        else:
            return prim.SCALAR_TYPES.get(type(first))
        parts = [self._item_type(f"{name}/{i}", column, as_torch, depth + 1) for i, column in enumerate(columns)]
        known = _all_known(parts)
        return None if known is None else generic.of(*known)

    def describer(
        self, as_torch: Callable[[str], bool], is_frozen: Callable[[object], bool]
    ) -> Callable[[str, object], Term]:
        """For `Snapshot`. `as_torch` tells, by its name, an array that follows torch's rules."""

        def describe(name: str, value: Any) -> Term:
            try:
                if library.is_tensor(value):
                    info = tensor_info(value, as_torch(name))
                    if is_frozen(value):
                        return Input(name, aten.TensorType(info), frozen=True)
                    info, sizes = self._tensor(name, info, exact_ones=True)
                    return Input(name, aten.TensorType(info), sizes, requires_grad=_requires_grad(value))
                if isinstance(value, bool | int | float | str):
                    is_open = not isinstance(value, bool) and self._varies(f"{name}:{type(value)}", repr(value))
                    fits = not isinstance(value, int) or -(1 << 63) <= value < 1 << 63
                    return Input(name, prim.SCALAR_TYPES[type(value)]) if is_open and fits else None
                outline = len(value) if isinstance(value, list) else tuple(value)
                most = MOST_RECORD_OUTLINES if _is_record(value) else 1
                if self._varies(name, outline, most) or len(value) > LONGEST_FIXED_CONTAINER:
                    found = self._alike_type(name, [value], as_torch(name), 0)
                    return None if found is None else Input(name, found, requires_grad=_requires_grad(value))
            except Unusable as error:
                return Opaque(f"{name} {error}") if library.is_tensor(value) else None
            return None

        return describe
