"""Functions that recurse at run time. Each becomes an output function, typed by a fixed point.

It returns a flag and a tagged value: the exception if the flag is set, else the result.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import SymbolRefAttr

from tensorscript.dialects import module, prim, rt
from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.formula import symbol
from tensorscript.dialects.operators.core import Unsupported
from tensorscript.dialects.routines import Routine
from tensorscript.passes.specialize import tensors
from tensorscript.passes.specialize.abstract.facts import GRAD_MODE
from tensorscript.passes.specialize.abstract.types import BORN_OUTSIDE, Summary
from tensorscript.passes.specialize.abstract.values import CELL, Object, Value, is_static
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Frame, Machine, PathEnded, State
from tensorscript.passes.specialize.core.session import RecursiveFunction
from tensorscript.passes.specialize.language import exceptions
from tensorscript.passes.specialize.language.loops import SETTLING_ROUNDS

DEEPEST_INLINING = 24
MOST_INLINED_RECURSIONS = 200
"""A recursion that is decided when compiling is inlined within these limits. A tree of calls grows too fast beyond."""


def _identity(values: Sequence[Value]) -> tuple[object, ...]:
    """Calls of one function on different modules or functions are no recursion."""
    return tuple(value if is_static(value) and value is not None else None for value in values)


def _is_another_closure(values: Sequence[Value], frame: Frame, stamp: int) -> bool:
    """Nor are calls of closures that were all there at the start, as in a stack of generators of one function."""
    pairs = ((a, b) for a, b in zip(values, frame.arguments) if isinstance(a, Object) and isinstance(b, Object))
    return any(a is not b and a.cls == CELL and a.born <= stamp for a, b in pairs)


def is_recursion(m: Machine, function: module.FunctionLikeOp, values: Sequence[Value]) -> bool:
    """Whether this call needs a function of its own in the output, and cannot be inlined."""
    active = [frame for frame in m.frames[max(m.rule_starts, default=0) :] if frame.function is function]
    active = [frame for frame in active if _identity(frame.arguments) == _identity(values)]
    if not active or all(_is_another_closure(values, frame, active[0].began) for frame in active):
        return False
    m.session.inlined_recursions += 1
    is_static_so_far = active[-1].forks == m.state.forks and m.is_main
    return (
        not is_static_so_far or len(active) > DEEPEST_INLINING or m.session.inlined_recursions > MOST_INLINED_RECURSIONS
    )


def call(m: Machine, function: module.FunctionLikeOp, values: Sequence[Value]) -> Value:
    if m.rule_starts:
        raise Unsupported("the `backward` of an autograd.Function cannot call a function that recurses at run time")
    key = (function, _identity(values), m.grad_mode)
    if key not in m.session.recursive:
        m.session.recursive[key] = RecursiveFunction(
            f"recursive{len(m.session.recursive)}", Summary("object", None, BORN_OUTSIDE)
        )
    compiled = m.session.recursive[key]
    boxed = [boxing.put(m, compiled.signature, str(i), value) for i, value in enumerate(values)]
    if not compiled.is_open and not compiled.is_current(m.lattice):
        _settle(m, compiled, function, len(values))
    has_room = symbol(m.runtime(Routine.CALLS_HAS_STACK, ()), BOOL)
    exceptions.require(m, has_room, "maximum recursion depth exceeded", "RecursionError")
    m.builder.op(rt.PollOp, fuel=1)
    properties = {"callee": SymbolRefAttr(compiled.name)}
    raised, result = m.builder.op(func.CallOp, boxed, (BOOL.ir_type, prim.ANY), **properties).results

    def rethrow() -> None:
        error = boxing.adopt(m, result, compiled.signature.part("error"))
        m.attempt(lambda: exceptions.throw_on(m, error))

    return m.branch(symbol(raised, BOOL), rethrow, lambda: boxing.adopt(m, result, compiled.signature.part("result")))


def _settle(m: Machine, compiled: RecursiveFunction, function: module.FunctionLikeOp, count: int) -> None:
    lattice = m.lattice
    for _ in range(SETTLING_ROUNDS):
        compiled.compiled_at = (lattice.clock, len(lattice.changes))
        _compile(m, compiled, function, count)
        if compiled.is_current(lattice):
            compiled.compiled_at = (lattice.clock, len(lattice.changes))
            return
    compiled.op = None
    raise Unsupported("the types of this recursive function do not settle")


def _compile(caller: Machine, compiled: RecursiveFunction, function: module.FunctionLikeOp, count: int) -> None:
    m, mode = type(caller)(caller.session, [prim.ANY] * count, is_main=False), caller.grad_mode
    m.frames, m.state = list(caller.frames), State(facts={GRAD_MODE: mode}, forks=caller.state.forks + 1)

    def leave(part: str, value: Value) -> None:
        if part == "result" and m.grad_mode != mode:
            raise Unsupported("a recursive function leaves the grad mode changed: use `with torch.no_grad()`")
        boxed = boxing.put(m, compiled.signature, part, value)
        m.builder.op(func.ReturnOp, (*m.numbers(part == "error"), boxed))
        raise PathEnded

    def body() -> None:
        arguments = m.prologue.block.args
        values = [boxing.adopt(m, ssa, compiled.signature.part(str(i))) for i, ssa in enumerate(arguments)]
        leave("result", m.inline(function, values))

    compiled.is_open = True
    try:
        with tensors.staged(m):
            m.attempt(lambda: exceptions.run_try(m, lambda: m.attempt(body), lambda error: leave("error", error)))
    except PathEnded:
        pass
    finally:
        compiled.is_open = False
    compiled.op = func.FuncOp(compiled.name, ([prim.ANY] * count, [BOOL.ir_type, prim.ANY]), m.finish(), "private")
