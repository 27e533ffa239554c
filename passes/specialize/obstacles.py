"""Functions through which no gradient may pass, since something that would change it is missing from their code.

Their results require grad as usual. Each operator gets a rule that raises, so only a gradient that arrives is an error.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.operators.core import Raise, Tensor, stage
from tensorscript.dialects.terms import Input, subterms
from tensorscript.passes.specialize import autograd, rules
from tensorscript.passes.specialize.abstract.values import Object, Record, Value
from tensorscript.passes.specialize.core.machine import Frame, Machine
from tensorscript.passes.specialize.core.session import Obstacle, Restart


def _obstacle(m: Machine, frames: Sequence[Frame]) -> Obstacle | None:
    if not (known := m.session.autograd.obstacles):
        return None
    return next((known[frame.function] for frame in frames if frame.function in known), None)


def add(m: Machine, obstacle: Obstacle) -> None:
    """To the function that is being evaluated. One that predates autograd says so before it computes anything."""
    use, function = m.session.autograd, m.frames[-1].function
    if function not in use.obstacles:
        use.obstacles[function] = obstacle
        if use.is_tracking and not obstacle.predates_autograd:
            raise Restart


def hides_flags(m: Machine) -> bool:
    return (obstacle := _obstacle(m, m.frames[-1:])) is not None and obstacle.predates_autograd


def is_unrecorded_update(m: Machine, target: SSAValue) -> bool:
    """Whether this is a write to a parameter, which can only have stood under a `no_grad` that is lost."""
    obstacle, root = _obstacle(m, m.frames), aten.family_of(target).owner
    if obstacle is None or not obstacle.predates_autograd or not isinstance(root, rt.InputOp):
        return False
    arguments = subterms((m.program.entry.arguments.data, m.program.entry.keyword_arguments))
    return root.slot.data in m.program.inputs_that_require_grad - {
        each.name for each in arguments if isinstance(each, Input)
    }


def attach_refusal(m: Machine, targets: Sequence[Tensor], sources: Sequence[Tensor], reason: str) -> None:
    def refuse(*_: Tensor) -> Sequence[tuple[Tensor, bool]]:
        raise Raise("NotImplementedError", reason)

    rules.attach(m, targets, sources, refuse)


def _block(m: Machine, tensor: SSAValue, reason: str) -> None:
    """A rule needs a new tensor. So this one is made to depend on a token, which has the rule."""
    whole = Tensor.of(tensor, m.builder)
    with stage().no_grad():
        token = whole.new_zeros(())
    attach_refusal(m, [token], [whole], reason)
    autograd.depend(m, tensor, [token.base])


def _tensors_in(m: Machine, value: Value) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value] if autograd.can_require_grad(value.base) else []
    if isinstance(value, Object) and value.kind == "list":
        value = m.items(value) or ()
    items = value.items if isinstance(value, Record) else value
    return [tensor for item in items for tensor in _tensors_in(m, item)] if isinstance(items, tuple) else []


def after_operator(m: Machine, start: int, result: Value) -> None:
    """The operator has emitted the operations from `start` on."""
    if (obstacle := _obstacle(m, m.frames)) is None or not autograd.is_recording(m):
        return
    recent = m.builder.log[start:]
    if not (recorded := [op for op in recent if aten.DIFFERENTIABLE in op.attributes]):
        return
    written = [op.operands[0] for op in recorded if isinstance(op, aten.WriteOp) and op.operands[0].owner not in recent]
    results = [each.base for each in _tensors_in(m, result) if not isinstance(each.base.owner, rt.InputOp)]
    for tensor in dict.fromkeys([*written, *results]):
        if not isinstance(tensor.owner, aten.DetachOp):
            _block(m, tensor, obstacle.reason)


def on_return(m: Machine, result: Value) -> Value:
    """An argument, or a view of one, may be returned without any operator having been recorded."""
    obstacle = _obstacle(m, m.frames[-1:])
    if obstacle is None or _obstacle(m, m.frames[:-1]) is not None or not autograd.is_recording(m):
        return result

    def blocked(value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(map(blocked, value))
        for tensor in _tensors_in(m, value):
            if isinstance(tensor.base.owner, aten.NewTensorOp):
                _block(m, tensor.base, obstacle.reason)
            elif tensor is value and autograd.requires_grad(m, tensor) is not False:
                # It may be the caller's, whose history must stay as it is.
                value = tensor.clone()
                _block(m, value.base, obstacle.reason)
        return value

    return m.attempt(lambda: blocked(result))
