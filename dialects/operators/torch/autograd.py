"""What a tensor says, and is told, about its part in autograd."""

from __future__ import annotations

from tensorscript.dialects import aten
from tensorscript.dialects.formula import as_expr, plain
from tensorscript.dialects.operators.core import Number, Tensor, operator, require, stage


@operator()
def detach(input: Tensor) -> Tensor:
    return input.detached()


@operator("property.data")
def data(input: Tensor) -> Tensor:
    return input.detached(own_version=True)


@operator()
def detach_(input: Tensor) -> Tensor:
    require(not input.is_view, "Can't detach views in-place. Use detach() instead.")
    stage().set_requires_grad(input, False)
    return input


@operator("property.requires_grad")
def requires_grad(input: Tensor) -> Number:
    return stage().requires_grad(input)


@operator("property.is_leaf")
def is_leaf(input: Tensor) -> Number:
    if (tracked := requires_grad(input)) is False:
        return True
    if input.is_view:
        return plain(~as_expr(tracked))
    return stage().is_leaf(input)


@operator("property.grad_fn")
def grad_fn(input: Tensor) -> None:
    require(is_leaf(input), "compiled code cannot look at the `grad_fn` of a tensor that has one", "CompileError")


@operator("tensor.requires_grad_")
def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    if not requires_grad:
        require(is_leaf(input), "you can only change requires_grad flags of leaf variables")
        if stage().requires_grad(input) is not False:
            stage().set_requires_grad(input, False)
        return input
    require(input.dtype.is_floating_point, "only Tensors of floating point dtype can require gradients")
    target = input
    if input.is_view:
        # A view becomes a leaf by itself, and its base is left as it is.
        whole = stage().builder.op(aten.DetachOp, (input.materialize(),), [aten.TensorType(input.info)])
        stage().record(whole, whole.result, ())
        target = Tensor(whole.result, input.dtype, input.shape, input.strides)
        stage().rebind(input, target)
    stage().set_requires_grad(target, True)
    return input
