"""The attribute `grad` of tensors.

The runtime's tensors have no such field. The evaluator gives a *cell* to each tensor that may get a gradient: an object
that is merged between paths like any other. So only a tensor that the evaluator can name has a `grad`. One that has
gone through a container, or a variable of a loop, is refused.

Python gets the `grad` of its own tensors as it gets an assigned attribute, and that of the program's at the end.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from xdsl.ir import SSAValue

from tensorscript.dialects import aten, prim, rt
from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.errors import REFUSAL
from tensorscript.dialects.formula import TRUE, Expr, as_expr, symbol
from tensorscript.dialects.interface import Output
from tensorscript.dialects.operators.core import Tensor, Unsupported, require
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.values import (
    GRAD_CELL,
    Fields,
    Object,
    Tagged,
    Value,
    expect_number,
    static_type,
)
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.session import attribute_slot
from tensorscript.passes.specialize.slots import NEW_LEAVES, grad_slot, hooks_slot

_UNNAMED = (
    "compiled code cannot follow the `grad` of a tensor through a container, a branch or a variable of a loop: call "
    "`detach().requires_grad_()` where it is used, or use torch.autograd.grad"
)
_PARTLY_RETAINED = "compiled code cannot tell the retained `grad` of a tensor after a gradient by chosen `inputs`"


def is_made(tensor: Tensor) -> bool:
    return isinstance(tensor.base.owner, aten.NewTensorOp | aten.DetachOp)


def has_escaped(tensor: SSAValue) -> bool:
    """Whether the code so far may have given it another name."""
    return any(not use.operation.name.startswith("aten.") for use in tensor.uses)


def original_of(m: Machine, tensor: Tensor) -> Tensor:
    """The tensor as it was before its shape or its `.data` was changed in place."""
    return next((key for key, value in m.state.facts.items() if value is tensor and isinstance(key, Tensor)), tensor)


def owner_of(m: Machine, tensor: Tensor) -> Tensor:
    """The tensor under which the cell is kept."""
    original = original_of(m, tensor)
    return tensor if original.is_view else original


def input_name(tensor: Tensor) -> str | None:
    return op.slot.data if isinstance(op := tensor.base.owner, rt.InputOp) and not tensor.is_view else None


def _cell(m: Machine, tensor: Tensor) -> Object:
    """It is as old as its tensor. UNDEFINED stands for a `grad` from before the evaluator could name the tensor."""
    cells = m.session.autograd.cells
    if tensor.base not in cells:
        fields: Fields = {"grad": None if is_made(tensor) else UNDEFINED, "retains": False}
        cells[tensor.base] = tensor, Object("object", fields, m.birth_of(tensor.base), GRAD_CELL)
    return cells[tensor.base][1]


def field(m: Machine, tensor: Tensor, name: str) -> Value:
    return boxing.current(m, (m.fields(_cell(m, tensor)) or {})[name])


def update(m: Machine, tensor: Tensor, **fields: Value) -> None:
    m.store(cell := _cell(m, tensor), {**(m.fields(cell) or {}), **fields})


def has_cell(m: Machine, tensor: Tensor) -> bool:
    return not tensor.is_view and _cell(m, tensor) in m.state.heap


def _is_named(m: Machine, tensor: Tensor) -> bool:
    return is_made(tensor) or input_name(tensor) is not None or has_cell(m, tensor)


def with_cells(m: Machine) -> list[Tensor]:
    """Those that have one on this path."""
    return [tensor for tensor, cell in m.session.autograd.cells.values() if cell in m.state.heap]


def is_leaf(m: Machine, tensor: Tensor) -> Expr:
    return symbol(m.builder.value(aten.IsLeafOp, (tensor.base,), BOOL.ir_type), BOOL)


def _is_tracked(m: Machine, tensor: Tensor) -> Expr:
    return symbol(m.builder.value(aten.RequiresGradOp, (tensor.base,), BOOL.ir_type), BOOL)


def note_flag(m: Machine, tensor: Tensor, flag: bool) -> None:
    """`requires_grad` is about to be set."""
    if owner_of(m, tensor) is not tensor:
        raise Unsupported("a program that uses `grad` must set `requires_grad` before it changes a shape or `.data`")
    if not flag:
        if has_cell(m, tensor) and field(m, tensor, "grad") is not None and input_name(tensor) is None:
            m.session.autograd.former_leaves.append(tensor)
    elif _is_named(m, tensor):
        update(m, tensor)
    else:
        require(~(is_leaf(m, tensor) & _is_tracked(m, tensor)), _UNNAMED, REFUSAL)
        update(m, tensor, grad=None)


def require_no_hooks(m: Machine, tensor: Tensor, is_reached: Expr = TRUE) -> None:
    """Of a tensor that a gradient is taken by."""
    if (name := input_name(tensor)) is not None:
        if (slot := hooks_slot(name)) not in m.inputs.values:
            m.inputs.values[slot] = symbol(m.prologue.value(rt.InputOp, (), BOOL.ir_type, slot=slot), BOOL)
        is_hooked = as_expr(expect_number(m.inputs.values[slot]))
        message = f"a gradient that compiled code takes cannot run the hooks of {name}: take it outside the call"
        require(~(is_hooked & is_reached), message, REFUSAL)


def _from_before(m: Machine, tensor: Tensor) -> Value:
    """What the caller's tensor had when the call began. A caller that has no gradients leaves the slot empty."""
    if (name := input_name(tensor)) is None:
        require(False, _PARTLY_RETAINED if is_made(tensor) else _UNNAMED, REFUSAL)
        return None
    if (slot := grad_slot(name)) not in m.inputs.values:
        given = m.prologue.value(rt.InputOp, (), prim.ANY, slot=slot)
        m.inputs.values[slot] = boxing.adopt(m, given, types.ANYTHING, m.prologue)
    found = m.inputs.values[slot]
    assert isinstance(found, Tagged)
    type_ = types.TensorType(replace(tensor.info, order=None, strides=(None,) * tensor.rank), tensor.shape)
    return m.branch(found.tag == type_.tag, lambda: boxing.adopt(m, found.ssa, type_), lambda: None)


def read(m: Machine, tensor: Tensor) -> Value:
    if not _is_named(m, tensor):
        raise Unsupported(_UNNAMED)
    if not has_cell(m, tensor) and is_made(tensor):
        # It may have become a leaf under another name.
        message = "compiled code has no `grad` for this tensor: it is no leaf, or has become one in a container"
        require(~_is_tracked(m, tensor), message, REFUSAL)
        return None
    held = field(m, tensor, "grad")
    is_unread = held is UNDEFINED or (
        isinstance(held, Tagged)
        and any(member.tag == static_type(UNDEFINED).tag for member in boxing.possible_types(m, held))
        and held.tag == static_type(UNDEFINED).tag
    )
    found = m.branch(is_unread, lambda: _from_before(m, tensor), lambda: boxing.current(m, held))
    update(m, tensor, grad=found)
    return found


def write(m: Machine, tensor: Tensor, gradient: Tensor | None) -> None:
    if not _is_named(m, tensor):
        raise Unsupported(_UNNAMED)
    update(m, tensor, grad=gradient)
    if (name := input_name(tensor)) is not None:
        slot = attribute_slot(name, "grad")
        m.boundary.outputs[slot] = Output(slot, name, "grad")
        m.builder.op(rt.StoreOp, (boxing.box(m, gradient),), slot=slot)


def forget_retained(m: Machine, chosen: Collection[SSAValue] = ()) -> None:
    """A sweep by chosen inputs adds to a retained `grad` only if that lies on the way to one of them."""
    for tensor in with_cells(m):
        if tensor.base not in chosen and (retains := expect_number(field(m, tensor, "retains"))) is not False:
            m.when(retains, partial(update, m, tensor, grad=UNDEFINED))


def _may_be_seen(tensor: Tensor) -> bool:
    return input_name(tensor) is None and (not is_made(tensor) or has_escaped(tensor.base))


def require_leaves_kept(m: Machine) -> None:
    """Before the result is stored. Python tells by its flag that a tensor may have lost its `grad`."""
    if any(map(_may_be_seen, m.session.autograd.former_leaves)):
        raise Unsupported(_UNNAMED)


def hand_over(m: Machine) -> None:
    """At the end of a call, list the tensors that have a cell. Python refuses any other leaf that the call has made."""
    use = m.session.autograd
    if not any(_may_be_seen(tensor) for tensor, _ in use.cells.values()):
        return
    listed: list[Value] = []
    for tensor in with_cells(m):
        if input_name(tensor) is not None:
            listed.append((tensor,))
        elif _may_be_seen(tensor):
            message = "a tensor cannot leave compiled code after `retain_grad()`: call that outside"
            require(~as_expr(expect_number(field(m, tensor, "retains"))), message, REFUSAL)
            listed.append((tensor, field(m, tensor, "grad")))
    m.boundary.outputs[NEW_LEAVES] = Output(NEW_LEAVES, NEW_LEAVES, None)
    m.builder.op(rt.StoreOp, (boxing.box(m, tuple(listed)),), slot=NEW_LEAVES)


def _may_be_one(one: Tensor, other: Tensor) -> bool:
    sizes = zip(one.info.shape, other.info.shape)
    is_alike = (one.dtype, one.rank) == (other.dtype, other.rank)
    return is_alike and all(a is None or b is None or a == b for a, b in sizes)


def keep_variables_apart(m: Machine) -> None:
    """An input that a gradient is taken by, or whose `grad` is used, must not also come under another name."""
    names, cells = m.inputs.names, m.session.autograd.cells
    for one, name in names.items():
        if one.base in cells or hooks_slot(name) in m.inputs.values:
            pairs = [sorted((name, names[other])) for other in names if other is not one and _may_be_one(one, other)]
            m.boundary.distinct.update({(first, second): None for first, second in pairs})
