"""What the evaluator knows of autograd: the grad mode of a path, and which operations are part of a history.

Whether a tensor requires grad may depend on the path that a run takes. So the evaluator only marks the operations that
eager would record, and `track-gradients` works out the rest.
"""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.formula import Expr, symbol
from tensorscript.dialects.operators.core import Tensor, Unsupported
from tensorscript.passes.specialize import grads
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.session import Restart, ViewUse


def is_grad_enabled(m: Machine) -> bool:
    if (mode := m.grad_mode) is None:
        raise Unsupported("whether grad is enabled here depends on the path: use `with torch.no_grad()`")
    return mode


def is_recording(m: Machine) -> bool:
    return m.session.autograd.is_tracking and is_grad_enabled(m)


def start_tracking(m: Machine) -> None:
    """Some tensor may come to require grad. What has been evaluated so far took none to, and may run again later."""
    if not m.session.autograd.is_tracking:
        m.session.autograd.is_tracking = True
        raise Restart


def start_keeping_grads(m: Machine) -> None:
    """The program uses `grad`, so each leaf needs a cell from when it is made."""
    if not m.is_main or m.rule_starts:
        raise Unsupported(
            "`grad` and `backward` cannot be used in a recursive function, or in the `backward` of an "
            "autograd.Function: use torch.autograd.grad"
        )
    if not m.session.autograd.keeps_grads:
        m.session.autograd.keeps_grads = m.session.autograd.is_tracking = True
        raise Restart


def can_require_grad(value: SSAValue) -> bool:
    return isinstance(value.type, aten.TensorType) and value.type.data.dtype.is_floating_point


def record(m: Machine, op: Operation, target: SSAValue, sources: Iterable[SSAValue]) -> None:
    """Mark that `op` has computed elements of `target` from `sources`, of which it may have come to need only some."""
    if can_require_grad(target):
        op.attributes[aten.DIFFERENTIABLE] = UnitAttr()
        depend(m, target, [source for source in sources if source not in op.operands])


def depend(m: Machine, target: SSAValue, sources: Iterable[SSAValue]) -> None:
    if found := list(filter(can_require_grad, sources)):
        m.builder.op(aten.DependOp, (target, *found))


def requires_grad(m: Machine, tensor: Tensor) -> bool | Expr:
    autograd, root = m.session.autograd, aten.family_of(tensor.base).owner
    if tensor.flavor != "torch" or not can_require_grad(tensor.base):
        return False
    if isinstance(root, rt.InputOp) and root.frozen is not None:
        return False
    if not autograd.is_tracking and isinstance(root, aten.NewTensorOp | aten.DetachOp):
        return False
    autograd.is_consulted = True
    if isinstance(root, rt.InputOp) and not autograd.clears_flags:
        is_given = root.slot.data in m.program.inputs_that_require_grad
        if is_given or not autograd.is_tracking:
            return is_given
    return symbol(m.builder.value(aten.RequiresGradOp, (tensor.base,), BOOL.ir_type), BOOL)


def set_requires_grad(m: Machine, tensor: Tensor, flag: bool) -> None:
    if not flag and not m.session.autograd.clears_flags:
        m.session.autograd.clears_flags = m.session.autograd.is_tracking = True
        raise Restart
    start_tracking(m)
    if m.session.autograd.keeps_grads:
        grads.note_flag(m, tensor, flag)
    m.builder.op(aten.SetRequiresGradOp, (tensor.base,), flag=flag)


def as_whole(m: Machine, view: Tensor) -> Tensor:
    """A view as an SSA value with a gradient of its own, which is then passed on to its base."""
    whole = m.builder.value(aten.DetachOp, (view.materialize(),), aten.TensorType(view.info))
    assert isinstance(whole.owner, Operation)
    record(m, whole.owner, whole, ())
    return Tensor(whole, view.dtype, view.shape, view.strides)


def on_view(m: Machine, view: Tensor, position: int) -> Tensor:
    """An operator has made a view, as its result at this position."""
    site = (*(frame.op for frame in m.frames), position)
    if site in m.session.autograd.whole_views:
        return as_whole(m, view)
    m.session.views[view] = ViewUse(site, len(m.builder.log))
    return view


def require_whole(m: Machine, tensor: Tensor) -> None:
    """A view is otherwise only a way to index its base, and the gradients of the two cannot be told apart."""
    if tensor.is_view:
        if (use := m.session.views.get(tensor)) is None:
            raise Unsupported("a gradient cannot be taken by a view that comes out of a loop or a branch: clone it")
        m.session.autograd.whole_views.add(use.site)
        raise Restart
