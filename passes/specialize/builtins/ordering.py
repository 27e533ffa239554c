"""`min`, `max` and sorting."""

from __future__ import annotations

from collections.abc import Callable

from tensorscript.dialects.abi import Comparison
from tensorscript.dialects.errors import REFUSAL
from tensorscript.dialects.formula import Expr, Op, Operand, apply, plain, select, symbol
from tensorscript.dialects.operators.core import Tensor, require
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.passes.specialize import calls, prelude
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.values import (
    Items,
    Mutable,
    Object,
    Value,
    expect_tuple,
    is_number,
    is_plain,
    kind_of,
)
from tensorscript.passes.specialize.builtins import iteration, numbers, sequences, set_order, unpacking
from tensorscript.passes.specialize.builtins.comparison import compare
from tensorscript.passes.specialize.builtins.general import truth
from tensorscript.passes.specialize.builtins.identity import is_, is_defined
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Loop, Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin, fold
from tensorscript.passes.specialize.language import objects


def _key_function(m: Machine, key: Value) -> Callable[[Value], Value]:
    key = narrow(m, key)
    return lambda item: item if key is None else m.attempt(lambda: calls.call(m, key, [item], {}))


def _to_be_ordered(m: Machine, iterable: Value, key: Value) -> Value:
    """Members of a set tie only by a key, so without one their order does not matter."""
    return set_order.in_any_order(m, iterable) if narrow(m, key) is None else iterable


def _extreme(name: str, better: str) -> None:
    @builtin(name)
    def function(m: Machine, *values: Value, key: Value = None, default: Value = UNDEFINED) -> Value:
        rank = _key_function(m, key)

        def step(_: Loop, item: Value, best: Value, best_rank: Value) -> Items:
            new = (item, rank(item))

            def challenge() -> Value:
                old = (boxing.current(m, best), boxing.current(m, best_rank))
                wins = truth(m, compare(m, better, new[1], old[1]))
                return _winner(m, wins, new, old, name if key is None else None)

            return expect_tuple(m.branch(is_(m, best, UNDEFINED), lambda: new, challenge))

        items = values[0] if len(values) == 1 else values
        best, _ = iteration.for_each(m, _to_be_ordered(m, items, key), step, UNDEFINED, UNDEFINED)
        if default is UNDEFINED:
            require(is_defined(m, best), f"{name}() arg is an empty sequence", "ValueError")
        return m.branch(is_(m, best, UNDEFINED), lambda: default, lambda: boxing.current(m, best))


def _winner(m: Machine, wins: Operand, new: Items, old: Items, extreme: str | None) -> Value:
    """Between numbers of one type it takes no branch, so that `max(size, 1)` stays a formula."""
    pairs = [(a, b) for a, b in zip(new, old) if is_number(a) and is_number(b) and kind_of(a) == kind_of(b)]
    if isinstance(wins, Expr) and len(pairs) == len(new):
        return tuple(_choose(wins, a, b, extreme) for a, b in pairs)
    return m.branch(wins, lambda: new, lambda: old)


def _choose(wins: Expr, new: Operand, old: Operand, extreme: str | None) -> Value:
    return plain(apply(Op(f"{extreme}imum"), new, old) if extreme and kind_of(new) == "int" else select(wins, new, old))


@builtin("list.sort")
def sort(m: Machine, items: Mutable, *, key: Value = None, reverse: Value = False) -> None:
    """Python sorts by keys that are constants, compiled code by keys that are objects, and the runtime by the rest."""
    rank, descending = _key_function(m, key), m.decide(truth(m, reverse))
    ranks = m.allocate("list", ())

    def add_rank(item: Value) -> None:
        ranked = rank(item)
        m.attempt(lambda: sequences.append(m, ranks, _comparable(m, ranked)))

    iteration.visit(m, items, add_rank)
    known, known_ranks = m.items(items), m.items(ranks)
    if known is not None and known_ranks is not None and is_plain(known_ranks) and not _holds_nan(known_ranks):
        order: list[int] = fold(sorted, range(len(known)), key=known_ranks.__getitem__, reverse=descending)
        sequences.replace_items(m, items, [known[position] for position in order])
    elif _holds_objects(boxing.materialize(m, ranks).summary.part("item")):
        prelude.call(m, "insertion_sort", items, ranks, descending)
    else:
        _sort_in_runtime(m, items, ranks, descending)


def _sort_in_runtime(m: Machine, items: Mutable, ranks: Mutable, descending: bool) -> None:
    heap = sequences.mutable(m, items, resized=False)
    operands = (heap.ssa, boxing.materialize(m, ranks).ssa, *m.numbers(descending))
    failure = symbol(m.runtime(Routine.ORDERING_SORT, operands))
    require(failure != int(Comparison.UNORDERED), "compiled code cannot sort by a key that is NaN", REFUSAL)
    require(failure == 0, "only numbers, strings, and tuples or lists of them can be sorted at run time", "TypeError")


def _holds_nan(rank: Value) -> bool:
    return any(map(_holds_nan, rank)) if isinstance(rank, tuple) else bool(rank != rank)


def _holds_objects(type_: types.Type) -> bool:
    return any(
        (isinstance(leaf, types.StaticType) and isinstance(leaf.value, Object))
        or (isinstance(leaf, types.HeapType) and leaf.summary.kind in ("object", "set"))
        for leaf in types.leaves_of(type_)
    )


def _comparable(m: Machine, value: Value) -> Value:
    value = objects.enum_value(m, narrow(m, value))
    if isinstance(value, tuple):
        return tuple(_comparable(m, part) if _is_scalar(part) else part for part in value)
    value = numbers.scalar(m, value) if isinstance(value, Tensor) else value
    numbers.refuse_nan([value], "sort by a key that is NaN")
    return value


def _is_scalar(value: Value) -> bool:
    return is_number(value) or (isinstance(value, Tensor) and not value.rank)


@builtin("sorted")
def sorted_(m: Machine, iterable: Value, /, *, key: Value = None, reverse: Value = False) -> Value:
    items = unpacking.to_list(m, _to_be_ordered(m, iterable, key))
    m.attempt(lambda: sort(m, items, key=key, reverse=reverse))
    return items


_extreme("max", "gt")
_extreme("min", "lt")
