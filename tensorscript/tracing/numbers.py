"""Sizes and other numbers while they are traced: arithmetic on them is recorded, and any other use is guarded.

They are no subclasses of `int` and `float`, whose values C code would take without telling. They derive from torch's
symbolic numbers instead, which its functions accept wherever they accept a number.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from tensorscript.dialects import prim
from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.trace.traces import Result

T = TypeVar("T")


class NumberMode(Enum):
    """What a run gets for sizes and other numbers. If it raises `TypeError` on one kind, it is tried on the next."""

    UNHASHABLE = auto()
    """As torch's symbolic numbers are. Libraries such as einops then skip their caches, whose keys need guards."""
    HASHABLE = auto()
    PLAIN = auto()
    """Python's own, each of which is guarded."""


class NumberRecorder(Protocol):
    """What a traced number needs of its run."""

    numbers: NumberMode

    @property
    def is_running(self) -> bool: ...

    def guard(self, subject: Result, found: T, reason: str) -> T: ...

    def compute(self, function: Callable[..., object], target: object, operands: Sequence[object]) -> object: ...


class TracedNumber:
    def __init__(self, value: float, result: Result, recorder: NumberRecorder) -> None:
        self.value, self.result, self.recorder = value, result, recorder

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance(size, int)`."""
        return type(self.value)

    def specialize(self) -> float:
        """The plain number, which the trace from now on depends on."""
        return self.recorder.guard(self.result, self.value, f"Python used this number, which was {self.value}")

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __int__(self) -> int:
        whole = math.trunc(self)
        return int(whole.specialize() if isinstance(whole, TracedNumber) else whole)

    def __float__(self) -> float:
        return float(self.specialize())

    def __hash__(self) -> int:
        if self.recorder.is_running and self.recorder.numbers is NumberMode.UNHASHABLE:
            raise TypeError("unhashable type: a traced number")
        return hash(self.specialize())

    def __repr__(self) -> str:
        return repr(self.specialize())

    def __format__(self, specification: str) -> str:
        return format(self.specialize(), specification)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[np.generic]:
        return np.array(self.specialize(), dtype)

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return type(self.value), (self.specialize(),)

    def __deepcopy__(self, memo: object) -> TracedNumber:
        return self

    def __getattr__(self, name: str) -> Any:
        # An attribute that numbers lack must raise without adding a guard.
        getattr(self.value, name)
        return getattr(self.specialize(), name)

    def __divmod__(self, other: Any) -> tuple[object, object]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[object, object]:
        return other // self, other % self

    @property
    def node(self) -> _Node:
        return _Node(self)


class _Node:
    """What torch's C++ asks of a symbolic number, in the few functions that cannot be intercepted."""

    def __init__(self, number: TracedNumber) -> None:
        self.number = number

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("is_"):
            return lambda: name in ("is_constant", f"is_{type(self.number.value).__name__}")
        if name == "nested_int":
            return lambda: None
        return lambda *_: self.number.specialize()


class TracedInt(TracedNumber, torch.SymInt):  # type: ignore[misc]
    def __index__(self) -> int:
        return int(self.specialize())


class TracedFloat(TracedNumber, torch.SymFloat):  # type: ignore[misc]
    def is_integer(self) -> bool:
        return self % 1 == 0


def _recorded(function: Callable[..., object], target: object, is_reflected: bool = False) -> Callable[..., object]:
    """The special method of a traced number that computes `function`, and records a call of `target`."""

    def method(self: TracedNumber, *others: object) -> object:
        others = tuple(other.item() if isinstance(other, np.generic) else other for other in others)
        if not all(isinstance(other, int | float) for other in others):
            return NotImplemented
        operands = (*others, self) if is_reflected else (self, *others)
        recorders = [operand.recorder for operand in operands if isinstance(operand, TracedNumber)]
        return max(recorders, key=lambda recorder: recorder.is_running).compute(function, target, operands)

    return method


for _name in prim.BINARY_OPERATORS.keys() - {"matmul"}:
    setattr(TracedNumber, f"__r{_name}__", _recorded(getattr(operator, f"__{_name}__"), Builtin(_name), True))
for _name in {*prim.BINARY_OPERATORS, *prim.COMPARISONS, *prim.UNARY_OPERATORS} - {"matmul"}:
    setattr(TracedNumber, f"__{_name}__", _recorded(getattr(operator, f"__{_name}__"), Builtin(_name)))
for _name, _function in {
    **{"abs": abs, "round": round, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc},
    **{"sym_max": max, "sym_min": min, "sym_float": float, "sym_int": int},
}.items():
    setattr(TracedNumber, f"__{_name}__", _recorded(_function, _function))  # type: ignore[arg-type]
