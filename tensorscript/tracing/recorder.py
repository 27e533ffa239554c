"""Gives a run the values to go on with: tensors and numbers that remember which step they came from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType

import numpy as np
import torch

from tensorscript.dialects.errors import Place
from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.signature import Growth
from tensorscript.frontend.trace.traces import Result, Run
from tensorscript.tracing.gradients import Gradients, without_history
from tensorscript.tracing.identities import Identities, Sharing
from tensorscript.tracing.numbers import NumberMode, TracedFloat, TracedInt
from tensorscript.tracing.python_calls import PythonCalls, modules_among
from tensorscript.tracing.structures import Given, Handover
from tensorscript.tracing.tape import CONSTANTS, Captured, Tape
from tensorscript.tracing.values import (
    Field,
    blank_like,
    concrete,
    fill,
    is_object,
    is_singleton,
    is_structure,
    items_of,
    rebuilt,
)
from tensorscript.tracing.whole_calls import Originals, WholeCall


def _can_be_guarded(value: object) -> bool:
    is_plain = isinstance(value, torch.Tensor | np.ndarray | np.generic | int | float | str | None) or value is ...
    return is_plain or is_structure(value) or (is_singleton(value) and not getattr(value, "__closure__", None))


class Recorder(Tape):
    def __init__(
        self,
        start: Place,
        entry: FrameType,
        undo: ExitStack,
        numbers: NumberMode,
        sharing: Sharing,
        python_calls: PythonCalls,
    ) -> None:
        super().__init__(start, entry, undo)
        self.python_calls = python_calls
        python_calls.start_run()
        self.on_assigned: Callable[[torch.nn.Module, str], None] = lambda module, name: None
        """Is told of each attribute that a function which is left to Python has assigned."""
        self.numbers = numbers
        self.identities = Identities(self, sharing)
        self.gradients = Gradients(self, self.identities)
        self.assigned_to: list[object] = []
        """The objects from outside in which each call stores a tensor."""
        self.unguarded: dict[str, str] = {}
        """By their names, the fields of its inputs that hold what compiled code cannot see, each with a description."""
        self.growth: set[Growth] = set()
        self.classes: dict[type, None] = {}
        """Those of the objects that it has been given, or has got from calls."""
        self.left: list[object] = []
        """The structures that it has handed back, other than those that it was given."""
        self._given: list[Given] = []
        self._computed: dict[tuple[object, str], object] = {}

    def _end(self) -> None:
        super()._end()
        self._given, self.identities = [], Identities(self, Sharing.NOWHERE)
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
            call = WholeCall(self, lambda value, result, own: self.follow(value, result, True, own))
            return call.record(callee, method, run, arguments, keywords)

    def call_scripted(
        self, function: Callable[..., object], arguments: Sequence[object], keywords: Mapping[str, object]
    ) -> object:
        return self.call_whole(function, None, function, arguments, keywords)

    def call_python(
        self, function: Callable[..., object], arguments: Sequence[object], keywords: Mapping[str, object]
    ) -> object:
        """For a function that is marked `ignore`."""
        run = functools.partial(self.python_calls.answer, function)
        result = self.call_whole(function, None, run, arguments, keywords)
        if changed := self.python_calls.changed_field:
            raise self.refusal(
                f"'{function.__name__}' is marked `ignore` and assigns {changed}: return the value instead"
            )
        with self.paused():
            modules = modules_among([*arguments, *keywords.values()])
            for position, name, _ in self.python_calls.assignments:
                self.on_assigned(modules[position], name)
        return result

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

    def follow(self, value: object, result: Result, may_differ: bool = False, own: Originals | None = None) -> object:
        """What the run goes on with, in place of the value that a step gave, whose kind `may_differ` between runs.

        The value may hold copies of some structures that are the run's `own`.
        """
        if own is not None and id(value) in own:
            self.identities.guard(result, own[id(value)].result, True)
            return own[id(value)].original
        if may_differ:
            self.guard_outline(value, result, "the result of a call")
        if isinstance(value, torch.Tensor):
            return self._follow_tensor(value, result)
        is_plain = self.numbers is NumberMode.PLAIN and result not in self.unusable
        if isinstance(value, bool | str | torch.dtype) or (isinstance(value, int | float) and is_plain):
            return self.guard(result, value, f"Python used a value here, which was {value!r}")
        if isinstance(value, int | float):
            return (TracedInt if isinstance(value, int) else TracedFloat)(value, result, self)
        if isinstance(value, tuple | list) and not is_object(value):
            length = self.add("call", Builtin("len"), result, is_pure=True)
            what = "dimensions" if isinstance(value, torch.Size) else "items"
            self.guard(length, len(value), f"there were {len(value)} {what} here")
        if is_structure(value):
            self.classes[type(value)] = None
            parts = items_of(value).items()
            return rebuilt(value, [self.follow(item, self.item(result, key), may_differ, own) for key, item in parts])
        if isinstance(value, CONSTANTS) or is_singleton(value):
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
        if not _can_be_guarded(value):
            raise self.refusal(f"{name} is a {type(value).__name__}; pass tensors, numbers, strings and their holders")
        self.guard_outline(value, result, name)
        if (copy := self.identities.earlier_copy(value, result)) is not None:
            return copy
        if isinstance(value, torch.Tensor):
            return self._admit_tensor(value, result)
        if isinstance(value, int | float) and not isinstance(value, bool):
            return self.follow(value, result) if numbers_vary else self.guard(result, value, f"{name} was {value}")
        return self._admit_structure(value, result, name, numbers_vary) if is_structure(value) else value

    def _admit_tensor(self, tensor: torch.Tensor, result: Result) -> torch.Tensor:
        self.preserve(tensor)
        with self.paused():
            is_weight = id(tensor) in self.owners and self.identities.sharing is Sharing.EVERYWHERE
            copy = self._follow_tensor(tensor if is_weight else without_history(tensor), result)
        self.identities.add_input(tensor, copy, result)
        return copy

    def _admit_structure(self, value: object, result: Result, name: str, numbers_vary: bool) -> object:
        def admitted(key: object, item: object) -> object:
            if not isinstance(key, Field):
                return self.admit(item, self.item(result, key), f"{name}[{key!r}]", numbers_vary)
            if not _can_be_guarded(item):
                self.unguarded[key.name] = f"{name}.{key.name}, a {type(item).__name__}"
                return item
            return self.admit(item, self.item(result, key), f"{name}.{key.name}", numbers_vary)

        self.classes[type(value)] = None
        if isinstance(value, tuple):
            if fields := getattr(value, "_fields", None):
                found = self.add("call", getattr, result, "_fields", fields)
                self.guard(found, fields, f"{name} had the fields {fields}")
            return rebuilt(value, [admitted(*pair) for pair in items_of(value).items()])
        copy = blank_like(value)
        self.identities.add_input(value, copy, result)
        fill(copy, {key: admitted(key, item) for key, item in items_of(value).items()})
        self._given.append(Given(copy, result, items_of(copy), name))
        return copy

    # The end of the run

    def repeat_assignment(self, holder: object, name: str, tensor: torch.Tensor) -> None:
        """Record that the run has replaced a tensor in an object from outside."""
        with self._unlogged():
            owner = self.add("captured", Captured(holder))
            title = f"the attribute {name} of {type(holder).__name__}"
            self.guard_outline(tensor, self.add("get", name, owner), title)
            self.add("call", object.__setattr__, owner, name, tensor)
        self.assigned_to.append(holder)

    def keep_inputs_apart(self, outside: Mapping[int, object]) -> None:
        """The run has had copies of its inputs. That shows if one of them is also among what it found `outside`."""
        originals = {id(self.identities.original_of(each.copy)): each for each in self._given}
        for key, given in originals.items():
            if not given.has_changed and not (self.identities.compares_objects and is_object(given.copy)):
                continue
            if key in outside:
                self.cannot_repeat(f"it also reaches {given.name} in another way, and changes or compares it")
            with self._unlogged():
                for other in outside.values():
                    if type(other) is type(given.copy) and is_object(other):
                        self.identities.guard(given.result, self.add("captured", Captured(other), is_pure=True), False)

    def guard_order_of_fields(self) -> None:
        with self._unlogged():
            for given in (each for each in self._given if is_object(each.copy)):
                names = tuple(field.name for field in given.before if isinstance(field, Field))
                found = self.add("call", Builtin("object.has_order"), given.result, names, is_pure=True)
                self.guard(found, True, f"the fields of {given.name} were in another order")

    @contextmanager
    def _unlogged(self) -> Iterator[None]:
        """For steps that the warm-up run cannot know of. They stay out of the log by which runs are compared."""
        logged, effects = len(self.log), set(self.effects)
        yield
        self.log, self.effects = self.log[:logged], effects

    def finish(self, returned: object, older: Collection[int]) -> Run:
        """`older` has the ids of what earlier runs have `left`."""
        self.record_writes_of_numpy(self.shared_memory.tensors)
        if changed := [each for each in self._given if each.has_changed]:
            self.identities.compare_inputs(of_tensors=False)
        self.identities.finish()
        handover = Handover(self, self.identities, older)
        for given in changed:
            handover.write_back(given)
            self.growth.update(given.growth())
        self.add("return", None, handover.operand(returned))
        self.left = handover.kept
        return tuple(self.steps)
