"""Reading and writing the user's objects as compiled code sees them, without running their `__getattr__`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

from tensorscript.dialects import module
from tensorscript.dialects.module import Registration
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.frontend import containers, library
from tensorscript.frontend.fields import items_in, own_fields
from tensorscript.frontend.signature import TrueArray
from tensorscript.frontend.snapshot import Namespace

if TYPE_CHECKING:
    import torch

Array: TypeAlias = np.ndarray[tuple[int, ...], np.dtype[np.generic]]
TensorOrArray: TypeAlias = "torch.Tensor | Array"
DEEPEST_NESTING = 8
"""How far into containers to look for tensors. The limit also ends the search in one that holds itself."""


def is_module(obj: object) -> bool:
    """Whether it is an `nn.Module`, or what stands for one in a process without torch."""
    return "_modules" in own_fields(obj)


def is_torch_tensor(obj: object) -> TypeGuard[torch.Tensor]:
    return isinstance(obj, library.torch_type("Tensor"))


def modules_in(root: Any) -> list[object]:
    """A module and all those below it. Any other object has none."""
    return list(root.modules()) if is_module(root) else []


def leaves(value: object, depth: int = DEEPEST_NESTING) -> list[object]:
    """What a value holds, through tuples, lists and dicts."""
    if not isinstance(value, tuple | list | dict) or not depth:
        return [value]
    return [leaf for item in items_in(value) for leaf in leaves(item, depth - 1)]


def tensors_in(value: object) -> list[TensorOrArray]:
    return [leaf for leaf in leaves(value) if library.is_tensor(leaf)]


def attribute_tables(holder: object) -> list[dict[str, object]]:
    """The `__dict__` of an object, and the registries of parameters, buffers and submodules if it has those."""
    own = getattr(holder, "__dict__", {})
    return [own, *(own[registry] for registry in module.REGISTRIES.values() if registry in own)]


def read_attribute(holder: object, name: str) -> object:
    """`UNDEFINED` if there is none."""
    if isinstance(holder, Namespace):
        return holder.read(name)
    if not hasattr(holder, "__dict__"):
        return getattr(holder, name, UNDEFINED)
    return next((table[name] for table in attribute_tables(holder) if name in table), UNDEFINED)


def _register(holder: object, name: str, kind: object) -> None:
    """Finish a `register_parameter` or `register_buffer`, whose tensor is already stored as a plain attribute."""
    own = vars(holder)
    registry = own["_parameters" if kind == Registration.PARAMETER else "_buffers"]
    tensor = own.pop(name, registry.get(name))
    if kind == Registration.PARAMETER and is_torch_tensor(tensor):
        tensor = library.torch_type("nn.Parameter")(tensor, tensor.is_floating_point())
    registry[name] = tensor
    if kind == Registration.TRANSIENT:
        own["_non_persistent_buffers_set"].add(name)


def store_attribute(holder: object, name: str, value: object) -> None:
    if isinstance(holder, Namespace):
        holder.write(name, value)
        return
    if isinstance(holder, np.ndarray):
        raise TypeError("the program changes the shape or `.data` of a tensor in place, which an array cannot follow")
    own, *registries = attribute_tables(holder)
    if type(value) is np.ndarray and isinstance(own.get(name), TrueArray):
        value = value.view(TrueArray)
    registry = next((registry for registry in registries if name in registry), None)
    if "_modules" in own and isinstance(value, library.torch_type("nn.Module")):
        setattr(holder, name, value)
    elif registry is not None:
        registry[name] = value
    elif name.startswith(module.REGISTER):
        _register(holder, name.removeprefix(module.REGISTER), value)
    else:
        containers.set_field(holder, name, value)
