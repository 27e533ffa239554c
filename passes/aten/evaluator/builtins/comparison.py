"""Equality, order and membership, and the builtins made of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from tensorscript.dialects import prim
from tensorscript.dialects.dtypes import BOOL, INDEX, DType
from tensorscript.dialects.formula import Expr, Operand, all_of, any_of, apply, as_size, minimum, plain, select, symbol
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported, require
from tensorscript.dialects.terms import UNDEFINED, Builtin, Token
from tensorscript.passes.aten.evaluator import boxing, calls, loops, objects, types
from tensorscript.passes.aten.evaluator.builtins import dicts, iteration, numbers, sequences
from tensorscript.passes.aten.evaluator.builtins.arithmetic import by_method, fits_tensor, tensor_operation
from tensorscript.passes.aten.evaluator.builtins.general import is_, negate, special_method, truth
from tensorscript.passes.aten.evaluator.builtins.table import builtin, call_builtin, fold, is_builtin
from tensorscript.passes.aten.evaluator.machine import Machine
from tensorscript.passes.aten.evaluator.values import Object, Value, is_integer, is_number, is_plain, is_string, kind_of


def _same_item(m: Machine, a: Value, b: Value) -> Operand:
    """How containers compare their items."""
    return (a is b and isinstance(a, Tensor)) or equal(m, a, b)


def _compare_sequences(m: Machine, name: str, a: Value, b: Value) -> Value:
    left, right = sequences.length(m, a), sequences.length(m, b)
    by_length = plain(getattr(operator, name)(left, right))
    known = [sequences.known_items(m, side) for side in (a, b)]
    if name == "eq" and known[0] is not None and known[1] is not None:
        if by_length is False or all(is_number(item) for item in (*known[0], *known[1])):
            return by_length and plain(all_of(x == y for x, y in zip(*known)))

    def turn(loop: loops.Loop, values: Sequence[Value]) -> None:
        (position,) = values
        shorter = plain(minimum(left, right))
        loops.report_turns(m, plain(shorter - position), must_unroll=known != [None, None])
        m.branch(position < shorter, lambda: None, lambda: loop.leave(by_length))
        x, y = (m.attempt(lambda side=side: sequences.item_at(m, side, position)) for side in (a, b))  # type: ignore[misc]
        m.branch(_same_item(m, x, y), lambda: None, lambda: loop.leave(name != "eq" and compare(m, name, x, y)))
        loop.proceed(loops.successor(position))

    return m.branch(name != "eq" or by_length, lambda: loops.run_loop(m, turn, [0])[0], lambda: False)


def _refuse_numpy_comparison(a: Value, b: Value) -> None:
    """What NumPy answers otherwise than torch does."""
    if isinstance(a, Tensor) and a.flavor == "numpy" and b is None:
        raise Unsupported("comparing each element with None is not supported: use `is None`")
    name = b.name if isinstance(b, Builtin) else b
    if isinstance(a, DType) and isinstance(name, str) and a.name in (name, f"{name}64"):
        raise Unsupported(f"only NumPy holds a dtype equal to a name or a Python type: compare with np.{a.name}")


def _compare_builtin(m: Machine, name: str, a: Value, b: Value) -> Value:
    if fits_tensor(a, b):
        return tensor_operation(m, name, [a, b])
    _refuse_numpy_comparison(a, b)
    _refuse_numpy_comparison(b, a)
    if name == "ne":
        return negate(equal(m, a, b))
    a, b = objects.enum_value(m, a), objects.enum_value(m, b)
    if (is_plain(a) and is_plain(b)) or (is_number(a) and is_number(b)):
        return plain(fold(getattr(operator, name), a, b))
    if is_string(a) and is_string(b):
        texts = (boxing.lower(m, a), boxing.lower(m, b))
        if name == "eq":
            return symbol(m.runtime("strings.equal", texts, BOOL.ir_type), BOOL)
        return getattr(operator, name)(symbol(m.runtime("strings.compare", texts, INDEX.ir_type)), 0)
    if {kind_of(a), kind_of(b)} <= {"set", "dict_view"}:
        a, b = (side if kind_of(side) == "set" else dicts.view_as_set(m, side) for side in (a, b))
    if kind_of(a) == kind_of(b) == "range" and name == "eq":
        return _compare_sequences(m, name, a, b)
    if kind_of(a) == kind_of(b):
        if kind_of(a) in ("list", "tuple") or (name == "eq" and kind_of(a) == "slice"):
            return _compare_sequences(m, name, getattr(a, "items", a), getattr(b, "items", b))
        if is_builtin(implementation := f"{kind_of(a)}.__{name}__"):
            return call_builtin(m, implementation, [a, b], {})
    if name == "eq":
        return a == b if isinstance(a, Token) else kind_of(a) == kind_of(b) and is_(m, a, b)
    names = f"'{objects.type_name(m, a)}' and '{objects.type_name(m, b)}'"
    raise Raise("TypeError", f"'{prim.COMPARISONS[name]}' not supported between instances of {names}")


def compare(m: Machine, name: str, a: Value, b: Value) -> Value:
    def narrowed() -> Value:
        left, right = boxing.narrow(m, a), boxing.narrow(m, b)
        return by_method(m, name, left, right, lambda: _compare_builtin(m, name, left, right))

    return m.attempt(narrowed)


def equal(m: Machine, a: Value, b: Value) -> Operand:
    return truth(m, compare(m, "eq", a, b))


@builtin("contains", "operator.contains")
def contains(m: Machine, container: Value, item: Value) -> Operand:
    container = boxing.narrow(m, container)
    if special_method(m, container, "__contains__"):
        return truth(m, calls.call_method(m, container, "__contains__", [item]))
    if is_builtin(implementation := f"{kind_of(container)}.__contains__"):
        return call_builtin(m, implementation, [container, item], {})  # type: ignore[no-any-return]
    if isinstance(container, Tensor):
        return truth(m, calls.call_method(m, compare(m, "eq", container, item), "any"))
    known = sequences.known_items(m, container)
    if known is not None and all(is_number(value) for value in (item, *known)):
        return plain(any_of(item == value for value in known))  # type: ignore[no-any-return]
    return find(m, container, item) >= 0


def find(m: Machine, iterable: Value, item: Value) -> Expr | int:
    """The position of the first equal item, or -1."""

    def step(loop: loops.Loop, candidate: Value, position: Value) -> tuple[Value]:
        m.branch(_same_item(m, candidate, item), lambda: loop.leave(position), lambda: None)
        return (loops.successor(position),)

    return iteration.for_each(m, iterable, step, 0, exhausted=lambda _: (-1,))[0]  # type: ignore[no-any-return]


@builtin("list.index", "tuple.index")
def index(m: Machine, sequence: Value, item: Value, start: Value = None, stop: Value = None, /) -> Value:
    part, first = sequence, 0
    if start is not None:
        key = sequences.make_slice(m, start, stop)
        first = sequences.slice_range(m, key, sequences.length(m, sequence)).items[0]
        part = sequences.subscript(m, sequence, key)
    position = find(m, part, item)
    require(position >= 0, f"the value is not in the {kind_of(sequence)}", "ValueError")
    return plain(first + position)


@builtin("list.remove")
def remove(m: Machine, sequence: Value, item: Value) -> None:
    position = index(m, sequence, item)
    m.attempt(lambda: sequences.pop(m, sequence, position))


@builtin("list.count", "tuple.count")
def count(m: Machine, sequence: Value, item: Value) -> Value:
    def step(_: loops.Loop, candidate: Value, total: Value) -> tuple[Value]:
        return (numbers.arithmetic("add", total, _same_item(m, candidate, item)),)

    return iteration.for_each(m, sequence, step, 0)[0]


def _key_function(m: Machine, key: Value) -> Callable[[Value], Value]:
    key = boxing.narrow(m, key)
    return lambda item: item if key is None else m.attempt(lambda: calls.call(m, key, [item], {}))


def _extreme(name: str, better: str) -> None:
    @builtin(name)
    def function(m: Machine, *values: Value, key: Value = None, default: Value = UNDEFINED) -> Value:
        rank = _key_function(m, key)

        def step(_: loops.Loop, item: Value, best: Value, best_rank: Value) -> Value:
            pair = (item, rank(item))

            def challenge() -> Value:
                old = (boxing.current(m, best), boxing.current(m, best_rank))
                wins = truth(m, compare(m, better, pair[1], old[1]))
                if isinstance(wins, Expr) and all(is_number(a) and kind_of(a) == kind_of(b) for a, b in zip(pair, old)):
                    return tuple(_choose(wins, a, b, name if key is None else None) for a, b in zip(pair, old))
                return m.branch(wins, lambda: pair, lambda: old)

            return m.branch(is_(m, best, UNDEFINED), lambda: pair, challenge)

        best, _ = iteration.for_each(m, values[0] if len(values) == 1 else values, step, UNDEFINED, UNDEFINED)
        if default is UNDEFINED:
            require(negate(is_(m, best, UNDEFINED)), f"{name}() arg is an empty sequence", "ValueError")
        return m.branch(is_(m, best, UNDEFINED), lambda: default, lambda: boxing.current(m, best))


def _choose(wins: Expr, new: Operand, old: Operand, extreme: str | None) -> Value:
    return plain(apply(f"{extreme}imum", new, old) if extreme and kind_of(new) == "int" else select(wins, new, old))


@builtin("list.sort")
def sort(m: Machine, items: Value, *, key: Value = None, reverse: Value = False) -> None:
    rank, descending = _key_function(m, key), m.decide(truth(m, reverse))
    ranks = m.allocate("list", ())

    def note(_: loops.Loop, item: Value) -> tuple[()]:
        ranked = rank(item)
        m.attempt(lambda: sequences.append(m, ranks, _comparable(m, ranked)))
        return ()

    iteration.for_each(m, items, note)
    known, known_ranks = m.contents(items), m.contents(ranks)
    if known is not None and known_ranks is not None and all(map(is_plain, known_ranks)):
        order = fold(sorted, range(len(known)), key=known_ranks.__getitem__, reverse=descending)
        sequences.replace_items(m, items, [known[position] for position in order])
        return
    if _holds_objects(boxing.materialize(m, ranks).summary.part("item")):
        return _insertion_sort(m, items, ranks, descending)
    heap = sequences.mutable(m, items, resized=False)
    operands = (heap.ssa, boxing.materialize(m, ranks).ssa, *m.numbers(descending))
    is_sorted = symbol(m.runtime("ordering.sort", operands, BOOL.ir_type, effect="containers"), BOOL)
    require(is_sorted, "only numbers, strings, and tuples or lists of them can be sorted at run time", "TypeError")


def _holds_objects(type_: types.Type) -> bool:
    if isinstance(type_, types.TupleType | types.Union):
        return any(map(_holds_objects, type_.items if isinstance(type_, types.TupleType) else type_.members))
    if isinstance(type_, types.StaticType):
        return isinstance(type_.value, Object)
    return isinstance(type_, types.HeapType) and type_.summary.kind in ("object", "set")


def _insertion_sort(m: Machine, items: Value, ranks: Value, descending: bool) -> None:
    """For keys that the program itself compares. Bisection keeps those comparisons few."""
    placed, placed_ranks = m.allocate("list", ()), m.allocate("list", ())

    def place(_: loops.Loop, pair: Value) -> tuple[()]:
        def bisect(loop: loops.Loop, bounds: Sequence[Value]) -> None:
            low, high = bounds
            m.branch(low < high, lambda: None, lambda: loop.leave(low))
            middle = as_size(plain((low + high) // 2))
            other = m.attempt(lambda: sequences.item_at(m, placed_ranks, middle))
            is_before = truth(m, compare(m, "lt", *((other, pair[1]) if descending else (pair[1], other))))
            loop.proceed(*m.branch(is_before, lambda: (low, middle), lambda: (loops.successor(middle), high)))

        (position,) = loops.run_loop(m, bisect, [0, sequences.length(m, placed)])
        sequences.insert(m, placed, position, pair[0])
        sequences.insert(m, placed_ranks, position, pair[1])
        return ()

    iteration.for_each(m, iteration.zip_(m, items, ranks), place)
    sequences.clear(m, items)
    sequences.extend(m, items, placed)


@builtin("range.__contains__")
def range_contains(m: Machine, positions: Value, item: Value) -> Value:
    if not is_integer(item := boxing.narrow(m, item)):
        return find(m, positions, item) >= 0
    (start, stop, step), item = positions.items, numbers.index(m, item)
    is_between = select(step > 0, (start <= item) & (item < stop), (stop < item) & (item <= start))
    return plain(is_between & (item % step == start % step))


def _comparable(m: Machine, value: Value) -> Value:
    value = objects.enum_value(m, boxing.narrow(m, value))
    if isinstance(value, tuple):
        return tuple(_comparable(m, part) if isinstance(part, Tensor) and not part.rank else part for part in value)
    return numbers.scalar(m, value) if isinstance(value, Tensor) else value


@builtin("sorted")
def sorted_(m: Machine, iterable: Value, /, *, key: Value = None, reverse: Value = False) -> Value:
    items = iteration.to_list(m, iterable)
    m.attempt(lambda: sort(m, items, key=key, reverse=reverse))
    return items


@builtin("dict.__eq__", "set.__eq__")
def equal_tables(m: Machine, a: Value, b: Value) -> Value:
    def step(loop: loops.Loop, key: Value) -> tuple[()]:
        ours, theirs = (m.attempt(lambda side=side: dicts.get(m, side, key, UNDEFINED)) for side in (a, b))  # type: ignore[misc]
        m.branch(is_(m, theirs, UNDEFINED), lambda: loop.leave(False), lambda: None)
        m.branch(_same_item(m, ours, theirs), lambda: None, lambda: loop.leave(False))
        return ()

    same_size = plain(sequences.length(m, a) == sequences.length(m, b))
    return m.branch(same_size, lambda: iteration.for_each(m, a, step, exhausted=lambda: (True,))[0], lambda: False)


for _name in prim.COMPARISONS:
    builtin(_name, f"operator.{_name}")(lambda m, a, b, name=_name: compare(m, name, a, b))
_extreme("max", "gt")
_extreme("min", "lt")
