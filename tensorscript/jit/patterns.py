"""The types of inputs, encoded for `backend.runtime.patterns`."""

from __future__ import annotations

from xdsl.ir import Attribute

from tensorscript.backend.runtime.patterns import ANY, FIRST_NAME, UNION
from tensorscript.dialects import abi, aten, prim
from tensorscript.dialects.abi import Kind
from tensorscript.dialects.terms import Input

_KINDS: dict[Attribute, int] = {
    prim.NONE: Kind.NONE,
    prim.BOOL: Kind.BOOL,
    prim.INT: Kind.INT,
    prim.FLOAT: Kind.FLOAT,
    prim.STR: Kind.STR,
}


def _encode(type_: Attribute, rules: list[int]) -> list[int]:
    if isinstance(type_, aten.TensorType):
        info, named = type_.data, iter(rules)
        tag = abi.tensor_tag(info.dtype, info.rank, info.flavor)
        sizes = [next(named, ANY) if size is None else size for size in info.shape]
        steps = (
            info.order
            if info.order is not None
            else [ANY if stride is None else stride for stride in info.strides or ()]
        )
        body = [int(info.order is not None), *sizes, *steps]
    elif isinstance(type_, prim.GenericType):
        tags = {prim.ListType: Kind.LIST, prim.DictType: Kind.DICT, prim.SetType: Kind.SET, prim.UnionType: UNION}
        tag = tags.get(type(type_)) or abi.tuple_tag(len(type_.arguments))
        body = [word for part in type_.arguments for word in _encode(part, [])]
    else:
        tag, body = _KINDS[type_], []
    return [tag, 2 + len(body), *body]


def pattern_of(term: Input, names: dict[str, int]) -> list[int]:
    """`names` numbers the named sizes of one signature, and grows."""
    return _encode(
        term.type, [FIRST_NAME - 2 * names.setdefault(name, len(names)) - name.endswith("+") for name in term.sizes]
    )
