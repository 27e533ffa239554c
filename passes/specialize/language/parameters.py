"""Telling an `nn.Parameter` from other tensors, by the slot that it comes from."""

from __future__ import annotations

from tensorscript.dialects import aten, module
from tensorscript.dialects.operators.core import Tensor, Unsupported
from tensorscript.dialects.terms import Input, Ref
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
    if tensor not in m.inputs.names:
        if tensor.is_view or isinstance(tensor.base.owner, aten.NewTensorOp):
            return False
    else:
        for op in m.program.symbols.values():
            if not isinstance(op, module.InstanceOp):
                continue
            info = m.program.class_info(op.cls.data)
            for name, term in op.state.data if info is not None and info.is_module else ():
                if isinstance(term, Input) and term.name == m.inputs.names[tensor] and info is not None:
                    inputs.initial_attribute(m, inputs.value_of(m, Ref(op.symbol)), name)
                    return info.slots[name] == "parameter"
    raise Unsupported("whether a tensor is an nn.Parameter is known only for one that is read from a module")
