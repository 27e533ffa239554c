"""`sum` and `math.prod`."""

from __future__ import annotations

import sys

from tensorscript.dialects.dtypes import FLOAT64
from tensorscript.dialects.formula import Operand, plain, select
from tensorscript.passes.specialize.abstract.values import Value, expect_number, is_number, kind_of
from tensorscript.passes.specialize.builtins import iteration, numbers
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core.machine import Loop, Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin

_COMPENSATES_FLOATS, _COMPENSATES_INTS = sys.version_info >= (3, 12), sys.version_info >= (3, 14)
"""Whether `sum` keeps what is lost when such an item is added to a float, and adds that at the end."""


def _accumulate(m: Machine, operator: str, iterable: Value, start: Value) -> Value:
    def step(_: Loop, item: Value, total: Value) -> tuple[Value]:
        return (call_builtin(m, operator, [total, item], {}),)

    return iteration.for_each(m, iterable, step, start)[0]


def _add_compensated(total: Operand, lost: Operand, item: Operand) -> tuple[Operand, Operand]:
    """Neumaier's step: the rounded sum, and all that rounding has lost so far."""
    a, b = numbers.as_number(total, FLOAT64), numbers.as_number(item, FLOAT64)
    rounded = numbers.arithmetic("add", plain(a), plain(b))
    error = select(abs(a) >= abs(b), (a - rounded) + b, (b - rounded) + a)
    return rounded, numbers.arithmetic("add", lost, plain(error))


def _corrected(total: Value, lost: Operand) -> Value:
    if not is_number(total) or kind_of(total) != "float":
        return total
    error = numbers.as_number(lost, FLOAT64)
    return plain(select((error != 0) & numbers.is_finite(error), total + error, total))


@builtin("sum")
def sum_(m: Machine, iterable: Value, /, start: Value = 0) -> Value:
    if not _COMPENSATES_FLOATS:
        return _accumulate(m, "add", iterable, start)

    def step(_: Loop, item: Value, total: Value, lost: Operand) -> tuple[Value, Value]:
        item, total = narrow(m, item), narrow(m, total)
        if not is_number(total) or kind_of(total) != "float" or not is_number(item):
            return call_builtin(m, "add", [_corrected(total, lost), item], {}), 0.0
        if kind_of(item) == "float" or _COMPENSATES_INTS:
            return _add_compensated(total, lost, item)
        return numbers.arithmetic("add", total, item), lost

    total, lost = iteration.for_each(m, iterable, step, start, 0.0)
    return m.attempt(lambda: _corrected(narrow(m, total), expect_number(lost)))


@builtin("math.prod")
def product(m: Machine, iterable: Value, /, start: Value = 1) -> Value:
    return _accumulate(m, "mul", iterable, start)
