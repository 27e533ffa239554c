"""Evaluates a derivative that is written by hand, as in an `autograd.Function`, into an `aten.custom_gradient`.

The rule is code for later: it may never run, so what cannot be compiled in it raises only if it does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from xdsl.ir import Block, Region

from tensorscript.dialects import aten, rt
from tensorscript.dialects.formula import Operand
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported, stage
from tensorscript.passes.specialize.abstract.facts import GRAD_MODE
from tensorscript.passes.specialize.abstract.values import Value, expect_number, expect_tuple
from tensorscript.passes.specialize.core.machine import Machine, PathEnded, State

Rule: TypeAlias = Callable[..., Sequence[tuple[Tensor, Operand]]]
"""From the gradient of each target, for each source its gradient and whether that is more than a placeholder."""
DEEPEST_RULES = 3
"""A rule may use a function with a rule, often its own. Each level gives one more order of derivatives."""


@contextmanager
def _apart(m: Machine, entry: Block) -> Iterator[None]:
    """Evaluate as if on a path of its own, with grad enabled, which nothing around it can see or catch."""
    outer = m.builder.block, m.state, m.handlers, m.handling, m.generators, m.loops, m.rule_starts
    m.builder.block, m.handlers, m.handling, m.generators, m.loops = entry, [], [], [], []
    m.state = State(m.state.heap, {**m.state.facts, GRAD_MODE: True}, m.state.forks + 1)
    m.rule_starts, refusals, location = (*m.rule_starts, len(m.frames)), len(m.session.refusals), m.builder.location
    try:
        yield
    finally:
        m.builder.block, m.state, m.handlers, m.handling, m.generators, m.loops, m.rule_starts = outer
        m.builder.location = location
        del m.session.refusals[refusals:]


def _evaluate(m: Machine, rule: Rule, seeds: Sequence[Tensor]) -> None:
    def body() -> Value:
        if len(m.rule_starts) > DEEPEST_RULES:
            raise Raise("NotImplementedError", f"a custom derivative nests only {DEEPEST_RULES} deep in compiled code")
        start = len(m.builder.log)
        given = rule(*seeds)
        if any(isinstance(op, rt.StoreOp) for op in m.builder.log[start:]):
            raise Unsupported("the `backward` of an autograd.Function cannot assign attributes of the caller's objects")
        return tuple(part for pair in given for part in pair)

    def finish() -> None:
        parts = expect_tuple(m.attempt(body))
        gradients = [part.materialize() for part in parts[::2] if isinstance(part, Tensor)]
        m.builder.op(aten.YieldGradientsOp, (*gradients, *m.numbers(*map(expect_number, parts[1::2]))))

    try:
        m.attempt(finish)
    except PathEnded:
        pass


def attach(m: Machine, targets: Sequence[Tensor], sources: Sequence[Tensor], rule: Rule) -> None:
    """`targets` are new tensors without a history, which nothing has used yet."""
    # The gradient of a view is that of a copy, which the copy's own derivative takes to the base.
    wholes = [source.clone() if source.is_view else source for source in sources]
    first_block, first_op, origins = len(m.blocks), len(m.builder.log), stage().origins
    entry = m.new_block(*(target.base.type for target in targets))
    seeds = [Tensor(seed, each.dtype, each.shape, each.strides) for seed, each in zip(entry.args, targets)]
    with _apart(m, entry):
        _evaluate(m, rule, seeds)
    region = Region(m.blocks[first_block:])
    del m.blocks[first_block:], m.builder.log[first_op:]
    stage().origins = origins
    operands = [tensor.base for tensor in (*targets, *wholes)]
    m.builder.op(aten.CustomGradientOp, operands, (), [region], count=len(targets))
