"""Telling an `nn.Parameter` from other tensors, by the slot that it comes from."""

from __future__ import annotations

from tensorscript.dialects import aten, module
from tensorscript.dialects.operators.core import Tensor, Unsupported
from tensorscript.dialects.terms import Input
from tensorscript.passes.specialize.abstract.values import Value, tuple_items
from tensorscript.passes.specialize.core import inputs
from tensorscript.passes.specialize.core.machine import Machine

_PARAMETER = "torch.nn.parameter:Parameter"


def names_parameter(m: Machine, classes: Value) -> bool:
    if (options := tuple_items(classes)) is not None:
        return any(names_parameter(m, option) for option in options)
    return (info := m.program.class_info(classes)) is not None and info.python_name == _PARAMETER


def is_parameter(m: Machine, tensor: Tensor) -> bool:
    if tensor in m.inputs.new_parameters:
        return True
    if tensor in m.inputs.names:
        if (kind := _slot_kind(m, m.inputs.names[tensor])) is not None:
            return kind == module.SlotKind.PARAMETER
    elif tensor.is_view or isinstance(tensor.base.owner, aten.NewTensorOp):
        return False
    raise Unsupported("whether a tensor is an nn.Parameter is known only for one that is read from a module")


def _slot_kind(m: Machine, input_name: str) -> str | None:
    """The kind of the first slot of a module that holds this input. The code then depends on that slot."""
    for op in m.program.symbols.values():
        if isinstance(op, module.InstanceOp) and (info := m.program.class_info(op.cls.data)) and info.is_module:
            for name, term in op.state.data:
                if isinstance(term, Input) and term.name == input_name:
                    inputs.initial_attribute(m, inputs.instance_named(m, op.symbol), name)
                    return info.slots[name]
    return None
