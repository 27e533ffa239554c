"""Recurrent cells and layers, and packed sequences.

A layer multiplies the inputs of all steps at once, and then loops over the steps with its state in buffers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorscript.dialects.dtypes import INDEX, INT64
from tensorscript.dialects.formula import Expr, Op, Size, apply, as_size, cast, select
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    call,
    compute,
    copy,
    empty,
    item,
    operator,
    pointwise,
    require,
    show,
    stage,
    sum_over,
    write,
)
from tensorscript.dialects.operators.torch.arithmetic import logistic
from tensorscript.dialects.operators.torch.dropout import drop
from tensorscript.dialects.operators.torch.products import linear, require_same_dtype
from tensorscript.dialects.operators.torch.quantized import Int8Matrix
from tensorscript.dialects.operators.torch.views import take_range


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return weight.linear(input, bias) if isinstance(weight, Int8Matrix) else linear(input, weight, bias)


def _gates(products: Tensor, count: int) -> list[Tensor]:
    width = products.shape[1] // count
    return [take_range(products, 1, gate * width, width) for gate in range(count)]


def _lstm(given: Tensor, recurrent: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    admit, forget, candidate, emit = _gates(given + recurrent, 4)
    cell = pointwise(
        lambda i, f, g, c: logistic(f) * c + logistic(i) * apply(Op.TANH, g), admit, forget, candidate, state[1]
    )
    return [pointwise(lambda o, c: logistic(o) * apply(Op.TANH, c), emit, cell), cell]


def _gru(given: Tensor, recurrent: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    def element(xr: Expr, xz: Expr, xn: Expr, hr: Expr, hz: Expr, hn: Expr, hidden: Expr) -> Expr:
        candidate = apply(Op.TANH, xn + logistic(xr + hr) * hn)
        return (hidden - candidate) * logistic(xz + hz) + candidate

    return [pointwise(element, *_gates(given, 3), *_gates(recurrent, 3), state[0])]


@dataclass(frozen=True)
class _Cell:
    gates: int
    states: int
    update: Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]
    """From the products of the input and of the hidden state, and the state, to the next state."""

    def unpack(self, hx: Tensor | Sequence[Tensor], rank: int) -> list[Tensor]:
        state = [hx] if isinstance(hx, Tensor) else list(hx)
        require(len(state) == self.states, f"expected {self.states} hidden states, but got {len(state)}")
        require(all(part.rank == rank for part in state), f"expected hidden states of {rank} dimensions")
        require_same_dtype(*state)
        return state

    def step(self, given: Tensor, state: Sequence[Tensor], weight: Tensor, bias: Tensor | None) -> list[Tensor]:
        recurrent = _linear(state[0], weight, bias)
        rows, width = state[-1].shape
        for products in (given, recurrent):
            message = f"the hidden state {show(state[-1].shape)} does not fit gates of size {show(products.shape)}"
            require((products.shape[0] == rows) & (products.shape[1] == self.gates * width), message)
        return self.update(given, recurrent, state)


def _integer(element: Expr) -> Size:
    return cast(item(element), INDEX)


def _run(
    cell: _Cell,
    rows: Tensor,
    steps: Size | Tensor,
    state: list[Tensor],
    weights: list[Tensor],
    output: Tensor,
    back: bool,
) -> None:
    """One direction of one layer, which advances `state` in place. `steps` is a count, or the rows of each step."""
    input_weight, hidden_weight, *rest = weights
    projection = rest.pop() if len(rest) % 2 else None
    input_bias, hidden_bias = rest or (None, None)
    given = _linear(rows, input_weight, input_bias)
    count, batch, total = steps.shape[0] if isinstance(steps, Tensor) else steps, state[0].shape[0], rows.shape[0]

    def advance(start: Size, active: Size) -> None:
        current = [take_range(part, 0, 0, active) for part in state]
        new = cell.step(take_range(given, 0, start, active), current, hidden_weight, hidden_bias)
        new[0] = new[0] if projection is None else _linear(new[0], projection)
        for target, source in (*zip(current, new), (take_range(output, 0, start, active), new[0])):
            copy(target, source)

    def iteration(position: Size, done: Size) -> tuple[Size]:
        time = count - 1 - position if back else position
        if not isinstance(steps, Tensor):
            advance(time * batch, batch)
            return (done,)
        active = _integer(steps.at([time]))
        require((active >= 0) & (active <= batch) & (active <= total - done), "batch_sizes does not fit the data")
        advance(total - done - active if back else done, as_size(active))
        return (done + active,)

    (done,) = stage().repeat(count, iteration, 0)
    if isinstance(steps, Tensor):
        require(done == total, "batch_sizes does not fit the data")


def _layers(
    cell: _Cell,
    rows: Tensor,
    steps: Size | Tensor,
    initial: list[Tensor],
    params: Sequence[Tensor],
    layers: int,
    dropout: Number,
    directions: int,
) -> list[Tensor]:
    """The output, with the rows of one step after another, and then the last state."""
    runs = layers * directions
    require(runs > 0 and len(params) % runs == 0 and 2 <= len(params) // runs <= 5, "wrong number of RNN parameters")
    for part in initial:
        require((part.shape[0] == runs) & (part.shape[1] == initial[0].shape[1]), f"Expected {runs} hidden states")
    each, width = len(params) // runs, initial[0].shape[2]
    last = []
    for layer in range(layers):
        output = empty([rows.shape[0], directions * width], rows.dtype)
        for direction in range(directions):
            run = layer * directions + direction
            state = [compute(part.shape[1:], part.dtype, part[run].at) for part in initial]
            weights = list(params[run * each : (run + 1) * each])
            _run(cell, rows, steps, state, weights, take_range(output, 1, direction * width, width), direction == 1)
            last.append(state)
        rows = output if layer == layers - 1 else drop(output, dropout, True)
    return [rows, *(call("stack", list(parts)) for parts in zip(*last))]


def _define(name: str, cell: _Cell) -> None:
    @operator(f"{name}_cell")
    def one_step(
        input: Tensor,
        hx: Tensor | Sequence[Tensor],
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor | None = None,
        b_hh: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, ...]:
        require(input.rank == w_ih.rank == w_hh.rank == 2, "expected the input and the weights to be matrices")
        state = cell.step(_linear(input, w_ih, b_ih), cell.unpack(hx, 2), w_hh, b_hh)
        return tuple(state) if cell.states > 1 else state[0]

    @operator(name)
    def padded(
        input: Tensor,
        hx: Tensor | Sequence[Tensor],
        params: Sequence[Tensor],
        has_biases: bool,
        num_layers: int,
        dropout: Number,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        require(input.rank == 3, f"input must have 3 dimensions, got {input.rank}")
        sequence, initial = input.transpose(0, 1) if batch_first else input, cell.unpack(hx, 3)
        steps, batch, _ = sequence.shape
        require(steps > 0, "Expected sequence length to be larger than 0 in RNN")
        require(batch == initial[0].shape[1], f"Expected a hidden state for a batch of {batch}")
        rows, *state = _layers(
            cell, sequence.flatten(0, 1), steps, initial, params, num_layers, dropout if train else 0, 1 + bidirectional
        )
        output = rows.view([steps, batch, rows.shape[1]])
        return (output.transpose(0, 1) if batch_first else output, *state)

    @operator(name)
    def packed(
        data: Tensor,
        batch_sizes: Tensor,
        hx: Tensor | Sequence[Tensor],
        params: Sequence[Tensor],
        has_biases: bool,
        num_layers: int,
        dropout: Number,
        train: bool,
        bidirectional: bool,
    ) -> tuple[Tensor, ...]:
        require(data.rank == 2 and batch_sizes.rank == 1, "expected 2D data and 1D batch_sizes")
        initial, directions = cell.unpack(hx, 3), 1 + bidirectional
        return tuple(_layers(cell, data, batch_sizes, initial, params, num_layers, dropout if train else 0, directions))


_define("lstm", _Cell(4, 2, _lstm))
_define("gru", _Cell(3, 1, _gru))
_define("rnn_tanh", _Cell(1, 1, lambda given, recurrent, _: [(given + recurrent).tanh()]))
_define("rnn_relu", _Cell(1, 1, lambda given, recurrent, _: [(given + recurrent).relu()]))


def _require_descending(counts: Tensor, name: str) -> None:
    require(counts.rank == 1 and counts.dtype is INT64, f"'{name}' should be a 1D int64 tensor")
    require(counts.shape[0] > 0, f"'{name}' is empty")
    require(item(counts.min().at([])) > 0, f"all of '{name}' must be greater than 0")
    require(item((counts[:-1] >= counts[1:]).all().at([])), f"'{name}' must be sorted in decreasing order")


def _longer_than(counts: Tensor) -> Tensor:
    """For each position, how many of the descending `counts` exceed it: batch sizes from lengths, and the reverse."""

    def element(index: Index) -> Expr:
        return sum_over(counts.shape, lambda k: cast(counts.at(k) > index[0], INT64))

    return compute([_integer(counts.at([0]))], INT64, element)


def _first_rows(batch_sizes: Tensor) -> Tensor:
    return batch_sizes.cumsum(0) - batch_sizes


@operator("_pack_padded_sequence")
def pack_padded_sequence(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    require(input.rank > 1, "expected an input with dimensions of time and batch")
    require(input.count > 0, "Cannot pack empty tensors.")
    sequence = input.transpose(0, 1) if batch_first else input
    _require_descending(lengths, "lengths")
    steps, batch, *features = sequence.shape
    require(lengths.shape[0] == batch, f"Expected `len(lengths)` to be equal to batch_size ({batch})")
    require(_integer(lengths.at([0])) <= steps, f"a length exceeds the {steps} steps of the input")
    batch_sizes = _longer_than(lengths)
    starts, data = _first_rows(batch_sizes), empty([_integer(lengths.sum().at([])), *features], input.dtype)
    write(
        data,
        [batch_sizes.shape[0], batch, *features],
        sequence.at,
        lambda index: [cast(starts.at(index[:1]), INDEX) + index[1], *index[2:]],
        lambda index: index[1] < batch_sizes.at(index[:1]),
    )
    return data, batch_sizes


@operator("_pad_packed_sequence")
def pad_packed_sequence(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: Number, total_length: Size
) -> tuple[Tensor, Tensor]:
    _require_descending(batch_sizes, "batch_sizes")
    (steps,), total = batch_sizes.shape, _integer(batch_sizes.sum().at([]))
    require(data.rank > 0 and data.shape[0] >= total, "batch_sizes does not fit the data")
    require((total_length <= 0) | (total_length >= steps), "Expected total_length to be at least the longest length")
    lengths, starts = _longer_than(batch_sizes), _first_rows(batch_sizes)

    def element(index: Index) -> Expr:
        time, sample, *rest = index
        row = cast(starts.at([time], time < steps), INDEX) + sample
        return data.at([row, *rest], time < lengths.at([sample]), padding_value)

    shape = [select(total_length > 0, total_length, steps), lengths.shape[0], *data.shape[1:]]
    padded = compute(shape, data.dtype, element)
    return padded.transpose(0, 1) if batch_first else padded, lengths
