"""The reverse sweeps of one variant, for torch's autograd. Each is compiled when it is first needed."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, cast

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
from tensorscript.jit.ancestry import Ancestries
from tensorscript.jit.binding import BoundCode, Constants, Weight
from tensorscript.jit.bridge import NO_MATCH, NativeCall
from tensorscript.jit.compile_log import CompileLog
from tensorscript.jit.compiler import SHARED_COMPILER
from tensorscript.jit.forking import long_compile
from tensorscript.jit.guard_table import GuardTable
from tensorscript.jit.services import Services

if TYPE_CHECKING:
    from tensorscript.jit.histories import Continuation, Gradients

HIGHEST_ORDER = (NAME_COUNTERS - 1) // 2


class Owner(NamedTuple):
    """What the sweeps know of the entry point that their variant belongs to."""

    log: CompileLog
    title: str
    on_replay: Callable[[], None]
    """Called when a call that saved nothing is differentiated after all."""


@dataclass
class Differentiable:
    """What it takes to compile a variant's program in other forms."""

    source: ModuleOp
    program: Program
    inputs: Sequence[str]
    """In the order of a call's record."""
    weights: Mapping[str, Weight]
    constants: Constants
    owner: Owner

    def __post_init__(self) -> None:
        # The program's snapshot holds tensors whose history may lead here, by a way that the collector cannot see.
        self.program = weakref.proxy(self.program)

    def services_for(self, interface: Interface) -> Services:
        services = Services(self.program, interface.numbered)
        services.on_request[Request.PRINT] = lambda line: print(line[0], end="", flush=line[1])
        return services


class _Sweeping(threading.local):
    earlier: Continuation | None = None


class _Form(NamedTuple):
    is_taped: bool
    creates_graph: bool
    cuts: bool


_TAPED = _Form(is_taped=True, creates_graph=False, cuts=False)


class Sweeps:
    """Those that give the derivatives of one order."""

    def __init__(
        self,
        differentiable: Differentiable,
        ancestries: Ancestries,
        taped: BoundCode | None = None,
        order: int = 1,
        follows_cuts: bool = False,
    ) -> None:
        """`follows_cuts` tells whether the first derivative, which these differentiate again, stopped at results."""
        self._differentiable, self.ancestries = differentiable, ancestries
        self._order, self._follows_cuts = order, follows_cuts
        self._taped = None if taped is None else taped.served_by(differentiable.services_for(taped.interface))
        self._forward = None if taped is None else weakref.ref(taped.services)
        self.has_tape, self.can_drop_tape = taped is not None, taped is not None and taped.interface.can_drop_tape
        self._inputs = [*differentiable.inputs, *map(rt.seeds_slot, range(1, order))]
        self._calls: dict[_Form, NativeCall] = {}
        self._sweeping = _Sweeping()

    def unwind(self, record: object, seeds: Gradients, keeps_tape: bool) -> Gradients:
        return self._run(_TAPED, record, keeps_tape, seeds)

    def replay(self, record: object, seeds: Gradients, earlier: Continuation | None, cuts: bool) -> Gradients:
        self._sweeping.earlier = earlier
        try:
            return self._run(_Form(False, earlier is not None, cuts or self._follows_cuts), record, True, seeds)
        finally:
            self._sweeping.earlier = None

    def _run(self, form: _Form, record: object, keeps_tape: bool, seeds: Gradients) -> Gradients:
        if form not in self._calls:
            with long_compile():
                self._calls[form] = self._prepare(form)
        if (found := self._calls[form](record, keeps_tape, seeds)) is NO_MATCH:
            raise NotImplementedError("compiled code takes a gradient only as a plain tensor on the CPU")
        items = cast("list[object]", found)
        return cast("Gradients", dict(zip(items[::2], items[1::2])))

    def _prepare(self, form: _Form) -> NativeCall:
        creates_graph = form.creates_graph
        if self._taped is not None and form.is_taped:
            code, function = self._taped, rt.BACKWARD
            forward = None if self._forward is None else self._forward()
            if forward is not None and Request.PROFILE in forward.on_request:
                code.services.on_request[Request.PROFILE] = forward.on_request[Request.PROFILE]
        else:
            code, function = self._compile_replay(creates_graph, form.cuts), rt.MAIN
        table, seeds = GuardTable(), rt.seeds_slot(self._order)
        record, keeps, given = (table.add_number(Step.ARGUMENT, 0, position) for position in range(3))
        places = [code.slots.get(name, NO_SLOT) for name in (rt.SAVED, *self._inputs)]
        table.add_input(Step.RESUME, record, places, keeps)
        table.add_number(Step.UNCHECKED_INPUT, given, 0, code.slots.get(seeds, NO_SLOT))
        if creates_graph:
            table.add(Step.ADMIT_HISTORIES)
        recorded = [*self._inputs, seeds] if creates_graph else None
        return bridge.dispatcher([code.plan(function, table, 3, recorded_inputs=recorded, order=self._order)])

    def _compile_replay(self, creates_graph: bool, cuts: bool) -> BoundCode:
        if self._order > HIGHEST_ORDER:
            raise NotImplementedError(f"compiled code has derivatives up to the order {HIGHEST_ORDER}")
        given = self._differentiable
        form = BackwardForm.REPLAYED if creates_graph else BackwardForm.NONE
        set_options(given.source, replace(options_of(given.source), replays=self._order, backward=form, cuts=cuts))
        start = time.perf_counter()
        executable = SHARED_COMPILER.executable_for(given.source, selected_cpu())
        title = "backward" if self._order == 1 else f"backward of order {self._order}"
        reason = "a gradient that has a graph of its own" if creates_graph else "a gradient of a call that kept no tape"
        given.owner.log.add(f"{title} of {given.owner.title}", [reason], executable, start)
        services = given.services_for(executable.interface)
        if creates_graph:
            ancestries, sweeping = Ancestries(executable.interface, ()), self._sweeping
            higher = Sweeps(given, ancestries, order=self._order + 1, follows_cuts=cuts)
            services.differentiate_by(higher, lambda: sweeping.earlier)
        elif self._order == 1:
            given.owner.on_replay()
        return BoundCode(executable, services, given.weights, given.constants)
