"""torch's grad modes, and `autograd.Function`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import cast

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.standins.objects import refuse, tensor_class
from tensorscript.frontend.standins.protocols import Tensor

set_grad_mode = cast("Callable[[object], object]", Builtin("autograd.set_mode"))
restore_grad_mode = cast("Callable[[object], None]", Builtin("autograd.restore_mode"))
is_grad_enabled = cast("Callable[[], bool]", Builtin("autograd.is_enabled"))
is_recording = cast("Callable[[], bool]", Builtin("autograd.is_recording"))
attach_rule = cast("Callable[[object, object, object], None]", Builtin("autograd.attach_rule"))
with_history = cast("Callable[[object, object, str], object]", Builtin("autograd.with_history"))
obstruct = cast("Callable[[str], None]", Builtin("autograd.obstruct"))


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
    """What the `forward` of an `autograd.Function` leaves for its `backward`. Plain names are the user's."""

    def __init__(self, arguments: tuple[object, ...]) -> None:
        self._arguments = arguments
        self._non_differentiable: tuple[object, ...] = ()
        self._dirty: tuple[object, ...] = ()
        self._materializes = True
        self.saved_tensors: tuple[object, ...] = ()

    @property
    def needs_input_grad(self) -> tuple[bool, ...]:
        return tuple([isinstance(each, tensor_class) and each.requires_grad for each in self._arguments])

    @property
    def saved_variables(self) -> tuple[object, ...]:
        return self.saved_tensors

    def mark_non_differentiable(self, *tensors: object) -> None:
        self._non_differentiable = tensors

    def mark_dirty(self, *tensors: object) -> None:
        self._dirty = tensors

    def save_for_backward(self, *tensors: object) -> None:
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: object) -> None:
        pass

    def set_materialize_grads(self, value: bool) -> None:
        """A differentiable result gets zeros even so: a `backward` that is ready for None gives the same for those."""
        self._materializes = value


def _is_among(value: object, others: Sequence[object]) -> bool:
    return any([value is other for other in others])


class Function:
    forward: Callable[..., object]
    setup_context: Callable[..., None]

    @classmethod
    def apply(cls, *args: object, **kwargs: object) -> object:
        context = Context(args)
        with NoGrad():
            if hasattr(cls, "setup_context"):
                result = cls.forward(*args, **kwargs)
                cls.setup_context(context, args, result)
            else:
                result = cls.forward(context, *args, **kwargs)
        if not is_recording():
            return result
        if any([isinstance(each, tensor_class) for each in kwargs.values()]):
            refuse("in compiled code, an autograd.Function takes its tensors by position")
        results = with_backward(cls.backward, context, result if isinstance(result, tuple) else (result,))
        return results if isinstance(result, tuple) else results[0]

    @classmethod
    def backward(cls, context: Context, *gradients: object) -> object:
        if not hasattr(cls, "vjp"):
            raise NotImplementedError(
                "You must implement either the backward or vjp method for your custom autograd.Function"
            )
        return cls.vjp(context, *gradients)


def after_traced_forward(
    backward: Callable[..., object],
    arguments: tuple[object, ...],
    results: tuple[object, ...],
    fields: Mapping[str, object],
) -> tuple[object, ...]:
    """The rest of `apply`, for a trace. `fields` are those that `forward` has left in the context."""
    if not is_recording():
        return results
    context = Context(arguments)
    for name, value in fields.items():
        setattr(context, name, value)
    return with_backward(backward, context, results)


def with_backward(backward: Callable[..., object], context: Context, results: tuple[object, ...]) -> tuple[object, ...]:
    """The results of `forward`, with a history."""
    arguments = context._arguments
    are_tracked = [_may_have_history(each) and not _is_among(each, context._non_differentiable) for each in results]
    with NoGrad():
        made = [cast("Tensor", each).clone() if is_tracked else each for each, is_tracked in zip(results, are_tracked)]
    # A result that was saved has the new history, which a second derivative goes through.
    context.saved_tensors = tuple([_renewed(each, arguments, results, made) for each in context.saved_tensors])

    def rule(*given: object) -> tuple[object, ...]:
        seeds = list(given)
        gradients = [
            seeds.pop(0) if is_tracked else _no_gradient(each, context) for each, is_tracked in zip(made, are_tracked)
        ]
        found = backward(context, *gradients)
        found = found if isinstance(found, tuple) else (found,)
        if any([isinstance(each, tensor_class) for each in arguments[len(found) :]]):
            raise RuntimeError("the backward of an autograd.Function returned an incorrect number of gradients")
        return found

    attach_rule(tuple([each for each, is_tracked in zip(made, are_tracked) if is_tracked]), arguments, rule)
    pairs = cast("Sequence[tuple[Tensor, Tensor]]", list(zip(results, made)))
    return tuple([old.copy_(new) if _is_among(old, context._dirty) else new for old, new in pairs])


def _may_have_history(value: object) -> bool:
    return isinstance(value, tensor_class) and (value.is_floating_point() or value.is_complex())


def _no_gradient(value: object, context: Context) -> object:
    return value.new_zeros(value.shape) if isinstance(value, tensor_class) and context._materializes else None


def _renewed(saved: object, arguments: Sequence[object], old: Sequence[object], new: Sequence[object]) -> object:
    if _is_among(saved, arguments):
        return saved
    for before, after in zip(old, new):
        if saved is before:
            return after
    return saved


@cache
def once_differentiable(backward: Callable[..., object]) -> Callable[..., object]:
    def without_history(context: Context, *gradients: object) -> tuple[object, ...]:
        with NoGrad():
            found = backward(context, *gradients)
        reason = "trying to differentiate twice a function that was marked with @once_differentiable"
        listed = found if isinstance(found, tuple) else (found,)
        return tuple([None if each is None else with_history(each, gradients, reason) for each in listed])

    return without_history


def backward_hook_marker(module: object, args: object, result: object) -> None:
    """A forward hook that tells compiled code of a module's backward hook. In Python, torch sees to that."""


def behind_backward_hooks(module: object, args: object, result: object) -> object:
    """No result may be an input or a view of one, through which a gradient would pass without the hooks."""
    if type(result) is tuple:
        return tuple([behind_backward_hooks(module, args, item) for item in result])
    reason = "a gradient cannot pass a module with backward hooks in code that tensorscript has compiled"
    return with_history(result, (result,), reason) if isinstance(result, tensor_class) else result


CLASSES: dict[str, type] = {"torch.autograd.function.Function": Function}
GRAD_MODES: dict[str, type] = {
    "torch.autograd.grad_mode.no_grad": NoGrad,
    "torch.autograd.grad_mode.enable_grad": EnableGrad,
    "torch.autograd.grad_mode.inference_mode": InferenceMode,
    "torch.autograd.grad_mode.set_grad_enabled": SetGradEnabled,
}
FUNCTIONS: dict[str, Callable[..., object]] = {**GRAD_MODES, f"{__name__}.backward_hook_marker": behind_backward_hooks}
