"""Copies, and changes of dtype and memory format."""

from __future__ import annotations

from tensorscript.dialects import dtypes
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.formula import as_expr
from tensorscript.dialects.operators.core import (
    Argument,
    Raise,
    Tensor,
    Value,
    compute,
    copy,
    copy_unless,
    likely,
    operator,
    require,
    require_representable,
    write,
)
from tensorscript.dialects.operators.core.arguments import Mismatch, convert, type_name
from tensorscript.dialects.operators.core.layout import channels_last, has_order, result_order
from tensorscript.dialects.operators.core.overlap import require_apart
from tensorscript.dialects.operators.core.registry import check_placement
from tensorscript.dialects.operators.torch.properties import is_contiguous, order_of
from tensorscript.dialects.terms import Token

CAST_METHODS = {
    **{"float": dtypes.FLOAT32, "double": dtypes.FLOAT64, "half": dtypes.FLOAT16, "bfloat16": dtypes.BFLOAT16},
    **{"long": dtypes.INT64, "int": dtypes.INT32, "short": dtypes.INT16, "char": dtypes.INT8},
    **{"byte": dtypes.UINT8, "bool": dtypes.BOOL},
}


def order_like(input: Tensor, memory_format: Token | None = None) -> tuple[int, ...]:
    """The order of the dimensions in a copy of `input`."""
    if memory_format is not None and memory_format.name != "preserve_format":
        return order_of(memory_format, input.rank)
    return result_order(input.shape, [input.strides] if input.has_known_strides else [])


@operator()
def clone(input: Tensor, *, memory_format: Token | None = None) -> Tensor:
    return compute(input.shape, input.dtype, input.at, order_like(input, memory_format))


@operator()
def contiguous(input: Tensor, *, memory_format: Token | None = None) -> Tensor:
    order = order_of(memory_format, input.rank)
    if has_order(input.shape, input.strides, order):
        return input
    is_dense = as_expr(is_contiguous(input, memory_format=memory_format))
    if not input.has_known_strides and not likely(~is_dense):
        return input
    return copy_unless(is_dense & (input.count != 0), input, order) or input


def _dtype_named_by(option: Argument) -> DType:
    try:
        dtype: DType = option.dtype if isinstance(option, Tensor) else convert(option, DType)
    except Mismatch:
        raise Raise("TypeError", f"to(): expected a dtype, a device or a tensor, not {type_name(option)}") from None
    return dtype


def _resembles(input: Tensor, memory_format: Token | None) -> bool:
    """Whether `to` takes `input` for having the format. Whatever is not channels last counts as contiguous."""
    if memory_format is None or memory_format.name == "preserve_format" or input.rank not in (4, 5):
        return True
    if not input.has_known_strides:
        return False
    return (order_like(input) == channels_last(input.rank)) == (memory_format.name != "contiguous_format")


@operator("tensor.to")
def to(
    input: Tensor,
    *options: Argument,
    dtype: DType | None = None,
    copy: bool = False,
    memory_format: Token | None = None,
) -> Tensor:
    flags = [option for option in options if isinstance(option, bool)]
    for option in options:
        if isinstance(option, Token) and option.kind == "memory_format":
            # The dispatcher takes it by position.
            memory_format = option
        elif isinstance(option, Token | str) or type(option) is int:
            check_placement(option)
        elif option is not None and not isinstance(option, bool):
            dtype = _dtype_named_by(option)
    order = order_like(input, memory_format)
    if dtype in (None, input.dtype) and not (copy or any(flags[1:])):
        return input if _resembles(input, memory_format) else contiguous(input, memory_format=memory_format)
    return compute(input.shape, dtype or input.dtype, input.at, order)


def _cast_method(name: str, dtype: DType) -> None:
    @operator(f"tensor.{name}")
    def body(input: Tensor, *, memory_format: Token | None = None) -> Tensor:
        return to(input, dtype=dtype, memory_format=memory_format)


@operator()
def type_as(input: Tensor, other: Tensor) -> Tensor:
    return to(input, dtype=other.dtype)


@operator("tensor.cpu", "resolve_conj", "resolve_neg", "tensor.share_memory_")
def unchanged(input: Tensor) -> Tensor:
    return input


@operator()
def copy_(input: Tensor, src: Value, non_blocking: bool = False) -> Tensor:
    require_apart(input, src, may_coincide=True)
    return copy(input, src)


@operator()
def fill_(input: Tensor, value: Value) -> Tensor:
    require(not isinstance(value, Tensor) or value.rank == 0, "fill_ only supports a 0-dimensional value tensor")
    require_representable(value, input.dtype)
    # Unlike `copy`, this may store into an expanded tensor: every store to an element is the same.
    write(input, input.shape, lambda _: value.at([]) if isinstance(value, Tensor) else value)
    return input


@operator()
def fill(input: Tensor, value: Value) -> Tensor:
    return fill_(clone(input), value)


@operator()
def zero_(input: Tensor) -> Tensor:
    return fill_(input, 0)


for _name, _dtype in CAST_METHODS.items():
    _cast_method(_name, _dtype)
