"""A variant: code for one set of types, bound to the objects that it runs on."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tensorscript.backend.native import layout
from tensorscript.backend.runtime.guards import ROW_LENGTH, Plan, Step
from tensorscript.dialects import rt
from tensorscript.dialects.abi import Status
from tensorscript.dialects.terms import Input, Ref, Term
from tensorscript.frontend import library
from tensorscript.frontend.program import Program
from tensorscript.jit import bridge
from tensorscript.jit.compiler import Executable
from tensorscript.jit.frozen import Frozen
from tensorscript.jit.guards import Guards, Reads
from tensorscript.jit.locks import Locks
from tensorscript.jit.objects import leaves
from tensorscript.jit.services import Services


class Constant:
    """A tagged value of the runtime, which is released with this."""

    def __init__(self, tag: int, bits: int, source: object = None) -> None:
        self.words, self.source = (tag, bits), source
        self._release = bridge.native("values.release", 1)

    def __del__(self) -> None:
        self._release(self.words[1])


Constants = WeakValueDictionary[str, Constant]
"""By the name of their slot, which says how they are made from the inputs of one engine."""


def _words(numbers: Sequence[int]) -> Any:
    return (ctypes.c_int64 * max(len(numbers), 1))(*numbers)


class Variant:
    locks: Locks

    def __init__(
        self,
        executable: Executable,
        program: Program,
        terms: Sequence[Term],
        arguments: Sequence[Any],
        frozen: Frozen | None,
        shared: Constants,
    ) -> None:
        self.executable, snapshot = executable, program.snapshot
        changing, constant_names = executable.interface.slots, executable.interface.constants
        self.slots = {name: position for position, name in enumerate((*changing, *constant_names))}
        self.observed: dict[str, Any] = {}
        self.checked_callbacks: set[object] = set()
        self.services = Services(program, executable.interface.numbered)
        reads: Reads = {}
        for instance, attribute in executable.interface.reads:
            reads.setdefault(instance, []).append(attribute)
        guards = self.guards = Guards(snapshot, self.slots, reads, frozen.trusts if frozen else lambda *_: False)
        for position, (term, argument) in enumerate(zip(terms, arguments)):
            guards.value(guards.add(Step.ARGUMENT, 0, position), term, argument)
        if frozen is not None:
            guards.unchanged(frozen.weights)
        guards.code(program.assumed, any(attribute == "__call__" for _, attribute in executable.interface.reads))
        guards.finish(executable.interface.distinct, changes_objects=bool(executable.interface.outputs))
        guards.autograd(executable.interface.autograd)
        outputs = self._outputs()
        for meaning in self.services.meanings.values():
            if isinstance(meaning, Ref) and meaning.symbol in snapshot.states:
                self.services.kept[meaning.symbol] = guards.keep(meaning.symbol)
        self.constants = self._constants(program, shared, frozen)
        tensors = [leaf for leaf in leaves(tuple(arguments)) if library.is_tensor(leaf)]
        gives_numpy = bool(tensors) and all(isinstance(tensor, np.ndarray | np.generic) for tensor in tensors)
        values = [
            word for name in self.slots for word in (self.constants[name].words if name in self.constants else (0, 0))
        ]
        self.plan = self._plan(guards, rt.MAIN, _words(values), len(arguments), outputs, gives_numpy)
        guards.snapshot = None  # type: ignore[assignment]

    def _outputs(self) -> list[int]:
        pairs: list[int] = []
        for slot, name, attribute in self.executable.interface.outputs:
            if slot not in self.slots:
                continue
            target = position = self.guards.keep(name)
            if attribute is not None:
                self.services.kept[name] = position
                self.services.attributes[len(pairs) // 2] = (name, attribute)
                target = -2 - position if library.is_tensor(self.guards.snapshot.objects[name]) else -1
            pairs += [self.slots[slot], target]
        return pairs

    def _plan(
        self,
        guards: Guards,
        function: str,
        values: Any,
        count: int = 0,
        outputs: Sequence[int] = (),
        gives_numpy: bool = False,
    ) -> tuple[Any, ...]:
        rows = struct.pack(f"{ROW_LENGTH * len(guards.rows)}q", *[word for row in guards.rows for word in row])
        pairs = _words(outputs)
        packed = layout.pack(
            Plan,
            argument_count=count,
            row_count=len(guards.rows),
            rows=bridge.address_of(rows),
            name_count=len(guards.size_names),
            changing_count=len(self.executable.interface.slots),
            slot_count=len(self.slots),
            constants=ctypes.addressof(values),
            output_count=len(outputs) // 2,
            outputs=ctypes.addressof(pairs),
            function=self.executable.address(function),
            services=id(self.services),
            gives_numpy=gives_numpy,
        )
        return packed, rows, values, pairs, guards.operands, self

    def _constants(self, program: Program, shared: Constants, frozen: Frozen | None) -> dict[str, Constant]:
        """The frozen inputs, and what the initialiser makes of them. Variants share those that they have in common."""
        names, snapshot = self.executable.interface.constants, program.snapshot
        made = {name: constant for name in names if (constant := shared.get(name)) is not None}
        if len(made) == len(names):
            return made
        contents: dict[str, object] = {}
        guards = Guards(snapshot, self.slots, {}, lambda *_: False)
        for name in (name for name in names if not name.startswith(rt.CONSTANT_SLOT)):
            assert frozen is not None
            term: Input = snapshot.seen[id(snapshot.objects[name])]
            tensor = contents[name] = frozen.weights.contents_of(snapshot.objects[name])
            guards.input(guards.add(Step.CONSTANT, 0, tensor), replace(term, frozen=False), tensor)
        values, scratch = _words([0] * 2 * len(self.slots)), _words([0] * len(guards.rows))
        plan = self._plan(guards, rt.INITIALIZER, values)
        status = bridge.native("guards.prepare", 2)(bridge.address_of(plan[0]), ctypes.addressof(scratch))
        fresh = {
            name: Constant(values[2 * self.slots[name]], values[2 * self.slots[name] + 1], contents.get(name))
            for name in names
        }
        if status != Status.OK:
            raise MemoryError("the weights of the frozen module could not be prepared")
        kept = {name: shared.setdefault(name, constant) for name, constant in fresh.items()}
        del fresh
        bridge.native("memory.trim", 0)()
        if frozen is not None:
            frozen.mapped.page_out()
        return kept

    def written(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """The tensors that a call with these arguments may write to, if the variant fits it."""
        found = {}
        for name in self.executable.interface.written:
            try:
                held = leaves(self.guards.follow(self.guards.row_of[name], arguments))
            except (LookupError, AttributeError, TypeError):
                continue
            found.update(
                {f"{name}{f'[{i}]' * bool(i)}": leaf for i, leaf in enumerate(held) if library.is_tensor(leaf)}
            )
        return found
