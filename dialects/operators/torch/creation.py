"""New tensors."""

from __future__ import annotations

import typing
from collections.abc import Sequence
from functools import reduce

from tensorscript.dialects.dtypes import BOOL, FLOAT64, INDEX, INT64, DType
from tensorscript.dialects.formula import Expr, Op, Size, apply, cast, maximum, plain, select
from tensorscript.dialects.formula.build import natural_dtype
from tensorscript.dialects.operators.core import (
    Argument,
    Index,
    Number,
    Raise,
    RuntimeList,
    Tensor,
    Value,
    compute,
    constant_tensor,
    copy,
    default_dtype,
    empty,
    is_runtime_list,
    likely,
    operator,
    pointwise,
    promote_types,
    require,
    require_implemented,
    require_representable,
    stage,
)
from tensorscript.dialects.operators.core.arguments import type_name
from tensorscript.dialects.operators.core.promotion import dtype_of
from tensorscript.dialects.operators.torch.conversion import order_like
from tensorscript.dialects.operators.torch.properties import order_of
from tensorscript.dialects.operators.torch.views import take_position, unpacked
from tensorscript.dialects.terms import Token


def _filled(shape: Sequence[Size], value: Number | None, dtype: DType, order: Sequence[int] | None = None) -> Tensor:
    if value is None:
        return empty(shape, dtype, order)
    require_representable(value, dtype)
    return compute(shape, dtype, lambda _: value, order)


def _filler(name: str, value: int | None) -> None:
    @operator(name)
    def fresh(
        *sizes: Size | Sequence[Size],
        size: Sequence[Size] | None = None,
        dtype: DType | None = None,
        memory_format: Token | None = None,
    ) -> Tensor:
        shape = unpacked(sizes) if size is None else size
        return _filled(shape, value, dtype or default_dtype(), order_of(memory_format, len(shape)))

    @operator(f"{name}_like")
    def like(input: Tensor, *, dtype: DType | None = None, memory_format: Token | None = None) -> Tensor:
        return _filled(input.shape, value, dtype or input.dtype, order_like(input, memory_format))

    @operator(f"new_{name}")
    def new(
        input: Tensor, *sizes: Size | Sequence[Size], size: Sequence[Size] | None = None, dtype: DType | None = None
    ) -> Tensor:
        return fresh(*sizes, size=size, dtype=dtype or input.dtype)


@operator()
def full(size: Sequence[Size], fill_value: Number, *, dtype: DType | None = None) -> Tensor:
    return _filled(size, fill_value, dtype or dtype_of(fill_value))


@operator()
def full_like(
    input: Tensor, fill_value: Number, *, dtype: DType | None = None, memory_format: Token | None = None
) -> Tensor:
    return _filled(input.shape, fill_value, dtype or input.dtype, order_like(input, memory_format))


@operator()
def new_full(input: Tensor, size: Sequence[Size], fill_value: Number, *, dtype: DType | None = None) -> Tensor:
    return _filled(size, fill_value, dtype or input.dtype)


def _as_bounds(dtype: DType, *numbers: Number) -> list[Number]:
    """A range of integers drops the fractions of its bounds and its step, not those of its elements."""
    return [plain(cast(number, INDEX)) if dtype.is_integer else number for number in numbers]


@operator()
def arange(
    start: Number | None = None, end: Number | None = None, step: Number = 1, *, dtype: DType | None = None
) -> Tensor:
    first, last = (None, start) if end is None else (start, end)
    first = 0 if first is None else first
    if last is None:
        raise Raise("TypeError", "arange() needs an end")
    is_float = any(natural_dtype(number) is FLOAT64 for number in (first, last, step))
    require(step != 0, "step must be nonzero")
    require(((step > 0) & (last >= first)) | ((step < 0) & (last <= first)), "bounds inconsistent with step sign")
    if is_float:
        steps = (last - first) / step
        require(steps < 2.0**62, "arange: unsupported range")
        count = -(-steps // 1) if isinstance(steps, float) else cast(apply(Op.CEIL, steps), INDEX)
    else:
        count = -((first - last) // step)
    result = dtype or (default_dtype() if is_float else INT64)
    require_implemented(result is not BOOL, "arange", result)
    start, step = _as_bounds(result, first, step)
    return compute([plain(cast(count, INDEX))], result, lambda index: start + index[0] * step)


@operator("range")
def inclusive_range(start: Number, end: Number, step: Number = 1, *, dtype: DType | None = None) -> Tensor:
    start, end, step = _as_bounds(dtype or default_dtype(), start, end, step)
    require(((step > 0) & (end >= start)) | ((step < 0) & (end <= start)), "bounds inconsistent with step sign")
    steps = cast(end - start, FLOAT64) / step
    require(steps < 2.0**62, "range: unsupported range")
    return compute([cast(steps + 1, INDEX)], dtype or default_dtype(), lambda index: start + index[0] * step)


@operator()
def linspace(start: Number, end: Number, steps: Size, *, dtype: DType | None = None) -> Tensor:
    require(steps >= 0, "number of steps must be non-negative")
    result = dtype or default_dtype()
    require_implemented(result is not BOOL, "linspace", result)
    first, last = (cast(cast(bound, result), FLOAT64) for bound in (start, end))
    step = (last - first) / cast(maximum(steps - 1, 1), FLOAT64)

    def element(index: Index) -> Expr:
        """Each half is measured from its own end, so that both ends are exact."""
        (i,) = index
        return select((i < steps // 2) | (i == 0), first + step * i, last - step * (steps - 1 - i))

    return compute([steps], result, element)


@operator()
def logspace(start: Number, end: Number, steps: Size, base: Number = 10.0, *, dtype: DType | None = None) -> Tensor:
    start, end = _as_bounds(dtype or default_dtype(), start, end)
    exponents = linspace(start, end, steps, dtype=FLOAT64)
    return pointwise(lambda x: apply(Op.POW, base, x), exponents, result=dtype or default_dtype())


def _survey(data: Argument, found: set[DType]) -> list[Size]:
    """The shape of nested sequences, by their first items. Adds the dtypes met to `found`."""
    if isinstance(data, tuple | list):
        shapes = [_survey(part, found) for part in data]
        return [len(data), *(shapes[0] if shapes else [])]
    if is_runtime_list(data):
        return [data.length, *_survey(data.item(0), found)] if likely(data.length > 0) else [0]
    if not isinstance(data, Tensor | Expr | int | float):
        raise Raise("TypeError", f"cannot make a tensor of {type_name(data)}")
    found.add(dtype_of(data))
    return []


def _element(data: Value, dtype: DType) -> Number:
    if not isinstance(data, Tensor):
        if dtype.is_integer:
            require_representable(data, dtype)
        return data
    require(data.count == 1, "only one element tensors can be converted to Python scalars", "ValueError")
    return data.detached().at([0] * data.rank)


def _of_length(data: Argument, size: Size) -> Sequence[Argument] | RuntimeList:
    """`data`, once it is seen to be a sequence of that many items."""
    if not (isinstance(data, tuple | list) or is_runtime_list(data)):
        raise Raise("TypeError", "not a sequence")
    length = data.length if is_runtime_list(data) else len(data)
    require(length == size, f"expected sequence of length {size} (got {length})", "ValueError")
    return data


def _flatten(data: Argument, shape: Sequence[Size], dtype: DType) -> list[Number]:
    if not shape:
        require(not isinstance(data, tuple | list), "a sequence stands where a number is expected", "TypeError")
        return [_element(typing.cast(Value, data), dtype)]
    parts = _of_length(data, shape[0])
    assert isinstance(parts, Sequence), "a list of unknown length is stored by `_fill`"
    return [element for part in parts for element in _flatten(part, shape[1:], dtype)]


def _is_static(data: Argument) -> bool:
    return all(map(_is_static, data)) if isinstance(data, tuple | list) else not is_runtime_list(data)


def _fill(target: Tensor, data: Argument) -> None:
    if _is_static(data):
        copy(target, constant_tensor(_flatten(data, target.shape, target.dtype), target.dtype).view(target.shape))
        return
    require(target.rank > 0, "a sequence stands where a number is expected", "TypeError")
    parts = _of_length(data, target.shape[0])
    if not is_runtime_list(parts):
        for position, part in enumerate(parts):
            _fill(take_position(target, 0, position), part)
        return

    def fill_part(position: Size) -> tuple[()]:
        _fill(take_position(target, 0, position), parts.item(position))
        return ()

    stage().repeat(parts.length, fill_part)


def from_data(data: Argument, dtype: DType | None) -> Tensor:
    """A tensor of a number, or of nested sequences of them."""
    found: set[DType] = set()
    shape = _survey(data, found)
    if dtype is None:
        if is_runtime_list(data):
            found |= {default_dtype() if kind.is_floating_point else kind for kind in data.number_dtypes()}
        dtype = reduce(promote_types, found) if found else default_dtype()
    if _is_static(data):
        flat = constant_tensor(_flatten(data, shape, dtype), dtype)
        return flat if len(shape) == 1 else flat.view(shape).clone()
    result = empty(shape, dtype)
    _fill(result, data)
    return result


@operator()
def scalar_tensor(s: Number, *, dtype: DType | None = None) -> Tensor:
    return _filled([], s, dtype or default_dtype())


@operator()
def tensor(data: Argument, dtype: DType | None = None) -> Tensor:
    return data.detached().to(dtype, copy=True) if isinstance(data, Tensor) else from_data(data, dtype)


@operator()
def as_tensor(data: Argument, dtype: DType | None = None, device: Argument = None) -> Tensor:
    return data.to(dtype).with_flavor("torch") if isinstance(data, Tensor) else from_data(data, dtype)


@operator()
def asarray(obj: Argument, *, dtype: DType | None = None, copy: bool | None = None) -> Tensor:
    is_shared = isinstance(obj, Tensor) and dtype in (None, obj.dtype)
    require(is_shared or copy is not False, "asarray cannot make this tensor without a copy", "ValueError")
    return as_tensor(obj, dtype).to(copy=bool(copy))


@operator()
def new_tensor(input: Tensor, data: Argument, *, dtype: DType | None = None) -> Tensor:
    return tensor(data, dtype or input.dtype)


_filler("zeros", 0)
_filler("ones", 1)
_filler("empty", None)
