"""What a run does for the sake of its backward pass: `autograd.Function`s and hooks.

The `forward` of a function is traced like other code. Its `backward` does not run while tracing, so it is compiled from
its source, and gets a context with the tensors and numbers that the run has put there. Compiled code cannot run hooks,
so a gradient that may have to meet one raises.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType

import numpy as np
import torch
from torch.autograd.function import FunctionCtx

from tensorscript.frontend.standins.autograd import (
    after_traced_forward,
    behind_backward_hooks,
    obstruct,
    restore_grad_mode,
    set_grad_mode,
    with_history,
)
from tensorscript.frontend.trace.traces import Code, Result
from tensorscript.tracing.bytecode import UNKNOWN, is_user_code
from tensorscript.tracing.identities import Identities
from tensorscript.tracing.numbers import TracedNumber
from tensorscript.tracing.tape import CONSTANTS, Tape
from tensorscript.tracing.values import leaves_of, rebuilt

TENSOR_HOOKS = ("register_hook", "register_post_accumulate_grad_hook", "retain_grad")
_CONTEXT_FIELDS = {
    FunctionCtx.save_for_backward.__code__: "saved_tensors",
    FunctionCtx.mark_non_differentiable.__code__: "_non_differentiable",
    FunctionCtx.mark_dirty.__code__: "_dirty",
}
"""By the method that sets it, the field of the stand-in's context."""
_HOOK_ON_INPUT = "{}() on an argument or a weight, which compiled code would not repeat: do that outside the call"


class _Computed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: object, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.data


def without_history(tensor: torch.Tensor) -> torch.Tensor:
    """The same elements, `requires_grad` and `is_leaf`, outside the autograd graph that the tensor is part of."""
    leaf = tensor.detach().requires_grad_(tensor.requires_grad)
    if tensor.is_leaf:
        leaf.grad = tensor.grad
        return leaf
    with torch.enable_grad():
        return _Computed.apply(leaf)


def _is_among(tensor: object, others: Iterable[object]) -> bool:
    return any(tensor is other for other in others)


def _positional_arguments(frame: FrameType) -> tuple[object, ...]:
    names, rest, _, values = inspect.getargvalues(frame)
    return (*(values[name] for name in names[: frame.f_code.co_argcount]), *(values[rest] if rest else ()))


def _is_timeless(value: object, inside: tuple[object, ...] = ()) -> bool:
    """Whether it serves every call. A function's closure may hold what belongs to this run, such as its tensors."""
    if not isinstance(value, FunctionType):
        return isinstance(value, (ModuleType, BuiltinFunctionType, *CONSTANTS)) and not isinstance(value, TracedNumber)
    held = leaves_of(inspect.getclosurevars(value).nonlocals)
    return value in inside or all(_is_timeless(each, (*inside, value)) for each in held)


def _is_operand(value: object) -> bool:
    if isinstance(value, FunctionType):
        return _is_timeless(value)
    return all(isinstance(leaf, (torch.Tensor, TracedNumber, np.generic, *CONSTANTS)) for leaf in leaves_of(value))


def _tensors_only(values: Iterable[object]) -> tuple[torch.Tensor | None, ...]:
    """To autograd, anything else is as good as None, even a list of tensors."""
    return tuple(value if isinstance(value, torch.Tensor) else None for value in values)


@dataclass
class _Application:
    """A call of `Function.apply` that has not returned yet."""

    function: type[torch.autograd.Function]
    frame: FrameType | None = None
    """That of `forward`, once it has started."""
    previous_mode: Result | None = None
    context: FunctionCtx | None = None
    arguments: tuple[torch.Tensor | None, ...] = ()
    results: tuple[torch.Tensor | None, ...] = ()
    fields: dict[str, tuple[object, ...] | bool] = field(default_factory=dict)
    """What the methods of the context have been given."""
    views: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)
    """What `view_as` was called on, and what it gave."""

    @property
    def backward(self) -> object:
        is_inherited = self.function.backward is torch.autograd.Function.backward
        return self.function.vjp if is_inherited else self.function.backward

    def has_marked(self, name: str, tensor: torch.Tensor) -> bool:
        return _is_among(tensor, leaves_of(self.fields.get(name, ())))


class Gradients:
    def __init__(self, tape: Tape, identities: Identities) -> None:
        self.tape, self.identities = tape, identities
        self._applications: list[_Application] = []

    # `autograd.Function`. Its `apply` is C, which only a profile function can see.

    def on_profile_event(self, frame: FrameType, event: str, argument: object) -> None:
        if event.startswith("c_"):
            self._on_builtin(frame, event, getattr(argument, "__self__", None), getattr(argument, "__name__", ""))
        elif self._applications:
            with self.tape.paused():
                self._on_frame(self._applications[-1], frame, event, argument)

    def _on_builtin(self, frame: FrameType, event: str, owner: object, name: str) -> None:
        if name == "apply" and isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
            if event == "c_call":
                self._applications.append(_Application(owner))
            else:
                with self.tape.paused():
                    self._finish_application(self._applications.pop(), has_raised=event == "c_exception")
        elif event == "c_call" and name.startswith("register_") and isinstance(owner, torch.autograd.graph.Node):
            if type(owner) is _Computed._backward_cls or type(owner).__name__ == "AccumulateGrad":
                self.tape.cannot_repeat(_HOOK_ON_INPUT.format(f"grad_fn.{name}"))
            if is_user_code(frame.f_globals):
                with self.tape.paused():
                    self._obstruct(f"grad_fn.{name}")

    def _on_frame(self, application: _Application, frame: FrameType, event: str, returned: object) -> None:
        if event == "return":
            if frame is application.frame:
                application.results = _tensors_only(returned if isinstance(returned, tuple) else (returned,))
            return
        if frame.f_code.co_flags & inspect.CO_GENERATOR:
            # When it is resumed, its parameters may hold anything.
            return
        given, code = _positional_arguments(frame), frame.f_code
        if given and type(given[0]) is application.function._backward_cls:
            application.context, given = given[0], given[1:]
        if application.frame is None and code is getattr(application.function.forward, "__code__", None):
            application.frame, application.arguments = frame, _tensors_only(given)
            application.previous_mode = self.tape.add("call", set_grad_mode, False)
        elif code in _CONTEXT_FIELDS:
            application.fields[_CONTEXT_FIELDS[code]] = given
        elif code is FunctionCtx.set_materialize_grads.__code__:
            application.fields["_materializes"] = bool(given[0])
        if "needs_input_grad" in code.co_names:
            for tensor in application.arguments:
                if tensor is not None:
                    flag = self.tape.add("get", "requires_grad", tensor)
                    self.tape.guard(flag, tensor.requires_grad, "an autograd.Function looked at needs_input_grad")

    def on_view(self, base: torch.Tensor, view: torch.Tensor) -> None:
        """If `forward` returns its argument `x`, then `apply` calls `x.view_as(x)` and returns that instead."""
        if self._applications:
            self._applications[-1].views.append((base, view))

    def _finish_application(self, application: _Application, has_raised: bool) -> None:
        """`forward` was recorded under `no_grad`. Its results now get a history of their own."""
        tape = self.tape
        if application.previous_mode is None:
            if not has_raised:
                tape.cannot_repeat("the forward of this autograd.Function is no Python function")
            return
        tape.add("call", restore_grad_mode, application.previous_mode)
        if has_raised:
            return
        for tensor, result in self._with_histories(application):
            if not _is_among(tensor, application.arguments):
                tape.know(tensor, result)
            for base, view in application.views:
                if base is tensor:
                    tape.know(view, result)

    def _with_histories(self, application: _Application) -> list[tuple[torch.Tensor, Result]]:
        """Each result of `forward` that is a tensor, with the step that gives it as `apply` does."""
        tape, own = self.tape, {} if application.context is None else vars(application.context)
        fields = {name: Code(value) if isinstance(value, FunctionType) else value for name, value in own.items()}
        unusable = [
            f"the {type(value).__name__} in `ctx.{name}`" for name, value in own.items() if not _is_operand(value)
        ]
        if not _is_timeless(application.backward):
            unusable.append("the variables of its closure")
        tensors = [(position, tensor) for position, tensor in enumerate(application.results) if tensor is not None]
        if not unusable:
            operands = Code(application.backward), application.arguments, application.results
            applied = tape.add("call", after_traced_forward, *operands, {**fields, **application.fields})
            return [(tensor, tape.item(applied, position)) for position, tensor in tensors]
        name = application.function.__name__
        reason = f"the `backward` of {name} cannot be compiled, since a trace cannot follow {unusable[0]}"
        found = []
        for _, tensor in tensors:
            if not application.has_marked("_non_differentiable", tensor):
                found.append((tensor, tape.add("call", with_history, tensor, application.arguments, reason)))
                if application.has_marked("_dirty", tensor):
                    # The caller's tensor, and each view of it, must get the history too.
                    tape.add("method", "copy_", *found[-1])
        return found

    # Hooks

    def after_hooked_module(self, returned: object) -> object:
        """What the run goes on with, after a module with backward hooks has returned this."""
        if isinstance(returned, tuple):
            return rebuilt(returned, [self.after_hooked_module(item) for item in returned])
        if not isinstance(returned, torch.Tensor):
            return returned
        view = torch.ops.aten.alias(returned)
        self.tape.know(view, self.tape.add("call", behind_backward_hooks, None, None, returned, is_pure=True))
        return view

    def on_tensor_hook(self, tensor: torch.Tensor, method: str) -> None:
        """A hook on a tensor from outside would outlive the call, and see gradients that never meet compiled code."""
        tape = self.tape
        if method == "retain_grad" and tensor.is_leaf:
            tape.guard(tape.add("get", "is_leaf", tensor), True, "retain_grad() had no effect on this tensor")
            return
        is_captured = tape.steps[tape.result_of(tensor).position].kind == "captured"
        if is_captured or id(tensor) in tape.owners or self.identities.is_input(tensor):
            raise tape.refusal(_HOOK_ON_INPUT.format(method))
        # In another call it may be an input, as `x.float()` may.
        self.identities.compare(tensor, UNKNOWN)
        self._obstruct(method)

    def _obstruct(self, method: str) -> None:
        """A hook also sees the gradients from earlier uses of its tensor, so none may pass any part of the trace."""
        reason = f"a gradient cannot pass a trace that calls {method}(), which compiled code cannot repeat"
        self.tape.add("call", obstruct, reason)
