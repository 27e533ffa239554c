# RUN: tsopt %s | filecheck %s

import math

import numpy as np


# CHECK: module.func @signature (%a: !prim.int, %b: !prim.union<!prim.float, !prim.none>
# CHECK-SAME: -> !prim.list<!prim.int> parameters ["a", "/", "b", "*rest", "flag", "**named"]
# CHECK-SAME: defaults {{.*}}["b", none], ["flag", true]
def signature(a: int, /, b: float | None = None, *rest, flag=True, **named) -> list[int]:
    return [a]


# A library's function is known by what it is, not by how it is spelled.
# CHECK: module.func @library
# CHECK: builtin<"math.sqrt">
# CHECK: aten.numpy.sum(%x, "axis" = %{{\w+}})
def library(x):
    return math.sqrt(2), np.sum(x, axis=0)


# CHECK-DAG: %[[CELL:\w+]] = prim.cell(
# CHECK-DAG: prim.closure @closure.lambda (%[[CELL]])
# CHECK-DAG: module.func @closure.lambda (%{{\w+}}: !prim.cell, %value:
def closure(step):
    return (lambda value: value + step)(1)


# CHECK: module.func @handlers
# CHECK: prim.finally {
# CHECK: prim.try
# CHECK: prim.floordiv(
# CHECK: } except {
# CHECK: builtin<"ZeroDivisionError">
# CHECK: prim.raise(
# CHECK: } cleanup {
# CHECK: module.call_method "append"
def handlers(n, log):
    try:
        return 1 // n
    except ZeroDivisionError:
        return 0
    finally:
        log.append(n)


# CHECK: module.func @comprehension
# CHECK: %[[LIST:\w+]] = prim.make_list()
# CHECK: prim.loop(
# CHECK: prim.has_next(
# CHECK: prim.advance(
# CHECK: module.call_method "append" (%[[LIST]],
def comprehension(items):
    return [item * 2 for item in items]


# What cannot be compiled is no error yet, since its branch may never run.
# CHECK: module.func @unsupported
# CHECK: prim.if(%debug)
# CHECK: prim.unsupported "'breakpoint' is not supported
def unsupported(debug):
    if debug:
        breakpoint()


examples = [
    (signature, 1),
    (library, np.ones(2)),
    (closure, 1),
    (handlers, 1, []),
    (comprehension, [1]),
    (unsupported, False),
]
