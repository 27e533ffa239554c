"""How the values of several paths are carried into the block where the paths meet. `merging` makes these plans."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from xdsl.ir import Operation

from tensorscript.passes.specialize.abstract.types import Type
from tensorscript.passes.specialize.abstract.values import Object, Value, is_same


@dataclass(eq=False)
class Keep:
    value: Value


@dataclass(eq=False)
class Pass:
    """Passed as an argument of the block."""

    type: Type
    started_as: Any = None
    sources: dict[int, Operation | None] = field(default_factory=dict)


@dataclass(eq=False)
class Parts:
    """A tuple, or the contents of an object, which has the same outline on all paths."""

    outline: Any
    parts: list[Shape]


@dataclass(eq=False)
class Fresh:
    """Each path made an object of its own, and nothing else refers to it: one new object stands for them."""

    like: Object
    contents: Parts | None = None


Shape: TypeAlias = Keep | Pass | Parts | Fresh


@dataclass
class Plan:
    values: list[Shape]
    objects: dict[Object, Shape]


def same_shape(a: Shape, b: Shape) -> bool:
    if isinstance(a, Parts) and isinstance(b, Parts):
        return a.outline == b.outline and all(map(same_shape, a.parts, b.parts))
    if isinstance(a, Pass) and isinstance(b, Pass):
        return a.type == b.type and a.started_as is b.started_as
    return isinstance(a, Keep) and isinstance(b, Keep) and is_same(a.value, b.value)
