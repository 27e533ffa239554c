"""Random numbers. An element is a hash of its position and of a key that each call draws anew."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, INDEX, UINT64, DType
from tensorscript.dialects.formula import Expr, Operand, Size, cast, linear_index, select
from tensorscript.dialects.operators.core import Index, Number, Tensor, compute, operator, require, stage
from tensorscript.dialects.operators.core.layout import dense_strides


def _scramble(counter: Expr) -> Expr:
    """SplitMix64's output function."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        counter = (counter ^ (counter >> shift)) * cast(factor, UINT64)
    return counter ^ (counter >> 31)


def random_bits(shape: Sequence[Size]) -> Callable[[Index], Expr]:
    """A new source of 64 random bits for each index of `shape`."""
    key = cast(stage().routine("calls.random_key", result=INDEX), UINT64)
    strides = dense_strides(shape)
    return lambda index: _scramble(key + cast(linear_index(index, strides), UINT64) * cast(0x9E3779B97F4A7C15, UINT64))


def uniform(shape: Sequence[Size], dtype: DType = FLOAT32) -> Callable[[Index], Expr]:
    """A new source of numbers in [0, 1) that `dtype` holds exactly."""
    digits = {"float64": 53, "float16": 11, "bfloat16": 8}.get(dtype.name, 24)
    bits, result = random_bits(shape), FLOAT64 if dtype is FLOAT64 else FLOAT32
    return lambda index: cast(cast(bits(index) >> (64 - digits), INDEX), result) * 2.0**-digits


def drop(input: Tensor, p: Number, training: bool, shared_from: int | None = None) -> Tensor:
    """Dropout, with one draw for all dimensions from `shared_from` on."""
    require((p >= 0) & (p <= 1), "dropout probability has to be between 0 and 1", "ValueError")
    if not training or p == 0:
        return input
    draw = uniform(input.shape[:shared_from])

    def element(index: Index) -> Operand:
        value = input.at(index)
        scale = select(p < 1, 1 / (1 - cast(p, FLOAT64)), 0.0)
        return value * select(draw(index[:shared_from]) >= p, cast(scale, value.dtype), 0)

    return compute(input.shape, input.dtype, element)


@operator("functional.dropout")
def functional_dropout(input: Tensor, p: Number = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return drop(input, p, training)


@operator(in_place=True)
def dropout(input: Tensor, p: Number, train: bool) -> Tensor:
    return drop(input, p, train)
