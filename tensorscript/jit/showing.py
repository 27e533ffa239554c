"""Terms as text for people."""

from __future__ import annotations

import reprlib

from xdsl.ir import Attribute

from tensorscript.dialects import aten, prim
from tensorscript.dialects.terms import Container, ContainerKind, Input, Record, Ref, Term, Undefined, spell


def shown(term: Term) -> str:
    """What a variant takes, such as `float32[?, 3]` or `(int, None)`."""
    match term:
        case Input():
            return shown(term.type)
        case aten.TensorType():
            return f"{term.data.dtype.name}[{', '.join('?' if n is None else str(n) for n in term.data.shape)}]"
        case prim.UnionType():
            return " | ".join(map(shown, term.arguments))
        case prim.GenericType():
            return f"{term.name.removeprefix('prim.')}[{', '.join(map(shown, term.arguments))}]"
        case Attribute():
            return term.name.removeprefix("prim.")
        case Container(ContainerKind.DICT):
            pairs = (pair for pair in term.items if isinstance(pair, tuple))
            return "{" + ", ".join(f"{shown(key)}: {shown(item)}" for key, item in pairs) + "}"
        case Container():
            return f"[{', '.join(map(shown, term.items))}]"
        case tuple(items) | Record(_, items):
            return f"({', '.join(map(shown, items))})"
        case Ref():
            return term.symbol
        case Undefined():
            return "missing"
    return reprlib.repr(term) if isinstance(term, int | float | str | None) else spell(term)
