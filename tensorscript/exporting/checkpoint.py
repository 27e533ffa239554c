"""The state that a program starts from: what a new handle holds, and what a rehearsal goes back to."""

from __future__ import annotations

import copy
import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorscript.dialects import module
from tensorscript.dialects.terms import UNDEFINED, Container, Input, Term, subterms
from tensorscript.execution.engine import Engine
from tensorscript.execution.results import store_attribute
from tensorscript.frontend import library
from tensorscript.frontend.class_types import HOOKS, slot_values
from tensorscript.frontend.program import ROOT
from tensorscript.frontend.signature import History
from tensorscript.frontend.snapshot import Namespace

Cell = tuple[str, str]
"""An instance and one of its attributes."""


@dataclass(eq=False)
class Storage:
    """Memory that one or several tensors view."""

    start: int
    end: int
    content: bytes = b""

    def read(self) -> bytes:
        return bytes((ctypes.c_char * (self.end - self.start)).from_address(self.start))


def address_and_strides(tensor: Any) -> tuple[int, list[int]]:
    if isinstance(tensor, np.ndarray):
        return tensor.ctypes.data, [stride // tensor.itemsize for stride in tensor.strides]
    return tensor.data_ptr(), list(tensor.stride())


def _storages(tensors: dict[str, Any]) -> dict[str, Storage]:
    spans = []
    for name, tensor in tensors.items():
        start, strides = address_and_strides(tensor)
        reach = sum((size - 1) * max(stride, 0) for size, stride in zip(tensor.shape, strides))
        spans.append((start, start + (0 if 0 in tensor.shape else reach + 1) * tensor.itemsize, name))
    storages, last = {}, Storage(0, 0)
    for start, end, name in sorted(spans):
        last = storages[name] = last if start < last.end else Storage(start, end)
        last.end = max(last.end, end)
    for storage in set(storages.values()):
        storage.content = storage.read()
    return storages


def _attributes(holder: Any) -> dict[str, Any]:
    if isinstance(holder, Namespace):
        return {name: holder.read(name) for name in holder.used}
    return {name: value for name, kind, value in slot_values(holder) if kind != "constant" and name not in HOOKS}


class Checkpoint:
    def __init__(self, engine: Engine) -> None:
        describe = History().describer(lambda _: engine.arrays_are_tensors, lambda _: False)
        engine.program.take_snapshot(
            lambda name, value: describe(name, value) if library.is_tensor(value) else None, **{ROOT: engine.root}
        )
        snapshot = engine.program.snapshot
        self.objects, self.states = snapshot.objects, snapshot.states
        self.inputs: dict[int, Input] = {key: term for key, term in snapshot.seen.items() if isinstance(term, Input)}
        """By the id of each tensor."""
        tensors = {term.name: self.objects[term.name] for term in self.inputs.values()}
        self.tensors = {name: np.array(t) if isinstance(t, np.generic) else t for name, t in tensors.items()}
        self.storages = _storages(self.tensors)
        self._attributes = {name: _attributes(self.objects[name]) for name in self.states}
        self._contents = {
            term.name: copy.copy(self.objects[term.name])
            for term in snapshot.seen.values()
            if isinstance(term, Container) and not isinstance(self.objects[term.name], frozenset)
        }

    def term_of(self, cell: Cell) -> Term:
        return self.states[cell[0]].get(cell[1], UNDEFINED)

    def tensors_beside(self, cells: set[Cell]) -> dict[int, Any]:
        """By id, the tensors that share no memory with anything in these cells."""
        held = {part.name for cell in cells for part in subterms(self.term_of(cell)) if isinstance(part, Input)}
        shared = {self.storages[name] for name in held}
        return {key: self.objects[t.name] for key, t in self.inputs.items() if self.storages[t.name] not in shared}

    def restore(self) -> None:
        for name, before in self._attributes.items():
            holder, now = self.objects[name], _attributes(self.objects[name])
            for attribute, value in before.items():
                if now.get(attribute, UNDEFINED) is not value and value is not UNDEFINED:
                    store_attribute(holder, attribute, value)
            own = {} if isinstance(holder, Namespace) else getattr(holder, "__dict__", {})
            for attribute in now.keys() - before.keys():
                for table in (own, *(own.get(registry, {}) for registry in module.REGISTRIES.values())):
                    table.pop(attribute, None)
        for name, contents in self._contents.items():
            if _identities(container := self.objects[name]) != _identities(contents):
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(contents)
        for storage in set(self.storages.values()):
            if storage.read() != storage.content:
                ctypes.memmove(storage.start, storage.content, len(storage.content))


def _identities(container: Any) -> list[int]:
    return [id(item) for item in (*container, *(container.values() if isinstance(container, dict) else ()))]
