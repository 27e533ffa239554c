"""How the values of several paths are carried into the block where the paths meet. `merging` makes these plans."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation

from tensorscript.passes.specialize.abstract.set_layout import Layout
from tensorscript.passes.specialize.abstract.types import Class, Type
from tensorscript.passes.specialize.abstract.values import Contents, Object, Value, is_same


class Outline(NamedTuple):
    """What a tuple, or the contents of an object, must have in common on all paths to be merged part by part."""

    kind: str
    cls: Class | None = None
    length: int = 0
    """Of a tuple or a list."""
    names: tuple[str, ...] = ()
    """The fields of an object."""
    keys: tuple[Hashable, ...] = ()
    """Of a dict or a set."""
    layout: Layout | None = None


@dataclass(eq=False)
class Keep:
    """All paths have this value."""

    value: Value


@dataclass(eq=False)
class Pass:
    """Passed as an argument of the block."""

    type: Type
    started_as: Contents | None = None
    sources: dict[int, Operation | None] = field(default_factory=dict)


@dataclass(eq=False)
class Parts:
    outline: Outline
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
    """Those whose contents differ between the paths."""


def same_shape(a: Shape, b: Shape) -> bool:
    if isinstance(a, Parts) and isinstance(b, Parts):
        return a.outline == b.outline and all(map(same_shape, a.parts, b.parts))
    if isinstance(a, Pass) and isinstance(b, Pass):
        return a.type == b.type and a.started_as is b.started_as
    return isinstance(a, Keep) and isinstance(b, Keep) and is_same(a.value, b.value)
