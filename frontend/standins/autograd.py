"""torch's grad modes, and `autograd.Function`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.standins.objects import tensor_class

set_grad_mode: Callable[[object], object] = Builtin("autograd.set_mode")  # type: ignore[assignment]
restore_grad_mode: Callable[[object], None] = Builtin("autograd.restore_mode")  # type: ignore[assignment]
is_grad_enabled: Callable[[], bool] = Builtin("autograd.is_enabled")  # type: ignore[assignment]
is_recording: Callable[[], bool] = Builtin("autograd.is_recording")  # type: ignore[assignment]
attach_rule: Callable[[object, object, object], None] = Builtin("autograd.attach_rule")  # type: ignore[assignment]
with_history: Callable[[object, object], object] = Builtin("autograd.with_history")  # type: ignore[assignment]


class NoGrad:
    mode = False

    def __enter__(self) -> None:
        self.previous = set_grad_mode(self.mode)

    def __exit__(self, *details: object) -> None:
        restore_grad_mode(self.previous)


class EnableGrad(NoGrad):
    mode = True


class InferenceMode(NoGrad):
    def __init__(self, mode: bool = True) -> None:
        self.mode = not mode


class SetGradEnabled(NoGrad):
    """Unlike the others it takes effect when it is made, so that it also serves as a function."""

    def __init__(self, mode: bool) -> None:
        self.mode = mode
        self.previous = set_grad_mode(mode)

    def __enter__(self) -> None:
        set_grad_mode(self.mode)


class Context:
    """What the `forward` of an `autograd.Function` leaves for its `backward`."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments
        self.saved_tensors: tuple[object, ...] = ()
        self.non_differentiable: tuple[object, ...] = ()
        self.dirty: tuple[Any, ...] = ()

    @property
    def needs_input_grad(self) -> tuple[bool, ...]:
        return tuple([isinstance(each, tensor_class) and each.requires_grad for each in self.arguments])

    def mark_non_differentiable(self, *tensors: object) -> None:
        self.non_differentiable = tensors

    def mark_dirty(self, *tensors: object) -> None:
        self.dirty = tensors

    def save_for_backward(self, *tensors: object) -> None:
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: object) -> None:
        pass

    def set_materialize_grads(self, value: bool) -> None:
        """A `backward` that is ready for None gives the same for zeros."""


def _is_among(value: object, others: Sequence[object]) -> bool:
    return any([value is other for other in others])


class Function:
    forward: Callable[..., object]
    backward: Callable[..., object]
    setup_context: Callable[..., None]

    @classmethod
    def apply(cls, *args: Any, **kwargs: object) -> object:
        context = Context(args)
        with NoGrad():
            if hasattr(cls, "setup_context"):
                result = cls.forward(*args, **kwargs)
                cls.setup_context(context, args, result)
            else:
                result = cls.forward(context, *args, **kwargs)
        if not is_recording():
            return result
        results = result if isinstance(result, tuple) else (result,)
        are_tracked = [_may_have_history(each) and not _is_among(each, context.non_differentiable) for each in results]
        with NoGrad():
            made = [each.clone() if is_tracked else each for each, is_tracked in zip(results, are_tracked)]
        # A result that was saved has the new history, which a second derivative goes through.
        context.saved_tensors = tuple([_renewed(each, args, results, made) for each in context.saved_tensors])

        def rule(*given: object) -> tuple[object, ...]:
            seeds = list(given)
            gradients = [
                seeds.pop(0) if is_tracked else _zeros_for(each) for each, is_tracked in zip(made, are_tracked)
            ]
            found = cls.backward(context, *gradients)
            found = found if isinstance(found, tuple) else (found,)
            if len(found) < len(args):
                raise RuntimeError("the backward of an autograd.Function returned an incorrect number of gradients")
            return found

        attach_rule(tuple([each for each, is_tracked in zip(made, are_tracked) if is_tracked]), args, rule)
        final = [old.copy_(new) if _is_among(old, context.dirty) else new for old, new in zip(results, made)]
        return tuple(final) if isinstance(result, tuple) else final[0]


def _may_have_history(value: Any) -> bool:
    return isinstance(value, tensor_class) and (value.is_floating_point() or value.is_complex())


def _zeros_for(value: Any) -> object:
    return value.new_zeros(value.shape) if isinstance(value, tensor_class) else None


def _renewed(saved: object, arguments: Sequence[object], old: Sequence[object], new: Sequence[object]) -> object:
    if _is_among(saved, arguments):
        return saved
    for before, after in zip(old, new):
        if saved is before:
            return after
    return saved


def has_backward_hooks(module: object, args: object, result: object) -> None:
    """A forward hook that tells compiled code of a module's backward hooks. In Python, torch sees to those."""


def _behind_backward_hooks(module: object, args: object, result: object) -> object:
    """No result may be an input or a view of one, through which a gradient would pass without the hooks."""
    if type(result) is tuple:
        return tuple([_behind_backward_hooks(module, args, item) for item in result])
    return with_history(result, (result,)) if isinstance(result, tensor_class) else result


CLASSES: dict[str, type] = {"torch.autograd.function.Function": Function}
GRAD_MODES: dict[str, type] = {
    "torch.autograd.grad_mode.no_grad": NoGrad,
    "torch.autograd.grad_mode.enable_grad": EnableGrad,
    "torch.autograd.grad_mode.inference_mode": InferenceMode,
    "torch.autograd.grad_mode.set_grad_enabled": SetGradEnabled,
}
FUNCTIONS: dict[str, Callable[..., object]] = {**GRAD_MODES, f"{__name__}.has_backward_hooks": _behind_backward_hooks}
