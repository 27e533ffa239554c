"""Whether two tensors of a run are one object.

A run gets an object of its own for each argument and for each result, so that a tensor which the example has twice
stays two parameters. Only if the code is seen to ask does it get one object for both, and the trace a guard.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from enum import IntEnum

import torch

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.trace.traces import Result
from tensorscript.tracing.bytecode import UNKNOWN
from tensorscript.tracing.tape import Tape


class Sharing(IntEnum):
    """Where a run gets the very object that eager code would."""

    NOWHERE = 0
    INPUTS = 1
    EVERYWHERE = 2


@dataclass
class _Input:
    """A tensor, list or dict among the arguments and attributes."""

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
        self._compared_kinds: tuple[type, ...] = ()

    def guard(self, one: object, other: object, are_same: bool) -> None:
        test = self.tape.add("call", Builtin("is"), one, other, is_pure=True)
        answer = "were" if are_same else "were not"
        self.tape.guard(test, are_same, f"Python asked whether two objects are one, which they {answer}")

    def earlier_copy(self, value: object, result: Result) -> object | None:
        """What the run has got for an input that it meets again."""
        if self.sharing is Sharing.NOWHERE or (earlier := self._by_original.get(id(value))) is None:
            return None
        self.guard(result, earlier.result, True)
        return earlier.copy

    def add_input(self, value: object, copy: object, result: Result) -> None:
        self._by_original[id(value)] = self._by_copy[id(copy)] = _Input(value, copy, result)

    @property
    def originals(self) -> list[object]:
        return [each.original for each in self._by_copy.values()]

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

    def compare_inputs(self, kinds: tuple[type, ...] = (torch.Tensor, list, dict)) -> None:
        """The run may depend on which of its inputs of these kinds are one object."""
        self.needed = max(self.needed, Sharing.INPUTS)
        self._compared_kinds += kinds

    def finish(self) -> None:
        for kind in dict.fromkeys(self._compared_kinds):
            results = [each.result for each in self._by_copy.values() if isinstance(each.copy, kind)]
            for one, other in itertools.combinations(results, 2):
                self.guard(one, other, False)
