"""Loops: unrolled where that is short or where the code needs it, else compiled once for all iterations."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorscript.dialects import aten, rt
from tensorscript.dialects.formula import Size, plain
from tensorscript.dialects.formula.expr import SIZE_RANGE
from tensorscript.dialects.formula.index import as_index, opaque
from tensorscript.dialects.operators.core import Unsupported
from tensorscript.passes.specialize.abstract.facts import GRAD_MODE
from tensorscript.passes.specialize.abstract.values import Value, expect_size, expect_tuple
from tensorscript.passes.specialize.core import merging
from tensorscript.passes.specialize.core.machine import (
    MOST_FORCED_ITERATIONS,
    Edge,
    Loop,
    Machine,
    PathEnded,
    RollNeeded,
    State,
    UnrollNeeded,
)
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.plans import Keep, Plan, same_shape

UNROLLED_OPERATIONS = 160
"""A loop is unrolled while it emits no more than this."""
UNROLLED_ITERATIONS = 256
"""And while it has no more iterations than this, which take time to evaluate even if they emit nothing."""
ALWAYS_UNROLLED = 2
"""Finding the types of a rolled loop evaluates its body about as often as this anyway."""
MOST_REQUIRED_ITERATIONS = MOST_FORCED_ITERATIONS + (1 << 20)
"""For a loop over items that are all known, which ends by itself."""
SETTLING_ROUNDS = 64
"""Types widen only a few times each. This limit is a safeguard against evaluating for ever."""
TENSOR_LOOP_FUEL = 256
"""An iteration with tensors counts as so many plain ones towards the next check for an interrupt."""


Body = Callable[[Loop, Sequence[Value]], object]


def report_remaining(m: Machine, count: Size, must_unroll: bool = False) -> None:
    """An iterator tells the loop that asks it how many items are left."""
    if m.loops and not isinstance(count, int):
        m.loops[-1].has_open_length = True
    elif m.loops and isinstance(count, int):
        loop = m.loops[-1]
        loop.remaining = count if loop.remaining is None else min(loop.remaining, count)
        loop.must_unroll |= must_unroll
        for outer in m.loops:
            outer.should_unroll |= must_unroll and outer.is_pulling


def _run_iteration(loop: Loop, body: Body, values: Sequence[Value]) -> list[Edge]:
    since = len(loop.m.edges)
    try:
        body(loop, values)
    except PathEnded:
        pass
    return loop.m.take_edges(loop, since)


def _give_up_outer_loops(m: Machine) -> None:
    """Stop trying to unroll a loop whose first iteration is too long already."""
    for loop in m.loops[:-1]:
        is_optional = loop.is_trying_first_iteration and not (loop.must_unroll or loop.should_unroll or loop.is_pulling)
        has_many = loop.remaining is not None and loop.remaining > ALWAYS_UNROLLED
        # An inner loop that is being tried may yet be rolled, and leave less.
        if is_optional and has_many and all(inner.must_unroll for inner in m.loops[m.loops.index(loop) + 1 :]):
            if len(m.builder.log) - loop.start > UNROLLED_OPERATIONS:
                raise RollNeeded(loop)


def _unroll(loop: Loop, body: Body, values: Sequence[Value], forced: bool) -> bool:
    """Whether the loop came to its end within the limits."""
    m = loop.m
    start = len(m.builder.log)
    limit = MOST_REQUIRED_ITERATIONS if loop.must_unroll else MOST_FORCED_ITERATIONS
    for done in range(1, limit + 1):
        stamp, since, loop.remaining = m.lattice.clock, len(m.edges), None
        loop.is_trying_first_iteration = done == 1 and not forced
        try:
            again = _run_iteration(loop, body, values)
        except RollNeeded as request:
            if request.loop is not loop:
                raise
            loop.could_unroll = loop.remaining or 0
            return False
        finally:
            loop.is_trying_first_iteration = False
        if not again:
            return True
        left = loop.remaining
        if left is None and any(edge.target not in m.handlers for edge in m.edges[since:]):
            loop.could_unroll = 0
            return False
        total = done if left is None else done + left - 1
        loop.could_unroll = total
        cost = (len(m.builder.log) - start) * total // done
        is_short = left is not None and total <= ALWAYS_UNROLLED
        is_cheap = total <= UNROLLED_ITERATIONS and (cost <= UNROLLED_OPERATIONS or is_short)
        if not (forced or loop.must_unroll or is_cheap or (loop.should_unroll and total <= UNROLLED_ITERATIONS)):
            return False
        values = merging.merge(m, again, stamp)
        _give_up_outer_loops(m)
    return False


def _peel(loop: Loop, body: Body, values: Sequence[Value]) -> Sequence[Value]:
    stamp = loop.m.lattice.clock
    return merging.merge(loop.m, _run_iteration(loop, body, values), stamp)


def _is_settled(old: Plan, new: Plan) -> bool:
    pairs = [*zip(old.values, new.values), *((old.objects.get(item), shape) for item, shape in new.objects.items())]
    return all(a is not None and same_shape(a, b) for a, b in pairs)


def _lasting_change(edges: Sequence[Edge]) -> str | None:
    """What an iteration changes that cannot be passed to the next. The first edge is its start."""
    if not merging.rebind_alike(edges):
        return merging.REBOUND_ON_SOME_PATHS
    if merging.common_facts(edges).get(GRAD_MODE) != edges[0].state.facts.get(GRAD_MODE):
        return "an iteration of this loop leaves the grad mode changed: use `with torch.no_grad()`"
    return None


def _roll(loop: Loop, body: Body, values: Sequence[Value]) -> None:
    """Evaluate the body until the types at its head stop widening."""
    m = loop.m
    entry = m.edge(loop, *values)
    first_plan = plan = Plan([Keep(value) for value in values], {})
    stamp, outermost = m.lattice.clock, m.loops[0]
    site = (len(m.loops), len(values), *(frame.op for frame in m.frames))
    if site in outermost.plans:
        plan = merging.guess_plan(m, outermost.plans[site], values, outermost.began)
    for _ in range(SETTLING_ROUNDS):
        m.resume(entry)
        start, entry_heap = m.checkpoint(), entry.state.heap
        clock, changes, inputs = m.lattice.clock, len(m.lattice.changes), len(m.inputs.values)
        head = merging.open_block(m, plan)
        loop.carried = frozenset(head.args)
        state = State(entry.state.heap, entry.state.facts, entry.state.forks + 1)
        carried = merging.enter(m, plan, head, state)
        assumed = m.edge(loop, *carried)
        again = _run_iteration(loop, body, carried)
        if (reason := _lasting_change([assumed, *again])) is not None:
            m.roll_back(start)
            raise Unsupported(reason)
        wider = merging.make_plan(m, [entry, assumed, *again], stamp) if again else plan
        is_quiet = all(born > clock for born in m.lattice.changes[changes:])
        # A `backward` in the body must know of the inputs that are first read after it.
        is_quiet &= not m.session.autograd.keeps_grads or len(m.inputs.values) == inputs
        if entry.state.heap is entry_heap and is_quiet and _is_settled(plan, wider):
            has_tensors = any(isinstance(op, aten.NewTensorOp | aten.WriteOp) for op in m.builder.log[start.ops :])
            for edge in again:
                m.resume(edge)
                m.builder.op(rt.PollOp, fuel=TENSOR_LOOP_FUEL if has_tensors else 1)
            for edge in (entry, *again):
                merging.connect(m, plan, edge, head)
            outermost.plans[site] = plan
            return
        plan = wider if entry.state.heap is entry_heap else first_plan
        m.roll_back(start, keep_first_block=True)
    m.resume(entry)
    raise Unsupported("the types of the variables of this loop do not settle")


def run_loop(m: Machine, body: Body, values: Sequence[Value] = ()) -> tuple[Value, ...]:
    """Evaluate a loop whose `body` ends in `proceed` or `leave`; gives what it is left with."""
    loop = Loop(m, forks=m.state.forks, start=len(m.builder.log), began=m.lattice.clock)

    def unroll_or_roll() -> None:
        start = m.checkpoint()
        for forced in (False, True):
            loop.carried = frozenset()
            if _unroll(loop, body, values, forced):
                return
            m.roll_back(start)
            if forced:
                loop.could_unroll = 0
            try:
                return _roll(loop, body, _peel(loop, body, values) if loop.starts_generator else values)
            except UnrollNeeded as request:
                if request.loop is not loop:
                    raise
                m.roll_back(start)

    m.loops.append(loop)
    try:
        return m.gather(loop.exit, unroll_or_roll)
    finally:
        m.loops.pop()


def successor(position: Size) -> Size:
    """The next position in a sequence, which no sequence is long enough to overflow."""
    return plain(opaque(as_index(position + 1), SIZE_RANGE))


def repeat(m: Machine, count: Size, step: Callable[..., Sequence[Value]], *carried: Value) -> tuple[Value, ...]:
    """`for i in range(count): carried = step(i, *carried)`."""

    def body(loop: Loop, values: Sequence[Value]) -> None:
        position, rest = expect_size(values[0]), values[1:]
        report_remaining(m, plain(count - position))
        loop.leave_unless(position < count, *rest)
        results = m.attempt(lambda: tuple(step(position, *[narrow(m, value) for value in rest])))
        loop.proceed(successor(position), *expect_tuple(results))

    return run_loop(m, body, (0, *carried))


def for_range(m: Machine, count: Size, action: Callable[[Size], object]) -> None:
    """`for i in range(count): action(i)`."""

    def step(position: Size) -> tuple[()]:
        action(position)
        return ()

    repeat(m, count, step)
