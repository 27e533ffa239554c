"""Random numbers. An element is a hash of its position and of a key that each call draws anew."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, INDEX, INT64, UINT64, DType
from tensorscript.dialects.formula import Expr, Op, Operand, Size, apply, cast, linear_index, maximum
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    Value,
    as_constant,
    broadcast_shapes,
    broadcast_to,
    call,
    call_for_tuple,
    compute,
    copy,
    default_dtype,
    operator,
    pointwise,
    require,
    require_implemented,
    require_representable,
    stage,
)
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.operators.torch.conversion import order_like
from tensorscript.dialects.operators.torch.views import unpacked
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Token


def _scramble(counter: Expr) -> Expr:
    """SplitMix64's output function."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        counter = (counter ^ (counter >> shift)) * cast(factor, UINT64)
    return counter ^ (counter >> 31)


def random_bits(shape: Sequence[Size]) -> Callable[[Index], Expr]:
    """A new source of 64 random bits for each index of `shape`."""
    drawn = stage().routine(Routine.CALLS_RANDOM_KEY)
    assert drawn is not None
    key = cast(drawn, UINT64)
    strides = dense_strides(shape)
    return lambda index: _scramble(key + cast(linear_index(index, strides), UINT64) * cast(0x9E3779B97F4A7C15, UINT64))


def uniform(shape: Sequence[Size], dtype: DType = FLOAT32) -> Callable[[Index], Expr]:
    """A new source of numbers in [0, 1) that `dtype` holds exactly."""
    digits = {"float64": 53, "float16": 11, "bfloat16": 8}.get(dtype.name, 24)
    bits, result = random_bits(shape), FLOAT64 if dtype is FLOAT64 else FLOAT32
    return lambda index: cast(cast(bits(index) >> (64 - digits), INDEX), result) * 2.0**-digits


Source: TypeAlias = Callable[[Index], Expr]


def _unit(shape: Sequence[Size], dtype: DType) -> Source:
    require_implemented(dtype.is_floating_point, "this distribution", dtype)
    return uniform(shape, dtype)


def _gaussian(shape: Sequence[Size], dtype: DType) -> Source:
    """Box and Muller's transform."""
    require_implemented(dtype.is_floating_point, "this distribution", dtype)
    radius, angle = uniform(shape, dtype.computed_as), uniform(shape, dtype.computed_as)
    return lambda i: apply(Op.SQRT, -2 * apply(Op.LOG, 1 - radius(i))) * apply(Op.COS, angle(i) * (2 * math.pi))


def _distribution(name: str, source: Callable[[Sequence[Size], DType], Source]) -> None:
    @operator(name)
    def fresh(
        *sizes: Size | Sequence[Size],
        size: Sequence[Size] | None = None,
        dtype: DType | None = None,
        generator: None = None,
    ) -> Tensor:
        shape = unpacked(sizes) if size is None else size
        return compute(shape, dtype or default_dtype(), source(shape, dtype or default_dtype()))

    @operator(f"{name}_like")
    def like(input: Tensor, *, dtype: DType | None = None, memory_format: Token | None = None) -> Tensor:
        result = dtype or input.dtype
        return compute(input.shape, result, source(input.shape, result), order_like(input, memory_format))


def _refill(input: Tensor, source: Source, transform: Callable[[Expr], Operand]) -> Tensor:
    return copy(input, compute(input.shape, input.dtype, lambda index: transform(source(index))))


@operator()
def randint(
    low: Size, high: Size, size: Sequence[Size], *, dtype: DType | None = None, generator: None = None
) -> Tensor:
    require(low < high, f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}")
    require_representable(high - 1, dtype or INT64)
    bits, first = random_bits(size), cast(low, UINT64)
    return compute(size, dtype or INT64, lambda i: cast(first + bits(i) % (cast(high, UINT64) - first), INT64))


@operator("randint")
def randint_below(high: Size, size: Sequence[Size], *, dtype: DType | None = None, generator: None = None) -> Tensor:
    return randint(0, high, size, dtype=dtype)


@operator()
def randint_like(input: Tensor, low: Size = 0, high: Size | None = None, *, dtype: DType | None = None) -> Tensor:
    first, last = (0, low) if high is None else (low, high)
    return randint(first, last, input.shape, dtype=dtype or input.dtype)


@operator()
def random_(input: Tensor, start: Size, to: Size | None, *, generator: None = None) -> Tensor:
    if to is None:
        exact = {"float64": 2**53, "float32": 2**24, "float16": 2**11, "bfloat16": 2**8}
        to = int(min(exact.get(input.dtype.name, input.dtype.highest) + 1, INT64.highest))
    return copy(input, randint_like(input, start, to))


@operator("random_")
def random_below(input: Tensor, to: Size | None = None, *, generator: None = None) -> Tensor:
    return random_(input, 0, to)


@operator()
def randperm(n: Size, *, dtype: DType | None = None, generator: None = None) -> Tensor:
    require_representable(n - 1, dtype or INT64)
    return compute([n], INT64, random_bits([n])).argsort().to(dtype)


@operator()
def uniform_(input: Tensor, a: Number = 0.0, to: Number = 1.0, *, generator: None = None) -> Tensor:
    require(a <= to, "uniform_ expects to return a [from, to) range, but found from > to")
    return _refill(input, _unit(input.shape, input.dtype), lambda u: u * (to - a) + a)


@operator()
def normal_(input: Tensor, mean: Number = 0.0, std: Number = 1.0, *, generator: None = None) -> Tensor:
    require(std >= 0, "normal expects std >= 0.0")
    return _refill(input, _gaussian(input.shape, input.dtype), lambda z: z * std + mean)


@operator()
def log_normal_(input: Tensor, mean: Number = 1.0, std: Number = 2.0, *, generator: None = None) -> Tensor:
    require(std > 0, "log_normal_ expects std > 0.0")
    return _refill(input, _gaussian(input.shape, input.dtype), lambda z: apply(Op.EXP, z * std + mean))


def _exponential(shape: Sequence[Size]) -> Source:
    """Never 0, so that its logarithm and its reciprocal are finite."""
    draw = uniform(shape, FLOAT64)
    return lambda index: -apply(Op.LOG1P, -maximum(draw(index), 2.0**-54))


@operator()
def exponential_(input: Tensor, lambd: Number = 1.0, *, generator: None = None) -> Tensor:
    require_implemented(input.dtype.is_floating_point, "this distribution", input.dtype)
    require(lambd > 0, "exponential_ expects lambda > 0.0")
    return _refill(input, _exponential(input.shape), lambda e: e / lambd)


@operator()
def geometric_(input: Tensor, p: Number, *, generator: None = None) -> Tensor:
    require((p > 0) & (p < 1), "geometric_ expects p to be in (0, 1)")
    return _refill(input, _exponential(input.shape), lambda e: apply(Op.CEIL, -e / apply(Op.LOG1P, -p)))


@operator()
def cauchy_(input: Tensor, median: Number = 0.0, sigma: Number = 1.0, *, generator: None = None) -> Tensor:
    require(sigma > 0, "cauchy_ expects sigma > 0.0")
    return _refill(
        input, _unit(input.shape, input.dtype), lambda u: median + sigma * apply(Op.TAN, math.pi * (u - 0.5))
    )


@operator()
def normal(
    mean: Value = 0.0,
    std: Value = 1.0,
    size: Sequence[Size] | None = None,
    *,
    dtype: DType | None = None,
    generator: None = None,
) -> Tensor:
    is_valid = std.ge(0).all().item() if isinstance(std, Tensor) else std >= 0
    require(is_valid, "normal expects all elements of std >= 0.0")
    shape = broadcast_shapes(size or (), *[part.shape for part in (mean, std) if isinstance(part, Tensor)])
    result = dtype or next((part.dtype for part in (mean, std) if isinstance(part, Tensor)), default_dtype())
    noise = compute(shape, result, _gaussian(shape, result))
    return pointwise(lambda z, m, s: as_constant(z * s + m), noise, mean, std, dtype=result)


@operator()
def bernoulli(input: Tensor, p: Value | None = None, *, generator: None = None) -> Tensor:
    chances = input if p is None else call("as_tensor", p)
    require(((chances >= 0) & (chances <= 1)).all().item(), "bernoulli expects probabilities in [0, 1]")
    draw, spread = uniform(input.shape), broadcast_to(chances, input.shape)
    return compute(input.shape, input.dtype, lambda index: draw(index) < spread.at(index))


@operator()
def bernoulli_(input: Tensor, p: Value = 0.5, *, generator: None = None) -> Tensor:
    return copy(input, bernoulli(input, p))


@operator()
def multinomial(input: Tensor, num_samples: Size, replacement: bool = False, *, generator: None = None) -> Tensor:
    require(input.rank in (1, 2) and input.dtype.is_floating_point, "prob_dist must be 1 or 2 dim, and floating")
    require(num_samples > 0, "cannot sample n_sample <= 0 samples")
    require(
        (input.isfinite() & (input >= 0)).all().item(), "probability tensor contains either inf, nan or element < 0"
    )
    require((input > 0).any(-1).all().item(), "invalid multinomial distribution (sum of probabilities <= 0)")
    if not replacement:
        clock = _exponential(input.shape)
        races = compute(input.shape, FLOAT64, lambda i: input.at(i) / clock(i))
        return call_for_tuple("topk", races, num_samples)[1]
    bounds, shape = input.cumsum(-1, dtype=FLOAT64), [*input.shape[:-1], num_samples]
    return call("searchsorted", bounds, (1 - compute(shape, FLOAT64, uniform(shape, FLOAT64))) * bounds[..., -1:])


_distribution("rand", _unit)
_distribution("randn", _gaussian)
