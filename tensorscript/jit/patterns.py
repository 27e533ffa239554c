"""The types of inputs, encoded for `backend.runtime.patterns`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.ir import Attribute

from tensorscript.backend.runtime.guards import Step
from tensorscript.backend.runtime.patterns import ANY, FIRST_NAME, HEADER, IS_DENSE, IS_STRIDED, UNION
from tensorscript.dialects import abi, aten, prim
from tensorscript.dialects.abi import Kind
from tensorscript.dialects.terms import Input
from tensorscript.jit.objects import leaves

_KINDS: dict[Attribute, int] = {
    prim.NONE: Kind.NONE,
    prim.BOOL: Kind.BOOL,
    prim.INT: Kind.INT,
    prim.FLOAT: Kind.FLOAT,
    prim.STR: Kind.STR,
}


_GENERIC_TAGS: dict[type, int] = {
    prim.ListType: Kind.LIST,
    prim.DictType: Kind.DICT,
    prim.SetType: Kind.SET,
    prim.UnionType: UNION,
}


def _tensor_body(info: aten.TensorInfo, size_rules: Sequence[int]) -> list[int]:
    named = iter(size_rules)
    sizes = [next(named, ANY) if size is None else size for size in info.shape]
    if info.order is not None:
        return [IS_DENSE, *sizes, *info.order]
    return [IS_STRIDED, *sizes, *(ANY if stride is None else stride for stride in info.strides or ())]


def _encode(type_: Attribute, size_rules: Sequence[int] = ()) -> list[int]:
    if isinstance(type_, aten.TensorType):
        info = type_.data
        tag, body = abi.tensor_tag(info.dtype, info.rank, info.flavor), _tensor_body(info, size_rules)
    elif isinstance(type_, prim.GenericType):
        tag = _GENERIC_TAGS.get(type(type_)) or abi.tuple_tag(len(type_.arguments))
        body = [word for part in type_.arguments for word in _encode(part)]
    else:
        tag, body = _KINDS[type_], []
    return [tag, HEADER + len(body), *body]


def _size_rule(name: str, numbers: dict[str, int]) -> int:
    """A name that ends in `+` stands for a size of at least 2."""
    return FIRST_NAME - 2 * numbers.setdefault(name, len(numbers)) - int(name.endswith("+"))


def pattern_of(term: Input, names: dict[str, int]) -> list[int]:
    """`names` numbers the named sizes of one signature, and grows."""
    return _encode(term.type, [_size_rule(name, names) for name in term.sizes])


def _tensor_types_in(type_: Attribute) -> Iterator[aten.TensorType]:
    if isinstance(type_, aten.TensorType):
        yield type_
    elif isinstance(type_, prim.GenericType):
        for argument in type_.arguments:
            yield from _tensor_types_in(argument)


def input_step(term: Input, value: object) -> Step:
    """Whether the arrays in a value follow torch's rules or NumPy's."""
    has_array = any(isinstance(leaf, np.ndarray) for leaf in leaves(value))
    as_torch = has_array and all(each.data.flavor != "numpy" for each in _tensor_types_in(term.type))
    return Step.TORCH_INPUT if as_torch else Step.INPUT
