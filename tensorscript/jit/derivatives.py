"""The reverse sweeps of one variant, for torch's autograd. Each is compiled when it is first needed."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

from xdsl.dialects.builtin import ModuleOp

from tensorscript.backend.cpu import selected_cpu
from tensorscript.backend.runtime.calls import Request
from tensorscript.backend.runtime.guards import Step
from tensorscript.backend.runtime.python_records import NO_SLOT
from tensorscript.dialects import rt
from tensorscript.dialects.abi import NAME_COUNTERS
from tensorscript.dialects.interface import BackwardForm, Interface, options_of, set_options
from tensorscript.frontend.program import Program
from tensorscript.jit import bridge
from tensorscript.jit.binding import BoundCode, Constants, Weight
from tensorscript.jit.bridge import NativeCall
from tensorscript.jit.compiler import SHARED_COMPILER
from tensorscript.jit.garbage import without_collection
from tensorscript.jit.guard_table import GuardTable
from tensorscript.jit.locks import compiling
from tensorscript.jit.services import Services

if TYPE_CHECKING:
    from tensorscript.jit.autograd import Continuation, Gradients

HIGHEST_ORDER = (NAME_COUNTERS - 1) // 2


@dataclass
class Differentiable:
    """What it takes to compile a variant's program in other forms."""

    source: ModuleOp
    program: Program
    inputs: Sequence[str]
    """In the order of a call's record."""
    weights: Mapping[str, Weight]
    constants: Constants
    on_replay: Callable[[], None]
    """Called when a call that saved nothing is differentiated after all."""

    def __post_init__(self) -> None:
        # The program's snapshot holds tensors whose history may lead here, by a way that the collector cannot see.
        self.program = weakref.proxy(self.program)

    def services_for(self, interface: Interface) -> Services:
        services = Services(self.program, interface.numbered)
        services.on_request[Request.PRINT] = lambda line: print(line[0], end="", flush=line[1])
        return services


class _Sweeping(threading.local):
    earlier: Continuation | None = None


class Sweeps:
    """Those that give the derivatives of one order."""

    def __init__(self, differentiable: Differentiable, taped: BoundCode | None = None, order: int = 1) -> None:
        self._differentiable, self._order = differentiable, order
        self._taped = None if taped is None else taped.served_by(differentiable.services_for(taped.interface))
        self._forward = None if taped is None else weakref.ref(taped.services)
        self._inputs = [*differentiable.inputs, *map(rt.seeds_slot, range(1, order))]
        self._calls: dict[bool, NativeCall] = {}
        """By whether they create a graph."""
        self._sweeping = _Sweeping()

    def is_replayed(self, creates_graph: bool) -> bool:
        return creates_graph or self._taped is None

    def run(self, record: object, seeds: Gradients, earlier: Continuation | None, keeps_record: bool) -> Gradients:
        creates_graph = earlier is not None
        if creates_graph not in self._calls:
            with compiling, without_collection():
                self._calls[creates_graph] = self._prepare(creates_graph)
        self._sweeping.earlier = earlier
        try:
            found = cast("list[object]", self._calls[creates_graph](record, keeps_record, seeds))
            return cast("Gradients", dict(zip(found[::2], found[1::2])))
        finally:
            self._sweeping.earlier = None

    def _prepare(self, creates_graph: bool) -> NativeCall:
        if self._taped is not None and not creates_graph:
            code, function = self._taped, rt.BACKWARD
            forward = None if self._forward is None else self._forward()
            if forward is not None and Request.PROFILE in forward.on_request:
                code.services.on_request[Request.PROFILE] = forward.on_request[Request.PROFILE]
        else:
            code, function = self._replay(creates_graph), rt.MAIN
        table, seeds = GuardTable(), rt.seeds_slot(self._order)
        record, keeps, given = (table.add_number(Step.ARGUMENT, 0, position) for position in range(3))
        places = [code.slots.get(name, NO_SLOT) for name in (rt.SAVED, *self._inputs)]
        table.add_input(Step.RESUME, record, places, keeps)
        table.add_number(Step.UNCHECKED_INPUT, given, 0, code.slots.get(seeds, NO_SLOT))
        if creates_graph:
            table.add(Step.ADMIT_HISTORIES)
        recorded = [*self._inputs, seeds] if creates_graph else None
        return bridge.dispatcher([code.plan(function, table, 3, recorded_inputs=recorded, order=self._order)])

    def _replay(self, creates_graph: bool) -> BoundCode:
        if self._order > HIGHEST_ORDER:
            raise NotImplementedError(f"compiled code has derivatives up to the order {HIGHEST_ORDER}")
        given = self._differentiable
        form = BackwardForm.REPLAYED if creates_graph else BackwardForm.NONE
        set_options(given.source, replace(options_of(given.source), replays=self._order, backward=form))
        executable = SHARED_COMPILER.executable_for(given.source, selected_cpu())
        services = given.services_for(executable.interface)
        if creates_graph:
            higher, sweeping = Sweeps(given, order=self._order + 1), self._sweeping
            services.differentiate_by(higher, lambda: sweeping.earlier)
        elif self._order == 1:
            given.on_replay()
        return BoundCode(executable, services, given.weights, given.constants)
