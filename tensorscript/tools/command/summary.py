"""What `tensorscript inspect` shows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from tensorscript.archive.manifest import tensors_in
from tensorscript.archive.weights import Tensor
from tensorscript.dialects import module
from tensorscript.frontend import library
from tensorscript.frontend.class_types import slot_values
from tensorscript.jit.frozen import FROZEN
from tensorscript.transforming import program_of


def entry_points(model: object) -> list[str]:
    """The methods that can be called from outside."""
    return [name for name in dir(type(model)) if hasattr(getattr(type(model), name, None), "_tensorscript_inline")]


def _size(tensors: Iterable[Tensor]) -> str:
    counts = [(math.prod(tensor.shape), tensor.itemsize) for tensor in tensors]
    return f"{sum(n for n, _ in counts):,} elements, {sum(n * size for n, size in counts):,} bytes"


def _tree(title: str, obj: object, depth: int, shown: set[int]) -> Iterator[str]:
    slots = list(slot_values(obj))
    tensors = [
        f"{name} {str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
        for name, _, value in slots
        if library.is_tensor(value)
    ]
    is_new = id(obj) not in shown
    shown.add(id(obj))
    yield f"{'  ' * depth}{title}: {type(obj).__name__}  {', '.join(tensors) if is_new else '(as above)'}".rstrip()
    for name, kind, value in slots:
        if is_new and kind is module.SlotKind.SUBMODULE and value is not None:
            yield from _tree(name, value, depth + 1, shown)


def _mode(model: object) -> str:
    if FROZEN in vars(model):
        return "frozen"
    return "training" if getattr(model, "training", False) else "eval"


def summary(model: object) -> str:
    program = program_of(model)
    cls = program.class_of(model)
    methods = [method for method in cls.members(module.MethodOp) if method.member.data in entry_points(model)]
    tensors = tensors_in(program.snapshot).values()
    return "\n".join(
        [
            *_tree("model", model, 0, set()),
            *(f"method {method.member.data}{method.signature}" for method in methods),
            f"mode: {_mode(model)}",
            f"tensors: {len(tensors)}, {_size(tensors)}",
        ]
    )
