"""Comparisons and membership, and the methods that search."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial

from tensorscript.dialects import prim
from tensorscript.dialects.dtypes import BOOL, DType
from tensorscript.dialects.formula import Operand, Size, all_of, any_of, minimum, plain, select, symbol
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported, require
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import UNDEFINED, Builtin, Opaque, Token
from tensorscript.passes.specialize import calls
from tensorscript.passes.specialize.abstract.program import ClassInfo
from tensorscript.passes.specialize.abstract.values import (
    Mutable,
    Object,
    Record,
    Value,
    expect_number,
    expect_size,
    is_integer,
    is_number,
    is_plain,
    is_static,
    is_string,
    kind_of,
)
from tensorscript.passes.specialize.builtins import dicts, iteration, numbers, sequences, unpacking
from tensorscript.passes.specialize.builtins.arithmetic import by_method, fits_tensor, tensor_operation
from tensorscript.passes.specialize.builtins.general import has_method, negate, truth
from tensorscript.passes.specialize.builtins.identity import is_
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Loop, Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin, fold, is_builtin
from tensorscript.passes.specialize.core.tables import Table
from tensorscript.passes.specialize.language import loops, objects


def _same_item(m: Machine, a: Value, b: Value) -> Operand:
    """How containers compare their items."""

    def narrowed() -> Value:
        left, right = narrow(m, a), narrow(m, b)
        numbers.refuse_nan([left, right], "look for a NaN among NaNs: use `math.isnan`")
        return (left is right and isinstance(left, Tensor | Object)) or equal(m, left, right)

    return expect_number(m.attempt(narrowed))


def _compare_sequences(m: Machine, name: str, a: Value, b: Value) -> Value:
    left, right = sequences.length(m, a), sequences.length(m, b)
    by_length = plain(numbers.python_operator(name)(left, right))
    ours, theirs = sequences.known_items(m, a), sequences.known_items(m, b)
    if name == "eq" and ours is not None and theirs is not None:
        if by_length is False or all(is_number(item) for item in (*ours, *theirs)):
            return by_length and plain(all_of([_same_item(m, x, y) for x, y in zip(ours, theirs)]))

    def body(loop: Loop, values: Sequence[Value]) -> None:
        position = expect_size(values[0])
        shorter = plain(minimum(left, right))
        loops.report_remaining(m, plain(shorter - position), must_unroll=ours is not None or theirs is not None)
        loop.leave_unless(position < shorter, by_length)
        x, y = (m.attempt(partial(sequences.item_at, m, side, position)) for side in (a, b))
        m.unless(_same_item(m, x, y), lambda: loop.leave(name != "eq" and compare(m, name, x, y)))
        loop.proceed(loops.successor(position))

    return m.branch(name != "eq" or by_length, lambda: loops.run_loop(m, body, [0])[0], lambda: False)


def _refuse_numpy_comparison(a: Value, b: Value) -> None:
    """What NumPy answers otherwise than torch does."""
    if isinstance(a, Tensor) and a.flavor in ("numpy", "numpy_read_only") and b is None:
        raise Unsupported("comparing each element with None is not supported: use `is None`")
    name = b.name if isinstance(b, Builtin) else b
    if isinstance(a, DType) and isinstance(name, str) and a.name in (name, f"{name}64"):
        raise Unsupported(f"only NumPy holds a dtype equal to a name or a Python type: compare with np.{a.name}")


def _refuse_opaque(a: Value, b: Value, name: str) -> None:
    """What compiled code cannot use is known only to differ from its own dtypes, functions, classes and None."""
    if isinstance(a, Opaque) and (name not in ("eq", "ne") or isinstance(b, Opaque) or not is_static(b)):
        raise Unsupported(a.description)


def _unwrapped(value: Value) -> Value:
    return value.items if isinstance(value, Record) else value


def _compare_builtin(m: Machine, name: str, a: Value, b: Value) -> Value:
    if fits_tensor(a, b):
        return tensor_operation(m, name, [a, b])
    for pair in ((a, b), (b, a)):
        _refuse_numpy_comparison(*pair)
        _refuse_opaque(*pair, name)
    if name == "ne":
        return negate(equal(m, a, b))
    if name == "eq" and isinstance(a, DType) and isinstance(b, DType):
        # A NumPy dtype equals its scalar class. Older files hold torch's dtype in place of either.
        return a.name == b.name
    a, b = objects.enum_value(m, a), objects.enum_value(m, b)
    if is_number(a) and is_number(b):
        return numbers.compare(name, a, b)
    if is_plain(a) and is_plain(b) and not isinstance(a, tuple):
        return fold(numbers.python_operator(name), a, b)
    if is_string(a) and is_string(b):
        texts = (boxing.lower(m, a), boxing.lower(m, b))
        if name == "eq":
            return symbol(m.runtime(Routine.STRINGS_EQUAL, texts), BOOL)
        return numbers.python_operator(name)(symbol(m.runtime(Routine.STRINGS_COMPARE, texts)), 0)
    if {kind_of(a), kind_of(b)} <= {"set", "dict_view"}:
        a, b = (side if kind_of(side) == "set" else call_builtin(m, "dict_view.as_set", [side], {}) for side in (a, b))
    if kind_of(a) == kind_of(b) == "range" and name == "eq":
        return _compare_sequences(m, name, a, b)
    if name == "eq" and kind_of(b) == "dict" and objects.is_ordered_dict(m, a) and objects.is_ordered_dict(m, b):
        return equal(m, *[unpacking.to_list(m, calls.call_method(m, side, "items")) for side in (a, b)])
    if kind_of(a) == kind_of(b):
        if kind_of(a) in ("list", "tuple") or (name == "eq" and kind_of(a) == "slice"):
            return _compare_sequences(m, name, _unwrapped(a), _unwrapped(b))
        if is_builtin(implementation := f"{kind_of(a)}.__{name}__"):
            return call_builtin(m, implementation, [a, b], {})
    if name == "eq":
        return a == b if isinstance(a, Token) else kind_of(a) == kind_of(b) and is_(m, a, b)
    names = f"'{objects.type_name(m, a)}' and '{objects.type_name(m, b)}'"
    raise Raise("TypeError", f"'{prim.COMPARISONS[name]}' not supported between instances of {names}")


def compare(m: Machine, name: str, a: Value, b: Value) -> Value:
    def narrowed() -> Value:
        left, right = narrow(m, a), narrow(m, b)
        return by_method(m, name, left, right, lambda: _compare_builtin(m, name, left, right))

    return m.attempt(narrowed)


def equal(m: Machine, a: Value, b: Value) -> Operand:
    return truth(m, compare(m, "eq", a, b))


@builtin("contains", "operator.contains")
def contains(m: Machine, container: Value, item: Value) -> Operand:
    container = narrow(m, container)
    if has_method(m, container, "__contains__"):
        return truth(m, calls.call_method(m, container, "__contains__", [item]))
    if is_builtin(implementation := f"{kind_of(container)}.__contains__"):
        return expect_number(call_builtin(m, implementation, [container, item], {}))
    if isinstance(container, Tensor):
        return truth(m, calls.call_method(m, compare(m, "eq", container, item), "any"))
    if (info := m.program.class_info(container)) and info.is_enum:
        return _enum_contains(m, info, narrow(m, item))
    known = sequences.known_items(m, container)
    if known is not None and all(is_number(value) for value in (item, *known)):
        # A long sequence of constants is searched as data: a comparison with each would nest too deeply.
        if is_static(item) or Table.of(m, known) is None:
            return plain(any_of([_same_item(m, item, value) for value in known]))
    return find(m, container, item) >= 0


def _enum_contains(m: Machine, enum: ClassInfo, item: Value) -> Operand:
    info = objects.class_of(m, item)
    if info is not None and enum.python_name in info.lineage:
        return True
    if sys.version_info >= (3, 12):
        if "_makes_own_members" in enum.attributes:
            raise Unsupported(f"compiled code cannot look for a value in {enum.name}: it is a Flag, or has _missing_")
        values = tuple(objects.get_field(m, member, "value") for member in objects.enum_members(m, enum))
        return find(m, values, item) >= 0
    if info is None or not info.is_enum:
        raise Raise("TypeError", f"unsupported operand type(s) for 'in': '{objects.type_name(m, item)}' and 'EnumType'")
    return False


def find(m: Machine, iterable: Value, item: Value) -> Size:
    """The position of the first equal item, or -1."""

    def step(loop: Loop, candidate: Value, position: Size) -> tuple[Size]:
        loop.leave_if(_same_item(m, candidate, item), position)
        return (loops.successor(position),)

    return expect_size(iteration.for_each(m, iterable, step, 0, exhausted=lambda _: (-1,))[0])


@builtin("list.index", "tuple.index")
def index(m: Machine, sequence: Value, item: Value, start: Value = None, stop: Value = None, /) -> Value:
    part = sequence
    first: Size = 0
    if start is not None:
        key = sequences.make_slice(m, start, stop)
        first, _, _ = sequences.range_parts(m, sequences.slice_range(m, key, sequences.length(m, sequence)))
        part = sequences.subscript(m, sequence, key)
    position = find(m, part, item)
    require(position >= 0, f"the value is not in the {kind_of(sequence)}", "ValueError")
    return plain(first + position)


@builtin("list.remove")
def remove(m: Machine, sequence: Mutable, item: Value) -> None:
    position = index(m, sequence, item)
    m.attempt(lambda: sequences.pop(m, sequence, position))


@builtin("list.count", "tuple.count")
def count(m: Machine, sequence: Value, item: Value) -> Value:
    def step(_: Loop, candidate: Value, total: Size) -> tuple[Operand]:
        return (numbers.arithmetic("add", total, _same_item(m, candidate, item)),)

    return iteration.for_each(m, sequence, step, 0)[0]


@builtin("range.__contains__")
def range_contains(m: Machine, positions: Record, item: Value) -> Value:
    if not is_integer(item := narrow(m, item)):
        return find(m, positions, item) >= 0
    (start, stop, step), item = sequences.range_parts(m, positions), numbers.index(m, item)
    is_between = select(step > 0, (start <= item) & (item < stop), (stop < item) & (item <= start))
    return plain(is_between & (item % step == start % step))


@builtin("dict.__eq__", "set.__eq__")
def equal_tables(m: Machine, a: Mutable, b: Mutable) -> Value:
    def step(loop: Loop, key: Value) -> tuple[()]:
        ours, theirs = (m.attempt(partial(dicts.get, m, side, key, UNDEFINED)) for side in (a, b))
        loop.leave_if(is_(m, theirs, UNDEFINED), False)
        loop.leave_unless(_same_item(m, ours, theirs), False)
        return ()

    same_size = plain(sequences.length(m, a) == sequences.length(m, b))
    return m.branch(
        same_size, lambda: iteration.for_each(m, dicts.iterate(m, a), step, exhausted=lambda: (True,))[0], lambda: False
    )


for _name in prim.COMPARISONS:
    builtin(_name, f"operator.{_name}")(lambda m, a, b, name=_name: compare(m, name, a, b))
