"""One run while it is recorded: its steps, and which step each tensor and number came from."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FrameType, FunctionType
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from tensorscript.dialects.errors import READ_SOURCES, CompileError, Place
from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.trace.traces import Result, Step, assembled, have_same_elements, outline, results_in
from tensorscript.tracing.bytecode import is_users
from tensorscript.tracing.identities import Identities, Sharing
from tensorscript.tracing.numbers import Numbers, TracedFloat, TracedInt, TracedNumber
from tensorscript.tracing.shared_memory import SharedMemory
from tensorscript.tracing.values import concrete, items_of, leaves_of, rebuilt, tensors_in
from tensorscript.tracing.whole_calls import WholeCall

_CONSTANTS = (type(None), type(...), bool, int, float, str, type, torch.dtype, torch.device, torch.layout)


@dataclass(frozen=True, eq=False)
class Captured:
    """A tensor or a compiled module that a run used, and that is no part of the traced module."""

    value: Any
    is_copy: bool = False
    """Whether the trace owns it, so that only its elements matter."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Captured) or not (self.is_copy and other.is_copy):
            return self.value is getattr(other, "value", None)
        return have_same_elements(self.value, other.value)


@dataclass(frozen=True)
class Deed:
    """A step as every run of one call should take it, whether its numbers are plain or traced."""

    target: object
    scalars: str
    place: Place


def _deed(step: Step, operands: Any) -> Deed:
    scalars = [concrete(leaf) for leaf in leaves_of(operands) if isinstance(leaf, int | float | str | np.generic)]
    # A function or a class may be defined anew in each run.
    is_defined = isinstance(step.target, type | FunctionType)
    return Deed(step.target.__qualname__ if is_defined else step.target, repr(scalars), step.place)


def _raise(error: Exception) -> None:
    raise error from None


def _bytes_of(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8).set_(storage)


class _Computed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: object, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.data


def _apart_from_history(tensor: torch.Tensor) -> torch.Tensor:
    """The same elements, which say the same of themselves to autograd. What a run does to them is not remembered."""
    leaf = tensor.detach().requires_grad_(tensor.requires_grad)
    if tensor.is_leaf:
        return leaf
    with torch.enable_grad():
        return _Computed.apply(leaf)


def _forget_history(tensor: torch.Tensor) -> None:
    if tensor.requires_grad and tensor._base is None:
        tensor.detach_()


class Recorder:
    def __init__(self, start: Place, undo: ExitStack, numbers: Numbers, sharing: Sharing) -> None:
        self.start, self.undo, self.numbers = start, undo, numbers
        """`undo` takes what puts the caller's objects back as they were."""
        self.steps: list[Step] = []
        self.log: list[Deed] = []
        self.effects: set[object] = set()
        """The attributes, containers and memory that the run has changed, once it has ended. Flags are left out."""
        self.assigned_to: list[object] = []
        self.objections: list[CompileError] = []
        """What the run did that compiled code would not. A call that does so only the first time can be traced."""
        self.identities, self.shared_memory = Identities(self, sharing), SharedMemory(self)
        self.is_paused = self.is_importing = False
        self.homes: dict[int, tuple[Any, str]] = {}
        """By id, the module that holds a tensor or a submodule, and under which name."""
        self.made_unseen = WeakIdKeyDictionary()
        """Tensors that the run made from nothing, in ways that cannot be recorded."""
        self._results = WeakIdKeyDictionary()
        self._containers: list[tuple[Any, Result, list[Any]]] = []
        self._guarded: set[Result] = set()
        self._answers: dict[tuple[Any, ...], Any] = {}
        self._preserved: set[int] = set()
        self._unknown: dict[Result, str] = {}
        """The numbers that a trace must not depend on, and why."""
        self._entry: FrameType | None = sys._getframe(1)
        undo.callback(self._end)

    @property
    def is_running(self) -> bool:
        """Afterwards, the numbers that a cache or a list has kept act as plain ones."""
        return self._entry is not None

    def _end(self) -> None:
        self._entry, self.homes, self._containers = None, {}, []
        self.identities, self.shared_memory = Identities(self, Sharing.NOWHERE), SharedMemory(self)

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                yield
        finally:
            self.is_paused = was_paused

    def place(self) -> Place:
        """The user's line that is running."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._entry:
            if is_users(frame.f_globals):
                READ_SOURCES.add(frame.f_code.co_filename)
                return Place(frame.f_code.co_filename, frame.f_lineno)
            frame = frame.f_back
        return self.start

    def refusal(self, reason: str) -> CompileError:
        """It stands even if the traced code catches it."""
        error = CompileError(f"cannot trace this: {reason}", [self.place()])
        self.undo.callback(_raise, error)
        return error

    def cannot_repeat(self, reason: str) -> None:
        self.objections.append(CompileError(f"cannot trace this: {reason}", [self.place()]))

    def unknown_number(self, reason: str) -> TracedFloat:
        """A number that the run may compute with, but is refused for using."""
        result = self.add("call", float, is_pure=True)
        self._unknown[result] = reason
        return TracedFloat(0.5, result, self)

    def add(
        self, kind: Any, target: Any, *operands: Any, keywords: Mapping[str, Any] | None = None, is_pure: bool = False
    ) -> Result:
        named = tuple((name, self.operand(value)) for name, value in (keywords or {}).items())
        step = Step(kind, target, self.operand(operands), named, self.place(), is_pure)
        result = Result(len(self.steps))
        self.steps.append(step)
        for used in self._unknown.keys() & results_in((step.operands, named)) if self._unknown else ():
            if not is_pure:
                raise self.refusal(self._unknown[used])
            self._unknown[result] = self._unknown[used]
        if kind == "set" and type(operands[1]) is not bool:
            self.effects.add(target)
        if not is_pure and kind != "guard":
            self.log.append(_deed(step, (operands, keywords)))
        return result

    def guard(self, subject: Result, found: Any, reason: str) -> Any:
        if self.is_running and subject not in self._guarded:
            self._guarded.add(subject)
            self.add("guard", reason, subject, found)
            if type(found) is float and found == 0:
                # 0.0 equals -0.0.
                self.guard(
                    self.add("call", math.copysign, 1.0, subject, is_pure=True), math.copysign(1.0, found), reason
                )
        return found

    def guard_outline(self, value: Any, result: Result, name: str) -> None:
        found = outline(value, torch.Tensor)
        described = found if isinstance(found, str) else f"{found[0]} {found[1]!r}"
        self.guard(self.add("call", outline, result, torch.Tensor), found, f"{name} was {described}")

    def guard_elements(self, tensor: Any, reason: str) -> None:
        self.guard(self.add("call", have_same_elements, tensor, self.copy_of(tensor)), True, reason)

    @contextmanager
    def calling(self, *operands: Any, by_elements: bool = False) -> Iterator[None]:
        """Around a call. The run may catch what that raises, and then depends on whatever may have made it fail."""
        # Tensors from outside must be met before the call can change them.
        for tensor in tensors_in(operands):
            self.operand(tensor)
        self.shared_memory.before_use(tensors_in(operands))
        try:
            yield
        except Exception as error:
            reason = f"a call raised {type(error).__name__}, and its arguments have changed"
            for leaf in leaves_of(operands):
                if isinstance(leaf, TracedNumber):
                    leaf.fixed()
                elif isinstance(leaf, torch.Tensor):
                    # Integers may be positions.
                    if by_elements or isinstance(error, torch.linalg.LinAlgError) or not leaf.is_floating_point():
                        self.guard_elements(leaf, reason)
                    self.guard(self.add("get", "dtype", leaf), leaf.dtype, reason)
                    self.guard(
                        self.add("call", Builtin("tuple"), self.add("get", "shape", leaf)), (*leaf.shape,), reason
                    )
                    self.guard(self.add("method", "is_contiguous", leaf), leaf.is_contiguous(), reason)
            raise

    def compute(self, function: Callable[..., Any], target: Any, operands: Sequence[Any]) -> Any:
        """Arithmetic on numbers."""
        with self.calling(operands):
            value = function(*concrete(operands))
        if not self.is_running:
            return value
        key = (target, repr((self.operand(operands), value)))
        if key not in self._answers:
            self._answers[key] = self.follow(value, self.add("call", target, *operands, is_pure=True))
        return self._answers[key]

    def call_whole(self, callee: Any, method: str | None, run: Any, arguments: Any, keywords: Any) -> Any:
        """Record as one step a call whose callee is compiled from its source. `run` makes the call."""
        with self.paused():
            step = ("call", callee) if method is None else ("method", method, callee)
            return WholeCall(self).record(step, run, arguments, keywords)

    def call_layer(self, layer: Any, run: Any, arguments: Any, keywords: Any) -> Any:
        """The same for one of torch's layers, which needs no guards after it."""
        with self.paused():
            with self.calling(arguments, keywords):
                value = run(*concrete(arguments), **concrete(keywords))
            return self.follow(value, self.add("method", "__call__", layer, *arguments, keywords=keywords))

    def call_scripted(self, function: Any, arguments: Any, keywords: Any) -> Any:
        return self.call_whole(function, None, function, arguments, keywords)

    # From values to steps

    def know(self, value: Any, result: Result) -> None:
        self._results[value] = result

    def is_known(self, value: Any) -> bool:
        return value in self._results or id(value) in self.homes

    def has_met(self, value: Any) -> bool:
        return value in self._results or value in self.made_unseen

    def operand(self, value: Any) -> Any:
        if isinstance(value, TracedNumber):
            return value.result if value.recorder is self else value.value
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, (Result, torch.memory_format, *_CONSTANTS)):
            return value
        if isinstance(value, torch.Tensor | torch.nn.Module):
            return self._results[value] if value in self._results else self._fetch(value)
        if isinstance(value, np.ndarray):
            return self.copy_of(torch.from_numpy(np.ascontiguousarray(value)).reshape(value.shape))
        if isinstance(value, slice):
            return slice(*self.operand([value.start, value.stop, value.step]))
        if isinstance(value, dict):
            return {self.operand(key): self.operand(item) for key, item in value.items()}
        if isinstance(value, tuple | list | range):
            items = [self.operand(item) for item in value]
            if isinstance(value, torch.Size):
                return self.add("call", torch.Size, items, is_pure=True)
            if hasattr(value, "_make"):
                return self.add("call", Builtin("object.__new__"), type(value), *items, is_pure=True)
            return tuple(items) if isinstance(value, tuple) else items
        if dataclasses.is_dataclass(value):
            names = (field.name for field in dataclasses.fields(value) if hasattr(value, field.name))
            fields = {name: getattr(value, name) for name in (*names, *getattr(value, "__dict__", ()))}
            return self.add("call", assembled, type(value), fields)
        raise self.refusal(f"a {type(value).__name__} is neither a tensor, a number, a string nor a container of those")

    def copy_of(self, tensor: Any) -> Result:
        """A new tensor in each call, with the elements that this one has now."""
        with self.paused():
            return self.add("method", "clone", self.add("captured", Captured(tensor.clone(), is_copy=True)))

    def _fetch(self, value: Any) -> Result:
        self.preserve(value)
        if id(value) in self.homes:
            holder, name = self.homes[id(value)]
            self.know(value, self.add("get", name, holder, is_pure=True))
        else:
            self.know(
                value, self.copy_of(value) if value in self.made_unseen else self.add("captured", Captured(value))
            )
            if value in self.made_unseen:
                self.note_if_borrowed(value)
        return self._results[value]  # type: ignore[no-any-return]

    def note_if_borrowed(self, tensor: Any) -> None:
        """For a tensor that the run has made from no other. One of `from_numpy` does not own its memory."""
        with self.paused():
            if not tensor.untyped_storage().resizable():
                self.shared_memory.add(tensor)

    def preserve(self, value: Any) -> None:
        """See to it that tracing does not change a tensor."""
        if not isinstance(value, torch.Tensor):
            return
        with self.paused():
            if value.layout is not torch.strided or value.is_nested or not value.is_cpu:
                raise self.refusal("only strided tensors on the CPU can be compiled")
            if torch._C._functorch.is_functorch_wrapped_tensor(value):
                raise self.refusal("vmap and the other transforms of torch.func are not supported")
            if not value.requires_grad:
                self.undo.callback(_forget_history, value)
            if (memory := value.untyped_storage()).data_ptr() not in self._preserved:
                self._preserved.add(memory.data_ptr())
                now = _bytes_of(memory)
                before = now.clone()
                self.undo.callback(self._restore, now, before)

    def _restore(self, memory: Any, before: Any) -> None:
        if not torch.equal(memory, before):
            self.effects.add(memory.data_ptr())
            memory.copy_(before)

    # From steps to values

    def follow(self, value: Any, result: Result, may_differ: bool = False) -> Any:
        """What the run goes on with, in place of the value that a step gave, whose kind `may_differ` between runs."""
        if may_differ:
            self.guard_outline(value, result, "the result of a call")
        if isinstance(value, torch.Tensor):
            # `x.float()` may be `x` itself in this run, and a copy in another.
            if self.is_known(value) and self.identities.sharing is Sharing.EVERYWHERE:
                self.identities.guard(result, value, True)
                self.identities.latest = value
                return value
            if self.is_known(value):
                with self.paused():
                    value = torch.ops.aten.alias(value)
            self.know(value, result)
            self.identities.latest = value
            return value
        is_plain = self.numbers is Numbers.PLAIN and result not in self._unknown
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
        if value is None or isinstance(value, _CONSTANTS):
            return value
        raise self.refusal(f"the result is a {type(value).__name__}")

    def item(self, container: Result, key: Any) -> Result:
        return self.add("call", Builtin("getitem"), container, key, is_pure=True)

    def admit(self, value: Any, result: Result, name: str, numbers_vary: bool = True) -> Any:
        """The same for an argument or an attribute, which may be anything in another call."""
        if isinstance(value, np.ndarray | np.generic):
            value = torch.from_numpy(np.asarray(value))
        if outline(value, torch.Tensor) == "an object":
            raise self.refusal(f"{name} is a {type(value).__name__}; pass tensors, numbers, strings and containers")
        self.guard_outline(value, result, name)
        if (twin := self.identities.earlier_twin(value, result)) is not None:
            return twin
        if isinstance(value, torch.Tensor):
            self.preserve(value)
            with self.paused():
                is_weight = id(value) in self.homes and self.identities.sharing is Sharing.EVERYWHERE
                twin = self.follow(value if is_weight else _apart_from_history(value), result)
            self.identities.note_input(value, twin, result)
            return twin
        if isinstance(value, int | float) and not isinstance(value, bool):
            return self.follow(value, result) if numbers_vary else self.guard(result, value, f"{name} was {value}")
        if not isinstance(value, tuple | list | dict):
            return value
        if fields := getattr(value, "_fields", None):
            self.guard(self.add("call", getattr, result, "_fields", fields), fields, f"{name} had the fields {fields}")
        parts = items_of(value).items()
        twin = rebuilt(value, [self.admit(v, self.item(result, k), f"{name}[{k!r}]", numbers_vary) for k, v in parts])
        if not isinstance(value, tuple):
            self._containers.append((twin, result, self._contents(twin)))
            self.identities.note_input(value, twin, result)
        return twin

    @staticmethod
    def _contents(container: Any) -> list[Any]:
        return [*container, *container.values()] if isinstance(container, dict) else list(container)

    def repeat_assignment(self, holder: object, name: str, tensor: Any) -> None:
        """Record that the run has replaced a tensor in an object from outside. That is no deed: no rehearsal has it."""
        deeds, effects = len(self.log), set(self.effects)
        owner = self.add("captured", Captured(holder))
        self.guard_outline(tensor, self.add("get", name, owner), f"the attribute {name} of {type(holder).__name__}")
        self.add("call", object.__setattr__, owner, name, tensor)
        self.log, self.effects = self.log[:deeds], effects
        self.assigned_to.append(holder)

    def finish(self, returned: Any) -> tuple[Step, ...]:
        self.shared_memory.before_use()
        changed = [
            (container, result)
            for container, result, before in self._containers
            if list(map(id, self._contents(container))) != list(map(id, before))
        ]
        if changed:
            self.identities.compare_inputs((list, dict))
        self.identities.finish()
        for container, result in changed:
            self.effects.add(type(container))
            self.add("method", "clear", result)
            self.add("method", "update" if isinstance(container, dict) else "extend", result, container)
        self.add("return", None, returned)
        return tuple(self.steps)
