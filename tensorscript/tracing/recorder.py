"""Gives a run the values to go on with: tensors and numbers that remember which step they came from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from types import FrameType
from typing import NamedTuple

import numpy as np
import torch

from tensorscript.dialects.errors import Place
from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.trace.traces import Result, Run, outline
from tensorscript.tracing.gradients import Gradients, without_history
from tensorscript.tracing.identities import Identities, Sharing
from tensorscript.tracing.numbers import NumberMode, TracedFloat, TracedInt
from tensorscript.tracing.tape import CONSTANTS, Captured, Tape
from tensorscript.tracing.values import Container, concrete, items_of, rebuilt
from tensorscript.tracing.whole_calls import WholeCall


def _contents(container: Container) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


class _InputContainer(NamedTuple):
    """A list or dict among the arguments and attributes. The run has a copy, whose changes become steps at the end."""

    copy: Container
    result: Result
    before: list[object]

    @property
    def has_changed(self) -> bool:
        return list(map(id, _contents(self.copy))) != list(map(id, self.before))


class Recorder(Tape):
    def __init__(self, start: Place, entry: FrameType, undo: ExitStack, numbers: NumberMode, sharing: Sharing) -> None:
        super().__init__(start, entry, undo)
        self.numbers = numbers
        self.identities = Identities(self, sharing)
        self.gradients = Gradients(self, self.identities)
        self.assigned_to: list[object] = []
        """The objects from outside in which each call stores a tensor."""
        self._containers: list[_InputContainer] = []
        self._computed: dict[tuple[object, str], object] = {}

    def _end(self) -> None:
        super()._end()
        self._containers, self.identities = [], Identities(self, Sharing.NOWHERE)
        self.gradients = Gradients(self, self.identities)

    def unusable_number(self, reason: str) -> TracedFloat:
        """A number that the run may compute with, but is refused for using. Its value is arbitrary."""
        result = self.add("call", float, is_pure=True)
        self.unusable[result] = reason
        return TracedFloat(0.5, result, self)

    # Calls

    def compute(self, function: Callable[..., object], target: object, operands: Sequence[object]) -> object:
        """Arithmetic on numbers. The same computation gives the same traced number, which is guarded only once."""
        with self.calling(operands):
            value = function(*concrete(operands))
        if not self.is_running:
            return value
        key = (target, repr((self.operand(operands), value)))
        if key not in self._computed:
            self._computed[key] = self.follow(value, self.add("call", target, *operands, is_pure=True))
        return self._computed[key]

    def call_whole(
        self,
        callee: object,
        method: str | None,
        run: Callable[..., object],
        arguments: Sequence[object],
        keywords: Mapping[str, object],
    ) -> object:
        """Record as one step a call whose callee is compiled from its source. `run` makes the call."""
        with self.paused():
            call = WholeCall(self, functools.partial(self.follow, may_differ=True))
            return call.record(callee, method, run, arguments, keywords)

    def call_scripted(
        self, function: Callable[..., object], arguments: Sequence[object], keywords: Mapping[str, object]
    ) -> object:
        return self.call_whole(function, None, function, arguments, keywords)

    def call_layer(
        self,
        layer: torch.nn.Module,
        run: Callable[..., object],
        arguments: Sequence[object],
        keywords: Mapping[str, object],
    ) -> object:
        """Like `call_whole`, for one of torch's layers. It always gives the same kind of result, so needs no guard."""
        with self.paused():
            with self.calling(arguments, keywords):
                value = run(*concrete(arguments), **concrete(keywords))
            return self.follow(value, self.add("method", "__call__", layer, *arguments, keywords=keywords))

    # Results

    def follow(self, value: object, result: Result, may_differ: bool = False) -> object:
        """What the run goes on with, in place of the value that a step gave, whose kind `may_differ` between runs."""
        if may_differ:
            self.guard_outline(value, result, "the result of a call")
        if isinstance(value, torch.Tensor):
            return self._follow_tensor(value, result)
        is_plain = self.numbers is NumberMode.PLAIN and result not in self.unusable
        if isinstance(value, bool | str | torch.dtype) or (isinstance(value, int | float) and is_plain):
            return self.guard(result, value, f"Python used a value here, which was {value!r}")
        if isinstance(value, int | float):
            return (TracedInt if isinstance(value, int) else TracedFloat)(value, result, self)
        if isinstance(value, tuple | list):
            length = self.add("call", Builtin("len"), result, is_pure=True)
            what = "dimensions" if isinstance(value, torch.Size) else "items"
            self.guard(length, len(value), f"there were {len(value)} {what} here")
        if isinstance(value, tuple | list | dict):
            items = [self.follow(item, self.item(result, key), may_differ) for key, item in items_of(value).items()]
            return rebuilt(value, items)
        if isinstance(value, CONSTANTS):
            return value
        raise self.refusal(f"the result is a {type(value).__name__}")

    def _follow_tensor(self, tensor: torch.Tensor, result: Result) -> torch.Tensor:
        """`x.float()` may be `x` itself in this run, and a copy in another. So each result is an object of its own."""
        if not self.is_known(tensor):
            self.know(tensor, result)
        elif self.identities.sharing is Sharing.EVERYWHERE:
            self.identities.guard(result, tensor, True)
        else:
            with self.paused():
                tensor = torch.ops.aten.alias(tensor)
            self.know(tensor, result)
        self.identities.latest = tensor
        return tensor

    # Inputs

    def admit(self, value: object, result: Result, name: str, numbers_vary: bool = True) -> object:
        """Like `follow`, for an argument or an attribute, which may be anything in another call."""
        if isinstance(value, np.ndarray | np.generic):
            value = torch.from_numpy(np.asarray(value))
        if outline(value, torch.Tensor) == "an object":
            raise self.refusal(f"{name} is a {type(value).__name__}; pass tensors, numbers, strings and containers")
        self.guard_outline(value, result, name)
        if (copy := self.identities.earlier_copy(value, result)) is not None:
            return copy
        if isinstance(value, torch.Tensor):
            return self._admit_tensor(value, result)
        if isinstance(value, int | float) and not isinstance(value, bool):
            return self.follow(value, result) if numbers_vary else self.guard(result, value, f"{name} was {value}")
        if isinstance(value, tuple | list | dict):
            return self._admit_container(value, result, name, numbers_vary)
        return value

    def _admit_tensor(self, tensor: torch.Tensor, result: Result) -> torch.Tensor:
        self.preserve(tensor)
        with self.paused():
            is_weight = id(tensor) in self.owners and self.identities.sharing is Sharing.EVERYWHERE
            copy = self._follow_tensor(tensor if is_weight else without_history(tensor), result)
        self.identities.add_input(tensor, copy, result)
        return copy

    def _admit_container(self, container: Container, result: Result, name: str, numbers_vary: bool) -> Container:
        if fields := getattr(container, "_fields", None):
            self.guard(self.add("call", getattr, result, "_fields", fields), fields, f"{name} had the fields {fields}")
        items = [
            self.admit(item, self.item(result, key), f"{name}[{key!r}]", numbers_vary)
            for key, item in items_of(container).items()
        ]
        copy = rebuilt(container, items)
        if not isinstance(container, tuple):
            self._containers.append(_InputContainer(copy, result, _contents(copy)))
            self.identities.add_input(container, copy, result)
        return copy

    # The end of the run

    def repeat_assignment(self, holder: object, name: str, tensor: torch.Tensor) -> None:
        """Record that the run has replaced a tensor in an object from outside.

        The warm-up run cannot know of such objects, so this stays out of the log by which runs are compared.
        """
        logged, effects = len(self.log), set(self.effects)
        owner = self.add("captured", Captured(holder))
        self.guard_outline(tensor, self.add("get", name, owner), f"the attribute {name} of {type(holder).__name__}")
        self.add("call", object.__setattr__, owner, name, tensor)
        self.log, self.effects = self.log[:logged], effects
        self.assigned_to.append(holder)

    def finish(self, returned: object) -> Run:
        self.record_writes_of_numpy(self.shared_memory.tensors)
        changed = [container for container in self._containers if container.has_changed]
        if changed:
            self.identities.compare_inputs((list, dict))
        self.identities.finish()
        for copy, result, _ in changed:
            self.effects.add(type(copy))
            self.add("method", "clear", result)
            self.add("method", "update" if isinstance(copy, dict) else "extend", result, copy)
        self.add("return", None, returned)
        return tuple(self.steps)
