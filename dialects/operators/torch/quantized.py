"""Operators of quantized modules. Passes put them there: torch has no such functions.

An activation has *levels*, a scale and a zero point, and its byte `q` stands for `(q - zero point) * scale`. They are
numbers after calibration, and otherwise tensors with an element for each row. A weight is int8, with a scale for
each output. Products take and give float32: it is fusion that moves the rounding into the kernel before.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT8, INT16, INT32, UINT8, DType
from tensorscript.dialects.formula import (
    Expr,
    Op,
    Operand,
    Size,
    all_of,
    apply,
    bitcast,
    cast,
    fma,
    maximum,
    minimum,
    nodes,
    plain,
    same,
    select,
    tensor_symbol,
)
from tensorscript.dialects.formula.index import as_index
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Raise,
    Tensor,
    Unchecked,
    compute,
    fold,
    item,
    layout,
    operator,
    pointwise,
    replaced,
    require,
    stage,
    sum_over,
    with_gradient,
    write,
)
from tensorscript.dialects.operators.core.stage import in_role
from tensorscript.dialects.operators.torch.convolution import Ints, convolve, correlate, image_order
from tensorscript.dialects.operators.torch.elementwise import is_finite
from tensorscript.dialects.origins import Role

LayerResult: TypeAlias = Unchecked[Tensor | tuple[Tensor, ...]]
Levels: TypeAlias = Sequence[Tensor | Number]
PAIR_LIMIT = 128
"""The weights of inputs `2k` and `2k + 1` sum to no more than this in magnitude, as `dot4` needs."""
LONGEST_SUM = 1 << 16
"""So many products of bytes fit 32 bits."""
HISTOGRAM_SHIFT = 18
"""A histogram has a bin for each value of the bits of a float above these: 32 for each power of two."""
HISTOGRAM_BINS = 1 << (32 - HISTOGRAM_SHIFT)
SMALLEST_SCALE = 1e-37
"""Its reciprocal still fits float32."""
_WHOLE, _WHOLE_BITS = float(1 << 23), 0x4B000000
"""From this float on, the last bit counts ones: adding it rounds, and leaves the integer in the low bits."""


class Words(NamedTuple):
    """How the factors of a product lie in words of 32 bits."""

    length: int
    activations: DType
    multiply: Op

    def repeated(self, level: Operand) -> Operand:
        return plain(cast(level * sum(1 << shift for shift in range(0, 32, self.activations.bits)), INT32))


_WORDS = {True: Words(4, UINT8, Op.DOT4), False: Words(2, INT16, Op.DOT2)}
"""By whether the weight keeps to `PAIR_LIMIT`. One that torch has quantized need not."""


def to_level(value: Expr, scale: Operand, zero_point: Operand) -> Expr:
    inverse = cast(1 / scale, FLOAT32)
    # Where the lowest level is zero, a ReLU before does this clamping already.
    lowest = cast((0 - zero_point) / plain(inverse), FLOAT32)
    bits = bitcast(fma(maximum(value, lowest), inverse, cast(zero_point + _WHOLE, FLOAT32)), INT32)
    return cast(minimum(bits, _WHOLE_BITS + 255), UINT8)


def centred(level: Expr, zero_point: Operand) -> Expr:
    return cast(cast(level, INT32) - cast(zero_point, INT32), FLOAT32)


def from_level(level: Expr, scale: Operand, zero_point: Operand) -> Expr:
    return centred(level, zero_point) * cast(scale, FLOAT32)


def match_level(formula: Expr) -> tuple[Expr, float, int] | None:
    """The arguments of `to_level`, if it made this formula from constant levels."""
    if formula.dtype is not UINT8:
        return None
    for part in nodes(formula):
        is_scaling = part.op is Op.FMA and part.args[0].op is Op.MAXIMUM
        if is_scaling and all(arg.op is Op.CONST and 0 < arg.value < math.inf for arg in part.args[1:]):
            found = part.args[0].args[0], 1 / part.args[1].value, int(part.args[2].value - _WHOLE)
            if to_level(*found) is formula:
                return found
    return None


def _require_float(*tensors: Tensor | None) -> None:
    for tensor in tensors:
        require(tensor is None or tensor.dtype is FLOAT32, f"a quantized layer takes float32, not {tensor!r}")


def _without_derivative(layer: Callable[[], Tensor], input: Tensor, bias: Tensor | None) -> Tensor:
    """The formulas would pass a gradient to the levels alone, which is not that of the layer."""

    def refuse(gradient: Tensor, result: Tensor) -> list[Tensor]:
        raise Raise("NotImplementedError", "tensorscript has no derivative for a layer that is quantized to int8")

    return with_gradient(layer, [input] if bias is None else [input, bias], refuse)


def _at_row(levels: Levels, index: Index) -> list[Operand]:
    return [part.at([*index[:-1], 0]) if isinstance(part, Tensor) else part for part in levels]


@operator("quant.observe")
def observe(input: Tensor, extremes: Tensor, histogram: Tensor | None = None) -> Tensor:
    """Record the least and the greatest finite element, and count each in its bin."""
    require(extremes.rank == 1 and extremes.shape[0] == 2, "expected room for two extremes")
    values = input.detached().to(FLOAT32)
    for position, (kind, neutral) in enumerate(((Op.MINIMUM, math.inf), (Op.MAXIMUM, -math.inf))):
        finite = pointwise(lambda x, other: select(is_finite(x), x, other), values, neutral)
        write(extremes[position], [], lambda _: fold(kind, finite.shape, finite.at), combine=kind)  # noqa: B023
    if histogram is not None:
        bins = HISTOGRAM_BINS
        require(histogram.rank == 1 and histogram.shape[0] == bins, f"expected a histogram of {bins} bins")

        def bin_of(index: Index) -> Index:
            return [cast(bitcast(values.at(index), INT32) >> HISTOGRAM_SHIFT & (bins - 1), INDEX)]

        write(histogram, input.shape, lambda _: 1, bin_of, lambda index: is_finite(values.at(index)), Op.ADD)
    return input


@operator("quant.compare")
def compare(exact: LayerResult, rounded: LayerResult, energies: Tensor) -> LayerResult:
    """Add up the squares of a layer's result, and of the error in it. A recurrent layer's is its first."""
    signal, other = (part if isinstance(part, Tensor) else part[0] for part in (exact, rounded))
    for position, values in enumerate((signal, other - signal)):
        energies[position].add_(values.detached().to(FLOAT64).square().sum())
    return exact


@operator("quant.fold_norm")
def fold_norm(
    weight: Tensor,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    eps: Number,
) -> tuple[Tensor, Tensor]:
    """The weight, or its scales, and the bias of a convolution that does the work of the batch norm after it too."""
    count = weight.shape[0]
    require(mean.shape[0] == count, f"running_mean should contain {count} elements not {mean.shape[0]}")
    gain = (variance + eps).rsqrt() if gamma is None else (variance + eps).rsqrt() * gamma
    shift = (-mean if bias is None else bias - mean) * gain
    return weight * gain.view([count] + [1] * (weight.rank - 1)), shift if beta is None else shift + beta


@operator("quant.levels")
def constant_levels(levels: Sequence[Number], calibration: Tensor) -> tuple[Number, ...]:
    """Levels are constants of the code. A state dict holds a copy, so that loading other ones cannot go unnoticed."""
    require(calibration.rank == 1 and calibration.shape[0] == len(levels) == 2, "expected a scale and a zero point")
    agree = all_of(item(calibration.at([position])) == part for position, part in enumerate(levels))
    require(agree, "this state comes from another calibration, which load_state_dict cannot apply: use save and load")
    return tuple(levels)


@operator("quant.row_levels")
@in_role(Role.ROW_LEVELS)
def row_levels(input: Tensor) -> tuple[Tensor, Tensor]:
    """The levels that cover each row, and zero. A row that is not finite gets a scale that is not."""
    require(input.rank > 0, "both arguments to linear need to be at least 1D")

    def extreme(kind: Op, index: Index) -> Expr:
        return apply(kind, fold(kind, input.shape[-1:], lambda k: input.at([*index[:-1], *k])), 0)

    low, high = (compute([*input.shape[:-1], 1], FLOAT32, partial(extreme, kind)) for kind in (Op.MINIMUM, Op.MAXIMUM))
    scale = pointwise(lambda a, b: maximum(b / 255 - a / 255, SMALLEST_SCALE), low, high)
    return scale, pointwise(lambda a, s: select(is_finite(s), apply(Op.ROUNDEVEN, -a / s), 0), low, scale)


@operator("quant.quantize")
@in_role(Role.QUANTIZE)
def quantize(input: Tensor, levels: Levels) -> Tensor:
    _require_float(input)
    return compute(input.shape, UINT8, lambda index: to_level(input.at(index), *_at_row(levels, index)))


@operator("quant.dequantize")
def dequantize(input: Tensor, levels: Levels) -> Tensor:
    return compute(input.shape, FLOAT32, lambda index: from_level(input.at(index), *_at_row(levels, index)))


def _require_weight(weight: Tensor, scale: Tensor) -> None:
    require(weight.dtype is INT8 and weight.rank > 1, f"expected an int8 weight, not {weight!r}")
    _require_float(scale)
    require(scale.rank == 1 and scale.shape[0] == weight.shape[0], "expected a scale for each output of the weight")


@operator("quant.dequantize_weight")
def dequantize_weight(weight: Tensor, scale: Tensor) -> Tensor:
    _require_weight(weight, scale)
    return compute(weight.shape, FLOAT32, lambda index: cast(weight.at(index), FLOAT32) * scale.at(index[:1]))


def _bytes(input: Tensor, levels: Levels, channel: int, multiple: int, dtype: DType = UINT8) -> Tensor:
    """The quantized input, with its channels innermost and filled up to a multiple."""
    _require_float(input)
    count = int(input.shape[channel])
    shape = replaced(input.shape, {channel: -(-count // multiple) * multiple})
    order = (*(d for d in range(input.rank) if d != channel), channel)

    def element(index: Index) -> Expr:
        return to_level(input.at(index, index[channel] < count), *_at_row(levels, index))

    with in_role(Role.QUANTIZE):
        return compute(shape, dtype, element, order)


def _words(
    source: Tensor, dim: int, form: Words, part: Callable[[Index, Expr], Expr], order: Sequence[int] | None = None
) -> Tensor:
    """Neighbours along a dimension share a word. `part` gets an index, and whether that exists."""
    count, bits = int(source.shape[dim]), form.activations.bits

    def element(index: Index) -> Expr:
        places = [as_index(form.length * index[dim] + position) for position in range(form.length)]
        first, *rest = (cast(part(replaced(index, {dim: at}), at < count), INT32) & (1 << bits) - 1 for at in places)
        for position, each in enumerate(rest, 1):
            first |= each << position * bits
        return first

    return compute(replaced(source.shape, {dim: -(-count // form.length)}), INT32, element, order)


def _activation_words(input: Tensor, levels: Levels, channel: int, form: Words) -> Tensor:
    order = (*(d for d in range(input.rank) if d != channel), channel)
    is_given = not isinstance(input.base.owner, aten.NewTensorOp)

    def level(index: Index, exists: Expr) -> Expr:
        return to_level(input.at(index, exists), *_at_row(levels, index))

    if int(input.shape[channel]) < 4 or (is_given and not same(input.strides[channel], 1)):
        # An image comes plane by plane, so vectors run along its rows.
        _require_float(input)
        with in_role(Role.QUANTIZE):
            return _words(input, channel, form, level, order)
    # Else the kernel before can store bytes, and that memory is read as words.
    source = _bytes(input, levels, channel, form.length, form.activations)
    shape = replaced(source.shape, {channel: source.shape[channel] // form.length})
    strides = layout.dense_strides(shape, order)
    info = aten.TensorInfo(INT32, tuple(size if isinstance(size, int) else None for size in shape), order)
    numbers, first = [as_index(number) for number in (0, *shape, *strides)], [tensor_symbol(source.base, source.dtype)]
    view = aten.ViewOp.emit(stage().builder, (), numbers, [aten.TensorType(info)], first)
    return Tensor(view.results[0], INT32, tuple(shape), strides)


def _weight_words(weight: Tensor, form: Words) -> Tensor:
    """For `dot4`, they are checked to be what it is defined for."""
    words = _words(weight, 1, form, weight.at)

    def largest_pair(index: Index) -> Expr:
        parts = [words.at(index) << shift >> 24 for shift in range(0, 32, 8)]
        return maximum(abs(parts[0] + parts[1]), abs(parts[2] + parts[3]))

    if form.multiply is Op.DOT4:
        fits = compute([], BOOL, lambda _: fold(Op.MAXIMUM, words.shape, largest_pair) <= PAIR_LIMIT)
        require(item(fits.at([])), f"the int8 weights of two neighbouring inputs sum to more than {PAIR_LIMIT}")
    return words


def _weight_sums(weight: Tensor) -> Tensor:
    """What the zero point of the input is multiplied by."""
    require(weight.count <= LONGEST_SUM * weight.shape[0], f"an int8 product has at most {LONGEST_SUM} terms")

    def element(index: Index) -> Expr:
        return sum_over(weight.shape[1:], lambda k: cast(weight.at([*index, *k]), INT32))

    return compute(weight.shape[:1], INT32, element)


def _rescaled(
    products: Tensor, channel: int, levels: Levels, sums: Tensor, scale: Tensor, bias: Tensor | None
) -> Tensor:
    """From sums of products of bytes to the layer's result."""
    _require_float(bias)
    step, zero_point = levels
    if isinstance(step, Tensor):

        def element(index: Index) -> Expr:
            row_step, row_zero = _at_row(levels, index)
            centred = products.at(index) - cast(row_zero, INT32) * sums.at(index[-1:])
            return cast(centred, FLOAT32) * row_step * scale.at(index[-1:])

        result = compute(products.shape, FLOAT32, element)
        return result if bias is None else result + bias
    factor = scale * step
    shift = pointwise(lambda total, f, z, b: b - total * z * f, sums, factor, zero_point, 0 if bias is None else bias)
    spread = [part.view([-1] + [1] * (products.rank - 1 - channel)) for part in (factor, shift)]
    return pointwise(fma, products, *spread, dtype=FLOAT32)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Int8Matrix(Tensor):
    """The weight of a linear layer, with what each of its products needs."""

    scale: Tensor
    form: Words
    words: Tensor
    sums: Tensor

    def linear(self, input: Tensor, bias: Tensor | None, levels: Levels | None = None) -> Tensor:
        return _without_derivative(lambda: self._product(input, bias, levels), input, bias)

    def _product(self, input: Tensor, bias: Tensor | None, levels: Levels | None) -> Tensor:
        require(input.rank > 0, "both arguments to linear need to be at least 1D")
        outputs, inputs = self.shape
        message = f"mat1 and mat2 shapes cannot be multiplied ({input.shape[-1]} columns and {inputs}x{outputs})"
        require(input.shape[-1] == inputs, message)
        levels, last = levels or row_levels(input), input.rank - 1
        rows = _activation_words(input, levels, last, self.form)

        def element(index: Index) -> Expr:
            *row, column = index
            dot = partial(apply, self.form.multiply)
            return sum_over(rows.shape[-1:], lambda k: dot(rows.at([*row, *k]), self.words.at([column, *k])))

        products = compute([*input.shape[:-1], outputs], INT32, element)
        return _rescaled(products, last, levels, self.sums, self.scale, bias)


@operator("quant.matrix")
def matrix(weight: Tensor, scale: Tensor, *, is_limited: bool = True) -> Int8Matrix:
    """A weight to give to a recurrent operator, which then quantizes each row that it multiplies by it."""
    _require_weight(weight, scale)
    require(weight.rank == 2, "expected a matrix")
    fields = (weight.base, INT8, weight.shape, weight.strides, weight.flavor, weight.offset, weight.locate, weight.root)
    form = _WORDS[is_limited]
    with in_role(Role.PACK):
        return Int8Matrix(*fields, scale=scale, form=form, words=_weight_words(weight, form), sums=_weight_sums(weight))


@operator("quant.linear")
def linear(
    input: Tensor, levels: Levels, weight: Tensor, scale: Tensor, bias: Tensor | None = None, *, is_limited: bool = True
) -> Tensor:
    with in_role(Role.INT8):
        return matrix(weight, scale, is_limited=is_limited).linear(input, bias, levels)


def _correlate(
    form: Words,
    levels: Levels,
    scale: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    sizes: Sequence[Size],
    strides: Sequence[int],
    padding: Sequence[tuple[Size, Size]],
    dilations: Sequence[int],
    groups: int,
) -> Tensor:
    zero_point, window = levels[1], (sizes, strides, padding, dilations, groups)
    assert not isinstance(zero_point, Tensor)
    if groups == 1 or weight.shape[1] % form.length == 0:
        left, right = _activation_words(input, levels, 1, form), _weight_words(weight, form)
        products = correlate(left, right, None, *window, partial(apply, form.multiply), form.repeated(zero_point))
    else:
        # No four bytes share a sum. Floats multiply faster than 32-bit integers, and hold short sums exactly.
        left, right = _bytes(input, levels, 1, 1), weight.to(FLOAT32)
        products = correlate(left, right, None, *window, lambda a, b: cast(a, FLOAT32) * b, zero_point)
    result = _rescaled(products, 1, levels, _weight_sums(weight), scale, bias)
    return compute(result.shape, FLOAT32, result.at, image_order(input))


def _convolution(dimensions: int) -> None:
    @operator(f"quant.conv{dimensions}d")
    def body(
        input: Tensor,
        levels: Sequence[Number],
        weight: Tensor,
        scale: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        *,
        is_limited: bool = True,
    ) -> Tensor:
        _require_weight(weight, scale)
        options = (stride, padding, dilation, groups)
        layer = partial(
            convolve,
            dimensions,
            input,
            weight,
            bias,
            *options,
            sums=partial(_correlate, _WORDS[is_limited], levels, scale),
        )
        with in_role(Role.INT8):
            return _without_derivative(layer, input, bias)


for _dimensions in (1, 2, 3):
    _convolution(_dimensions)
