"""`defaultdict` and `Counter`: dicts whose class says what a missing key gives."""

from __future__ import annotations

from tensorscript.dialects.operators.core import Unsupported
from tensorscript.dialects.terms import Builtin
from tensorscript.passes.aten.evaluator import boxing, calls
from tensorscript.passes.aten.evaluator.builtins import comparison, dicts, iteration, sequences
from tensorscript.passes.aten.evaluator.builtins.table import builtin, call_builtin
from tensorscript.passes.aten.evaluator.machine import Machine
from tensorscript.passes.aten.evaluator.values import Object, Value, kind_of

_FACTORIES = ("bool", "dict", "float", "int", "list", "set", "str", "tuple")


def _define_defaultdict(factory: str) -> None:
    @builtin(f"collections.defaultdict[{factory}].__missing__")
    def missing(m: Machine, table: Value, key: Value) -> Value:
        value = call_builtin(m, factory, (), {})
        dicts.assign(m, table, key, value)
        return value


@builtin("collections.defaultdict")
def make_defaultdict(m: Machine, factory: Value = None, source: Value = (), /, **keywords: Value) -> Object:
    factory = boxing.narrow(m, factory)
    if not isinstance(factory, Builtin) or factory.name not in _FACTORIES:
        raise Unsupported(f"the factory of a compiled defaultdict must be one of {', '.join(_FACTORIES)}")
    table = m.allocate("dict", {}, Builtin(f"collections.defaultdict[{factory.name}]"))
    dicts.update(m, table, source, **keywords)
    return table


@builtin("collections.Counter")
def make_counter(m: Machine, source: Value = None, /, **keywords: Value) -> Object:
    counter = m.allocate("dict", {}, dicts.COUNTER)
    count(m, counter, source, **keywords)
    return counter


@builtin("collections.Counter.update")
def count(m: Machine, counter: Value, source: Value = None, /, **keywords: Value) -> None:
    def add(key: Value, amount: Value) -> tuple[()]:
        old = m.attempt(lambda: dicts.get(m, counter, key, 0))
        total = m.attempt(lambda: call_builtin(m, "add", [amount, old], {}))
        m.attempt(lambda: dicts.assign(m, counter, key, total))
        return ()

    if kind_of(source := boxing.narrow(m, source)) == "dict":
        iteration.for_each(m, calls.call_method(m, source, "items"), lambda _, pair: add(*pair))
    elif source is not None:
        iteration.for_each(m, source, lambda _, item: add(item, 1))
    for key, amount in keywords.items():
        add(key, amount)


@builtin("collections.Counter.__missing__")
def missing_count(m: Machine, counter: Value, key: Value) -> int:
    return 0


@builtin("collections.Counter.total")
def total(m: Machine, counter: Value) -> Value:
    return call_builtin(m, "sum", [calls.call_method(m, counter, "values")], {})


@builtin("dict.entry_value")
def _entry_value(m: Machine, entry: Value) -> Value:
    return sequences.getitem(m, entry, 1)


@builtin("collections.Counter.most_common")
def most_common(m: Machine, counter: Value, n: Value = None) -> Value:
    entries = calls.call_method(m, counter, "items")
    ranked = comparison.sorted_(m, entries, key=Builtin("dict.entry_value"), reverse=True)
    if (n := boxing.narrow(m, n)) is None:
        return ranked
    key = sequences.make_slice(m, call_builtin(m, "max", [n, 0], {}))
    return m.attempt(lambda: sequences.subscript(m, ranked, key))


for _factory in _FACTORIES:
    _define_defaultdict(_factory)
