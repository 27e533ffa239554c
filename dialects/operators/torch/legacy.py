"""Older spellings: tensor classes, resizing, and factors that stand first."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscript.dialects.dtypes import INT64, DType
from tensorscript.dialects.formula import Size, product, same
from tensorscript.dialects.operators.core import (
    Argument,
    Number,
    Tensor,
    Unchecked,
    Unsupported,
    call,
    constant_tensor,
    default_dtype,
    empty,
    is_runtime_list,
    likely,
    operator,
    require,
    same_shape,
    stage,
)
from tensorscript.dialects.operators.core.arguments import Shape

# Overloads are tried in the order of their definition, and those here must come after today's.
from tensorscript.dialects.operators.torch import contractions, elementwise, products  # noqa: F401
from tensorscript.dialects.operators.torch.conversion import CAST_METHODS
from tensorscript.dialects.operators.torch.creation import from_data
from tensorscript.dialects.operators.torch.views import unpacked
from tensorscript.dialects.terms import Builtin

TENSOR_CLASSES = {
    "BFloat16Tensor" if name == "bfloat16" else f"{name.title()}Tensor": dtype for name, dtype in CAST_METHODS.items()
}


def _construct(dtype: DType, arguments: Sequence[Argument]) -> Tensor:
    """Integers and a `torch.Size` are sizes; any other sequence is data."""
    first = arguments[0] if arguments else 0
    if len(arguments) == 1 and isinstance(first, Tensor):
        if first.flavor != "torch":
            return first.with_flavor("torch").to(dtype)
        require(first.dtype is dtype, f"expected a tensor of {dtype}, but got {first.dtype}", "TypeError")
        return first.alias()
    if len(arguments) == 1 and (isinstance(first, tuple | list) or is_runtime_list(first)):
        return empty(first, dtype) if isinstance(first, Shape) else from_data(first, dtype)
    return call("empty", list(arguments or [0]), dtype=dtype)


def _tensor_class(name: str, dtype: DType) -> None:
    @operator(name)
    def body(*sizes_or_data: Argument) -> Tensor:
        return _construct(dtype, sizes_or_data)


@operator("Tensor")
def default_class(*sizes_or_data: Argument, volatile: bool = False) -> Tensor:
    """`Variable(tensor, requires_grad)` is this too."""
    match sizes_or_data:
        case [Tensor(flavor="torch") as source, *flags] if all(isinstance(flag, bool) for flag in flags):
            leaf = source.detached()
            return leaf.requires_grad_() if any(flags[:1]) else leaf
    return _construct(default_dtype(), sizes_or_data)


@operator("tensor.new")
def new(input: Tensor, *sizes_or_data: Argument) -> Tensor:
    return _construct(input.dtype, sizes_or_data)


@operator("tensor.type")
def type_(
    input: Tensor, dtype: Unchecked[DType | Builtin | str | None] = None, non_blocking: bool = False
) -> Tensor | str:
    if dtype is None:
        name = next((name for name, known in TENSOR_CLASSES.items() if known is input.dtype), None)
        return f"torch.{name or input.dtype.name.title().replace('Ui', 'UI') + 'Tensor'}"
    if isinstance(dtype, DType):
        return input.to(dtype)
    spelled = str(dtype.name if isinstance(dtype, Builtin) else dtype)
    found = {"Tensor": default_dtype(), **TENSOR_CLASSES}.get(spelled.removeprefix("torch.").removeprefix("aten."))
    if found is None:
        raise Unsupported(f"a tensor cannot be converted to the type {spelled}")
    return input.to(found)


@operator("tensor.resize_")
def resize_(input: Tensor, *sizes: Size | Sequence[Size]) -> Tensor:
    shape = unpacked(sizes)
    if same(input.count, 0) and not input.is_view:
        stage().rebind(input, empty(shape, input.dtype))
    elif not same_shape(input.shape, shape):
        if input.order != tuple(range(input.rank)) or not likely(product(shape) <= input.count):
            raise Unsupported("resize_ can only fill out an empty tensor, or take elements from a contiguous one")
        stage().rebind(input, input.view(input.count).narrow(0, 0, product(shape)).view(shape))
    return input


@operator("tensor.resize")
def resize(input: Tensor, *sizes: Size) -> Tensor:
    return input.contiguous().view(sizes)


@operator("tensor.resize_as")
def resize_as(input: Tensor, tensor: Tensor) -> Tensor:
    return resize(input, *tensor.shape)


@operator("_shape_as_tensor")
def shape_as_tensor(input: Tensor) -> Tensor:
    return constant_tensor(input.shape, INT64)


@operator("_is_all_true")
def is_all_true(input: Tensor) -> Tensor:
    return input.all()


@operator()
def frobenius_norm(input: Tensor, dim: int | Sequence[int], keepdim: bool = False) -> Tensor:
    return input.norm(2, dim, keepdim)


@operator()
def nuclear_norm(input: Tensor, keepdim: bool = False) -> Tensor:
    return call("linalg_matrix_norm", input, "nuc", keepdim=keepdim)


@operator("nuclear_norm")
def nuclear_norm_over(input: Tensor, dim: int | Sequence[int], keepdim: bool = False) -> Tensor:
    # torch repeats a single number, and then objects that the two are the same.
    return call("linalg_matrix_norm", input, "nuc", (dim, dim) if isinstance(dim, int) else dim, keepdim)


@operator("resize_as_")
def resize_as_(input: Tensor, the_template: Tensor) -> Tensor:
    return resize_(input, *the_template.shape)


def _with_leading_scalars(name: str) -> None:
    """Signatures such as `x.add_(alpha, y)`, in which a factor stands before what it multiplies."""

    def factor_first(input: Tensor, alpha: Number, other: Tensor) -> Tensor:
        return call(name, input, other, alpha=alpha)

    def value_first(input: Tensor, value: Number, tensor1: Tensor, tensor2: Tensor) -> Tensor:
        return call(name, input, tensor1, tensor2, value=value)

    def as_method(input: Tensor, beta: Number, alpha: Number, first: Tensor, second: Tensor) -> Tensor:
        return call(name, input, first, second, beta=beta, alpha=alpha)

    def as_function(beta: Number, input: Tensor, alpha: Number, first: Tensor, second: Tensor) -> Tensor:
        return as_method(input, beta, alpha, first, second)

    if name in ("add", "sub"):
        operator(name, in_place=True)(factor_first)
    elif name in ("addcmul", "addcdiv"):
        operator(name, in_place=True)(value_first)
    else:
        operator(name, in_place=True)(as_method)
        operator(name)(as_function)


for _name in ("add", "sub", "addcmul", "addcdiv", "addmm", "addmv", "addr", "addbmm", "baddbmm"):
    _with_leading_scalars(_name)
for _name, _dtype in TENSOR_CLASSES.items():
    _tensor_class(_name, _dtype)
