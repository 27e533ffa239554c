"""Machine code together with its constants, from which plans for the runtime are made."""

from __future__ import annotations

import copy
import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from tensorscript.backend.native import layout
from tensorscript.backend.native.language import Value
from tensorscript.backend.runtime.guards import Delivery, Plan
from tensorscript.backend.runtime.python_records import NO_SLOT
from tensorscript.dialects import rt
from tensorscript.dialects.abi import Kind, Status
from tensorscript.dialects.interface import BackwardForm
from tensorscript.dialects.terms import Input
from tensorscript.jit import bridge
from tensorscript.jit.executables import Executable
from tensorscript.jit.guard_table import GuardTable, pack_words
from tensorscript.jit.objects import TensorOrArray
from tensorscript.jit.patterns import input_step, pattern_of
from tensorscript.jit.services import Services

Words: TypeAlias = "ctypes.Array[ctypes.c_int64]"
_EMPTY = Value(Kind.UNDEFINED, 0)


class Constant:
    """A tagged value of the runtime, which is released with this. It keeps alive the weight that it views."""

    def __init__(self, value: Value, weight: TensorOrArray | None) -> None:
        self.value, self._weight = value, weight
        self._release = bridge.native("values.release", 1)

    def __del__(self) -> None:
        self._release(self.value.bits)


Constants = WeakValueDictionary[tuple[str, tuple[str, ...], bytes], Constant]
"""Those of one engine: by the name of their slot, and the names and hashes of the program's cached weights."""


class WeightsReplaced(Exception):
    """Another thread has given a cached weight another type since the call was described."""


class Weight(NamedTuple):
    """A frozen or cached input."""

    term: Input
    contents: TensorOrArray


class Output(NamedTuple):
    """The fields of the runtime's `Output`."""

    slot: int
    delivery: Delivery
    kept: int


class Packed(NamedTuple):
    """The runtime's `Plan`, and all that it points to."""

    plan: bytes
    memory: tuple[object, ...]


def _words(numbers: Sequence[int]) -> Words:
    return (ctypes.c_int64 * max(len(numbers), 1))(*numbers)


class BoundCode:
    def __init__(
        self, executable: Executable, services: Services, weights: Mapping[str, Weight], shared: Constants
    ) -> None:
        """Programs share the constants that they have in common."""
        self.executable, self.interface, self.services = executable, executable.interface, services
        self.slots, cached = self.interface.slot_positions, self.interface.cached
        self._cached_slots = _words([len(cached), *(self.slots[name] for name in cached)])
        self._hashes = _words([0] * len(cached))
        self._constants: dict[str, Constant] = {}
        if cached:
            self._prepare("", weights)
        # A slot's name tells how it is made, but not from which contents.
        keys = {name: (name, cached, bytes(self._hashes)) for name in self.interface.constants}
        self._constants = {name: constant for name, key in keys.items() if (constant := shared.get(key)) is not None}
        self.has_read_weights = len(self._constants) < len(keys)
        if self.has_read_weights:
            made = self._prepare(rt.INITIALIZER, weights)
            self._constants = {
                name: shared.setdefault((name, cached, bytes(self._hashes)), each) for name, each in made.items()
            }
            bridge.native("memory.trim", 0)()

    @property
    def hashes(self) -> dict[str, int]:
        """Of the cached weights, as they were when the constants were made."""
        return dict(zip(self.interface.cached, self._hashes))

    def served_by(self, services: Services) -> BoundCode:
        twin = copy.copy(self)
        twin.services = services
        return twin

    def plan(
        self,
        function: str,
        table: GuardTable,
        argument_count: int,
        *,
        name_count: int = 0,
        outputs: Sequence[Output] = (),
        gives_numpy: bool = False,
        recorded_inputs: Sequence[str] | None = None,
        order: int = 0,
        slots: Words | None = None,
    ) -> Packed:
        """If the call may be differentiated, `recorded_inputs` names all that the table takes. `order` is that of the
        derivative which the call computes."""
        if slots is None:
            values = [self._constants[name].value if name in self._constants else _EMPTY for name in self.slots]
            slots = _words([word for value in values for word in value])
        rows, packed_outputs = table.packed(), pack_words([word for output in outputs for word in output])
        is_taped = self.interface.backward is BackwardForm.TAPED
        needed = [at for at, name in enumerate(recorded_inputs or ()) if is_taped and name in self.interface.saved]
        copied = [at for at, name in enumerate(recorded_inputs or ()) if name in self.interface.copied]
        needed_inputs, copied_inputs = pack_words([len(needed), *needed]), pack_words([len(copied), *copied])
        plan = layout.pack(
            Plan,
            argument_count=argument_count,
            row_count=len(table.rows),
            rows=bridge.address_of(rows),
            name_count=name_count,
            changing_count=len(self.interface.slots),
            slot_count=len(self.slots),
            constants=ctypes.addressof(slots),
            output_count=len(outputs),
            outputs=bridge.address_of(packed_outputs),
            function=self.executable.address(function),
            services=id(self.services),
            gives_numpy=gives_numpy,
            needed_inputs=0 if recorded_inputs is None else bridge.address_of(needed_inputs),
            copied_inputs=bridge.address_of(copied_inputs),
            saved_slot=self.slots.get(rt.SAVED, NO_SLOT),
            order=order,
            cached_slots=ctypes.addressof(self._cached_slots) if self.interface.cached else 0,
            cached_hashes=ctypes.addressof(self._hashes),
        )
        return Packed(plan, (rows, slots, packed_outputs, needed_inputs, copied_inputs, table, self))

    def _prepare(self, function: str, weights: Mapping[str, Weight]) -> dict[str, Constant]:
        """Hash the cached weights, and run any function. A table of guards fills its slots, as one does a call's."""
        table, names, read = GuardTable(), dict[str, int](), dict[str, TensorOrArray]()
        for name in (*self.interface.constants, *self.interface.cached):
            if not name.startswith(rt.CONSTANT_SLOT):
                term, read[name] = weights[name]
                step = input_step(term, read[name])
                pattern = pattern_of(replace(term, frozen=False), names)
                table.add_input(step, table.constant(read[name]), pattern, self.slots[name])
        slots, scratch = _words([*_EMPTY] * len(self.slots)), _words([0] * len(table.rows))
        packed = self.plan(function, table, 0, slots=slots)
        status = bridge.native("guards.prepare", 2)(bridge.address_of(packed.plan), ctypes.addressof(scratch))
        values = dict(zip(self.slots, map(Value, slots[::2], slots[1::2])))
        # These are made before the check, so that a failure releases what is there.
        constants = {
            name: Constant(values[name], read.get(name)) for name in (*self.interface.constants, *self.interface.cached)
        }
        if status == Status.DEOPTIMIZED and self.interface.cached:
            raise WeightsReplaced
        if status != Status.OK:
            raise MemoryError("the weights of the module could not be prepared")
        return {name: constants[name] for name in self.interface.constants}
