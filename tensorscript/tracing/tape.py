"""The steps of one run, and which step each of its tensors came from."""

from __future__ import annotations

import enum
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FrameType, FunctionType
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from tensorscript.dialects.errors import READ_SOURCES, CompileError, Place
from tensorscript.dialects.terms import Builtin
from tensorscript.frontend import sparse
from tensorscript.frontend.class_types import is_compiled_class
from tensorscript.frontend.trace.traces import (
    Class,
    Code,
    Result,
    Step,
    StepKind,
    have_same_elements,
    outline,
    results_in,
)
from tensorscript.jit.seals import address_of_storage, for_reading
from tensorscript.tracing.bytecode import is_user_code
from tensorscript.tracing.numbers import TracedNumber
from tensorscript.tracing.shared_memory import SharedMemory, SharedTensor
from tensorscript.tracing.values import Field, concrete, is_object, is_singleton, items_of, leaves_of, tensors_in

T = TypeVar("T")
CONSTANTS = (type(None), type(...), bool, int, float, str, type, torch.dtype, torch.device, torch.layout)


@dataclass(frozen=True, eq=False)
class Captured:
    """A tensor or a compiled module that a run used, and that is no part of the traced module."""

    value: object
    is_copy: bool = False
    """Whether the trace owns it, so that only its elements matter."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Captured) or not (self.is_copy and other.is_copy):
            return self.value is getattr(other, "value", None)
        return have_same_elements(self.value, other.value)


class Owner(NamedTuple):
    """The module that holds a tensor or a submodule, and under which name."""

    module: torch.nn.Module
    name: str


class LogEntry(NamedTuple):
    """The part of a step that is the same whether the run's numbers are plain or traced. Runs are compared by these."""

    target: object
    scalars: str
    place: Place


def _log_entry(step: Step, operands: object) -> LogEntry:
    scalars = [concrete(leaf) for leaf in leaves_of(operands) if isinstance(leaf, int | float | str | np.generic)]
    # A function or a class may be defined anew in each run.
    is_defined = isinstance(step.target, type | FunctionType)
    return LogEntry(step.target.__qualname__ if is_defined else step.target, repr(scalars), step.place)


def _raise(error: Exception) -> None:
    raise error from None


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def _forget_history(tensor: torch.Tensor) -> None:
    if tensor.requires_grad and tensor._base is None:
        tensor.detach_()


class Tape:
    """For `x + 1`, `add("call", Builtin("add"), x, 1)` appends a step whose operands are `x`'s `Result` and 1.

    `know` then ties the new tensor to the `Result` that `add` gave, so that later steps can refer to it.
    """

    def __init__(self, start: Place, entry: FrameType, undo: ExitStack) -> None:
        """`entry` is the frame that starts the run. `undo` takes what puts the caller's objects back as they were."""
        self.start, self.undo = start, undo
        self.steps: list[Step] = []
        self.log: list[LogEntry] = []
        self.effects: set[object] = set()
        """The attributes, containers and memory that the run has changed, once it has ended. Flags are left out."""
        self.problems: list[CompileError] = []
        """What the run did that compiled code would not. A call that does so only the first time can be traced."""
        self.is_paused = self.is_importing = False
        self.shared_memory = SharedMemory()
        self.owners: dict[int, Owner] = {}
        """By the id of a tensor or a submodule."""
        self.made_unseen = WeakIdKeyDictionary()
        """Tensors that the run made from nothing, in ways that cannot be recorded."""
        self.unusable: dict[Result, str] = {}
        """The numbers that a trace must not depend on, and why."""
        self._results = WeakIdKeyDictionary()
        self._guarded: set[Result] = set()
        self._preserved: set[int] = set()
        self._entry: FrameType | None = entry
        undo.callback(self._end)

    @property
    def is_running(self) -> bool:
        """Afterwards, the numbers that a cache or a list has kept act as plain ones."""
        return self._entry is not None

    def _end(self) -> None:
        """Such a number also keeps the tape alive, which must not hold on to the run's tensors."""
        self._entry, self.owners, self.shared_memory = None, {}, SharedMemory()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Nothing is recorded meanwhile."""
        was_paused, self.is_paused = self.is_paused, True
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                yield
        finally:
            self.is_paused = was_paused

    # Errors

    def place(self) -> Place:
        """The user's line that is running."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._entry:
            if is_user_code(frame.f_globals):
                READ_SOURCES.add(frame.f_code.co_filename)
                return Place(frame.f_code.co_filename, frame.f_lineno)
            frame = frame.f_back
        return self.start

    def refusal(self, reason: str) -> CompileError:
        """An error to raise. It is raised again when the run ends, in case the traced code catches it."""
        error = CompileError(f"cannot trace this: {reason}", [self.place()])
        self.undo.callback(_raise, error)
        return error

    def cannot_repeat(self, reason: str) -> None:
        self.problems.append(CompileError(f"cannot trace this: {reason}", [self.place()]))

    # Steps

    def add(
        self,
        kind: StepKind,
        target: object,
        *operands: object,
        keywords: Mapping[str, object] | None = None,
        is_pure: bool = False,
    ) -> Result:
        named = tuple((name, self.operand(value)) for name, value in keywords.items()) if keywords else ()
        step = Step(kind, target, tuple(map(self.operand, operands)), named, self.place(), is_pure)
        result = Result(len(self.steps))
        self.steps.append(step)
        if self.unusable:
            for used in self.unusable.keys() & results_in((step.operands, named)):
                if not is_pure:
                    raise self.refusal(self.unusable[used])
                self.unusable[result] = self.unusable[used]
        if kind == "set" and type(operands[1]) is not bool:
            self.effects.add(target)
        if not is_pure and kind != "guard":
            self.log.append(_log_entry(step, (operands, keywords)))
        return result

    def item(self, container: Result, key: object) -> Result:
        if isinstance(key, Field):
            return self.add("call", Builtin("object.get_field"), container, key.name, is_pure=True)
        return self.add("call", Builtin("getitem"), container, key, is_pure=True)

    def assembled(self, cls: type, items: Mapping[object, object]) -> Result:
        """A new object in each call, with these fields."""
        fields = {field.name: value for field, value in items.items() if isinstance(field, Field)}
        return self.add("call", Builtin("object.assemble"), Class(cls), keywords=fields, is_pure=True)

    def copy_of(self, tensor: torch.Tensor) -> Result:
        """A new tensor in each call, with the elements that this one has now."""
        with self.paused():
            return self.add("method", "clone", self.add("captured", Captured(tensor.clone(), is_copy=True)))

    # Guards

    def guard(self, subject: Result, found: T, reason: str) -> T:
        """The rest of the run holds only for calls in which `subject` equals `found`."""
        if self.is_running and subject not in self._guarded:
            self._guarded.add(subject)
            self.add("guard", reason, subject, found)
            if type(found) is float and found == 0:
                # 0.0 equals -0.0.
                sign = self.add("call", math.copysign, 1.0, subject, is_pure=True)
                self.guard(sign, math.copysign(1.0, found), reason)
        return found

    def guard_outline(self, value: object, result: Result, name: str) -> None:
        found = "an object" if is_object(value) else outline(value, torch.Tensor)
        described = found if isinstance(found, str) else f"{found[0]} {found[1]!r}"
        self.guard(self.add("call", outline, result, torch.Tensor, is_pure=True), found, f"{name} was {described}")
        if found == "an object":
            self._guard_object(value, result, name)

    def _guard_object(self, value: object, result: Result, name: str) -> None:
        cls, layout = type(value), self.add("call", Builtin("object.layout"), result, is_pure=True)
        if is_object(value):
            fields = tuple(sorted(field.name for field in items_of(value) if isinstance(field, Field)))
            self.guard(layout, (cls.__name__, fields), f"{name} was a {cls.__name__} with the fields {list(fields)}")
            kind = self.add("call", Builtin("type"), result, is_pure=True)
            self.guard(kind, Class(cls), f"{name} was of another class called {cls.__name__}")
        elif is_singleton(value):
            self.guard(
                result,
                Class(value) if isinstance(value, type) and is_compiled_class(value) else value,
                f"{name} was {value!r}",
            )

    def guard_elements(self, tensor: torch.Tensor, reason: str) -> None:
        self.guard(self.add("call", have_same_elements, tensor, self.copy_of(tensor)), True, reason)

    def _guard_layout(self, tensor: torch.Tensor, reason: str) -> None:
        self.guard(self.add("get", "dtype", tensor), tensor.dtype, reason)
        self.guard(self.add("call", Builtin("tuple"), self.add("get", "shape", tensor)), tuple(tensor.shape), reason)
        self.guard(self.add("method", "is_contiguous", tensor), tensor.is_contiguous(), reason)

    @contextmanager
    def calling(self, *operands: object, by_elements: bool = False) -> Iterator[None]:
        """Around a call. The run may catch what that raises, and then depends on whatever may have made it fail."""
        # Tensors from outside must be preserved before the call can change them.
        for tensor in tensors_in(operands):
            self.operand(tensor)
        self.record_writes_of_numpy(self.shared_memory.overlapping(tensors_in(operands)))
        try:
            yield
        except Exception as error:
            reason = f"a call raised {type(error).__name__}, and its arguments have changed"
            for leaf in leaves_of(operands):
                if isinstance(leaf, TracedNumber):
                    leaf.specialize()
                elif isinstance(leaf, torch.Tensor):
                    # Integers may be positions.
                    if by_elements or isinstance(error, torch.linalg.LinAlgError) or not leaf.is_floating_point():
                        self.guard_elements(leaf, reason)
                    self._guard_layout(leaf, reason)
            raise

    # From values to operands

    def know(self, value: object, result: Result) -> None:
        self._results[value] = result

    def is_known(self, value: object) -> bool:
        return value in self._results or id(value) in self.owners

    def has_met(self, value: object) -> bool:
        return value in self._results or value in self.made_unseen

    def result_of(self, value: torch.Tensor | torch.nn.Module) -> Result:
        """The step that gave a tensor or a module. One that no step gave is fetched by a new step."""
        if value not in self._results:
            self._fetch(value)
        result: Result = self._results[value]
        return result

    def operand(self, value: object) -> object:
        """A value as a step holds it: with a `Result` for each tensor and each traced number in it."""
        if isinstance(value, TracedNumber):
            return value.result if value.recorder is self else value.value  # type: ignore[comparison-overlap]
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, (Result, Code, Class, enum.Enum, torch.memory_format, *CONSTANTS)):
            return value
        if isinstance(value, torch.Tensor | torch.nn.Module):
            return self.result_of(value)
        if isinstance(value, np.ndarray):
            return self.copy_of(torch.from_numpy(np.ascontiguousarray(value)).reshape(value.shape))
        if isinstance(value, slice):
            return slice(*map(self.operand, (value.start, value.stop, value.step)))
        if is_singleton(value) and not getattr(value, "__closure__", None):
            return Code(value)
        if is_object(value):
            return self.assembled(type(value), items_of(value))
        if isinstance(value, dict):
            return {self.operand(key): self.operand(item) for key, item in value.items()}
        if isinstance(value, tuple | list | range):
            items = [self.operand(item) for item in value]
            if isinstance(value, torch.Size):
                return self.add("call", torch.Size, items, is_pure=True)
            if hasattr(value, "_make"):
                return self.add("call", Builtin("object.__new__"), type(value), *items, is_pure=True)
            return tuple(items) if isinstance(value, tuple) else items
        raise self.refusal(f"a {type(value).__name__} is neither a tensor, a number, a string nor made of those")

    def _fetch(self, value: torch.Tensor | torch.nn.Module) -> None:
        if isinstance(value, torch.Tensor):
            self.preserve(value)
        if (owner := self.owners.get(id(value))) is not None:
            self.know(value, self.add("get", owner.name, owner.module, is_pure=True))
        elif value in self.made_unseen:
            self.know(value, self.copy_of(value))
            self.track_if_borrowed(value)
        else:
            self.know(value, self.add("captured", Captured(value)))

    # Memory

    def track_if_borrowed(self, tensor: torch.Tensor) -> None:
        """For a tensor that the run has made from no other. One of `from_numpy` does not own its memory."""
        with self.paused():
            if not tensor.untyped_storage().resizable():
                self.shared_memory.add(tensor)

    def record_writes_of_numpy(self, tensors: Iterable[SharedTensor]) -> None:
        for tensor, recorded in tensors:
            if not have_same_elements(tensor, recorded):
                self.add("method", "copy_", tensor, self.copy_of(tensor))
                recorded.copy_(tensor)

    def after_write(self, written: Iterable[torch.Tensor]) -> None:
        """NumPy may go on to read what torch has written."""
        for tensor, recorded in self.shared_memory.overlapping(written):
            self.guard_elements(tensor, "a tensor that shares memory with an array had other elements")
            recorded.copy_(tensor)

    def preserve(self, tensor: torch.Tensor) -> None:
        """Undo, when the run ends, whatever it has done to a tensor."""
        with self.paused():
            if (parts := sparse.parts_of(tensor)) is not None:
                for part in tensors_in(parts):
                    self.preserve(part)
                return
            if tensor.layout is not torch.strided or tensor.is_nested or not tensor.is_cpu:
                raise self.refusal("only strided tensors on the CPU can be compiled")
            if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
                raise self.refusal("vmap and the other transforms of torch.func are not supported")
            if not tensor.requires_grad:
                self.undo.callback(_forget_history, tensor)
            if (storage := tensor.untyped_storage())._cdata not in self._preserved:
                self._preserved.add(storage._cdata)
                # A frozen weight is copied by whatever writes to it, and asking for its address counts as a write.
                memory, sealed = _bytes_of(tensor), for_reading(tensor)
                self.undo.callback(self._restore, memory, memory.clone() if sealed is tensor else _bytes_of(sealed))

    def _restore(self, memory: torch.Tensor, before: torch.Tensor) -> None:
        if address_of_storage(memory) != address_of_storage(before) and not torch.equal(memory, before):
            self.effects.add(memory.untyped_storage()._cdata)
            memory.copy_(before)
