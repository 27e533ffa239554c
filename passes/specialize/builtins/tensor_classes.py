"""`torch.Tensor` and the classes such as `torch.FloatTensor`, which are both types and constructors."""

from __future__ import annotations

from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.operators.core import Tensor
from tensorscript.dialects.operators.torch.legacy import TENSOR_CLASSES
from tensorscript.dialects.terms import Builtin
from tensorscript.passes.specialize import tensors
from tensorscript.passes.specialize.abstract.values import Value, tuple_items
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin


@builtin("torch.Tensor")
def construct(m: Machine, /, *arguments: Value, **keywords: Value) -> Value:
    return tensors.call_operator(m, "Tensor", arguments, keywords)


@builtin("as_parameter")
def as_parameter(m: Machine, tensor: Value) -> Value:
    tensor = narrow(m, tensor)
    if isinstance(tensor, Tensor):
        m.inputs.new_parameters.add(tensor)
    return tensor


def dtypes_among(classes: Value) -> list[DType]:
    """The dtypes that the second argument of `isinstance` asks for."""
    if (options := tuple_items(classes)) is not None:
        return [dtype for option in options for dtype in dtypes_among(option)]
    name = classes.name.removeprefix("aten.") if isinstance(classes, Builtin) else ""
    return [TENSOR_CLASSES[name]] if name in TENSOR_CLASSES else []


def is_scalar_instance(dtype: DType, classes: Value) -> bool:
    """`isinstance` of a NumPy scalar, whose class is its dtype."""
    if (options := tuple_items(classes)) is not None:
        return any(is_scalar_instance(dtype, option) for option in options)
    bases = ["object", "numpy.generic"]
    if dtype.kind != "bool":
        bases += ["numpy.number", "numbers.Number", "numbers.Real"]
    if dtype.is_integer:
        bases += ["numpy.integer", "numbers.Integral"]
    if dtype.is_floating_point:
        bases.append("numpy.floating")
    if dtype.name == "float64":
        bases.append("float")
    if isinstance(classes, DType):
        return classes.name == dtype.name
    return isinstance(classes, Builtin) and classes.name in bases
