"""torch's grad modes, and `autograd.Function`."""

from __future__ import annotations

from collections.abc import Callable

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.standins.objects import tensor_class

set_grad_mode: Callable[[object], object] = Builtin("autograd.set_mode")  # type: ignore[assignment]
restore_grad_mode: Callable[[object], None] = Builtin("autograd.restore_mode")  # type: ignore[assignment]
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

    def __init__(self, arguments: tuple[object, ...]) -> None:
        self.arguments = arguments
        self.non_differentiable: tuple[object, ...] = ()

    @property
    def needs_input_grad(self) -> tuple[bool, ...]:
        return tuple([isinstance(each, tensor_class) and each.requires_grad for each in self.arguments])

    def mark_non_differentiable(self, *tensors: object) -> None:
        self.non_differentiable = tensors

    def save_for_backward(self, *tensors: object) -> None:
        pass

    save_for_forward = mark_dirty = set_materialize_grads = save_for_backward


class Function:
    forward: Callable[..., object]
    setup_context: Callable[..., None]

    @classmethod
    def apply(cls, *args: object, **kwargs: object) -> object:
        context = Context(args)
        with NoGrad():
            if hasattr(cls, "setup_context"):
                result = cls.forward(*args, **kwargs)
            else:
                result = cls.forward(context, *args, **kwargs)

        def finished(value: object) -> object:
            if not isinstance(value, tensor_class) or any([value is each for each in context.non_differentiable]):
                return value
            return with_history(value, args)

        return tuple([finished(value) for value in result]) if isinstance(result, tuple) else finished(result)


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
