"""What `tensorscript inspect` shows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

from tensorscript.dialects import module
from tensorscript.dialects.terms import Input
from tensorscript.frontend import library
from tensorscript.frontend.class_types import slot_values
from tensorscript.jit.frozen import FROZEN
from tensorscript.transforming import program_of


def entry_points(model: Any) -> list[str]:
    """The methods that can be called from outside."""
    return [name for name in dir(type(model)) if hasattr(getattr(type(model), name, None), "_tensorscript_inline")]


def _size(tensors: Iterable[Any]) -> str:
    counts = [(math.prod(tensor.shape), tensor.itemsize) for tensor in tensors]
    return f"{sum(n for n, _ in counts):,} elements, {sum(n * size for n, size in counts):,} bytes"


def _tree(title: str, obj: Any, depth: int, shown: set[int]) -> Iterator[str]:
    slots = list(slot_values(obj))
    tensors = [
        f"{name} {str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
        for name, _, value in slots
        if library.is_tensor(value)
    ]
    is_new = id(obj) not in shown
    shown.add(id(obj))
    yield f"{'  ' * depth}{title}: {type(obj).__name__}  {', '.join(tensors) if is_new else '(as above)'}".rstrip()
    for name, kind, value in slots if is_new else ():
        if kind == "submodule" and value is not None:
            yield from _tree(name, value, depth + 1, shown)


def summary(model: Any) -> str:
    program = program_of(model)
    snapshot = program.snapshot
    cls = program.by_symbol[snapshot.classes[snapshot.seen[id(model)].symbol].symbol].op
    methods = [method for method in cls.members(module.MethodOp) if method.member.data in entry_points(model)]
    tensors = [snapshot.objects[term.name] for term in snapshot.seen.values() if isinstance(term, Input)]
    mode = "frozen" if FROZEN in vars(model) else "training" if getattr(model, "training", False) else "eval"
    return "\n".join(
        [
            *_tree("model", model, 0, set()),
            *(f"method {method.member.data}{method.signature}" for method in methods),
            f"mode: {mode}",
            f"tensors: {len(tensors)}, {_size(tensors)}",
        ]
    )
