"""Source that is compiled in place of the parts of torch that serve autograd, autocast and distributions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.standins_classes import has_field

DIVERGENCE = "_tensorscript_divergence"
"""The method of a distribution that is torch's `kl_divergence` from another of its class."""
refuse: Any = Builtin("refuse")
as_size: Any = Builtin("torch.Size")
tensor_class: Any = Builtin("torch.Tensor")


class Context:
    """What the `forward` of an `autograd.Function` leaves for a backward pass, which never comes."""

    def __init__(self, count: int) -> None:
        self.needs_input_grad = (False,) * count

    def save_for_backward(self, *tensors: Any) -> None:
        pass

    save_for_forward = mark_dirty = mark_non_differentiable = set_materialize_grads = save_for_backward


class Function:
    @classmethod
    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if hasattr(cls, "setup_context"):
            return cls.forward(*args, **kwargs)
        return cls.forward(Context(len(args)), *args, **kwargs)


class Autocast:
    """One that changes nothing on the CPU."""

    def __init__(self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None) -> None:
        if enabled and device_type == "cpu":
            refuse("autocast on the CPU is not supported: convert the model and its inputs")

    def __enter__(self) -> Autocast:
        return self

    def __exit__(self, *details: Any) -> None:
        pass


def cuda_autocast(enabled: bool = True, dtype: Any = None, cache_enabled: Any = None) -> Autocast:
    return Autocast("cuda")


def start_distribution(self: Any, batch_shape: Any = (), event_shape: Any = (), validate_args: Any = None) -> None:
    self._batch_shape, self._event_shape = as_size(batch_shape), as_size(event_shape)
    if validate_args is not None:
        self._validate_args = validate_args
    for name, constraint in self.arg_constraints.items() if self._validate_args else ():
        is_checkable = has_field(self, name) and "Dependent" not in type(constraint).__name__
        if is_checkable and not constraint.check(getattr(self, name)).all():
            raise ValueError(f"the parameter {name} of the distribution {type(self).__name__} has invalid values")


def validate_sample(self: Any, value: Any) -> None:
    if not isinstance(value, tensor_class):
        raise ValueError("The value argument to log_prob must be a Tensor")
    if value.shape[value.dim() - len(self._event_shape) :] != self._event_shape:
        raise ValueError("The right-most size of value must match event_shape")
    for ours, theirs in zip(value.shape[::-1], (self._batch_shape + self._event_shape)[::-1]):
        if ours != 1 and theirs != 1 and ours != theirs:
            raise ValueError("Value is not broadcastable with batch_shape+event_shape")
    if not self.support.check(value).all():
        raise ValueError(f"a value is not within the support of the distribution {type(self).__name__}")


def kl_divergence(p: Any, q: Any) -> Any:
    if type(p) is not type(q) or not hasattr(p, "_tensorscript_divergence"):
        refuse("kl_divergence needs two distributions of one class, for which it is registered")
    return p._tensorscript_divergence(q)


CLASSES: dict[str, type] = {"torch.autograd.function.Function": Function}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch.amp.autocast_mode.autocast": Autocast,
    "torch.cuda.amp.autocast_mode.autocast": cuda_autocast,
    "torch.distributions.distribution.__init__": start_distribution,
    "torch.distributions.distribution._validate_sample": validate_sample,
    "torch.distributions.kl.kl_divergence": kl_divergence,
    "torch.overrides.is_tensor_like": lambda value: isinstance(value, tensor_class),
}
