"""Whether a value has the type that a variant was compiled for.

A pattern is an array of ints: a tag, its own length, and then

| for a | what follows |
|---|---|
| tensor | IS_DENSE or IS_STRIDED; a rule for each size; its order if dense, else each stride or ANY |
| list, set, dict, tuple | the patterns of its item; of its key; of its key and value; of each item |
| UNION | the alternatives |

A rule is the size itself, or ANY, or `FIRST_NAME - 2 n - m` for the size named n, which is at least 2 if m is 1.
"""

from __future__ import annotations

from tensorscript.backend.native.language import Array, Value, reinterpret
from tensorscript.backend.runtime import tensors
from tensorscript.backend.runtime.structs import Sequence, Table, Tensor
from tensorscript.backend.runtime.values import kind_of
from tensorscript.dialects.abi import Kind

UNION = 7
HEADER = 2
"""The tag and the length."""
ANY, FIRST_NAME = -1, -2
IS_STRIDED, IS_DENSE = 0, 1


def _size_fits(size: int, rule: int, named: Array[int]) -> bool:
    if rule > FIRST_NAME:
        return rule == ANY or rule == size
    name = (FIRST_NAME - rule) // 2
    if named[name] == ANY:
        named[name] = size
    return named[name] == size and size >= 2 * ((FIRST_NAME - rule) % 2)


def _tensor_fits(tensor: Tensor, rules: Array[int], named: Array[int]) -> bool:
    rank, sizes = tensor.rank, tensor.layout
    for dimension in range(rank):
        if not _size_fits(sizes[dimension], rules[1 + dimension], named):
            return False
    step = 1
    for position in range(rank - 1, -1, -1):
        rule = rules[1 + rank + position]
        dimension, stride = position, rule
        if rules[0] == IS_DENSE:
            dimension, stride = rule, step
        if stride != ANY and sizes[dimension] > 1 and sizes[rank + dimension] != stride:
            return not tensors.count_of(tensor)
        step *= sizes[dimension]
    return True


def fits(value: Value, pattern: Array[int], named: Array[int]) -> bool:
    """`named` holds the sizes that names have been found to stand for, and ANY for the others."""
    part, kind = pattern + HEADER, kind_of(value)
    if pattern[0] == UNION:
        position = HEADER
        while position < pattern[1]:
            if fits(value, pattern + position, named):
                return True
            position += pattern[position + 1]
        return False
    if value.tag != pattern[0]:
        return False
    if kind == Kind.TENSOR:
        return _tensor_fits(reinterpret(Tensor, value.bits), part, named)
    if kind == Kind.LIST or kind == Kind.TUPLE:
        sequence = reinterpret(Sequence, value.bits)
        for position in range(sequence.length):
            if not fits(sequence.items[position], part, named):
                return False
            part += part[1] if kind == Kind.TUPLE else 0
    elif kind == Kind.DICT or kind == Kind.SET:
        table = reinterpret(Table, value.bits)
        for entry in range(table.used):
            if not fits(table.entries[2 * entry], part, named):
                return False
            if kind == Kind.DICT and not fits(table.entries[2 * entry + 1], part + part[1], named):
                return False
    return True
