"""The parts of torch beside `nn.Module` and autograd: autocast, distributions and small helpers."""

from __future__ import annotations

from collections.abc import (
    Callable,
    Iterable,
    Sequence,
)
from typing import Any, cast

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend import markers
from tensorscript.frontend.standins.objects import has_field, refuse, tensor_class
from tensorscript.frontend.standins.protocols import (
    Distribution,
    Function,
    T,
    Tensor,
)

DIVERGENCE = "_tensorscript_divergence"
"""The method of a distribution that is torch's `kl_divergence` from another of its class."""
as_size: Any = Builtin("torch.Size")


def operator_named(name: str) -> Callable[..., Tensor]:
    """For a stand-in, which must compile without torch."""
    return cast("Callable[..., Tensor]", Builtin(f"aten.{name}"))


class Autocast:
    """`torch.autocast`, where it is disabled or is for another device than the CPU."""

    def __init__(
        self, device_type: str, dtype: object = None, enabled: bool = True, cache_enabled: object = None
    ) -> None:
        if enabled and device_type == "cpu":
            refuse("autocast on the CPU is not supported: convert the model and its inputs")

    def __enter__(self) -> Autocast:
        return self

    def __exit__(self, *details: object) -> None:
        pass


def cuda_autocast(enabled: bool = True, dtype: object = None, cache_enabled: object = None) -> Autocast:
    return Autocast("cuda")


def start_distribution(
    self: Distribution, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: object = None
) -> None:
    self._batch_shape, self._event_shape = as_size(batch_shape), as_size(event_shape)
    if validate_args is not None:
        self._validate_args = validate_args
    if not self._validate_args:
        return
    for name, constraint in self.arg_constraints.items():
        is_checkable = has_field(self, name) and "Dependent" not in type(constraint).__name__
        if is_checkable and not constraint.check(getattr(self, name)).all():
            raise ValueError(f"the parameter {name} of the distribution {type(self).__name__} has invalid values")


def validate_sample(self: Distribution, value: Tensor) -> None:
    if not isinstance(value, tensor_class):
        raise ValueError("The value argument to log_prob must be a Tensor")
    if value.shape[value.dim() - len(self._event_shape) :] != self._event_shape:
        raise ValueError("The right-most size of value must match event_shape")
    for ours, theirs in zip(value.shape[::-1], (self._batch_shape + self._event_shape)[::-1]):
        if ours != 1 and theirs != 1 and ours != theirs:
            raise ValueError("Value is not broadcastable with batch_shape+event_shape")
    if not self.support.check(value).all():
        raise ValueError(f"a value is not within the support of the distribution {type(self).__name__}")


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    if type(p) is not type(q) or not hasattr(p, "_tensorscript_divergence"):
        refuse("kl_divergence needs two distributions of one class, for which it is registered")
    return p._tensorscript_divergence(q)


def check(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def second(first: object, value: T) -> T:
    return value


def as_tuple(value: object, count: int) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def triplet_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Torch's own function refuses to be scripted."""
    if reduction not in ("mean", "sum", "none") or margin <= 0:
        raise ValueError("the reduction must be mean, sum or none, and the margin greater than 0")
    if not anchor.ndim == positive.ndim == negative.ndim:
        raise RuntimeError("anchor, positive and negative must have the same number of dimensions")
    distance = (lambda a, b: (a - b + 1e-6).norm(2, -1)) if distance_function is None else distance_function
    apart = distance(anchor, negative)
    if swap:
        apart = apart.minimum(distance(positive, negative))
    losses = (margin + distance(anchor, positive) - apart).clamp_min(0)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()


FUNCTIONS: dict[str, Function] = {
    "torch.amp.autocast_mode.autocast": Autocast,
    "torch.cuda.amp.autocast_mode.autocast": cuda_autocast,
    "torch.distributions.distribution.__init__": start_distribution,
    "torch.distributions.distribution._validate_sample": validate_sample,
    "torch.distributions.kl.kl_divergence": kl_divergence,
    "torch.overrides.is_tensor_like": lambda value: isinstance(value, tensor_class),
    "torch._assert": check,
    "torch.jit.annotate": second,
    "torch.nn.functional.triplet_margin_with_distance_loss": triplet_loss,
    "typing.cast": second,
    "torch.nn.modules.utils._single": lambda x: as_tuple(x, 1),
    "torch.nn.modules.utils._pair": lambda x: as_tuple(x, 2),
    "torch.nn.modules.utils._triple": lambda x: as_tuple(x, 3),
    "torch.nn.modules.utils._quadruple": lambda x: as_tuple(x, 4),
    f"{markers.__name__}.annotate": second,
    "torch.jit._async.fork": markers.fork,
    "torch.jit._async.wait": markers.wait,
}
