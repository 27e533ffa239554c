"""A variant: code for one set of types, bound to the objects that it runs on."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorscript.backend.runtime.guards import Delivery
from tensorscript.dialects import rt
from tensorscript.dialects.interface import AutogradUse, BackwardForm, Member
from tensorscript.dialects.terms import Ref, Term
from tensorscript.frontend import library
from tensorscript.frontend.program import Program
from tensorscript.frontend.snapshot import Snapshot
from tensorscript.jit import code_guards, grads
from tensorscript.jit.ancestry import Ancestries
from tensorscript.jit.binding import BoundCode, Constants, Output, Weight
from tensorscript.jit.derivatives import Differentiable, Owner, Sweeps
from tensorscript.jit.executables import Executable
from tensorscript.jit.frozen import Frozen
from tensorscript.jit.guards import Guards
from tensorscript.jit.later_state import AnticipatedState
from tensorscript.jit.objects import TensorOrArray, tensors_in
from tensorscript.jit.services import Services
from tensorscript.passes.specialize.slots import NEW_LEAVES

Observed: TypeAlias = dict[str, tuple[Term, ...]]
"""By the site of a deoptimization, the values that were met there."""


class BoundPlan(NamedTuple):
    """What the runtime's `dispatch` takes. It holds this during a call, so the variant may be dropped meanwhile."""

    packed: bytes
    """The runtime's `Plan`. This field must be the first."""
    memory: tuple[object, ...]
    """All that `packed` points to."""
    variant: Variant


def _weights_in(snapshot: Snapshot, frozen: Frozen | None) -> dict[str, Weight]:
    if frozen is None:
        return {}
    terms = [term for term in snapshot.inputs().values() if term.frozen]
    return {term.name: Weight(term, frozen.weights.contents_of(snapshot.objects[term.name])) for term in terms}


def _bound_code(
    executable: Executable, services: Services, frozen: dict[str, Weight], shared: Constants, cached: dict[str, Weight]
) -> BoundCode:
    return BoundCode(executable, services, frozen | cached, shared)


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
        owner: Owner,
        state: AnticipatedState | None = None,
    ) -> None:
        """`program` holds the snapshot of a call with these arguments, which `terms` describe."""
        self.executable, self.observed = executable, observed
        self.interface = executable.interface if state is None else state.interface
        snapshot = program.snapshot if state is None else state.snapshot
        self.services = Services(program, self.interface.numbered)
        self.checked_callbacks: set[object] = set()
        """The `ignore`d functions that have run once, and changed nothing in place."""
        self._slots = self.interface.slot_positions

        guards = Guards(snapshot, self._slots, self.interface.reads, frozen, self.interface.sentinels)
        guards.arguments(terms, arguments)
        argument_inputs, guards.only_read = len(guards.input_names), self.interface.only_read
        self._guard_the_rest(guards, program, state)
        self.reads_state = len(guards.input_names) > argument_inputs
        """Whether each call reads something anew besides its arguments, such as a weight that is no constant."""
        self._table, self._row_of = guards.table, guards.row_of

        outputs = self._outputs(guards, snapshot)
        for entry in self.interface.numbered:
            if isinstance(entry.meaning, Ref) and entry.meaning.symbol in snapshot.states:
                self.services.kept[entry.meaning.symbol] = guards.keep(entry.meaning.symbol)
        weights = _weights_in(snapshot, frozen)
        inputs = snapshot.inputs()
        self._cached = {name: inputs[name] for name in self.interface.cached}
        self._bind = partial(_bound_code, executable, self.services, weights, shared)
        self._code = code = self._bind(
            {name: Weight(term, snapshot.objects[name]) for name, term in self._cached.items()}
        )
        recorded = None
        if frozen is not None and code.has_read_weights:
            frozen.mapped.page_out()
        if self.interface.autograd is AutogradUse.TRACKING:
            recorded = guards.input_names
            differentiable = Differentiable(program.module.clone(), program, recorded, weights, shared, owner)
            is_taped = self.interface.backward is BackwardForm.TAPED
            ancestries = Ancestries(self.interface, recorded)
            self.services.differentiate_by(Sweeps(differentiable, ancestries, code if is_taped else None))
        tensors = tensors_in(tuple(arguments))
        self._plan_with = partial(
            BoundCode.plan,
            function=rt.MAIN,
            table=guards.table,
            argument_count=len(arguments),
            name_count=len(guards.size_names),
            outputs=outputs,
            gives_numpy=bool(tensors) and all(isinstance(tensor, np.ndarray | np.generic) for tensor in tensors),
            recorded_inputs=recorded,
        )
        self.plan = BoundPlan(*self._plan_with(code), self)

    def renew_constants(self, arguments: Sequence[object]) -> list[str]:
        """Make a new plan from the weights that this call finds, and give the names of those that have changed."""
        before = self._code.hashes
        self._code = self._bind({name: Weight(term, self.find(name, arguments)) for name, term in self._cached.items()})
        self.plan = BoundPlan(*self._plan_with(self._code), self)
        return [name for name, now in self._code.hashes.items() if now != before[name]]

    def _guard_the_rest(self, guards: Guards, program: Program, state: AnticipatedState | None) -> None:
        guards.frozen_state()
        code_guards.guard_assumptions(guards.table, program.assumed)
        guards.sentinels.check([assumed.value for assumed in program.assumed])
        code_guards.guard_torch_settings(guards.table)
        if any(read.name == "__call__" for read in self.interface.reads):
            code_guards.guard_no_global_hooks(guards.table, self.interface.autograd is AutogradUse.TRACKING)
        guards.named_objects()
        if state is not None:
            state.supply(guards)
        guards.distinct(self.interface.distinct, changes_objects=bool(self.interface.outputs))
        guards.autograd(self.interface.autograd)
        grads.supply(guards, program.snapshot, self._slots)

    def _outputs(self, guards: Guards, snapshot: Snapshot) -> list[Output]:
        outputs: list[Output] = []
        for slot, holder, attribute in self.interface.outputs:
            if slot not in self._slots:
                continue
            if slot == NEW_LEAVES:
                self.services.new_leaves = grads.NewLeaves(len(outputs))
                outputs.append(Output(self._slots[slot], Delivery.ATTRIBUTE, 0))
                continue
            kept, delivery = guards.keep(holder), Delivery.CONTENTS
            if attribute is not None:
                self.services.kept[holder] = kept
                self.services.assigned[len(outputs)] = Member(holder, attribute)
                is_data = library.is_tensor(snapshot.objects[holder]) and attribute == "data"
                delivery = Delivery.TENSOR_DATA if is_data else Delivery.ATTRIBUTE
            outputs.append(Output(self._slots[slot], delivery, kept))
        return outputs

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
