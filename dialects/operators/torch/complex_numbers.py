"""Operators on complex tensors. `complex.<name>` is called in place of `<name>` if an argument is complex."""

# mypy: warn-return-any=False
from __future__ import annotations

import math
import typing
from collections.abc import Callable, Sequence
from functools import partial

from tensorscript.dialects.dtypes import BOOL, FLOAT32, FLOAT64, DType
from tensorscript.dialects.formula import Expr, Op, Size, apply, as_expr, cast, plain, same, select
from tensorscript.dialects.operators.core import (
    Argument,
    Index,
    Number,
    Raise,
    Result,
    Tensor,
    Unchecked,
    Unsupported,
    Value,
    as_float,
    broadcast_shapes,
    call,
    copy,
    empty,
    forward,
    operator,
    pointwise,
    require,
    result_type,
    signatures_of,
    with_derivative,
)
from tensorscript.dialects.operators.core.complex import COMPLEX_DTYPES, Complex, Conjugate, involves_complex
from tensorscript.dialects.operators.core.registry import find, store_result
from tensorscript.dialects.operators.torch.properties import order_of
from tensorscript.dialects.operators.torch.views import take_position
from tensorscript.dialects.terms import Token

_ON_EACH_PART = (
    *("getitem", "view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "permute", "transpose"),
    *("swapaxes", "t", "movedim", "squeeze", "unsqueeze", "expand", "expand_as", "narrow", "select", "diagonal"),
    *("unbind", "split", "chunk", "detach", "cpu", "clone", "contiguous", "flip", "roll", "repeat", "tile"),
    *("repeat_interleave", "index_select", "gather", "fft_fftshift", "fft_ifftshift", "sum", "mean", "cumsum", "T"),
    *("mT", "data", "zero_", "slice", "index", "tril", "triu", "unfold", "split_with_sizes", "alias"),
)
_OF_EITHER_PART = ("shape", "size", "dim", "ndim", "numel", "device", "is_cuda", "requires_grad")
_PRODUCTS = ("matmul", "mm", "bmm", "outer", "einsum")


def _are_siblings(value: Complex) -> bool:
    """Whether each imaginary element lies right after its real one."""
    real, imag = value.real, value.imag
    return real.base is imag.base and same(imag.offset - real.offset, 1) and all(map(same, real.strides, imag.strides))


def interleaved(value: Complex, order: Sequence[int] | None = None) -> Complex:
    """A result, laid out as eager's is, so that `view_as_real` can be a view."""
    if not isinstance(value.real, Tensor) and not isinstance(value.imag, Tensor):
        return value
    dtype = as_float(result_type(value.real, value.imag))
    shape = broadcast_shapes(*[part.shape for part in (value.real, value.imag) if isinstance(part, Tensor)])
    result = view_as_complex(empty([*shape, 2], dtype, order and [*order, len(shape)]))
    return Complex(copy(result.real, value.real), copy(result.imag, value.imag))


def as_complex(value: Complex | Value) -> Complex:
    if isinstance(value, Complex):
        return value
    return Complex(value, value.new_zeros([]).expand(value.shape) if isinstance(value, Tensor) else 0.0)


@operator()
def view_as_complex(input: Tensor) -> Complex:
    if input.dtype.is_floating_point and input.dtype.bits == 16:
        raise Unsupported("complex tensors of half precision are not supported")
    require(input.dtype in (FLOAT32, FLOAT64), f"complex tensors are made of float or double, not of {input.dtype}")
    require(input.rank > 0 and input.shape[-1] == 2, "Tensor must have a last dimension of size 2")
    require(input.strides[-1] == 1, "Tensor must have a last dimension with stride 1")
    return Complex(*[take_position(input, input.rank - 1, part) for part in (0, 1)])


@operator("complex.view_as_real")
def view_as_real(input: Complex | Conjugate) -> Tensor:
    if isinstance(input, Conjugate):
        raise Raise("RuntimeError", "view_as_real doesn't work on unresolved conjugated tensors: call resolve_conj()")
    if not _are_siblings(input):
        raise Unsupported("view_as_real of an argument, an attribute or the result of a branch needs a clone() first")
    real, imag = input.real, input.imag

    def locate(index: Index) -> Index:
        return [a + (b - a) * index[-1] for a, b in zip(real.position(index[:-1]), imag.position(index[:-1]))]

    return real.root.remap([*real.shape, 2], [*real.strides, 1], locate, real.offset)


@operator("view_as_real", "imag", "property.imag")
def part_of_a_real_tensor(input: Tensor) -> None:
    require(False, "this is only supported for complex tensors")


@operator("complex")
def from_parts(real: Tensor, imag: Tensor) -> Complex:
    require(real.dtype is imag.dtype and real.dtype.is_floating_point, "Expected both inputs to be floats of one dtype")
    return interleaved(Complex(real, imag))


@operator()
def polar(abs: Tensor, angle: Tensor) -> Complex:
    require(abs.dtype is angle.dtype, "Expected both inputs to be floats of one dtype")
    # Eager takes the slope by the length from the direction of the result, which at 0 has none.
    length = pointwise(lambda x: with_derivative(x, (x, select(x > 0, 1.0, select(x < 0, -1.0, 0.0)))), abs)
    return from_parts(length * angle.cos(), length * angle.sin())


def _unary(*names: str, function: Callable[[Tensor, Tensor], Result]) -> None:
    @operator(*[f"complex.{name}" for name in names])
    def body(input: Complex) -> Result:
        return function(input.real, input.imag)


def _modulus(real: Expr, imag: Expr) -> Expr:
    """Unlike that of `hypot`, its slope at 0 is 0."""
    length = apply(Op.HYPOT, real, imag)
    return with_derivative(length, *[(part, select(length == 0, 0, part / length)) for part in (real, imag)])


def _length(real: Value, imag: Value) -> Value:
    if isinstance(real, Tensor) or isinstance(imag, Tensor):
        return pointwise(_modulus, real, imag)
    return plain(apply(Op.HYPOT, real * 1.0, imag * 1.0))


def _smith_quotient(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, Expr]:
    """(a + bi) / (c + di) by Smith's method, which forms no square. Eager's gives the same infinities and NaNs."""
    is_flat, is_zero = abs(c) >= abs(d), (c == 0) & (d == 0)
    ratio = select(is_flat, d / c, c / d)
    scale = 1 / select(is_flat, c + d * ratio, d + c * ratio)
    real = select(is_flat, a + b * ratio, a * ratio + b) * scale
    imag = select(is_flat, b - a * ratio, b * ratio - a) * scale
    return select(is_zero, a / abs(c), real), select(is_zero, b / abs(d), imag)


def _elementwise(function: Callable[..., tuple[Expr, Expr]], *parts: Value) -> Complex:
    """A function from the real and imaginary parts of its operands to those of its result."""
    numbers = [part for part in parts if not isinstance(part, Tensor)]
    if len(numbers) == len(parts):
        return Complex(*map(plain, function(*[cast(part, FLOAT64) for part in numbers])))
    dtype = as_float(result_type(*parts))
    real = pointwise(lambda *elements: function(*elements)[0], *parts, dtype=dtype)
    return Complex(real, pointwise(lambda *elements: function(*elements)[1], *parts, dtype=dtype))


def _are_numbers(a: Complex, b: Complex) -> bool:
    return not isinstance(a.real, Tensor) and not isinstance(b.real, Tensor)


def _quotient(a: Complex, b: Complex) -> Complex:
    if _are_numbers(a, b):
        require((b.real != 0) | (b.imag != 0), "complex division by zero", "ZeroDivisionError")
    return _elementwise(_smith_quotient, a.real, a.imag, b.real, b.imag)


def _sum(sign: float, a: Complex, b: Complex) -> Complex:
    """torch multiplies by a complex `alpha`, so an infinite part of `b` makes its other part NaN."""
    return a + (b.each(lambda part: part * sign) if _are_numbers(a, b) else b * Complex(sign, 0.0))


def _exponential(real: Expr, imag: Expr) -> tuple[Expr, Expr]:
    length = apply(Op.EXP, real)
    has_no_angle = (abs(real) == math.inf) & ~(abs(imag) < math.inf)
    sine, cosine = length * apply(Op.SIN, imag), length * apply(Op.COS, imag)
    exact_sine = with_derivative(select((imag == 0) | (length == 0), 0, sine), (sine, 1))
    return select(has_no_angle, length, cosine), exact_sine


def _as_stored(target: Complex | Conjugate, value: Complex) -> tuple[Complex, Complex]:
    """The memory behind `target`, and what it must hold for `target` to read as `value`."""
    return (target.stored, value.conjugate()) if isinstance(target, Conjugate) else (target, value)


def _binary(name: str, function: Callable[[Complex, Complex], Complex]) -> None:
    @operator(f"complex.{name}")
    def body(input: Complex | Value, other: Complex | Value) -> Complex:
        return interleaved(function(as_complex(input), as_complex(other)))

    @operator(f"complex.{name}_")
    def in_place(input: Complex | Conjugate | Value, other: Complex | Value) -> Complex | Conjugate:
        if not isinstance(input, Complex | Conjugate):
            raise Raise("RuntimeError", "a complex result can't be cast to a real dtype")
        result = body(input.resolved() if isinstance(input, Conjugate) else input, other)
        target, source = _as_stored(input, result)
        store_result(target.real, source.real)
        store_result(target.imag, source.imag)
        return input


@operator("complex.pow")
def power(input: Complex, exponent: int) -> Complex:
    if exponent < 1:
        raise Unsupported("a complex tensor can be raised to a positive int only")
    if exponent == 1:
        return interleaved(input)
    even = power(input * input, exponent // 2)
    return interleaved(even * input if exponent % 2 else even)


def _joined(real: Result, imag: Result) -> Complex | tuple[Complex, ...]:
    """The result of an operator, from its results for the two parts."""
    if isinstance(real, Tensor):
        return Complex(real, imag)
    if isinstance(real, tuple) and isinstance(imag, tuple):
        return tuple(map(Complex, real, imag))
    raise Unsupported("a complex tensor can be split only into a small number of parts that is known when compiling")


def _conjugate_of(result: Complex | Sequence[Complex], source: Conjugate) -> Result:
    """The result of a linear operator on `source`, from that on its memory. A view stays one."""
    if not isinstance(result, Complex):
        return tuple(_conjugate_of(part, source) for part in result)
    return Conjugate(result) if result.real.base is source.stored.real.base else interleaved(result.conjugate())


def _on_each_part(name: str) -> None:
    target = f"property.{name}" if name in ("T", "mT", "data") else f"tensor.{name}"

    def on_parts(input: Complex, *arguments: Argument, **keywords: Argument) -> Complex | tuple[Complex, ...]:
        if any(isinstance(value, DType) for value in (*arguments, *keywords.values())):
            raise Unsupported(f"{name} of a complex tensor cannot take a real dtype")
        arguments = tuple(value.real if isinstance(value, Complex) else value for value in arguments)
        parts = [forward(target, part, *arguments, **keywords) for part in (input.real, input.imag)]
        if parts[0] is input.real:
            return input
        is_copy = isinstance(parts[0], Tensor) and parts[0].base is not input.real.base
        return interleaved(Complex(*parts)) if is_copy else _joined(*parts)

    @operator(f"complex.{name}", takes=signatures_of(target))
    def body(input: Complex | Conjugate, *arguments: Argument, **keywords: Argument) -> Result:
        if isinstance(input, Conjugate):
            return _conjugate_of(on_parts(input.stored, *arguments, **keywords), input)
        return on_parts(input, *arguments, **keywords)


def _of_either_part(name: str) -> None:
    target = name if name in ("size", "dim", "numel") else f"property.{name}"

    @operator(f"complex.{name}", takes=signatures_of(target))
    def body(input: Complex, *arguments: Argument, **keywords: Argument) -> Result:
        found = find(target)
        assert found is not None
        return found(input.real, *arguments, **keywords)


def _joining(name: str) -> None:
    @operator(f"complex.{name}")
    def body(tensors: Sequence[Complex | Tensor], dim: int = 0) -> Complex:
        values = [as_complex(value) for value in tensors]
        return interleaved(
            Complex(call(name, [v.real for v in values], dim), call(name, [v.imag for v in values], dim))
        )


def multiplied(product: Callable[[Tensor, Tensor], Tensor], a: Complex, b: Complex) -> Complex:
    """Any product that is linear in both factors."""
    return Complex(product(a.real, b.real) - product(a.imag, b.imag), product(a.real, b.imag) + product(a.imag, b.real))


def _product(name: str) -> None:
    @operator(f"complex.{name}", takes=signatures_of(name))
    def body(*arguments: Complex | Sequence[Complex] | str) -> Complex:
        flat = [part for value in arguments for part in (value if isinstance(value, list) else [value])]
        factors = [value.each(lambda part: part.contiguous()) for value in flat if isinstance(value, Complex)]
        if len(factors) != 2:
            raise Unsupported(f"{name} of complex tensors needs exactly two")
        return interleaved(multiplied(partial(call, name, *flat[:-2]), *factors))


@operator("complex.setitem")
def setitem(input: Complex | Conjugate, key: Argument, value: Complex | Value) -> None:
    target, source = _as_stored(input, interleaved(as_complex(value)))
    target.real[key], target.imag[key] = source.real, source.imag


@operator("complex.copy_")
def copy_(input: Complex | Conjugate, src: Complex | Tensor) -> Complex | Conjugate:
    target, source = _as_stored(input, interleaved(as_complex(src)))
    copy(target.real, source.real)
    copy(target.imag, source.imag)
    return input


@operator("complex.conj")
def conj(input: Complex | Conjugate) -> Complex | Conjugate:
    if isinstance(input, Conjugate):
        return input.stored
    return Conjugate(input) if isinstance(input.real, Tensor) else input.conjugate()


@operator("complex.is_conj")
def is_conj(input: Complex | Conjugate) -> bool:
    return isinstance(input, Conjugate)


@operator("complex.resolve_conj")
def resolve_conj(input: Complex | Conjugate) -> Complex:
    return interleaved(input.resolved()) if isinstance(input, Conjugate) else input


@operator("complex.imag")
def imaginary_part(input: Complex | Conjugate) -> Value:
    if isinstance(input, Conjugate):
        raise Unsupported("the imaginary part of conj() is a lazily negated view: call resolve_conj() first")
    return input.imag


@operator("complex.pad")
def pad(input: Complex, pad: Unchecked[Sequence[Size]], mode: str = "constant", value: Number | None = None) -> Complex:
    return interleaved(Complex(call("pad", input.real, pad, mode, value), call("pad", input.imag, pad, mode)))


def _dtype_of_parts(option: Argument) -> DType:
    """`option` is a complex tensor or a complex dtype."""
    return option.real.dtype if isinstance(option, Complex) else COMPLEX_DTYPES[typing.cast(Token, option)]


@operator("complex.to", "complex.type_as", "complex.type")
def to(input: Complex | Conjugate | Tensor, *options: Argument, dtype: DType | Token | None = None) -> Result:
    """A real dtype other than bool drops the imaginary part."""
    if isinstance(input, Conjugate):
        result = to(input.stored, *options, dtype=dtype)
        return _conjugate_of(result, input) if isinstance(result, Complex) else result
    given = [option for option in (*options, dtype) if option is not None]
    wanted = [_dtype_of_parts(option) for option in given if involves_complex(option)]
    source, rest = as_complex(input), [option for option in given if not involves_complex(option)]
    real = source.real.to(*rest, *wanted)
    if not wanted and any(isinstance(option, Tensor | DType) for option in rest):
        return real | source.imag.to(BOOL) if real.dtype is BOOL else real.clone()
    return input if real is source.real and source is input else interleaved(Complex(real, source.imag.to(real.dtype)))


def _cast_method(name: str, dtype: str) -> None:
    @operator(f"complex.{name}", f"tensor.{name}")
    def body(input: Complex | Conjugate | Tensor, *, memory_format: Token | None = None) -> Result:
        result = to(input, dtype=Token("complex_dtype", dtype))
        if memory_format is None or not memory_format.name.startswith("channels_last"):
            return result
        if result is input:
            raise Unsupported("a complex tensor cannot be given another memory format without a change of its dtype")
        source = typing.cast(Complex, result.resolved() if isinstance(result, Conjugate) else result)
        return interleaved(source, order_of(memory_format, source.real.rank))


_cast_method("cfloat", "complex64")
_cast_method("cdouble", "complex128")


@operator("complex.where")
def where(condition: Complex | Tensor, input: Complex | Value, other: Complex | Value) -> Complex:
    """As a method, it has the condition second."""
    if (
        isinstance(input, Tensor)
        and input.dtype is BOOL
        and not (isinstance(condition, Tensor) and condition.dtype is BOOL)
    ):
        condition, input = input, condition
    a, b = as_complex(input), as_complex(other)
    return interleaved(Complex(call("where", condition, a.real, b.real), call("where", condition, a.imag, b.imag)))


@operator("complex.masked_fill")
def masked_fill(input: Complex, mask: Tensor, value: Complex | Value) -> Complex:
    filling = as_complex(value)
    return interleaved(Complex(input.real.masked_fill(mask, filling.real), input.imag.masked_fill(mask, filling.imag)))


@operator("complex.eq")
def equals(input: Complex | Value, other: Complex | Value) -> Value:
    a, b = as_complex(input), as_complex(other)
    if _are_numbers(a, b):
        return plain(as_expr(a.real == b.real) & (a.imag == b.imag))
    a, b = (a, b) if isinstance(a.real, Tensor) else (b, a)
    return call("eq", a.real, b.real) & call("eq", a.imag, b.imag)


@operator("complex.ne")
def differs(input: Complex | Value, other: Complex | Value) -> Value:
    same_parts = equals(input, other)
    return ~same_parts if isinstance(same_parts, Tensor) else plain(~as_expr(same_parts))


def _filler(name: str) -> None:
    @operator(f"complex.{name}", takes=signatures_of(name))
    def body(*arguments: Argument, dtype: DType | Token | None = None, **keywords: Argument) -> Complex | Tensor:
        reals = [value.real if isinstance(value, Complex) else value for value in arguments]
        of_parts = COMPLEX_DTYPES.get(dtype, dtype) if isinstance(dtype, Token) else dtype
        real = call(name, *reals, dtype=of_parts, **keywords)
        return real if isinstance(dtype, DType) else interleaved(as_complex(real))


_unary("real", function=lambda real, imag: real)
_unary("abs", "absolute", function=_length)
_unary("angle", function=lambda real, imag: call("atan2", imag, real))
_unary("conj_physical", function=lambda real, imag: interleaved(Complex(real, -imag)))
_unary("neg", function=lambda real, imag: interleaved(Complex(-real, -imag)))
_unary("exp", function=lambda real, imag: interleaved(_elementwise(_exponential, real, imag)))
_unary("log", function=lambda real, imag: interleaved(Complex(call("log", _length(real, imag)), imag.atan2(real))))
_unary("square", function=lambda real, imag: interleaved(Complex(real, imag) * Complex(real, imag)))
_unary("reciprocal", function=lambda real, imag: interleaved(_quotient(Complex(1.0, 0.0), Complex(real, imag))))
_unary("isnan", function=lambda real, imag: real.isnan() | imag.isnan())
_unary("isinf", function=lambda real, imag: real.isinf() | imag.isinf())
_unary("isfinite", function=lambda real, imag: real.isfinite() & imag.isfinite())
_unary("dtype", function=lambda real, _: next(token for token, dtype in COMPLEX_DTYPES.items() if dtype is real.dtype))
_unary("is_complex", "is_tensor", function=lambda real, _: isinstance(real, Tensor))
_unary("is_floating_point", function=lambda *_: False)
_binary("add", partial(_sum, 1.0))
_binary("sub", partial(_sum, -1.0))
_binary("mul", lambda a, b: a * b)
_binary("div", _quotient)
for _name in _ON_EACH_PART:
    _on_each_part(_name)
for _name in _OF_EITHER_PART:
    _of_either_part(_name)
for _name in ("cat", "stack"):
    _joining(_name)
for _name in _PRODUCTS:
    _product(_name)
for _name in ("zeros", "ones", "empty"):
    for _form in (_name, f"{_name}_like", f"new_{_name}"):
        _filler(_form)
