"""Calls that a trace records as one step, since the callee is compiled from its source."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.containers import refill
from tensorscript.frontend.trace.traces import Result
from tensorscript.tracing.numbers import TracedNumber
from tensorscript.tracing.values import concrete, items_of, rebuilt

if TYPE_CHECKING:
    from tensorscript.tracing.recorder import Recorder

_LEFT = "a call left an item of its argument as it was"


@dataclass
class _Loan:
    """A list or dict among the arguments."""

    original: Any
    copy: Any
    """What the callee gets, with plain numbers."""
    before: dict[Any, Any]
    result: Result


class WholeCall:
    """The callee has control flow: in another run it may give another kind of result, or change a list otherwise."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._loans: dict[int, _Loan] = {}

    def record(
        self, step: tuple[Any, ...], run: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        plain, operands = self._lend((*arguments, *keywords.values()))
        count = len(arguments)
        with self.recorder.calling(arguments, keywords, by_elements=True):
            value = run(*plain[:count], **dict(zip(keywords, plain[count:])))
        result = self.recorder.add(*step, *operands[:count], keywords=dict(zip(keywords, operands[count:])))
        for loan in self._loans.values():
            self._take_back(loan)
        return self.recorder.follow(value, result, may_differ=True)

    def _lend(self, value: Any) -> tuple[Any, Any]:
        """What the callee gets, and what the step does."""
        if not isinstance(value, tuple | list | dict) or isinstance(value, torch.Size):
            return concrete(value), value
        if id(value) not in self._loans:
            lent = {key: self._lend(item) for key, item in items_of(value).items()}
            plain, operands = ([pair[side] for pair in lent.values()] for side in (0, 1))
            if isinstance(value, tuple):
                return rebuilt(value, plain), rebuilt(value, operands)
            kind, operand = ("dict", dict(zip(lent, operands))) if isinstance(value, dict) else ("list", operands)
            copy, result = rebuilt(value, plain), self.recorder.add("call", Builtin(kind), operand)
            self._loans[id(value)] = _Loan(value, copy, items_of(copy), result)
        return self._loans[id(value)].copy, self._loans[id(value)].result

    def _take_back(self, loan: _Loan) -> None:
        recorder, items, theirs = self.recorder, items_of(loan.copy), items_of(loan.original)
        recorder.guard_outline(loan.copy, loan.result, "after a call, its argument")
        for key, item in items.items():
            # A variable number may only happen to be the same.
            if key in loan.before and item is loan.before[key] and not isinstance(theirs[key], TracedNumber):
                items[key] = theirs[key]
                self._expect_same(theirs[key], recorder.item(loan.result, key))
            else:
                items[key] = recorder.follow(item, recorder.item(loan.result, key), may_differ=True)
        if [*items] != [*theirs] or any(items[key] is not theirs[key] for key in items):
            refill(loan.original, items if isinstance(loan.original, dict) else items.values())

    def _expect_same(self, item: Any, now: Result) -> None:
        recorder = self.recorder
        if isinstance(item, tuple):
            recorder.guard_outline(item, now, "after a call, an item of its argument")
            for position, part in enumerate(item):
                self._expect_same(part, recorder.item(now, position))
        elif isinstance(item, torch.Tensor | list | dict | None):
            recorder.guard(recorder.add("call", Builtin("is"), now, self._lend(item)[1]), True, _LEFT)
        elif isinstance(item, int | float | str) and concrete(item) == concrete(item):
            recorder.guard(recorder.add("call", Builtin("eq"), now, item), True, _LEFT)
