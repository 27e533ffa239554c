"""Writing a product with a module's matrix, such as `addmm(b, x, self.w)` or `x @ self.w.T`, as `linear`."""

from __future__ import annotations

from dataclasses import replace as changed
from functools import partial
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import aten, module, prim
from tensorscript.dialects.ir.builder import Builder, replace
from tensorscript.passes.module.classes import Classes, uncast
from tensorscript.passes.module.code import builtin, call, call_method, erase_unused, get, made_by
from tensorscript.passes.module.layers import LINEAR, TRANSPOSED, Weight, may_change, weight_read

_PRODUCTS = {"matmul": 2, "mm": 2, "addmm": 3}
"""With their numbers of operands, of which the last is the matrix and the first of three the bias."""
_SWAPS = ({0, 1}, {-1, -2}, {0, -1}, {1, -2})
"""The arguments with which `transpose` swaps the dimensions of a matrix."""


class _Product(NamedTuple):
    op: Operation
    read: module.GetAttrOp
    weight: Weight
    is_as_in_linear: bool
    """Whether the product takes the transpose of the weight."""


def _name_of(op: Operation) -> str:
    """Of an operator, be it called as a function or as a method with positional arguments alone."""
    if "labels" in op.properties or isinstance(op, module.SetAttrOp):
        return ""
    return op.name.rpartition(".")[2] if isinstance(op, prim.BuiltinOp) else module.accessed_member(op) or ""


def _transposed_by(op: Operation | None) -> SSAValue | None:
    if op is None or not op.operands:
        return None
    constants = [made_by(operand, prim.ConstantOp) for operand in op.operands[1:]]
    swaps = _name_of(op) == "transpose" and {each and each.value.data for each in constants} in _SWAPS
    return op.operands[0] if swaps or (_name_of(op) in ("t", "T", "mT") and not constants) else None


def _product_of(classes: Classes, op: Operation) -> _Product | None:
    if _PRODUCTS.get(_name_of(op)) != len(op.operands) or classes.of(op.operands[0]) is not None:
        return None
    factor = uncast(op.operands[-1])
    inner = _transposed_by(made_by(factor, Operation))
    read = made_by(factor if inner is None else uncast(inner), module.GetAttrOp)
    if read is None or (weight := weight_read(classes, read.result)) is None:
        return None
    infos = [weight.info(instance) for instance in classes.instances[weight.cls]]
    is_matrix = all(info.rank == 2 and info.dtype.is_floating_point for info in infos)
    return _Product(op, read, weight, inner is not None) if is_matrix else None


def _transposed_type(weight: Weight, instance: module.InstanceOp) -> aten.TensorType:
    info = weight.info(instance)
    return aten.TensorType(changed(info, shape=info.shape[::-1], order=(0, 1), strides=None))


def _original(name: str, builder: Builder, holder: SSAValue) -> SSAValue:
    return call_method(builder, get(builder, holder, name + TRANSPOSED, prim.TENSOR), "t")


def write_as_linear(classes: Classes) -> None:
    """A weight that is multiplied as it is moves to a new slot, as its transpose. Other code gets it by a property."""
    ops = [op for method in classes.methods() for op in method.walk()]
    reads = [op for op in ops if isinstance(op, module.GetAttrOp)]
    changing = {weight_read(classes, op.result) for op in reads if may_change(op.result)}
    products = [found for op in ops if (found := _product_of(classes, op)) and found.weight not in changing]
    # A weight that a linear layer takes stays as it lies.
    layers = [op.operands[1] for op in ops if type(op) is LINEAR and len(op.operands) > 1]
    staying = {weight_read(classes, uncast(each)) for each in layers} | {
        p.weight for p in products if p.is_as_in_linear
    }
    products = [each for each in products if each.is_as_in_linear or each.weight not in staying]
    moved = dict.fromkeys(each.weight for each in products if not each.is_as_in_linear)
    for weight in moved:
        name = weight.name + TRANSPOSED
        classes.add_slot(weight.cls, name, module.SlotKind.BUFFER, partial(_transposed_type, weight))
    for op, read, weight, is_as_in_linear in products:
        builder, (*bias, input, factor) = Builder.at(op), op.operands
        matrix = read.result if is_as_in_linear else get(builder, read.object, weight.name + TRANSPOSED, prim.TENSOR)
        replace(op, [call(builder, LINEAR, input, matrix, *bias)])
        erase_unused([factor], (module.GetAttrOp, module.CallMethodOp, prim.CastOp, builtin("aten.t")))
    for weight in moved:
        classes.replace_by_property(weight.cls, weight.name, partial(_original, weight.name))
