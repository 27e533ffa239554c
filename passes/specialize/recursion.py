"""Functions that recurse at run time. Each becomes an output function, typed by a fixed point.

It returns a flag and a tagged value: the exception if the flag is set, else the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.dialects import func
from xdsl.dialects.builtin import SymbolRefAttr

from tensorscript.dialects import module, prim, rt
from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.formula import symbol
from tensorscript.dialects.operators.core import Unsupported
from tensorscript.dialects.routines import Routine
from tensorscript.passes.specialize import boxing, calls, exceptions, tensors
from tensorscript.passes.specialize.facts import GRAD_MODE
from tensorscript.passes.specialize.inputs import Boundary, Inputs, SpillNeeded
from tensorscript.passes.specialize.loops import SETTLING_ROUNDS
from tensorscript.passes.specialize.machine import Frame, Machine, PathEnded, Session, State
from tensorscript.passes.specialize.types import Lattice, Summary
from tensorscript.passes.specialize.values import CELL, Object, Value, is_static

DEEPEST_INLINING = 24
MOST_INLINED_RECURSIONS = 200


@dataclass(eq=False)
class _Outline:
    name: str
    signature: Summary
    """The parts are the parameters by number, "result" and "error"."""
    op: func.FuncOp | None = None
    is_open: bool = False
    compiled_at: tuple[int, int] = (0, 0)
    """The lattice's clock, and its number of changes, when `op` was made."""

    def is_current(self, lattice: Lattice) -> bool:
        clock, seen = self.compiled_at
        return self.op is not None and all(born > clock for born in lattice.changes[seen:])


def _identity(values: Sequence[Value]) -> tuple[object, ...]:
    """Calls of one function on different modules or functions are no recursion."""
    return tuple(value if is_static(value) and value is not None else None for value in values)


def _is_another_closure(values: Sequence[Value], frame: Frame, stamp: int) -> bool:
    """Nor are calls of closures that were all there at the start, as in a stack of generators of one function."""
    pairs = ((a, b) for a, b in zip(values, frame.arguments) if isinstance(a, Object) and isinstance(b, Object))
    return any(a is not b and a.cls == CELL and a.born <= stamp for a, b in pairs)


@dataclass
class Outlines:
    session: Session
    boundary: Boundary = field(default_factory=Boundary)
    main: Machine | None = None
    inlined: int = 0
    calls_python: bool = False
    outlines: dict[object, _Outline] = field(default_factory=dict)
    written: set[tuple[str, str]] = field(default_factory=set)
    shared: set[tuple[str, str]] = field(default_factory=set)
    attached: set[str] = field(default_factory=set)
    shared_containers: set[str] = field(default_factory=set)

    def machine(self, count: int = 0) -> Machine:
        m = Machine(self.session, [prim.ANY] * count)
        m.inputs, m.outlines = Inputs(m, self.boundary), self
        self.main = self.main or m
        return m

    def is_main(self, m: Machine) -> bool:
        return m is self.main

    def note_attribute(self, m: Machine, key: tuple[str, str], written: bool) -> None:
        """An attribute that is assigned, and that a recursive function or Python may use, has to live in its slot."""
        self.written.update([key] * written)
        self.shared.update([key] * (m is not self.main))
        if key in self.written and (key in self.shared or self.calls_python):
            self.session.spilled.add(key)
            raise SpillNeeded

    def note_container(self, m: Machine, container: Object) -> None:
        if m is not self.main:
            self.shared_containers.add(str(container.external))
            self._check_containers()

    def note_attached(self, name: str) -> None:
        self.attached.add(name)
        self._check_containers()

    def _check_containers(self) -> None:
        for name in self.attached & self.shared_containers:
            holders = [key for key in self.boundary.reads if name == ".".join(key) and key not in self.session.spilled]
            if not holders:
                raise Unsupported(f"a recursive function cannot use the container {name}; pass it as an argument")
            self.session.spilled.update(holders)
            raise SpillNeeded

    def is_recursion(self, m: Machine, function: module.FunctionLikeOp, values: Sequence[Value]) -> bool:
        active = [frame for frame in m.frames if frame.function is function]
        active = [frame for frame in active if _identity(frame.arguments) == _identity(values)]
        if not active or all(_is_another_closure(values, frame, active[0].began) for frame in active):
            return False
        self.inlined += 1
        is_static_so_far = active[-1].forks == m.state.forks and m is self.main
        return not is_static_so_far or len(active) > DEEPEST_INLINING or self.inlined > MOST_INLINED_RECURSIONS

    def call(self, m: Machine, function: module.FunctionLikeOp, values: Sequence[Value]) -> Value:
        key = (function, _identity(values), m.state.facts.get(GRAD_MODE))
        if key not in self.outlines:
            self.outlines[key] = _Outline(f"recursive{len(self.outlines)}", Summary("object", None, 1))
        outline = self.outlines[key]
        boxed = [boxing.put(m, outline.signature, str(i), value) for i, value in enumerate(values)]
        if not outline.is_open and not outline.is_current(m.lattice):
            self._settle(m, outline, function, len(values))
        has_room = symbol(m.runtime(Routine.CALLS_HAS_STACK, ()), BOOL)
        exceptions.require(m, has_room, "maximum recursion depth exceeded", "RecursionError")
        m.builder.op(rt.PollOp, fuel=1)
        properties = {"callee": SymbolRefAttr(outline.name)}
        raised, result = m.builder.op(func.CallOp, boxed, (BOOL.ir_type, prim.ANY), **properties).results

        def rethrow() -> None:
            error = boxing.adopt(m, result, outline.signature.part("error"))
            m.attempt(lambda: exceptions.throw_on(m, error))

        return m.branch(
            symbol(raised, BOOL), rethrow, lambda: boxing.adopt(m, result, outline.signature.part("result"))
        )

    def _settle(self, m: Machine, outline: _Outline, function: module.FunctionLikeOp, count: int) -> None:
        lattice = m.lattice
        for _ in range(SETTLING_ROUNDS):
            outline.compiled_at = (lattice.clock, len(lattice.changes))
            self._compile(m, outline, function, count)
            if outline.is_current(lattice):
                outline.compiled_at = (lattice.clock, len(lattice.changes))
                return
        outline.op = None
        raise Unsupported("the types of this recursive function do not settle")

    def _compile(self, caller: Machine, outline: _Outline, function: module.FunctionLikeOp, count: int) -> None:
        m, mode = self.machine(count), caller.state.facts.get(GRAD_MODE)
        m.frames, m.state = list(caller.frames), State(facts={GRAD_MODE: mode}, forks=caller.state.forks + 1)

        def leave(part: str, value: Value) -> None:
            if part == "result" and m.state.facts.get(GRAD_MODE) != mode:
                raise Unsupported("a recursive function leaves the grad mode changed: use `with torch.no_grad()`")
            boxed = boxing.put(m, outline.signature, part, value)
            m.builder.op(func.ReturnOp, (*m.numbers(part == "error"), boxed))
            raise PathEnded

        def body() -> None:
            arguments = m.prologue.block.args
            values = [boxing.adopt(m, ssa, outline.signature.part(str(i))) for i, ssa in enumerate(arguments)]
            leave("result", calls.inline(m, function, values))

        outline.is_open = True
        try:
            with tensors.staged(m):
                m.attempt(lambda: exceptions.run_try(m, lambda: m.attempt(body), lambda error: leave("error", error)))
        except PathEnded:
            pass
        finally:
            outline.is_open = False
        outline.op = func.FuncOp(outline.name, ([prim.ANY] * count, [BOOL.ir_type, prim.ANY]), m.finish(), "private")

    def functions(self) -> list[func.FuncOp]:
        return [outline.op for outline in self.outlines.values() if outline.op is not None]
