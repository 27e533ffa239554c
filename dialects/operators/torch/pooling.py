"""Pooling over windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorscript.dialects.dtypes import INDEX, INT32, INT64, DType
from tensorscript.dialects.formula import (
    Expr,
    Op,
    Size,
    apply,
    cast,
    linear_index,
    maximum,
    minimum,
    plain,
    product,
    same,
    select,
    unravel,
)
from tensorscript.dialects.operators.core import (
    Index,
    Raise,
    Tensor,
    compute,
    floating,
    fold,
    numeric,
    operator,
    per_dimension,
    require,
    same_shape,
    show,
    stage,
    sum_over,
    with_derivative,
    write,
)
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.operators.core.stage import in_role
from tensorscript.dialects.operators.torch.convolution import Ints, image_order, inside
from tensorscript.dialects.operators.torch.indexing import require_in_range
from tensorscript.dialects.operators.torch.reductions import total
from tensorscript.dialects.operators.torch.sampling import uniform
from tensorscript.dialects.origins import Role


@dataclass(frozen=True)
class Window:
    """Where the elements that one output pools lie along one dimension."""

    size: Size
    """Of the input."""
    count: Size
    start: Callable[[Size, Index], Size]
    """From the position of the output, and the index of its image and channel."""
    length: Callable[[Size], Size]
    dilation: int = 1
    padding: int = 0


def _sliding(size: Size, taps: Size, stride: Size, padding: int, dilation: int, ceil_mode: bool) -> Window:
    require((taps > 0) & (stride > 0) & (dilation > 0), "kernel size, stride and dilation must be positive")
    reach = dilation * (taps - 1) + 1
    require((padding >= 0) & (2 * padding <= taps), f"pad should be at most half of kernel size, but got pad={padding}")
    count = (size + 2 * padding - reach + (stride - 1 if ceil_mode else 0)) // stride + 1
    if ceil_mode:
        count = plain(minimum(count, (size + padding - 1) // stride + 1))
    require((count > 0) & (size > 0), f"Output size is too small for an input of size {size}")
    return Window(size, count, lambda i, _: i * stride - padding, lambda _: taps, dilation, padding)


def _adaptive(size: Size, count: Size | None) -> Window:
    outputs = size if count is None else count
    require(outputs >= 0, "output_size must not be negative")
    require(size > 0, "adaptive pooling expects input to have non-zero size for non-batch dimensions")
    if isinstance(outputs, int) and outputs and same(size % outputs, 0):
        return Window(size, outputs, lambda i, _: i * (size // outputs), lambda _: size // outputs)

    def start(i: Size, plane: Index = ()) -> Size:
        return i * size // maximum(outputs, 1)

    return Window(size, outputs, start, lambda i: ((i + 1) * size + outputs - 1) // maximum(outputs, 1) - start(i))


def _image(input: Tensor, dimensions: int) -> Sequence[Size]:
    message = f"expected {dimensions + 1}D or {dimensions + 2}D input, but got {show(input.shape)}"
    require(input.rank in (dimensions + 1, dimensions + 2), message)
    return input.shape[-dimensions:]


def _windows(
    input: Tensor,
    n: int,
    kernel: Size | Sequence[Size],
    stride: Size | Sequence[Size] | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> list[Window]:
    image = _image(input, n)
    require(input.shape[-n - 1] > 0, f"expected an input with channels, but got {show(input.shape)}")
    if stride is None or (isinstance(stride, list) and not stride):
        stride = kernel
    taps: Sequence[Size] = per_dimension(kernel, n, "kernel_size")
    strides: Sequence[Size] = per_dimension(stride, n, "stride")
    pads, dilations = per_dimension(padding, n, "padding"), per_dimension(dilation, n, "dilation")
    return [_sliding(*options, ceil_mode) for options in zip(image, taps, strides, pads, dilations)]


def _order_of_result(input: Tensor, dimensions: int) -> tuple[int, ...] | None:
    if input.rank != dimensions + 2:
        return None
    if dimensions == 1:
        # Eager pools a sequence as an image of one row.
        return (0, 2, 1) if image_order(input.unsqueeze(2)) else None
    return image_order(input)


def _pool(
    input: Tensor,
    windows: Sequence[Window],
    combine: Callable[[Index, Sequence[Size], Callable[[Index], list[Size]]], Expr],
    keeps_format: bool,
    dtype: DType | None = None,
) -> Tensor:
    """Each output is `combine(index, extents, source)`, where `source(k)` is the pixel at `k` in its window."""
    lead = input.rank - len(windows)

    def element(index: Index) -> Expr:
        placed = list(zip(windows, index[lead:]))
        extents = [window.length(i) for window, i in placed]
        return combine(
            index, extents, lambda k: [w.start(i, index[:lead]) + tap * w.dilation for (w, i), tap in zip(placed, k)]
        )

    shape = [*input.shape[:lead], *(window.count for window in windows)]
    order = _order_of_result(input, len(windows)) if keeps_format else None
    with in_role(Role.POOL):
        return compute(shape, dtype or input.dtype, element, order)


def max_pool(
    input: Tensor, windows: Sequence[Window], return_indices: bool, keeps_format: bool = True
) -> Tensor | tuple[Tensor, Tensor]:
    lead, sizes = input.rank - len(windows), [window.size for window in windows]

    def read(index: Index, pixel: Index) -> Expr:
        return input.at([*index[:lead], *pixel], inside(pixel, sizes), input.dtype.lowest)

    def largest(index: Index, extents: Sequence[Size], source: Callable[[Index], list[Size]]) -> Expr:
        return fold(Op.MAXIMUM, extents, lambda k: read(index, source(k)))

    with stage().no_grad():
        values = _pool(input, windows, largest, keeps_format)

    def winners(number: Callable[[Sequence[Size], Index, Index], Size], dtype: DType) -> Tensor:
        """The `number` that each window's winner has, by the window's extents, its place there and its pixel."""

        def winner(index: Index, extents: Sequence[Size], source: Callable[[Index], list[Size]]) -> Expr:
            # The first of equal elements wins, but the last NaN.
            def candidate(k: Index) -> Expr:
                pixel = source(k)
                element, own = read(index, pixel), cast(number(extents, k, pixel), dtype)
                ranked = select(element != element, -1 - own, own)
                return select(inside(pixel, sizes) & ~(element < values.at(index)), ranked, dtype.highest)

            best = fold(Op.MINIMUM, extents, candidate)
            return select(best < 0, -1 - best, best)

        return _pool(input, windows, winner, keeps_format, dtype)

    def picked(index: Index, extents: Sequence[Size], source: Callable[[Index], list[Size]]) -> Expr:
        """Only the winner gets a gradient. As a sum over the window, that becomes a gather and no scatter."""

        def term(k: Index) -> Expr:
            is_winner = cast(linear_index(k, dense_strides(extents)), taps.dtype) == taps.at(index)
            return select(is_winner, input.at([*index[:lead], *source(k)], inside(source(k), sizes)), 0)

        return with_derivative(values.at(index), (sum_over(extents, term), 1))

    result = values
    if stage().is_recording():
        is_small = all(isinstance(window.length(0), int) for window in windows)
        taps = winners(lambda extents, k, _: linear_index(k, dense_strides(extents)), INT32 if is_small else INT64)
        result = _pool(input, windows, picked, keeps_format)
    if not return_indices:
        return result
    return result, winners(lambda _, k, pixel: linear_index(pixel, dense_strides(sizes)), INT64)


def _fractional(input: Tensor, kernel: Sequence[int], counts: Sequence[Size], samples: Tensor | None) -> list[Window]:
    """Windows at uneven steps, which are shifted for each image and channel by a random sample."""
    n = len(kernel)
    image = _image(input, n)
    planes = (1, input.shape[0]) if input.rank == n + 1 else input.shape[:-n]
    shifts = compute([*planes, n], input.dtype, uniform([*planes, n], input.dtype)) if samples is None else samples
    require(shifts.rank == 3 and shifts.dtype is input.dtype, "expected 3D _random_samples of the input's dtype")
    require((shifts.shape[0] >= planes[0]) & (shifts.shape[1] == planes[1]) & (shifts.shape[2] == n), "bad samples")

    def window(d: int, size: Size, taps: int, count: Size) -> Window:
        require((taps > 0) & (count > 0) & (count + taps - 1 <= size), f"the pool does not fit an input of size {size}")
        real = input.dtype.computed_as
        step = cast(size - taps, real) / cast(maximum(count - 1, 1), real)

        def start(i: Size, plane: Index) -> Size:
            shift = shifts.at([*[0, *plane][-2:], 1 - d if n == 2 else d])
            found = cast((cast(i, real) + shift) * step, INDEX) - cast(shift * step, INDEX)
            return select(i == count - 1, size - taps, found)

        return Window(size, count, start, lambda _: taps)

    return [window(d, *sizes) for d, sizes in enumerate(zip(image, kernel, counts))]


def unpooled(input: Tensor, indices: Tensor, sizes: Sequence[Size]) -> Tensor:
    n = len(sizes)
    require(indices.dtype is INT64, f"elements in indices should be type int64 but got: {indices.dtype}")
    message = f"Expected shape of indices to be {show(input.shape)} but got {show(indices.shape)}"
    require(same_shape(indices.shape, input.shape), message)
    require_in_range(indices, product(sizes), "RuntimeError")
    result = compute([*input.shape[:-n], *sizes], input.dtype, lambda _: 0, image_order(input) if n == 2 else None)
    write(result, input.shape, input.at, lambda index: [*index[:-n], *unravel(cast(indices.at(index), INDEX), sizes)])
    return result


def _define(n: int) -> None:
    @operator(f"max_pool{n}d")
    def maximum_of_windows(
        input: Tensor,
        kernel_size: Size | Sequence[Size],
        stride: Size | Sequence[Size] | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        windows = _windows(input, n, kernel_size, stride, padding, dilation, ceil_mode)
        return max_pool(numeric(input, "max_pool"), windows, return_indices, keeps_format=n > 1 or return_indices)

    @operator(f"max_pool{n}d_with_indices")
    def maximum_and_position(
        input: Tensor,
        kernel_size: Size | Sequence[Size],
        stride: Size | Sequence[Size] | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = True,
    ) -> Tensor | tuple[Tensor, Tensor]:
        return maximum_of_windows(input, kernel_size, stride, padding, dilation, ceil_mode, True)

    @operator(f"avg_pool{n}d")
    def mean_of_windows(
        input: Tensor,
        kernel_size: Size | Sequence[Size],
        stride: Size | Sequence[Size] | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        require(divisor_override != 0, "divisor must be not zero")
        require(n != 2 or input.rank > 2, f"expected 3D or 4D input, but got {show(input.shape)}", "IndexError")
        windows = _windows(input, n, kernel_size, stride, padding, 1, ceil_mode)
        sizes = [window.size for window in windows]

        def average(index: Index, extents: Sequence[Size], source: Callable[[Index], list[Size]]) -> Expr:
            counts = []
            for window, first, extent in zip(windows, source([0] * n), extents):
                margin = window.padding if count_include_pad else 0
                counts.append(minimum(first + extent, window.size + margin) - maximum(first, -margin))
            added = sum_over(extents, lambda k: input.at([*index[:-n], *source(k)], inside(source(k), sizes)))
            divisor = divisor_override or product(counts)
            return added / divisor if input.dtype.is_floating_point else apply(Op.TRUNCDIV, added, divisor)

        return _pool(input, windows, average, keeps_format=n < 3)

    def adaptive_windows(input: Tensor, output_size: Size | Sequence[Size | None] | None) -> list[Window]:
        is_checked_in_python = n > 1 and isinstance(output_size, Sequence)
        require(input.rank > n or not is_checked_in_python, f"Input dimension should be at least {n + 1}", "ValueError")
        return list(map(_adaptive, _image(input, n), per_dimension(output_size, n, "output_size")))

    @operator(f"adaptive_avg_pool{n}d")
    def adaptive_mean(input: Tensor, output_size: Size | Sequence[Size | None] | None) -> Tensor:
        def average(index: Index, extents: Sequence[Size], source: Callable[[Index], list[Size]]) -> Expr:
            return total(extents, lambda k: input.at([*index[:-n], *source(k)]), input.dtype) / product(extents)

        return _pool(
            floating(input, "adaptive_avg_pool"), adaptive_windows(input, output_size), average, keeps_format=n < 3
        )

    @operator(f"functional.adaptive_max_pool{n}d")
    def adaptive_maximum(
        input: Tensor, output_size: Size | Sequence[Size | None] | None, return_indices: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        return max_pool(
            floating(input, "adaptive_max_pool"),
            adaptive_windows(input, output_size),
            return_indices,
            keeps_format=n < 3,
        )

    @operator(f"adaptive_max_pool{n}d", f"adaptive_max_pool{n}d_with_indices")
    def adaptive_maximum_and_position(
        input: Tensor, output_size: Size | Sequence[Size | None] | None, return_indices: bool = True
    ) -> Tensor | tuple[Tensor, Tensor]:
        return adaptive_maximum(input, output_size, True)

    @operator(f"functional.max_unpool{n}d")
    def unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        output_size: Sequence[Size] | None = None,
    ) -> Tensor:
        options = (kernel_size, kernel_size if stride is None else stride, padding)
        kernel, strides, pads = (per_dimension(option, n, "an option") for option in options)
        sizes = [(size - 1) * s + k - 2 * p for size, k, s, p in zip(_image(input, n), kernel, strides, pads)]
        if output_size is not None:
            require(len(output_size) in (n, n + 2), f"output_size should have {n} or {n + 2} elements", "ValueError")
            for given, usual, step in zip(output_size[-n:], sizes, strides):
                require((given > usual - step) & (given < usual + step), "invalid output_size", "ValueError")
            sizes = list(output_size[-n:])
        return unpooled(input, indices, sizes)

    @operator(f"functional.fractional_max_pool{n}d_with_indices")
    def fractional_maximum_and_position(
        input: Tensor,
        kernel_size: Ints,
        output_size: Size | Sequence[Size] | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        return fractional_maximum(input, kernel_size, output_size, output_ratio, True, _random_samples)

    @operator(f"functional.fractional_max_pool{n}d")
    def fractional_maximum(
        input: Tensor,
        kernel_size: Ints,
        output_size: Size | Sequence[Size] | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        counts: Sequence[Size]
        if output_size is not None:
            counts = per_dimension(output_size, n, "output_size")
        elif output_ratio is not None:
            ratios: Sequence[float] = per_dimension(output_ratio, n, "output_ratio")
            counts = [plain(cast(size * ratio, INDEX)) for size, ratio in zip(_image(input, n), ratios)]
        else:
            raise Raise("ValueError", "fractional_max_pool requires an output_size or an output_ratio")
        windows = _fractional(input, per_dimension(kernel_size, n, "kernel_size"), counts, _random_samples)
        return max_pool(input, windows, return_indices, keeps_format=False)


for _dimensions in (1, 2, 3):
    _define(_dimensions)
