"""What the graphs of Dynamo and `torch.export` call beside operators, and the operators of theirs that are programs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from tensorscript.frontend.standins.autograd import Context, NoGrad, SetGradEnabled, is_recording, with_backward
from tensorscript.frontend.standins.gradients import checkpoint, vjp
from tensorscript.frontend.standins.objects import do_nothing, refuse
from tensorscript.frontend.standins.protocols import Function, T, Tensor
from tensorscript.frontend.standins.pytorch import Autocast, operator_named

Sizes = Sequence[int]
Gradients = tuple["Tensor | None", ...]


convolution, avg_pool2d, adaptive_avg_pool2d = map(operator_named, ("convolution", "avg_pool2d", "adaptive_avg_pool2d"))
stack = operator_named("stack")
fftn, ifftn, rfftn, irfftn = map(operator_named, ("fft_fftn", "fft_ifftn", "fft_rfftn", "fft_irfftn"))
_FORWARD_NORMS, _INVERSE_NORMS = ("backward", "ortho", "forward"), ("forward", "ortho", "backward")
"""By the dispatcher's number: no scale, by the root of the length, and by the length."""


# Control flow


def cond(predicate: object, chosen: Function, otherwise: Function, operands: Sequence[object] = ()) -> object:
    return chosen(*operands) if predicate else otherwise(*operands)


def while_loop(
    goes_on: Function,
    body: Callable[..., Sequence[object]],
    carried: Sequence[object],
    fixed: Sequence[object] = (),
) -> tuple[object, ...]:
    values = tuple(carried)
    while goes_on(*values, *fixed):
        values = tuple(body(*values, *fixed))
    return values


def map_rows(body: Callable[..., Sequence[Tensor]], mapped: Sequence[Tensor], fixed: Sequence[object]) -> object:
    rows = [body(*[each[row] for each in mapped], *fixed) for row in range(1, len(mapped[0]))]
    first = body(*[each[0] for each in mapped], *fixed)
    return tuple([stack([head, *[row[place] for row in rows]]) for place, head in enumerate(first)])


def in_grad_mode(mode: bool, body: Function, *operands: object) -> object:
    with SetGradEnabled(mode):
        return body(*operands)


def enter_autocast(device_type: str, dtype: object, enabled: bool, cache_enabled: object) -> None:
    Autocast(device_type, dtype, enabled)


def in_autocast(
    device_type: str, dtype: object, enabled: bool, cache_enabled: object, body: Function, *operands: object
) -> object:
    enter_autocast(device_type, dtype, enabled, cache_enabled)
    return body(*operands)


def _for_tensors(backward: Function, are_tensors: Sequence[bool], count: int, *given: object) -> tuple[object, ...]:
    """In torch 2.10 the graphs take a context, and `backward` gives a gradient for each of the user's arguments."""
    found = backward(None, *given)
    listed = found if isinstance(found, tuple | list) else (found,)
    gradients = [each for each, is_tensor in zip(listed, are_tensors) if is_tensor]
    return (*gradients, *[None] * (count - len(gradients)))


def apply_function(
    forward: Callable[..., tuple[object, Sequence[object]]],
    backward: Function,
    *operands: object,
    non_differentiable_idx: Sizes = (),
    saved_for_backward_idx: Sizes = (),
    dirty_idx: Sizes = (),
    args_tensor_mask: Sequence[bool] | None = None,
) -> object:
    """An `autograd.Function`, whose two halves Dynamo has made graphs of."""
    if args_tensor_mask is not None:
        forward, backward = partial(forward, None), partial(_for_tensors, backward, args_tensor_mask, len(operands))
    context = Context(operands)
    with NoGrad():
        result, saved = forward(*operands)
    if not is_recording():
        return result
    results = tuple(result) if isinstance(result, tuple | list) else (result,)
    context.save_for_backward(*saved)
    context.mark_dirty(*[results[place] for place in dirty_idx])
    context.mark_non_differentiable(*[results[place] for place in non_differentiable_idx])
    tracked = with_backward(lambda own, *given: _as_tuple(backward(*given, *own.saved_tensors)), context, results)
    return tracked if isinstance(result, tuple | list) else tracked[0]


def _as_tuple(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value


# Sizes and assertions


def choose(condition: bool, chosen: T, otherwise: T) -> T:
    return chosen if condition else otherwise


def greater(a: float, b: float) -> float:
    return float(max(a, b)) if isinstance(a, float) or isinstance(b, float) else max(a, b)


def lesser(a: float, b: float) -> float:
    return float(min(a, b)) if isinstance(a, float) or isinstance(b, float) else min(a, b)


def total(*terms: int | Sizes) -> int:
    return sum([term if isinstance(term, int) else sum(term) for term in terms])


def require(condition: object, assert_msg: str | Callable[[], str] | None = None) -> None:
    if not condition:
        raise RuntimeError(assert_msg() if callable(assert_msg) else assert_msg or "an expected condition is false")


def require_range(size: int, *, min: int | None = None, max: int | None = None) -> None:
    require((min is None or size >= min) and (max is None or size <= max), "a number is out of its range")


def require_size(size: int, *, min: int | None = None, max: int | None = None) -> None:
    require_range(size, min=min or 0, max=max)


def require_metadata(
    a: Tensor, size: Sizes | None = None, stride: Sizes | None = None, dtype: object = None, **placement: object
) -> None:
    require(size is None or tuple(a.shape) == tuple(size), "Tensor sizes mismatch")
    require(stride is None or a.stride() == tuple(stride), "Tensor strides mismatch")
    require(dtype is None or a.dtype == dtype, "Tensor dtype mismatch: the program was exported for another dtype")


# Operators that complex tensors have too


def to_copy(self: Tensor, *, dtype: object = None, memory_format: object = None, **placement: object) -> Tensor:
    converted = self if dtype is None else self.to(dtype)
    return (converted.to(placement["device"]) if placement.get("device") else converted).clone(
        memory_format=memory_format
    )


def fourier_of_real(self: Tensor, dim: Sizes, normalization: int, onesided: bool) -> Tensor:
    return (rfftn if onesided else fftn)(self, None, dim, _FORWARD_NORMS[normalization])


def fourier_to_real(self: Tensor, dim: Sizes, normalization: int, last_dim_size: int) -> Tensor:
    return irfftn(self, [*[self.size(each) for each in dim[:-1]], last_dim_size], dim, _INVERSE_NORMS[normalization])


def fourier(self: Tensor, dim: Sizes, normalization: int, forward: bool) -> Tensor:
    if forward:
        return fftn(self, None, dim, _FORWARD_NORMS[normalization])
    return ifftn(self, None, dim, _INVERSE_NORMS[normalization])


def storage_offset(self: Tensor) -> None:
    refuse("compiled code does not know where a tensor lies in its storage")


# Backward operators


def _transposed(linear: Callable[[Tensor], Tensor], at: Tensor, gradient: Tensor) -> Tensor:
    pull_back = cast("Callable[[Tensor], tuple[Tensor]]", vjp(linear, at)[1])
    return pull_back(gradient)[0]


def _wanted(gradients: Gradients, mask: Sequence[bool]) -> Gradients:
    return tuple([gradient if is_wanted else None for gradient, is_wanted in zip(gradients, mask)])


def convolution_backward(
    gradient: Tensor, input: Tensor, weight: Tensor, bias_sizes: object, *options: object
) -> Gradients:
    window = options[:-1]
    of_input = _transposed(lambda x: convolution(x, weight, None, *window), input, gradient)
    of_weight = _transposed(lambda w: convolution(input, w, None, *window), weight, gradient)
    of_bias = gradient.sum([0, *range(2, gradient.dim())])
    return _wanted((of_input, of_weight, of_bias), cast("Sequence[bool]", options[-1]))


def avg_pool2d_backward(gradient: Tensor, input: Tensor, *window: object) -> Tensor:
    return _transposed(lambda x: avg_pool2d(x, *window), input, gradient)


def adaptive_avg_pool2d_backward(gradient: Tensor, input: Tensor) -> Tensor:
    return _transposed(lambda x: adaptive_avg_pool2d(x, gradient.shape[-2:]), input, gradient)


def max_pool2d_backward(gradient: Tensor, input: Tensor, *window: object) -> Tensor:
    places = cast("Tensor", window[-1]).flatten(-2)
    return input.new_zeros(input.shape).flatten(-2).scatter_add(-1, places, gradient.flatten(-2)).view(input.shape)


def embedding_backward(gradient: Tensor, indices: Tensor, rows: int, padding_idx: int, by_frequency: bool) -> Tensor:
    places = indices.flatten().long()
    terms = gradient.reshape(-1, gradient.size(-1)).masked_fill((places == padding_idx).unsqueeze(1), 0)
    if by_frequency:
        terms = terms / places.bincount(minlength=rows)[places].unsqueeze(1)
    return terms.new_zeros((rows, terms.size(1))).index_add(0, places, terms)


def _before_normalizing(gradient: Tensor, normalized: Tensor, rstd: Tensor) -> Tensor:
    """For rows along the last dimension."""
    return (gradient - gradient.mean(-1, True) - normalized * (gradient * normalized).mean(-1, True)) * rstd


def layer_norm_backward(
    gradient: Tensor,
    input: Tensor,
    shape: Sizes,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mask: Sequence[bool],
) -> Gradients:
    rows, mean, rstd = gradient.reshape(-1, math.prod(shape)), mean.reshape(-1, 1), rstd.reshape(-1, 1)
    normalized = (input.reshape(rows.shape) - mean) * rstd
    of_input = _before_normalizing(rows if weight is None else rows * weight.flatten(), normalized, rstd)
    return _wanted((of_input.view(input.shape), (rows * normalized).sum(0).view(shape), rows.sum(0).view(shape)), mask)


def group_norm_backward(
    gradient: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    mask: Sequence[bool],
) -> Gradients:
    planes, rstd = gradient.reshape(batch, channels, area), rstd.unsqueeze(-1)
    normalized = (input.reshape(batch, groups, channels // groups * area) - mean.unsqueeze(-1)) * rstd
    scaled = planes if weight is None else planes * weight.unsqueeze(-1)
    of_input = _before_normalizing(scaled.reshape(normalized.shape), normalized, rstd).view(input.shape)
    return _wanted((of_input, (planes * normalized.view(planes.shape)).sum([0, 2]), planes.sum([0, 2])), mask)


_HIGHER_ORDER: dict[str, Function] = {
    "cond": cond,
    "while_loop": while_loop,
    "map_impl": map_rows,
    "wrap_with_set_grad_enabled": in_grad_mode,
    "wrap_with_autocast": in_autocast,
    "tag_activation_checkpoint": checkpoint,
    "autograd_function_apply": apply_function,
}
_ATEN: dict[str, Function] = {
    "sym_size": lambda self, dim=None: list(self.shape) if dim is None else self.size(dim),
    "sym_stride": lambda self, dim=None: list(self.stride()) if dim is None else self.stride(dim),
    "sym_numel": lambda self: self.numel(),
    "sym_is_contiguous": lambda self, memory_format=None: self.is_contiguous(memory_format=memory_format),
    "sym_storage_offset": storage_offset,
    "sym_constrain_range": require_range,
    "sym_constrain_range_for_size": require_size,
    "_assert_scalar": require,
    "_assert_async": require,
    "_assert_tensor_metadata": require_metadata,
    "_local_scalar_dense": lambda self: self.item(),
    "_to_copy": to_copy,
    "numpy_T": lambda self: self.T,
    "mT": lambda self: self.mT,
    "mH": lambda self: self.mT.conj(),
    "matrix_H": lambda self: self.T.conj(),
    "uniform": lambda self, *bounds: self.clone().uniform_(*bounds),
    "_conj": lambda self: self.conj(),
    "_is_any_true": lambda self: self.any(),
    "copy": lambda self, src, non_blocking=False: self.clone().copy_(src),
    "lift_fresh_copy": lambda self: self.clone(),
    "_unsafe_index": lambda self, indices: self[tuple([slice(None) if each is None else each for each in indices])],
    "_fft_r2c": fourier_of_real,
    "_fft_c2r": fourier_to_real,
    "_fft_c2c": fourier,
    "convolution_backward": convolution_backward,
    "avg_pool2d_backward": avg_pool2d_backward,
    "_adaptive_avg_pool2d_backward": adaptive_avg_pool2d_backward,
    "max_pool2d_with_indices_backward": max_pool2d_backward,
    "embedding_dense_backward": embedding_backward,
    "native_layer_norm_backward": layer_norm_backward,
    "native_group_norm_backward": group_norm_backward,
}
FUNCTIONS: dict[str, Function] = {
    **{f"torch.ops.higher_order.{name}": function for name, function in _HIGHER_ORDER.items()},
    **{f"torch.ops.aten.{name}": function for name, function in _ATEN.items()},
    "torch.cond": cond,
    "torch._higher_order_ops.while_loop.while_loop": while_loop,
    "torch.amp.autocast_mode._enter_autocast": enter_autocast,
    "torch.amp.autocast_mode._exit_autocast": do_nothing,
    "torch._C._log_api_usage_once": do_nothing,
    "torch._assert_async": require,
    "torch._check": require,
    "torch.sym_ite": choose,
    "torch.sym_max": greater,
    "torch.sym_min": lesser,
    "torch.sym_sum": total,
    "torch.sym_not": lambda a: not a,
    "torch.sym_int": lambda a: int(a),
    "torch.sym_float": lambda a: float(a),
    "torch._sym_sqrt": lambda a: math.sqrt(a),
}
