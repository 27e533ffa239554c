"""The caller's side of a program that anticipates the state which its first call leaves: see `specialize.first_call`.

Guards are made by walking terms beside values. The later state has no values yet, so they are made up. The program
reads all its inputs before it branches, so each variant also fills the slots of the other state with such values.
"""

from __future__ import annotations

import copy
from collections import OrderedDict
from dataclasses import replace

import numpy as np

from tensorscript.dialects import aten, prim
from tensorscript.dialects.interface import IS_FIRST, Interface
from tensorscript.dialects.terms import UNDEFINED, Container, ContainerKind, Input, Record, Ref, Term, subterms
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend import containers
from tensorscript.frontend.program import Program
from tensorscript.frontend.signature import tensor_info
from tensorscript.jit import results
from tensorscript.jit.guards import Guards

_SCALARS: dict[object, object] = {prim.BOOL: False, prim.INT: 0, prim.FLOAT: 0.0, prim.STR: ""}
_OPEN_SIZE = 2
"""Every open size allows for this one."""


def _made_up(term: Input) -> object:
    if not isinstance(term.type, aten.TensorType):
        return _SCALARS[term.type]
    info, torch = term.type.data, loaded_torch()
    shape = [_OPEN_SIZE if size is None else size for size in info.shape]
    if torch is not None and info.flavor == "torch":
        with torch.inference_mode(False):
            return torch.empty(shape, dtype=getattr(torch, info.dtype.name))
    array = np.zeros(shape, info.dtype.name)
    return array[()] if info.flavor == "numpy_scalar" else array


class AnticipatedState:
    """One of the two states that a program serves."""

    def __init__(self, program: Program, interface: Interface, is_first: bool) -> None:
        self._program, self._is_first, real = program, is_first, program.snapshot
        self.snapshot = snapshot = copy.copy(real)
        """It has the made-up objects too, and holds them unless this is the first state."""
        snapshot.objects, snapshot.states, snapshot.contents = (
            dict(real.objects),
            dict(real.states),
            dict(real.contents),
        )
        self._other_terms: list[Term] = []
        for holder, name, later in interface.anticipated:
            if name == "__class__":
                snapshot.objects[holder] = results.allocate(self._class_of(later))
                snapshot.states[holder], snapshot.contents[holder] = {}, {}
                continue
            value, is_made_up = self._value_of(later), holder not in real.states
            self._other_terms.append(later if is_first else snapshot.states[holder].get(name, UNDEFINED))
            if is_made_up:
                containers.set_field(snapshot.objects[holder], name, value)
            if is_made_up or not is_first:
                snapshot.states[holder] = {**snapshot.states[holder], name: later}
                snapshot.contents[holder] = {**snapshot.contents[holder], name: value}
        outputs = [output for output in interface.outputs if is_first or output.slot not in interface.first_outputs]
        made_up = snapshot.states.keys() - real.states.keys() if is_first else ()
        reads = [read for read in interface.reads if read.holder not in made_up]
        self.interface = replace(interface, outputs=tuple(outputs), reads=tuple(reads))
        """As it is for the calls in this state."""

    def _class_of(self, term: Term) -> type:
        found = results.python_object(term, self._program)
        assert isinstance(found, type)
        return found

    def _value_of(self, term: Term) -> object:
        snapshot = self.snapshot
        match term:
            case tuple():
                return tuple(map(self._value_of, term))
            case Record(cls, items):
                return results.allocate(self._class_of(cls), self._value_of(items))
            case Ref(name) | Input(name) | Container(_, name) if name in snapshot.objects:
                return snapshot.objects[name]
            case Input(name):
                return snapshot.objects.setdefault(name, _made_up(term))
            case Container(kind, name, items, cls):
                parts = [self._value_of(item) for item in items]
                held = parts if kind is ContainerKind.LIST else (OrderedDict if cls else dict)(parts)  # type: ignore[arg-type]
                snapshot.objects[name] = snapshot.contents[name] = held
                return held
        return term if isinstance(term, int | float | str | None) else results.python_object(term, self._program)

    def supply(self, guards: Guards) -> None:
        """Fill the slots that no guard of this state does."""
        guards.input(guards.table.constant(self._is_first), Input(IS_FIRST, prim.BOOL), self._is_first)
        for term in subterms(tuple(self._other_terms)):
            if isinstance(term, Input) and not term.frozen and term.name not in guards.input_names:
                value, type_ = _made_up(term), term.type
                if isinstance(type_, aten.TensorType):
                    type_ = aten.TensorType(tensor_info(value, as_torch=type_.data.flavor == "torch"))
                guards.input(guards.table.constant(value), Input(term.name, type_), value)
