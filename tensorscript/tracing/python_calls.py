"""Calls of functions that are marked `ignore`.

Such a function may count its calls or read the clock. So only the first run of a traced call runs it, and the others
get the same answers.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from tensorscript.frontend.class_types import slot_values
from tensorscript.frontend.containers import CONTENTS
from tensorscript.frontend.fields import modules_in
from tensorscript.jit.objects import store_attribute
from tensorscript.tracing.values import Field, concrete, is_object, items_of, rebuilt


class Assignment(NamedTuple):
    """What a function has done to a module that it was given."""

    position: int
    """Among `modules_among` its arguments."""
    name: str
    value: object


class _Answer(NamedTuple):
    result: object
    assignments: list[Assignment]


def modules_among(arguments: Sequence[object]) -> list[torch.nn.Module]:
    return [part for each in arguments if isinstance(each, torch.nn.Module) for part in modules_in(each)]


def _attributes(module: torch.nn.Module) -> dict[str, object]:
    return {name: value for name, _, value in slot_values(module)}


def _copied(value: object) -> object:
    """A run may change what it gets."""
    if isinstance(value, tuple) or type(value) in (list, dict):
        return rebuilt(value, list(map(_copied, items_of(value).values())))
    return value.detach().clone() if isinstance(value, torch.Tensor) else copy.copy(value)


def _ask(function: Callable[..., object], arguments: Sequence[object], keywords: Mapping[str, object]) -> _Answer:
    modules = modules_among([*arguments, *keywords.values()])
    before = list(map(_attributes, modules))
    result = function(*arguments, **keywords)
    assignments = [
        Assignment(position, name, concrete(value))
        for position, (module, old) in enumerate(zip(modules, before))
        for name, value in _attributes(module).items()
        if name not in old or old[name] is not value
    ]
    return _Answer(_copied(concrete(result)), assignments)


class PythonCalls:
    """Those of all runs of one traced call."""

    def __init__(self) -> None:
        self._answers: dict[tuple[object, int], _Answer] = {}
        self._counts = Counter[object]()
        self.assignments: list[Assignment] = []
        """Those of the latest call."""
        self.changed_field = ""
        """One that a function has assigned in an object that it was given, which compiled code would not see."""

    def start_run(self) -> None:
        self._counts.clear()

    def answer(self, function: Callable[..., object], /, *arguments: object, **keywords: object) -> object:
        self._counts[function] += 1
        key = (function, self._counts[function])
        if key not in self._answers:
            objects = [(each, items_of(each)) for each in (*arguments, *keywords.values()) if is_object(each)]
            self._answers[key] = _ask(function, arguments, keywords)
            for each, before in objects:
                for field, value in items_of(each).items():
                    if isinstance(field, Field) and field.name != CONTENTS and before.get(field, each) is not value:
                        self.changed_field = f"{type(each).__name__}.{field.name}"
        result, self.assignments = self._answers[key]
        modules = modules_among([*arguments, *keywords.values()])
        for position, name, value in self.assignments:
            store_attribute(modules[position], name, _copied(value))
        return _copied(result)
