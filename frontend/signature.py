"""What a compile may take as fixed about its inputs.

At first everything is: sizes, strides, numbers, the lengths of lists. Whatever is then seen to change is left
open from there on, so the number of variants is bounded while that which never changes stays a constant.

    call with x of shape   compiled for
    [8, 64]                8x64
    [5, 64]                ?x64
    [3, 64]                (the same code)
"""

from __future__ import annotations

import copy
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import Attribute

from tensorscript.dialects import aten, dtypes, prim
from tensorscript.dialects.aten import TensorInfo
from tensorscript.dialects.operators.core.layout import dense_order
from tensorscript.dialects.terms import Input, Opaque, Term
from tensorscript.frontend import fields, library
from tensorscript.frontend.containers import DICT_TYPES, LIST_TYPES
from tensorscript.frontend.dynamic_sizes import DynamicSizes, dynamic_dimensions

LONGEST_FIXED_CONTAINER = 64
"""A longer one is an input from the start: each item that is fixed takes a guard in every call."""
MOST_RECORD_OUTLINES = 4
"""So many sets of keys of a dict of unlike tensors get variants of their own, since one type for all says little."""
MOST_CHANNELS = 4
"""A tensor of rank 3 whose first size is at most this may be an image."""
_REMEMBERED_SHAPES = 32
"""Of each tensor, to tell which sizes have always been equal. Few entry points compile more often."""
_POSITION = re.compile(r"\[\d+\]")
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


def _is_image(value: Any) -> bool:
    return library.is_tensor(value) and value.ndim == 3 and value.shape[0] <= MOST_CHANNELS


def _family(name: str) -> str:
    """What the items of a sequence have in common: `xs[]` for `xs[0]` and `xs[1]`."""
    return _POSITION.sub("[]", name)


class Growth(NamedTuple):
    """A size of the tensor in some field, or the int in it, that calls are known to change."""

    field: str
    rank: int | None = None
    dimension: int | None = None


_Past: TypeAlias = dict[int, int]
"""By the number of a call, what one size was in it."""


class _SizeNames:
    """Names the open sizes of one call. Those that have always been equal share a name, and are guarded to stay so."""

    def __init__(self) -> None:
        self._by_size: defaultdict[int, dict[str, _Past]] = defaultdict(dict)

    def name_for(self, own: str, size: int, past: _Past) -> str:
        names = self._by_size[size]
        fitting = (name for name, other in names.items() if all(other.get(call, n) == n for call, n in past.items()))
        name = next(fitting, own)
        names.setdefault(name, {}).update(past)
        return name


class History:
    """What the inputs of one entry point have been."""

    anticipates_batches = True
    """Whether a list of images that is seen to change in one way is expected to change in the other too."""

    def __init__(self) -> None:
        self.dynamic_sizes: DynamicSizes = {}
        self.growth: frozenset[Growth] = frozenset()
        self.singles_out_ones = True
        """0 and 1 broadcast and reshape unlike other sizes, so at first they keep variants of their own."""
        self._calls, self._names = 0, _SizeNames()
        self._shapes: dict[tuple[str, int], tuple[int | None, ...]] = {}
        self._past: dict[tuple[str, int], tuple[tuple[int, tuple[int, ...]], ...]] = {}
        self._strides: dict[tuple[str, int], tuple[int | None, ...]] = {}
        self._values: dict[str, frozenset[object]] = {}
        self._changed: set[str] = set()
        self._ragged: set[str] = set()
        """The families of the sequences whose length changes. What changes in one item is open in all."""
        self._changed_in_family: set[tuple[object, ...]] = set()
        """A family with the type of a scalar, or with the rank and a dimension of a tensor."""
        self._batches: set[str] = set()
        """The lists of images that may have any number of any size."""

    def copy(self) -> History:
        twin = object.__new__(type(self))
        twin.__dict__ = {name: copy.copy(table) for name, table in vars(self).items()}
        return twin

    def declare(self, dynamic_sizes: DynamicSizes) -> None:
        """Leave these open too."""
        joined = {name: {*added, *self.dynamic_sizes.get(name, ())} for name, added in dynamic_sizes.items()}
        self.dynamic_sizes = {**self.dynamic_sizes, **joined}

    def _varies(self, name: str, summary: object, most: int = 1) -> bool:
        if name not in self._changed:
            self._values[name] = self._values.get(name, frozenset()) | {summary}
            if len(self._values[name]) > most:
                self._changed.add(name)
        return name in self._changed

    def _is_in_ragged(self, name: str) -> bool:
        return any(_family(name).startswith(f"{holder}[]") for holder in self._ragged)

    def _grows(self, name: str, rank: int | None = None, dimension: int | None = None) -> bool:
        return not name.startswith("self.") and Growth(name.rpartition(".")[2], rank, dimension) in self.growth

    def _scalar_varies(self, name: str, value: object) -> bool:
        if type(value) is int and self._grows(name):
            return True
        if self._varies(f"{name}:{type(value)}", repr(value)):
            self._changed_in_family.add((_family(name), type(value)))
            return True
        return self._is_in_ragged(name) and (_family(name), type(value)) in self._changed_in_family

    def _changed_dimensions(self, name: str, shape: tuple[int, ...]) -> set[int]:
        key = (name, len(shape))
        seen = self._shapes[key] = _common(self._shapes.get(key, shape), shape)
        changed = {dimension for dimension, size in enumerate(seen) if size is None}
        self._changed_in_family.update((_family(name), len(shape), dimension) for dimension in changed)
        return changed

    def _free_dimensions(self, name: str, shape: tuple[int, ...]) -> set[int]:
        """Those that take any size: none is taken to equal another, or to be over 1."""
        rank = len(shape)
        free = dynamic_dimensions(self.dynamic_sizes, name, rank)
        if self._is_in_ragged(name):
            free.update(d for d in range(rank) if (_family(name), rank, d) in self._changed_in_family)
        if rank == 3 and name.removesuffix("/0[]") in self._batches:
            free.update((1, 2))
        return free

    def _tensor(self, name: str, info: TensorInfo, is_item: bool = False) -> tuple[TensorInfo, tuple[str, ...]]:
        """Its type, and the names of its open sizes. An item of a container of any length has no use for those."""
        key, sizes = (name, info.rank), tuple(size or 0 for size in info.shape)
        changed, free = self._changed_dimensions(name, sizes), self._free_dimensions(name, sizes)
        if is_item or not self.singles_out_ones:
            free |= changed
        past = self._past[key] = (*self._past.get(key, ())[-_REMEMBERED_SHAPES:], (self._calls, sizes))
        shape: list[int | None] = list(sizes)
        names: list[str] = []
        for dimension, size in enumerate(sizes):
            if dimension in free:
                shape[dimension] = None
                names.append(f"{name}/{dimension}")
            elif size <= 1 and self._grows(name, info.rank, dimension):
                shape[dimension] = None
                names.append(self._names.name_for(f"{name}/{dimension}", size, {}))
            elif size > 1 and (dimension in changed or self._grows(name, info.rank, dimension)):
                shape[dimension] = None
                earlier = {call: each[dimension] for call, each in past if each[dimension] > 1}
                # "+" means at least 2.
                names.append(self._names.name_for(f"{name}/{dimension}+", size, earlier))
        if info.strides is not None:
            self._strides[key] = _common(self._strides.get(key, info.strides), info.strides)
            info = replace(info, strides=self._strides[key])
        return replace(info, shape=tuple(shape)), tuple(names)

    def _note_length(self, name: str, items: Sequence[Any]) -> None:
        """For a sequence that is compiled for each length."""
        if self._varies(f"{name}:length", len(items)):
            self._ragged.add(_family(name))
            # The first item must already know what changes in the last.
            for position, item in enumerate(items):
                if isinstance(item, int | float | str):
                    self._scalar_varies(f"{name}[{position}]", item)
                elif library.is_tensor(item) and not getattr(item, "is_nested", False):
                    self._changed_dimensions(f"{name}[{position}]", tuple(item.shape))

    def _is_batch(self, name: str, items: Any, has_changed: bool) -> bool:
        """Whether this is an argument like a detector's, which would otherwise compile for its length and its sizes."""
        is_argument = self.anticipates_batches and not name.startswith("self.")
        if not (is_argument and isinstance(items, list) and items and all(map(_is_image, items))):
            return False
        first, shape = f"{name}[0]", tuple(items[0].shape)
        if has_changed or (
            len(items) == 1 and (self._changed_dimensions(first, shape) or self._free_dimensions(first, shape))
        ):
            self._batches.add(name)
        return name in self._batches

    def _container(self, name: str, value: Any, as_torch: bool) -> Input | None:
        # Keys are kept as text, since `warm` stores a history.
        outline = len(value) if isinstance(value, list) else tuple(map(fields.describe, value))
        has_changed = self._varies(name, outline, MOST_RECORD_OUTLINES if _is_record(value) else 1)
        is_open = self._is_batch(name, value, has_changed) or has_changed or len(value) > LONGEST_FIXED_CONTAINER
        if is_open and (found := self._alike_type(name, [value], as_torch, 0)) is not None:
            return Input(name, found, requires_grad=_requires_grad(value))
        if isinstance(value, list):
            self._note_length(name, value)
        return None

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
            info = [self._tensor(f"{name}[]", each, is_item=True)[0] for each in infos][-1]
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
        self._calls, self._names = self._calls + 1, _SizeNames()

        def describe(name: str, value: Any) -> Term:
            try:
                if library.is_tensor(value):
                    info = tensor_info(value, as_torch(name))
                    if is_frozen(value):
                        return Input(name, aten.TensorType(info), frozen=True)
                    info, sizes = self._tensor(name, info)
                    return Input(name, aten.TensorType(info), sizes, requires_grad=_requires_grad(value))
                if isinstance(value, bool | int | float | str):
                    is_open = not isinstance(value, bool) and self._scalar_varies(name, value)
                    fits = not isinstance(value, int) or -(1 << 63) <= value < 1 << 63
                    return Input(name, prim.SCALAR_TYPES[type(value)]) if is_open and fits else None
                if not isinstance(value, tuple):
                    return self._container(name, value, as_torch(name))
                self._note_length(name, value)
            except Unusable as error:
                return Opaque(f"{name} {error}") if library.is_tensor(value) else None
            return None

        return describe
