"""A variant: code for one set of types, bound to the objects that it runs on."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from tensorscript.backend.native import layout
from tensorscript.backend.native.language import Value
from tensorscript.backend.runtime.guards import Delivery, Plan
from tensorscript.dialects import rt
from tensorscript.dialects.abi import Kind, Status
from tensorscript.dialects.interface import Member
from tensorscript.dialects.terms import Input, Ref, Term
from tensorscript.frontend import library
from tensorscript.frontend.program import Program
from tensorscript.frontend.snapshot import Snapshot
from tensorscript.jit import bridge, code_guards
from tensorscript.jit.compilation import Executable
from tensorscript.jit.frozen import Frozen
from tensorscript.jit.guard_table import pack_words
from tensorscript.jit.guards import Guards
from tensorscript.jit.objects import TensorOrArray, tensors_in
from tensorscript.jit.services import Services

Words: TypeAlias = "ctypes.Array[ctypes.c_int64]"
Observed: TypeAlias = dict[str, tuple[Term, ...]]
"""By the site of a deoptimization, the values that were met there."""
_EMPTY = Value(Kind.UNDEFINED, 0)


class Constant:
    """A tagged value of the runtime, which is released with this. It keeps alive the weight that it views."""

    def __init__(self, value: Value, weight: TensorOrArray | None) -> None:
        self.value, self._weight = value, weight
        self._release = bridge.native("values.release", 1)

    def __del__(self) -> None:
        self._release(self.value.bits)


Constants = WeakValueDictionary[str, Constant]
"""By the name of their slot, which says how they are made from the inputs of one engine."""


class _Output(NamedTuple):
    """The fields of the runtime's `Output`."""

    slot: int
    delivery: Delivery
    kept: int


class BoundPlan(NamedTuple):
    """What the runtime's `dispatch` takes. It holds this during a call, so the variant may be dropped meanwhile."""

    packed: bytes
    """The runtime's `Plan`. This field must be the first."""
    memory: tuple[object, ...]
    """All that `packed` points to."""
    variant: Variant


def _words(numbers: Sequence[int]) -> Words:
    return (ctypes.c_int64 * max(len(numbers), 1))(*numbers)


class Variant:
    def __init__(
        self,
        executable: Executable,
        program: Program,
        terms: Sequence[Term],
        arguments: Sequence[object],
        frozen: Frozen | None,
        shared: Constants,
        observed: Observed,
    ) -> None:
        """`program` holds the snapshot of a call with these arguments, which `terms` describe."""
        self.executable, self.interface, self.observed = executable, executable.interface, observed
        self.services = Services(program, self.interface.numbered)
        self.checked_callbacks: set[object] = set()
        """The `ignore`d functions that have run once, and changed nothing in place."""
        self._slots = self.interface.slot_positions

        guards = Guards(program.snapshot, self._slots, self.interface.reads, frozen, self.interface.sentinels)
        guards.arguments(terms, arguments)
        argument_inputs = guards.input_count
        self._guard_the_rest(guards, program)
        self.reads_state = guards.input_count > argument_inputs
        """Whether each call reads something anew besides its arguments, such as a weight that is no constant."""
        self._table, self._row_of = guards.table, guards.row_of

        outputs = self._outputs(guards, program.snapshot)
        for entry in self.interface.numbered:
            if isinstance(entry.meaning, Ref) and entry.meaning.symbol in program.snapshot.states:
                self.services.kept[entry.meaning.symbol] = guards.keep(entry.meaning.symbol)
        self._constants = self._prepare_constants(program.snapshot, shared, frozen)
        values = [self._constants[name].value if name in self._constants else _EMPTY for name in self._slots]
        slots = _words([word for value in values for word in value])
        self.plan = self._plan(guards, rt.MAIN, slots, arguments, outputs)

    def _guard_the_rest(self, guards: Guards, program: Program) -> None:
        guards.frozen_state()
        code_guards.guard_assumptions(guards.table, program.assumed)
        guards.sentinels.check([assumed.value for assumed in program.assumed])
        code_guards.guard_torch_settings(guards.table)
        if any(read.name == "__call__" for read in self.interface.reads):
            code_guards.guard_no_global_hooks(guards.table)
        guards.named_objects()
        guards.distinct(self.interface.distinct, changes_objects=bool(self.interface.outputs))
        guards.autograd(self.interface.autograd)

    def _outputs(self, guards: Guards, snapshot: Snapshot) -> list[_Output]:
        outputs: list[_Output] = []
        for slot, holder, attribute in self.interface.outputs:
            if slot not in self._slots:
                continue
            kept, delivery = guards.keep(holder), Delivery.CONTENTS
            if attribute is not None:
                self.services.kept[holder] = kept
                self.services.assigned[len(outputs)] = Member(holder, attribute)
                delivery = Delivery.TENSOR_DATA if library.is_tensor(snapshot.objects[holder]) else Delivery.ATTRIBUTE
            outputs.append(_Output(self._slots[slot], delivery, kept))
        return outputs

    def _plan(
        self,
        guards: Guards,
        function: str,
        slots: Words,
        arguments: Sequence[object] = (),
        outputs: Sequence[_Output] = (),
    ) -> BoundPlan:
        rows, packed_outputs = guards.table.packed(), pack_words([word for output in outputs for word in output])
        tensors = tensors_in(tuple(arguments))
        packed = layout.pack(
            Plan,
            argument_count=len(arguments),
            row_count=len(guards.table.rows),
            rows=bridge.address_of(rows),
            name_count=len(guards.size_names),
            changing_count=len(self.interface.slots),
            slot_count=len(self._slots),
            constants=ctypes.addressof(slots),
            output_count=len(outputs),
            outputs=bridge.address_of(packed_outputs),
            function=self.executable.address(function),
            services=id(self.services),
            gives_numpy=bool(tensors) and all(isinstance(tensor, np.ndarray | np.generic) for tensor in tensors),
        )
        return BoundPlan(packed, (rows, slots, packed_outputs, guards.table), self)

    def _prepare_constants(self, snapshot: Snapshot, shared: Constants, frozen: Frozen | None) -> dict[str, Constant]:
        """The frozen inputs, and what the initialiser makes of them. Variants share those that they have in common."""
        names = self.interface.constants
        constants = {name: constant for name in names if (constant := shared.get(name)) is not None}
        if len(constants) < len(names):
            constants = {
                name: shared.setdefault(name, made) for name, made in self._initialize(snapshot, frozen).items()
            }
            bridge.native("memory.trim", 0)()
            if frozen is not None:
                frozen.mapped.page_out()
        return constants

    def _initialize(self, snapshot: Snapshot, frozen: Frozen | None) -> dict[str, Constant]:
        """Run the initialiser. A table of guards fills its slots with the weights, as one does a call's."""
        guards, weights = Guards(snapshot, self._slots), {}
        for name in self.interface.constants:
            if not name.startswith(rt.CONSTANT_SLOT):
                term = snapshot.seen[id(snapshot.objects[name])]
                assert frozen is not None and isinstance(term, Input)
                weight = weights[name] = frozen.weights.contents_of(snapshot.objects[name])
                guards.input(guards.table.constant(weight), replace(term, frozen=False), weight)
        slots, scratch = _words([*_EMPTY] * len(self._slots)), _words([0] * len(guards.table.rows))
        plan = self._plan(guards, rt.INITIALIZER, slots)
        status = bridge.native("guards.prepare", 2)(bridge.address_of(plan.packed), ctypes.addressof(scratch))
        values = dict(zip(self._slots, map(Value, slots[::2], slots[1::2])))
        # These are made before the check, so that a failure releases what is there.
        constants = {name: Constant(values[name], weights.get(name)) for name in self.interface.constants}
        if status != Status.OK:
            raise MemoryError("the weights of the frozen module could not be prepared")
        return constants

    def can_find(self, name: str) -> bool:
        return name in self._row_of

    def find(self, name: str, arguments: Sequence[object]) -> object:
        """The object that has this name of the snapshot's, in a call with these arguments."""
        return self._table.follow(self._row_of[name], arguments)

    def tensors_of(self, names: Sequence[str], arguments: Sequence[object]) -> dict[str, TensorOrArray]:
        """The tensors in these inputs, if the variant fits a call with these arguments. The keys are for messages."""
        found = {}
        for name in names:
            try:
                tensors = tensors_in(self.find(name, arguments))
            except (LookupError, AttributeError, TypeError):
                continue
            for position, tensor in enumerate(tensors):
                found[f"{name}[{position}]" if position else name] = tensor
        return found
