"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscript.dialects.dtypes import FLOAT64
from tensorscript.dialects.formula import Size, all_of, fma, product, select
from tensorscript.dialects.operators.core import (
    Number,
    Raise,
    Tensor,
    copy,
    floating,
    likely,
    operator,
    pointwise,
    require,
    show,
    stage,
    wrap_dim,
)
from tensorscript.dialects.operators.core.layout import channels_last
from tensorscript.dialects.operators.torch.statistics import moments


def per_channel(values: Tensor, input: Tensor, name: str) -> Tensor:
    """A vector with one element for each channel, shaped to broadcast against `input`."""
    require(values.count == input.shape[1], f"{name} should contain {input.shape[1]} elements not {values.count}")
    return values.to(input.dtype.computed_as).reshape([values.count] + [1] * (input.rank - 2))


def _affine(normalized: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None and bias is not None:
        return pointwise(fma, normalized, weight, bias)
    if weight is not None:
        return normalized * weight
    return normalized if bias is None else normalized + bias


def _has_a_memory_format(input: Tensor) -> bool:
    is_channels_last = input.rank in (4, 5) and input.order == channels_last(input.rank)
    return is_channels_last or input.order == tuple(range(input.rank))


def _in_a_memory_format(result: Tensor) -> Tensor:
    """Eager keeps channels last, and makes any other order contiguous."""
    return result if _has_a_memory_format(result) else result.contiguous()


def _require_parameters(input: Tensor, *parameters: Tensor | None) -> None:
    """They have one dtype, which may be float32 for an input of half precision."""
    found = {parameter.dtype for parameter in parameters if parameter is not None}
    require(found <= {input.dtype} or found == {input.dtype.computed_as}, f"expected parameters of dtype {input.dtype}")


def _require_both_or_neither(running_mean: Tensor | None, running_var: Tensor | None) -> None:
    message = "running_mean and running_var must either both be None or neither be None"
    require((running_mean is None) == (running_var is None), message, "ValueError")


@operator("functional.batch_norm")
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: Number = 0.1,
    eps: Number = 1e-5,
) -> Tensor:
    count = product([*input.shape[:1], *input.shape[2:]])
    message = f"Expected more than 1 value per channel when training, got input size {show(input.shape)}"
    require(not training or count != 1, message, "ValueError")
    parameters = [given for given in (running_mean, running_var, weight, bias) if given is not None]
    fits = input.rank > 1 and all_of(given.count == input.shape[1] for given in parameters)
    if not likely(fits) and input.count == 0:
        # Eager does not look at the sizes then.
        return input.clone()
    require(input.rank > 1, f"expected an input with channels, but got {show(input.shape)}")
    _require_parameters(floating(input, "batch_norm"), *parameters)
    if training:
        _require_both_or_neither(running_mean, running_var)
        mean, variance = moments(input, [0, *range(2, input.rank)], FLOAT64)
        for running, observed in ((running_mean, mean), (running_var, variance * count / (count - 1))):
            if running is not None:
                old = per_channel(running, input, "running statistics")
                updated = pointwise(lambda a, b: select(count > 0, a * (1 - momentum) + b * momentum, a), old, observed)
                with stage().no_grad():
                    copy(running, updated.reshape(running.shape))
    elif running_mean is None or running_var is None:
        raise Raise("RuntimeError", "running_mean and running_var must be defined in evaluation mode")
    else:
        mean, variance = (
            per_channel(running_mean, input, "running_mean"),
            per_channel(running_var, input, "running_var"),
        )
    if training or not _has_a_memory_format(input):
        return _in_a_memory_format(_scale_and_shift(input, mean, variance, weight, bias, eps))
    # Here eager too folds the mean into the shift, which saves a step and rounds by the size of the mean.
    scale = (variance + eps).rsqrt()
    scale = scale if weight is None else scale * per_channel(weight, input, "weight")
    shift = -mean * scale if bias is None else per_channel(bias, input, "bias") - mean * scale
    return _in_a_memory_format(pointwise(fma, input, scale, shift, dtype=input.dtype))


@operator("batch_norm")
def torch_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: Number,
    eps: Number,
    cudnn_enabled: bool = False,
) -> Tensor:
    return batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def trailing_dims(input: Tensor, normalized_shape: Sequence[Size], *parameters: Tensor | None) -> list[int]:
    """The dimensions that `normalized_shape` names, once the input and the parameters are seen to have it."""
    count = len(normalized_shape)
    for shape in (input.shape[-count:], *(p.shape for p in parameters if p is not None)):
        message = f"Given normalized_shape={show(normalized_shape)}, expected that shape, but got {show(shape)}"
        require(len(shape) == count > 0, message)
        for ours, theirs in zip(shape, normalized_shape):
            require(ours == theirs, message)
    return list(range(input.rank - count, input.rank))


@operator()
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[Size],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: Number = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    _require_parameters(floating(input, "layer_norm"), weight, bias)
    mean, variance = moments(input, trailing_dims(input, normalized_shape, weight, bias), input.dtype.computed_as)
    return _affine((input - mean) * (variance + eps).rsqrt(), weight, bias).to(input.dtype).contiguous()


@operator()
def rms_norm(
    input: Tensor, normalized_shape: Sequence[Size], weight: Tensor | None = None, eps: Number | None = None
) -> Tensor:
    require(input.rank >= len(normalized_shape), "the input has fewer dimensions than normalized_shape", "ValueError")
    dims = trailing_dims(floating(input, "rms_norm"), normalized_shape, weight)
    values = input.to(input.dtype.computed_as)
    if eps is None:
        eps = 2.0**-52 if input.dtype is FLOAT64 else 2.0**-23
    output = _affine(values * (values.square().mean(dims, True) + eps).rsqrt(), weight, None).to(input.dtype)
    return _in_a_memory_format(output)


def _scale_and_shift(
    input: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: Number
) -> Tensor:
    """Normalise by statistics that have an element for each channel, or for each sample and channel."""
    mean, scale = mean.to(input.dtype.computed_as), (variance + eps).rsqrt().to(input.dtype.computed_as)
    scale = scale if weight is None else scale * per_channel(weight, input, "weight")
    shift = 0 if bias is None else per_channel(bias, input, "bias")
    return pointwise(lambda x, m, a, b: fma(x - m, a, b), input, mean, scale, shift, dtype=input.dtype)


@operator()
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: Number = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    require(input.rank > 1, f"Expected at least 2 dimensions for input tensor but received {input.rank}")
    _require_parameters(floating(input, "group_norm"), weight, bias)
    batch, channels, *image = input.shape
    require(num_groups > 0, f"Expected num groups to be greater than 0, got {num_groups}")
    require(channels % num_groups == 0, f"{channels} channels cannot be split into {num_groups} groups")
    members = channels // num_groups
    statistics = moments(input.unflatten(1, [num_groups, members]), range(2, input.rank + 1), input.dtype.computed_as)
    ones = [1] * len(image)
    mean, variance = (
        s.expand([batch, num_groups, members, *ones]).reshape([batch, channels, *ones]) for s in statistics
    )
    return _in_a_memory_format(_scale_and_shift(input, mean, variance, weight, bias, eps))


@operator("functional.instance_norm")
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: Number = 0.1,
    eps: Number = 1e-5,
) -> Tensor:
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps).contiguous()
    count = product(input.shape[2:])
    message = f"Expected more than 1 spatial element when training, got input size {show(input.shape)}"
    require(count != 1, message, "ValueError")
    _require_both_or_neither(running_mean, running_var)
    _require_parameters(floating(input, "instance_norm"), running_mean, running_var, weight, bias)
    mean, variance = moments(input, range(2, input.rank), FLOAT64)
    for running, observed in ((running_mean, mean), (running_var, variance * count / (count - 1))):
        if running is not None:
            updated = per_channel(running, input, "running statistics") * (1 - momentum) + observed.mean(0) * momentum
            with stage().no_grad():
                copy(running, updated.reshape(running.shape))
    return _scale_and_shift(input, mean, variance, weight, bias, eps).contiguous()


@operator("instance_norm")
def torch_instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: Number,
    eps: Number,
    cudnn_enabled: bool = False,
) -> Tensor:
    return instance_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


@operator()
def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    powers = v.to(v.dtype.computed_as).abs() ** pow
    others = [d for d in range(v.rank) if dim == -1 or d != wrap_dim(dim, v.rank)]
    return ((powers.sum(others, dim != -1) if others else powers) ** (1 / pow)).to(v.dtype)


@operator("_weight_norm")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / norm_except_dim(v, 2, dim))
