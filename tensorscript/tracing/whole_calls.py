"""Calls that a trace records as one step, since the callee is compiled from its source."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import torch

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.containers import DictContents, ListContents
from tensorscript.frontend.trace.traces import Result
from tensorscript.tracing.numbers import TracedNumber
from tensorscript.tracing.tape import Tape
from tensorscript.tracing.values import concrete, fill, is_object, is_structure, items_of, rebuilt

_LEFT = "a call left an item of its argument as it was"


class _Argument(NamedTuple):
    plain: object
    """What the callee gets now, with plain numbers."""
    operand: object
    """What the step gets."""


@dataclass
class _MutableArgument:
    """A list, a dict or an object. The callee gets a copy, whose changes are then written back."""

    original: object
    copy: object
    before: dict[object, object]
    result: Result


Originals: TypeAlias = Mapping[int, _MutableArgument]
"""By the id of the copy."""


class WholeCall:
    """The callee has control flow: in another run it may give another kind of result, or change a list otherwise."""

    def __init__(self, tape: Tape, follow: Callable[[object, Result, Originals], object]) -> None:
        """`follow` guards the kind of a value that the callee has made, and gives what the run goes on with."""
        self.tape, self.follow = tape, follow
        self._mutable: dict[int, _MutableArgument] = {}

    def record(
        self,
        callee: object,
        method: str | None,
        run: Callable[..., object],
        arguments: Sequence[object],
        keywords: Mapping[str, object],
    ) -> object:
        positional = [self._argument(value) for value in arguments]
        named = {name: self._argument(value) for name, value in keywords.items()}
        with self.tape.calling(arguments, keywords, by_elements=True):
            value = run(*(each.plain for each in positional), **{name: each.plain for name, each in named.items()})
        operands = [each.operand for each in positional]
        named_operands = {name: each.operand for name, each in named.items()}
        if method is None:
            result = self.tape.add("call", callee, *operands, keywords=named_operands)
        else:
            result = self.tape.add("method", method, callee, *operands, keywords=named_operands)
        for argument in list(self._mutable.values()):
            if not isinstance(argument.original, ListContents | DictContents):
                self._write_back(argument)
        return self.follow(value, result, self._originals)

    @property
    def _originals(self) -> Originals:
        return {id(each.copy): each for each in self._mutable.values()}

    def _argument(self, value: object) -> _Argument:
        if not is_structure(value) or isinstance(value, torch.Size):
            return _Argument(concrete(value), value)
        if id(value) not in self._mutable:
            items = [self._argument(item) for item in items_of(value).values()]
            copy, operands = rebuilt(value, [item.plain for item in items]), [item.operand for item in items]
            if isinstance(value, tuple):
                return _Argument(copy, rebuilt(value, operands))
            if is_object(value):
                result = self.tape.assembled(type(value), dict(zip(items_of(value), operands)))
            elif isinstance(value, dict):
                result = self.tape.add("call", Builtin("dict"), dict(zip(value, operands)))
            else:
                result = self.tape.add("call", Builtin("list"), operands)
            self._mutable[id(value)] = _MutableArgument(value, copy, items_of(copy), result)
        return _Argument(self._mutable[id(value)].copy, self._mutable[id(value)].result)

    def _write_back(self, argument: _MutableArgument) -> None:
        tape, items, theirs = self.tape, items_of(argument.copy), items_of(argument.original)
        tape.guard_outline(argument.copy, argument.result, "after a call, its argument")
        for key, item in items.items():
            # A variable number may only happen to be the same.
            if key in argument.before and item is argument.before[key] and not isinstance(theirs[key], TracedNumber):
                items[key] = theirs[key]
                self._expect_same(theirs[key], tape.item(argument.result, key))
            else:
                items[key] = self.follow(item, tape.item(argument.result, key), self._originals)
        if [*items] != [*theirs] or any(items[key] is not theirs[key] for key in items):
            fill(argument.original, items)

    def _expect_same(self, item: object, now: Result) -> None:
        tape = self.tape
        if isinstance(item, tuple):
            tape.guard_outline(item, now, "after a call, an item of its argument")
            for position, part in enumerate(item):
                self._expect_same(part, tape.item(now, position))
        elif isinstance(item, torch.Tensor | None) or is_structure(item):
            tape.guard(tape.add("call", Builtin("is"), now, self._argument(item).operand), True, _LEFT)
        elif isinstance(item, int | float | str | torch.dtype) and concrete(item) == concrete(item):
            tape.guard(tape.add("call", Builtin("eq"), now, item), True, _LEFT)
