"""Whether two tensors of a run are one object.

A run gets an object of its own for each argument and for each result, so that a tensor which the example has twice
stays two parameters. Only if the code is seen to ask does it get one object for both, and the trace a guard.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum

import torch

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.trace.traces import Result
from tensorscript.tracing.bytecode import UNKNOWN
from tensorscript.tracing.tape import Tape
from tensorscript.tracing.values import is_object


class Sharing(IntEnum):
    """Where a run gets the very object that eager code would."""

    NOWHERE = 0
    INPUTS = 1
    EVERYWHERE = 2


@dataclass
class _Input:
    """A tensor, list, dict or object among the arguments and attributes."""

    original: object
    copy: object
    """What the run gets in its place."""
    result: Result


class Identities:
    def __init__(self, tape: Tape, sharing: Sharing) -> None:
        self.tape, self.sharing = tape, sharing
        self.needed = Sharing.NOWHERE
        self.latest: object = None
        """The tensor that the last operator gave."""
        self._by_original: dict[int, _Input] = {}
        self._by_copy: dict[int, _Input] = {}
        self.compares_objects = False
        """Whether it has asked if an object among its inputs is one that may come from outside."""
        self._compares_tensors = self._compares_structures = False

    def guard(self, one: object, other: object, are_same: bool) -> None:
        test = self.tape.add("call", Builtin("is"), one, other, is_pure=True)
        answer = "were" if are_same else "were not"
        self.tape.guard(test, are_same, f"Python asked whether two objects are one, which they {answer}")

    def earlier_copy(self, value: object, result: Result) -> object | None:
        """What the run has got for an input that it meets again."""
        earlier = self._by_original.get(id(value))
        # An object may hold itself.
        if earlier is None or (self.sharing is Sharing.NOWHERE and not is_object(value)):
            return None
        self.guard(result, earlier.result, True)
        return earlier.copy

    def add_input(self, value: object, copy: object, result: Result) -> None:
        self._by_original[id(value)] = self._by_copy[id(copy)] = _Input(value, copy, result)

    @property
    def originals(self) -> list[object]:
        return [each.original for each in self._by_copy.values()]

    def original_of(self, copy: object) -> object:
        return self._by_copy[id(copy)].original

    def is_input(self, value: object) -> bool:
        return id(value) in self._by_copy

    def _operand(self, value: object) -> object:
        """None for an object that is the same in every call."""
        if id(value) in self._by_copy:
            return self._by_copy[id(value)].result
        return self.tape.operand(value) if isinstance(value, torch.Tensor) else None

    def compare(self, one: object, other: object) -> None:
        """The run is about to find out `one is other`. Either may be UNKNOWN."""
        known = [value for value in (one, other) if value is not UNKNOWN]
        are_objects = all(map(is_object, known))
        self.compares_objects |= are_objects and sum(id(value) in self._by_copy for value in known) < 2
        if not all(isinstance(value, torch.Tensor) or id(value) in self._by_copy for value in known):
            return
        if not known:
            self.compare_inputs()
            return
        # An operand that is not known may be the latest result, as in `x is x.float()`, or any input.
        candidates = known[1:] if len(known) == 2 else [self.latest, *(each.copy for each in self._by_copy.values())]
        for candidate in candidates:
            if candidate is known[0]:
                self.needed = Sharing.EVERYWHERE
            elif candidate is not None:
                self.guard(self._operand(known[0]), self._operand(candidate), False)

    def result_of(self, copy: object) -> Result | None:
        """The step that gave an input."""
        return self._by_copy[id(copy)].result if id(copy) in self._by_copy else None

    def compare_inputs(self, of_tensors: bool = True) -> None:
        """The run may depend on which of its lists, dicts and objects are one, and perhaps on which tensors are."""
        self.needed = max(self.needed, Sharing.INPUTS)
        self._compares_structures = True
        self._compares_tensors |= of_tensors

    def finish(self) -> None:
        by_class = defaultdict[type, list[Result]](list)
        for each in self._by_copy.values():
            if self._compares_tensors if isinstance(each.copy, torch.Tensor) else self._compares_structures:
                by_class[_kind_of(each.copy)].append(each.result)
        for results in [results for results in by_class.values() if len(results) > 1]:
            test = self.tape.add("call", Builtin("are_distinct"), *results, is_pure=True)
            self.tape.guard(test, True, "it matters whether two objects are one, which they were not")


def _kind_of(value: object) -> type:
    """Inputs of two kinds cannot be one object, since their outlines are guarded."""
    if is_object(value):
        return type(value)
    return next(kind for kind in (torch.Tensor, list, dict) if isinstance(value, kind))
