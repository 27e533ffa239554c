"""The state that a program starts from: what a new handle holds, and what the search for variants goes back to."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable

import numpy as np

from tensorscript.dialects.interface import Member
from tensorscript.dialects.terms import UNDEFINED, Container, Input, Term, subterms
from tensorscript.frontend import library
from tensorscript.frontend.class_types import HOOKS, slot_values
from tensorscript.frontend.program import ROOT
from tensorscript.frontend.signature import History
from tensorscript.frontend.snapshot import Namespace
from tensorscript.jit.engine import Engine
from tensorscript.jit.memory_regions import regions_of
from tensorscript.jit.objects import attribute_tables, store_attribute


def _attributes(holder: object) -> dict[str, object]:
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
        self.regions = regions_of(self.tensors)
        self.bytes = {region: region.memory.tobytes() for region in set(self.regions.values())}
        self._attributes = {name: _attributes(self.objects[name]) for name in self.states}
        self._contents = {
            term.name: copy.copy(self.objects[term.name])
            for term in snapshot.seen.values()
            if isinstance(term, Container) and not isinstance(self.objects[term.name], frozenset)
        }

    def term_of(self, cell: Member) -> Term:
        return self.states[cell.holder].get(cell.name, UNDEFINED)

    def tensors_beside(self, cells: set[Member]) -> dict[int, object]:
        """By id, the tensors that share no memory with anything in these cells."""
        held = {part.name for cell in cells for part in subterms(self.term_of(cell)) if isinstance(part, Input)}
        shared = {self.regions[name] for name in held}
        return {key: self.objects[t.name] for key, t in self.inputs.items() if self.regions[t.name] not in shared}

    def restore(self) -> None:
        for name, before in self._attributes.items():
            holder, now = self.objects[name], _attributes(self.objects[name])
            for attribute, value in before.items():
                if now.get(attribute, UNDEFINED) is not value and value is not UNDEFINED:
                    store_attribute(holder, attribute, value)
            if not isinstance(holder, Namespace):
                for attribute, table in itertools.product(now.keys() - before.keys(), attribute_tables(holder)):
                    table.pop(attribute, None)
        for name, contents in self._contents.items():
            if _identities(container := self.objects[name]) != _identities(contents):
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(contents)
        for region, content in self.bytes.items():
            if region.memory.tobytes() != content:
                region.memory[:] = np.frombuffer(content, np.uint8)


def _identities(container: Iterable[object]) -> list[int]:
    items = [*container, *container.values()] if isinstance(container, dict) else container
    return [id(item) for item in items]
