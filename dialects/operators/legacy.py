"""Older spellings, the limits of dtypes, and Python's operators where they are called by name."""

# mypy: warn-return-any=False
from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorscript.dialects.dtypes import FLOAT32, INT64, UINT64, DType
from tensorscript.dialects.formula import Size, all_of, plain, product, same

# Overloads are tried in the order of their definition, and those here must come after today's.
from tensorscript.dialects.operators import contractions, elementwise, products  # noqa: F401
from tensorscript.dialects.operators.arithmetic import LARGEST_FLOAT
from tensorscript.dialects.operators.conversion import CAST_METHODS
from tensorscript.dialects.operators.core import (
    Number,
    Tensor,
    Unsupported,
    Value,
    call,
    constant_tensor,
    empty,
    likely,
    named_result,
    operator,
    promote_types,
    require,
    result_type,
    stage,
)
from tensorscript.dialects.operators.core.arguments import Shape, is_runtime_list
from tensorscript.dialects.operators.core.promotion import category
from tensorscript.dialects.operators.creation import from_data
from tensorscript.dialects.operators.views import unpacked
from tensorscript.dialects.terms import Builtin

TENSOR_CLASSES = {
    "BFloat16Tensor" if name == "bfloat16" else f"{name.title()}Tensor": dtype for name, dtype in CAST_METHODS.items()
}
_FINFO = named_result("finfo", "bits", "eps", "max", "min", "tiny", "smallest_normal", "resolution")
_IINFO = named_result("iinfo", "bits", "max", "min")
_FLOAT_FORMATS = {
    "float16": (10, -14, 3),
    "bfloat16": (7, -126, 2),
    "float32": (23, -126, 6),
    "float64": (52, -1022, 15),
}
"""Bits of the fraction, the least exponent, and decimal digits."""


def _construct(dtype: DType, arguments: Sequence[Any]) -> Tensor:
    """Integers and a `torch.Size` are sizes; any other sequence is data."""
    first = arguments[0] if arguments else 0
    if len(arguments) == 1 and isinstance(first, Tensor):
        if first.flavor != "torch":
            return first.with_flavor("torch").to(dtype)
        require(first.dtype is dtype, f"expected a tensor of {dtype}, but got {first.dtype}", "TypeError")
        return first.detach()
    if len(arguments) == 1 and (isinstance(first, tuple | list) or is_runtime_list(first)):
        return empty(first, dtype) if isinstance(first, Shape) else from_data(first, dtype)
    return call("empty", list(arguments or [0]), dtype=dtype)


def _tensor_class(name: str, dtype: DType) -> None:
    @operator(name)
    def body(*arguments: Any) -> Tensor:
        return _construct(dtype, arguments)


@operator("Tensor")
def default_class(*arguments: Any, volatile: bool = False) -> Tensor:
    """`Variable` is this too."""
    if arguments and isinstance(arguments[0], Tensor) and arguments[0].flavor == "torch":
        if all(isinstance(flag, bool) for flag in arguments[1:]):
            return arguments[0].detach()
    return _construct(FLOAT32, arguments)


@operator("tensor.new")
def new(input: Tensor, *arguments: Any) -> Tensor:
    return _construct(input.dtype, arguments)


@operator("tensor.type")
def type_(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        name = next((name for name, known in TENSOR_CLASSES.items() if known is input.dtype), None)
        return f"torch.{name or input.dtype.name.title().replace('Ui', 'UI') + 'Tensor'}"
    if isinstance(dtype, DType):
        return input.to(dtype)
    spelled = str(dtype.name if isinstance(dtype, Builtin) else dtype)
    found = {"Tensor": FLOAT32, **TENSOR_CLASSES}.get(spelled.removeprefix("torch.").removeprefix("aten."))
    if found is None:
        raise Unsupported(f"a tensor cannot be converted to the type {spelled}")
    return input.to(found)


@operator()
def finfo(type: DType = FLOAT32) -> Any:
    require(type.is_floating_point, "torch.finfo() requires a floating point input type.", "TypeError")
    (fraction, exponent, digits), largest = _FLOAT_FORMATS[type.name], LARGEST_FLOAT[type.name]
    return _FINFO(type.bits, 2.0**-fraction, largest, -largest, 2.0**exponent, 2.0**exponent, 10.0**-digits)


@operator()
def iinfo(type: DType) -> Any:
    require(type.is_integer, "torch.iinfo() requires an integer input type.", "TypeError")
    if type is UINT64:
        raise Unsupported("the greatest uint64 does not fit the integers of compiled code")
    return _IINFO(type.bits, type.highest, type.lowest)


@operator()
def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Tensor) and obj.flavor == "torch"


@operator("result_type")
def result_type_(tensor: Value, other: Value) -> DType:
    return result_type(tensor, other)


@operator("promote_types")
def promote_types_(type1: DType, type2: DType) -> DType:
    return promote_types(type1, type2)


@operator()
def can_cast(from_: DType, to: DType) -> bool:
    return category(from_) <= category(to)


@operator()
def is_signed(input: Tensor) -> bool:
    return input.dtype.is_signed


@operator()
def is_same_size(input: Tensor, other: Tensor) -> Number:
    return input.rank == other.rank and plain(all_of(a == b for a, b in zip(input.shape, other.shape)))


@operator()
def is_nonzero(input: Tensor) -> Number:
    return input.ne(0).item()


@operator()
def get_device(input: Tensor) -> int:
    return -1


@operator("tensor.__len__")
def length(input: Tensor) -> Size:
    require(input.rank > 0, "len() of a 0-d tensor", "TypeError")
    return input.shape[0]


@operator("tensor.resize_")
def resize_(input: Tensor, *sizes: Size | Sequence[Size]) -> Tensor:
    shape = unpacked(sizes)
    if same(input.count, 0) and input.locate is None:
        stage().rebind(input, empty(shape, input.dtype))
    elif input.rank != len(shape) or not all_of(a == b for a, b in zip(input.shape, shape)):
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


@operator("tensor.resize_as_")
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


def _special_method(name: str, target: str, reflected: bool = False) -> None:
    @operator(f"tensor.__{name}__")
    def body(*operands: Any) -> Any:
        return call(target, *(reversed(operands) if reflected else operands))


for _name in ("add", "sub", "addcmul", "addcdiv", "addmm", "addmv", "addr", "addbmm", "baddbmm"):
    _with_leading_scalars(_name)
for _name, _dtype in TENSOR_CLASSES.items():
    _tensor_class(_name, _dtype)
for _name, _target in {
    **{name: name for name in ("add", "sub", "mul", "div", "pow", "matmul")},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    **{"truediv": "div", "floordiv": "floor_divide", "mod": "remainder"},
    **{"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"},
}.items():
    _special_method(_name, _target)
    _special_method(f"r{_name}", _target, reflected=True)
    if _name != "matmul":
        _special_method(f"i{_name}", f"{_target}_")
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "getitem", "setitem"):
    _special_method(_name, _name)
for _name, _target in {"pos": "positive", "invert": "bitwise_not", "bool": "is_nonzero"}.items():
    _special_method(_name, _target)
