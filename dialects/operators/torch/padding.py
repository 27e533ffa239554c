"""Padding, and cropping by negative amounts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorscript.dialects.formula import Expr, Size, all_of, maximum, minimum, same, select
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    call,
    compute,
    operator,
    replaced,
    require,
    require_representable,
    show,
)
from tensorscript.dialects.operators.torch.conversion import order_like
from tensorscript.dialects.operators.torch.convolution import image_order, inside

Source = Callable[[Size, Size], Size]
_NARROWEST_SPLIT = 32
_SOURCES: dict[str, Source] = {
    "reflect": lambda i, size: select(i < 0, -i, select(i < size, i, 2 * size - 2 - i)),
    "replicate": lambda i, size: minimum(maximum(i, 0), size - 1),
    "circular": lambda i, size: select(i < 0, i + size, select(i < size, i, i - size)),
}
"""Where a position outside a dimension of some size takes its element from."""


def _margins(input: Tensor, pad: Sequence[Size]) -> dict[int, tuple[Size, Size]]:
    """What is added before and after each dimension that changes."""
    require(len(pad) % 2 == 0, "Padding length must be divisible by 2")
    require(len(pad) <= 2 * input.rank, f"Padding length {len(pad)} is too large for {input.rank} dimensions")
    pairs = {input.rank - 1 - d: (pad[2 * d], pad[2 * d + 1]) for d in range(len(pad) // 2)}
    return {d: pair for d, pair in pairs.items() if not (same(pair[0], 0) and same(pair[1], 0))}


def _padded_shape(input: Tensor, margins: dict[int, tuple[Size, Size]]) -> list[Size]:
    return replaced(input.shape, {d: input.shape[d] + before + after for d, (before, after) in margins.items()})


@operator()
def constant_pad_nd(input: Tensor, pad: Sequence[Size], value: Number = 0) -> Tensor:
    margins = _margins(input, pad)
    require_representable(value, input.dtype)
    for d, (before, after) in margins.items():
        kept = input.shape[d] + minimum(before, 0) + minimum(after, 0)
        require(kept >= 0, f"cannot crop more than the {input.shape[d]} elements of dimension {d}")

    def element(index: Index) -> Expr:
        source = {d: index[d] - before for d, (before, _) in margins.items()}
        valid = inside(list(source.values()), [input.shape[d] for d in source])
        return input.at(replaced(index, source), valid, value)

    only_crops = all(isinstance(amount, int) and amount <= 0 for amount in pad)
    order = order_like(input) if only_crops else image_order(input)
    return compute(_padded_shape(input, margins), input.dtype, element, order)


def _with_margins(
    input: Tensor, margins: dict[int, tuple[Size, Size]], source: Source, order: tuple[int, ...] | None
) -> Tensor:
    def part(shape: Sequence[Size], last_of: Callable[[Size], Size] | None = None) -> Tensor:
        def element(index: Index) -> Expr:
            places = {d: source(index[d] - before, input.shape[d]) for d, (before, _) in margins.items()}
            return input.at(replaced(index, places | ({last: last_of(index[last])} if last_of else {})))

        return compute(shape, input.dtype, element, order)

    last, shape = input.rank - 1, _padded_shape(input, margins)
    (before, after), width = margins.get(last, (0, 0)), input.shape[last]
    is_along_rows = last in margins and (order is None or list(order) == sorted(order))
    is_wide = not isinstance(width, int) or width >= _NARROWEST_SPLIT
    if not (is_along_rows and is_wide and all(isinstance(each, int) and each >= 0 for each in (before, after))):
        return part(shape)
    # The middle of a row is then copied in vectors, and only its ends are gathered.
    parts = [
        part([*shape[:-1], before], lambda at: source(at - before, width)),
        part([*shape[:-1], width], lambda at: at),
        part([*shape[:-1], after], lambda at: source(at + width, width)),
    ]
    return call("cat", parts, last)


@operator("functional.pad", "pad")
def pad(input: Tensor, pad: Sequence[Size], mode: str = "constant", value: Number | None = None) -> Tensor:
    if mode == "constant":
        # Eager takes the value as a float.
        return constant_pad_nd(input, pad, 0 if value is None else value * 1.0)
    margins = _margins(input, pad)
    require(mode in _SOURCES, f"Unrecognised padding mode {mode}", "NotImplementedError")
    require(value is None or value == 0, f'Padding mode "{mode}" doesn\'t take in value argument')
    message = f"Padding size {len(pad)} is not supported for {input.rank}D input tensor in mode '{mode}'"
    require(len(pad) in (2, 4, 6) and input.rank - len(pad) // 2 in (1, 2), message, "NotImplementedError")
    if mode != "circular":
        planes = input.shape[-len(pad) // 2 - 1 :]
        require(all_of(size > 0 for size in planes), f"only the batch may be empty, but got {show(input.shape)}")
    for d, (before, after) in margins.items():
        size, widest = input.shape[d], maximum(before, after)
        fits = {"reflect": widest < size, "circular": widest <= size, "replicate": size > 0}[mode]
        require(fits, f"padding ({before}, {after}) is too large for dimension {d} of input {show(input.shape)}")
        if mode == "circular":
            # This mode alone crops first, and then repeats what is left.
            start, kept = maximum(-before, 0), size + minimum(before, 0) + minimum(after, 0)
            require(widest <= kept, "Negative padding value is resulting in an empty dimension")
            input, margins[d] = input.narrow(d, start, kept), (maximum(before, 0), maximum(after, 0))
        else:
            require(size + before + after > 0, f"the input {show(input.shape)} is too small for its padding")

    order = None if mode == "circular" else image_order(input)
    return _with_margins(input, margins, _SOURCES[mode], order)
