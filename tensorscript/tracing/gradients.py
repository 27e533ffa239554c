"""What a run does for the sake of its backward pass: `autograd.Function`s and hooks.

Compiled code has no backward pass, so `backward` raises at any tensor that it has computed. But an input or a view of
one is returned as it is, and a gradient would pass through it without the user's `backward` or hook. Such a tensor gets
a `with_history` step, after which it counts as computed.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType, FrameType

import torch

from tensorscript.frontend.standins.autograd import restore_grad_mode, set_grad_mode, with_history
from tensorscript.frontend.trace.traces import Result
from tensorscript.tracing.bytecode import UNKNOWN
from tensorscript.tracing.identities import Identities
from tensorscript.tracing.shared_memory import address_of
from tensorscript.tracing.tape import Tape
from tensorscript.tracing.values import rebuilt, tensors_in

TENSOR_HOOKS = ("register_hook", "register_post_accumulate_grad_hook", "retain_grad")
_MARK_NON_DIFFERENTIABLE = torch.autograd.function.FunctionCtx.mark_non_differentiable.__code__
_MARK_DIRTY = torch.autograd.function.FunctionCtx.mark_dirty.__code__
_HOOK_ON_INPUT = "{}() on an argument or a weight, which compiled code would not repeat: do that outside the call"


class _Computed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: object, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.data


def without_history(tensor: torch.Tensor) -> torch.Tensor:
    """The same elements, `requires_grad` and `is_leaf`, outside the autograd graph that the tensor is part of."""
    leaf = tensor.detach().requires_grad_(tensor.requires_grad)
    if tensor.is_leaf:
        return leaf
    with torch.enable_grad():
        return _Computed.apply(leaf)


def has_backward_hooks(module: torch.nn.Module) -> bool:
    own, shared = vars(module), vars(torch.nn.modules.module)
    return any(own.get(table) or shared[f"_global{table}"] for table in ("_backward_hooks", "_backward_pre_hooks"))


def _is_among(tensor: torch.Tensor, others: Iterable[torch.Tensor]) -> bool:
    return any(tensor is other for other in others)


def _arguments_of(frame: FrameType) -> list[object]:
    names, rest, keywords, values = inspect.getargvalues(frame)
    return [values[name] for name in (*names, rest, keywords) if name is not None]


@dataclass
class _Application:
    """A call of `Function.apply` that has not returned yet."""

    forward: CodeType | None
    frame: FrameType | None = None
    """That of `forward`, once it has started."""
    previous_mode: Result | None = None
    sources: list[torch.Tensor] = field(default_factory=list)
    results: list[torch.Tensor] = field(default_factory=list)
    constants: list[torch.Tensor] = field(default_factory=list)
    dirty: list[torch.Tensor] = field(default_factory=list)
    views: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)
    """What `view_as` was called on, and what it gave."""


class Gradients:
    def __init__(self, tape: Tape, identities: Identities) -> None:
        self.tape, self.identities = tape, identities
        self._applications: list[_Application] = []
        self._hooked: list[torch.Tensor] = []

    def _with_history(self, tensor: torch.Tensor, sources: Iterable[torch.Tensor]) -> Result:
        return self.tape.add("call", with_history, tensor, tuple(sources), is_pure=True)

    # `autograd.Function`. Its `apply` is C, which only a profile function can see.

    def on_profile_event(self, frame: FrameType, event: str, argument: object) -> None:
        if event.startswith("c_"):
            self._on_builtin(event, getattr(argument, "__self__", None), getattr(argument, "__name__", ""))
        elif self._applications:
            with self.tape.paused():
                self._on_frame(self._applications[-1], frame, event, argument)

    def _on_builtin(self, event: str, owner: object, name: str) -> None:
        if name == "apply" and isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
            if event == "c_call":
                self._applications.append(_Application(getattr(getattr(owner, "forward", None), "__code__", None)))
            else:
                with self.tape.paused():
                    self._finish_application(self._applications.pop(), has_raised=event == "c_exception")
        elif event == "c_call" and name.startswith("register_") and type(owner) is _Computed._backward_cls:
            self.tape.cannot_repeat(_HOOK_ON_INPUT.format(f"grad_fn.{name}"))

    def _on_frame(self, application: _Application, frame: FrameType, event: str, returned: object) -> None:
        if event == "return":
            if frame is application.frame:
                application.results = list(tensors_in(returned))
        elif application.frame is None and frame.f_code is application.forward:
            application.frame, application.sources = frame, list(tensors_in(_arguments_of(frame)))
            application.previous_mode = self.tape.add("call", set_grad_mode, False)
        elif frame.f_code is _MARK_NON_DIFFERENTIABLE:
            application.constants = list(tensors_in(_arguments_of(frame)))
        elif frame.f_code is _MARK_DIRTY:
            application.dirty = list(tensors_in(_arguments_of(frame)))

    def on_view(self, base: torch.Tensor, view: torch.Tensor) -> None:
        """If `forward` returns its argument `x`, then `apply` calls `x.view_as(x)` and returns that instead."""
        if self._applications:
            self._applications[-1].views.append((base, view))

    def _finish_application(self, application: _Application, has_raised: bool) -> None:
        """`forward` was recorded under `no_grad`. Its results now get a history of their own."""
        tape, sources = self.tape, application.sources
        if application.previous_mode is None:
            if not has_raised:
                tape.cannot_repeat("the forward of this autograd.Function is no Python function")
            return
        tape.add("call", restore_grad_mode, application.previous_mode)
        for tensor in application.results:
            if has_raised or _is_among(tensor, application.constants):
                continue
            if _is_among(tensor, application.dirty):
                # The caller's tensor, and each view of it, must get the history too.
                tape.add("method", "copy_", tensor, self._with_history(tensor, sources))
                continue
            result = self._with_history(tensor, sources)
            if not _is_among(tensor, sources):
                tape.know(tensor, result)
            for base, view in application.views:
                if base is tensor:
                    tape.know(view, result)

    # Hooks

    def after_hooked_module(self, returned: object) -> object:
        """What the run goes on with, after a module with backward hooks has returned this."""
        if isinstance(returned, tuple):
            return rebuilt(returned, [self.after_hooked_module(item) for item in returned])
        if not isinstance(returned, torch.Tensor):
            return returned
        view = torch.ops.aten.alias(returned)
        self.tape.know(view, self._with_history(returned, [returned]))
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
        self._hooked.append(tensor)

    def finish(self, results: object) -> None:
        """A result that shares memory with a hooked tensor may be a view of an input, in this call or another."""
        if self._hooked:
            addresses = set(map(address_of, self._hooked))
            for tensor in tensors_in(results):
                if address_of(tensor) in addresses and not self.identities.is_input(tensor):
                    self.tape.know(tensor, self._with_history(tensor, [tensor]))
