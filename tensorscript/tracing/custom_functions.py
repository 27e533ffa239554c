"""Calls of an `autograd.Function` in a recorded run. Its `apply` is C, which only a profile function can see."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from types import FrameType

import torch

from tensorscript.frontend.standins.autograd import restore_grad_mode, set_grad_mode, with_history
from tensorscript.frontend.trace.traces import Result
from tensorscript.tracing.recorder import Recorder
from tensorscript.tracing.values import tensors_in


@dataclass(frozen=True)
class _Forward:
    frame: FrameType
    arguments: tuple[object, ...]
    previous_mode: Result


def _is_apply(function: object) -> bool:
    owner = getattr(function, "__self__", None)
    return isinstance(owner, type) and issubclass(owner, torch.autograd.Function) and function.__name__ == "apply"  # type: ignore[attr-defined]


class CustomFunctions:
    """`forward` is recorded under `no_grad`, and its results then get a history of their own."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._is_applying = False
        self._running: list[_Forward] = []

    def on_event(self, frame: FrameType, event: str, argument: object) -> None:
        if event == "c_call" and _is_apply(argument):
            self._is_applying = True
        elif event == "call" and self._is_applying and frame.f_code.co_name == "forward":
            self._is_applying = False
            self._enter(frame)
        elif event == "return" and self._running and self._running[-1].frame is frame:
            self._leave(self._running.pop(), argument)

    def _enter(self, frame: FrameType) -> None:
        names, rest, _, values = inspect.getargvalues(frame)
        arguments = (*(values[name] for name in names), *(values[rest] if rest else ()))
        with self.recorder.paused():
            self._running.append(_Forward(frame, arguments, self.recorder.add("call", set_grad_mode, False)))

    def _leave(self, forward: _Forward, result: object) -> None:
        recorder, context = self.recorder, next(iter(forward.arguments), None)
        with recorder.paused():
            recorder.add("call", restore_grad_mode, forward.previous_mode)
            sources = tuple(tensors_in(forward.arguments))
            constants = getattr(context, "non_differentiable", None) or ()
            for tensor in tensors_in(result):
                # torch returns a view in place of an argument, and that is recorded by itself.
                if not any(tensor is other for other in (*sources, *constants)):
                    recorder.know(tensor, recorder.add("call", with_history, tensor, sources))
