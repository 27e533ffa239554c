"""The JSON member of a saved module: what loading needs beside the IR and the tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tensorscript.archive import weights
from tensorscript.dialects import aten, module
from tensorscript.dialects.terms import Input, Record, Term
from tensorscript.frontend import library
from tensorscript.frontend.class_types import SOURCE, SlotValue, slot_values
from tensorscript.frontend.dynamic_sizes import checked_sizes, declared_for
from tensorscript.frontend.program import Program
from tensorscript.frontend.snapshot import Snapshot
from tensorscript.functions import compiled_methods
from tensorscript.jit.frozen import FROZEN
from tensorscript.jit.objects import is_module


@dataclass
class Manifest:
    root: str
    """The symbol of the module that `load` returns."""
    entry_points: dict[str, list[str]]
    """By the Python name of a class, the methods that Python can call."""
    parameters: dict[str, bool]
    """The tensors that are parameters, and whether each requires grad."""
    arrays: dict[str, str] = field(default_factory=dict)
    """The tensors that are NumPy's, with their flavor."""
    not_persistent: dict[str, list[str]] = field(default_factory=dict)
    """By module, the buffers that `state_dict` leaves out."""
    preserved_attrs: list[str] | None = None
    """None unless it is frozen."""
    views: weights.Views = field(default_factory=dict)
    orders: weights.Orders = field(default_factory=dict)
    dynamic_sizes: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """By module, for those that have declared any."""


def tensors_in(snapshot: Snapshot) -> dict[str, weights.Tensor]:
    """By name, the tensors of a snapshot in which nothing else is an input."""
    return {name: snapshot.objects[name] for name in snapshot.inputs()}


def tensor_name(term: Term) -> str | None:
    """None unless the term is a tensor. A complex one is known by its real part, and a sparse one by its values."""
    parts = term.items if isinstance(term, Record) else (term,)
    return next((part.name for part in parts if isinstance(part, Input)), None)


def registered_tensors(snapshot: Snapshot) -> Iterator[tuple[SlotValue, Term]]:
    """Each parameter and buffer, with its term."""
    for name, state in snapshot.states.items():
        if is_module(obj := snapshot.objects[name]):
            for slot in slot_values(obj):
                if slot.kind in module.TENSOR_SLOTS and slot.value is not None:
                    yield slot, state[slot.name]


def _parameters(snapshot: Snapshot, tensors: Mapping[str, object]) -> dict[str, bool]:
    found = {name: each for name, each in tensors.items() if isinstance(each, library.torch_type("nn.Parameter"))}
    # Without torch, a parameter is an array that is registered as one.
    for slot, term in registered_tensors(snapshot):
        if slot.kind is module.SlotKind.PARAMETER and (name := tensor_name(term)) is not None:
            found[name] = slot.value
    return {name: getattr(tensor, "requires_grad", False) for name, tensor in found.items()}


def manifest_of(root: object, program: Program, views: weights.Views) -> Manifest:
    snapshot, frozen = program.snapshot, vars(root).get(FROZEN)
    tensors = tensors_in(snapshot)
    modules = {name: snapshot.objects[name] for name in snapshot.states if is_module(snapshot.objects[name])}
    compiled = [obj for obj in modules.values() if SOURCE in vars(obj)]
    inputs = snapshot.inputs().values()
    flavors = {term.name: term.type.data.flavor for term in inputs if isinstance(term.type, aten.TensorType)}
    return Manifest(
        root=snapshot.symbol_of(root),
        entry_points={program.class_of(obj).python_name.data: compiled_methods(obj) for obj in compiled},
        parameters=_parameters(snapshot, tensors),
        arrays={name: flavor for name, flavor in flavors.items() if flavor != "torch"},
        not_persistent={name: sorted(obj._non_persistent_buffers_set) for name, obj in modules.items()},
        preserved_attrs=None if frozen is None else frozen.preserved(root),
        views=views,
        orders=weights.orders_of(tensors, views),
        dynamic_sizes={name: checked_sizes(declared_for(obj)) for name, obj in modules.items() if declared_for(obj)},
    )
