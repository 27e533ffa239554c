"""The lists, dicts and objects that a run is given, and those that it gives back.

The run works on copies. What it has done to those becomes steps when it ends.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.containers import CHANGES, CONTENTS
from tensorscript.frontend.signature import Growth
from tensorscript.frontend.trace.traces import Result
from tensorscript.tracing.identities import Identities
from tensorscript.tracing.tape import Captured, Tape
from tensorscript.tracing.values import Field, concrete, is_object, is_structure, items_of, rebuilt


def _is_same_item(key: object, old: object, new: object) -> bool:
    if key == Field(CONTENTS):
        # Each look at the items of an object gives a new list or dict.
        return _are_same(items_of(old), items_of(new))
    return old is new or key == Field(CHANGES)


def _are_same(before: dict[object, object], now: dict[object, object]) -> bool:
    return list(before) == list(now) and all(_is_same_item(key, before[key], now[key]) for key in now)


class Given(NamedTuple):
    copy: object
    result: Result
    before: dict[object, object]
    name: str

    @property
    def has_changed(self) -> bool:
        return not _are_same(self.before, items_of(self.copy))

    def growth(self) -> Iterator[Growth]:
        """The sizes and numbers in the fields of an object that the run has changed, and so will change again."""
        for key, new in items_of(self.copy).items():
            old = self.before.get(key)
            if not isinstance(key, Field):
                continue
            if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor) and old.dim() == new.dim():
                yield from (Growth(key.name, old.dim(), d) for d in range(old.dim()) if old.shape[d] != new.shape[d])
            elif type(concrete(old)) is type(concrete(new)) is int and concrete(old) != concrete(new):
                yield Growth(key.name)


class Handover:
    """Turns what a run leaves behind into steps, in which one object stays one object."""

    def __init__(self, tape: Tape, identities: Identities, older: Collection[int]) -> None:
        """`older` has the ids of the objects that an earlier run has left too, which therefore come from outside."""
        self._tape, self._identities, self._older = tape, identities, older
        self._results: dict[int, Result | None] = {}
        """None while the parts of a structure are looked at."""
        self.kept: list[object] = []
        """What those are the ids of."""

    def operand(self, value: object) -> object:
        if not is_structure(value) or isinstance(value, torch.Size):
            return value
        if isinstance(value, tuple):
            return rebuilt(value, list(map(self.operand, items_of(value).values())))
        if (given := self._identities.result_of(value)) is not None:
            return given
        if id(value) not in self._results:
            self._results[id(value)] = None
            self.kept.append(value)
            self._results[id(value)] = self._made(value)
        if (result := self._results[id(value)]) is None:
            raise self._tape.refusal(f"it makes a {type(value).__name__} that holds itself")
        return result

    def _operands(self, structure: object) -> dict[object, object]:
        return {key: self.operand(item) for key, item in items_of(structure).items()}

    def _made(self, value: object) -> Result:
        tape = self._tape
        if is_object(value) and id(value) in self._older:
            return tape.add("captured", Captured(value), is_pure=True)
        items = self._operands(value)
        if is_object(value):
            return tape.assembled(type(value), items)
        if isinstance(value, list):
            return tape.add("call", Builtin("list"), list(items.values()), is_pure=True)
        return tape.add("call", OrderedDict if type(value) is OrderedDict else Builtin("dict"), items, is_pure=True)

    def write_back(self, given: Given) -> None:
        tape, (copy, result, before, name) = self._tape, given
        tape.effects.add(type(copy))
        if not is_object(copy):
            items = self._operands(copy)
            tape.add("method", "clear", result)
            if isinstance(copy, dict):
                tape.add("method", "update", result, items)
            else:
                tape.add("method", "extend", result, list(items.values()))
            return
        now = items_of(copy)
        for field in before.keys() - now.keys():
            assert isinstance(field, Field)
            tape.cannot_repeat(f"it deletes the attribute {field.name} of {name}")
        for field, value in now.items():
            assert isinstance(field, Field)
            if field not in before or not _is_same_item(field, before[field], value):
                tape.add("call", Builtin("object.set_field"), result, field.name, self.operand(value))
