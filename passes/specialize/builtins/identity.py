"""The operator `is`."""

from __future__ import annotations

from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.errors import REFUSAL, Place
from tensorscript.dialects.formula import Expr, Op, Operand, Size, all_of, any_of, plain, symbol
from tensorscript.dialects.interface import Sentinel
from tensorscript.dialects.operators.core import Tensor, require
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import UNDEFINED, Builtin, Ref
from tensorscript.passes.specialize.abstract.types import Anything
from tensorscript.passes.specialize.abstract.values import (
    Heap,
    Object,
    Record,
    Tagged,
    Text,
    Value,
    expect_number,
    expect_size,
    is_integer,
    is_number,
    is_same,
    is_static,
    is_string,
    kind_of,
    static_type,
    tuple_items,
)
from tensorscript.passes.specialize.builtins.general import class_of, negate, python_name, tag_test
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin, run_builtin
from tensorscript.passes.specialize.language import objects

_SMALL_INTS = range(-5, 257)
"""CPython has one object for each of these."""


def _may_be_shared(value: Value) -> bool:
    """Whether equal objects of the program may be one object in the compiler, as constants and formulas are."""
    return value.op is not Op.SYMBOL if isinstance(value, Expr) else isinstance(value, int | float | str)


def _length(m: Machine, value: Value) -> Size:
    return expect_size(run_builtin(m, "len", value))


def _are_alike(m: Machine, a: Value, b: Value) -> Operand:
    """Whether two values may be one object. It runs no code of the program."""

    def narrowed() -> Value:
        left, right = narrow(m, a), narrow(m, b)
        if kind_of(left) != kind_of(right) or class_of(left) != class_of(right):
            return False
        if is_number(left) and is_number(right):
            return plain(any_of([left == right, (left != left) & (right != right)]))
        if is_string(left):
            return run_builtin(m, "eq", left, right)
        if kind_of(left) != "tuple":
            return is_(m, left, right)
        ours, theirs = tuple_items(left), tuple_items(right)
        if ours is None or theirs is None:
            return plain(_length(m, left) == _length(m, right))
        return len(ours) == len(theirs) and plain(all_of([_are_alike(m, x, y) for x, y in zip(ours, theirs)]))

    return expect_number(m.attempt(narrowed))


def _is_supplied(m: Machine, value: Value) -> bool:
    if isinstance(value, Text):
        return isinstance(value.ssa.owner, rt.InputOp)
    return isinstance(value, str) and m.session.supplied.get(value) is value


def _is_sentinel(m: Machine, value: str, other: Value) -> bool:
    """As in `mode is DEFAULT`. CPython interns the literals that look like names, so equal ones are one object."""
    is_name = value.isascii() and value.replace("_", "a").isalnum()
    return is_name and _is_supplied(m, value) and _is_supplied(m, other)


def _assume_interned(m: Machine, text: str) -> None:
    """Have the caller guard that it supplies no copy of this string."""
    chain = m.chain()
    users = [place for place in chain if not place.is_library]
    place = next(reversed(users or chain), Place("<unknown>", 0))
    m.boundary.sentinels.setdefault(text, Sentinel(text, place.file, place.line, place.column, place.function))


def _is_same_immutable(m: Machine, a: Value, b: Value) -> Operand:
    """Compiled code copies numbers, strings and tuples, so it knows only that different ones are not one object."""
    are_alike, kind = _are_alike(m, a, b), kind_of(a)
    if kind == "bool" or are_alike is False:
        return are_alike
    for value, other in ((a, b), (b, a)):
        if isinstance(value, str) and _is_sentinel(m, value, other):
            _assume_interned(m, value)
            return are_alike
    is_unique: Operand = False
    if is_integer(a):
        is_unique = (a >= _SMALL_INTS[0]) & (a <= _SMALL_INTS[-1])
    elif kind != "float":
        is_unique = _length(m, a) == 0
    reason = f"compiled code cannot tell whether two equal values of type {kind} are one object: use `==`"
    require(plain(any_of([negate(are_alike), is_unique])), reason, REFUSAL)
    return are_alike


def _ask_runtime(m: Machine, a: Value, b: Value) -> Expr:
    return symbol(m.runtime(Routine.VALUES_IDENTICAL, (boxing.box(m, a), boxing.box(m, b))), BOOL)


def _note_distinct(m: Machine, a: Value, b: Value) -> None:
    """If both are objects or containers of the caller's, the next call may give one for both."""
    if objects.is_enum_member(m, a) or ((info := objects.class_of(m, a)) is not None and info.is_module):
        # Their guards are on identity anyway.
        return
    given = (*m.boundary.instances.items(), *m.inputs.values.items())
    names = {id(value): name for name, value in given if isinstance(name, str) and (value is a or value is b)}
    if len(names) == 2:
        m.boundary.distinct[names[id(a)], names[id(b)]] = None


def _is_same_tensor(m: Machine, a: Tensor, b: Tensor) -> Operand:
    """For two tensors that the evaluator holds apart. One may yet be the other, if it came out of a container."""
    names = m.inputs.names
    if a in names and b in names:
        m.boundary.distinct[names[a], names[b]] = None
        return False
    if a.is_view or b.is_view or all(isinstance(t.base.owner, aten.NewTensorOp) or t in names for t in (a, b)):
        return False
    return _ask_runtime(m, a, b)


def _is_in_runtime(m: Machine, value: Value) -> bool:
    return isinstance(value, Heap) or (isinstance(value, Object) and isinstance(m.stored(value), Heap))


@builtin("is", "operator.is_")
def is_(m: Machine, a: Value, b: Value) -> Operand:
    a, b = boxing.current(m, a), boxing.current(m, b)
    if isinstance(b, Tagged):
        a, b = b, a
    if isinstance(a, Tagged) and is_static(b) and not m.program.class_info(b):
        tag = static_type(b).tag
        return a.tag == tag if isinstance(a.type, Anything) else tag_test(m, a, lambda member: member.tag == tag)
    if a is b and not _may_be_shared(a):
        return True
    a, b = narrow(m, a), narrow(m, b)
    if isinstance(a, Ref | Builtin) and isinstance(b, Ref | Builtin):
        return a == b or (isinstance(a, Ref) == isinstance(b, Ref) and python_name(m, a) == python_name(m, b))
    if isinstance(a, Object | Heap) and isinstance(b, Object | Heap) and a is not b and a.kind == b.kind:
        _note_distinct(m, a, b)
    if kind_of(a) != kind_of(b) or is_static(a) or is_static(b):
        return is_same(a, b)
    if is_number(a) or is_string(a) or kind_of(a) == "tuple":
        return _is_same_immutable(m, a, b)
    if isinstance(a, Record):
        return is_same(a, b)
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return _is_same_tensor(m, a, b)
    if not (_is_in_runtime(m, a) and _is_in_runtime(m, b)):
        return a is b
    m.boundary.compares_containers = True
    return _ask_runtime(m, a, b)


def is_defined(m: Machine, value: Value) -> Operand:
    return negate(is_(m, value, UNDEFINED))
