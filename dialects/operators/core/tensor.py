"""A tensor while it is being compiled."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import EllipsisType
from typing import ClassVar, Protocol, TypeAlias

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from tensorscript.dialects import aten
from tensorscript.dialects.aten import Flavor, TensorInfo
from tensorscript.dialects.dtypes import INDEX, DType
from tensorscript.dialects.formula import (
    Expr,
    Operand,
    Size,
    as_size,
    cast,
    load,
    plain,
    product,
    same,
    select,
    symbol,
    tensor_symbol,
)
from tensorscript.dialects.formula.build import ABSENT
from tensorscript.dialects.formula.expr import ORACLE, SIZE_RANGE
from tensorscript.dialects.formula.index import as_index
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.operators.core import layout

Index: TypeAlias = Sequence[Size]
Number: TypeAlias = bool | int | float | Expr
"""A Python number, which may be known only at run time."""


def _static(sizes: Sequence[Size]) -> tuple[int | None, ...]:
    return tuple([size if isinstance(size, int) else None for size in sizes])


class Reader(Protocol):
    """What a tensor needs of the stage that an operator runs on."""

    @property
    def builder(self) -> Builder: ...

    def note_read(self, base: SSAValue) -> None:
        """A formula is about to read this tensor, though the load may be simplified away."""


def _reader() -> Reader:
    return typing.cast(Reader, ORACLE.get())


class Dispatcher(Protocol):
    """Runs the operator of a name."""

    def __call__(self, name: str, /, *arguments: object, **keywords: object) -> Tensor: ...


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Value], Tensor]:
    def method(self: Tensor, other: Value) -> Tensor:
        return Tensor.dispatch(name, other, self) if reflected else Tensor.dispatch(f"tensor.{name}", self, other)

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """Elements of `base`, an SSA value. A view is no operation: it is a way to `locate` them.

    Methods and Python's operators call the operator of that name, so a body reads like PyTorch.
    `==` is identity; `x.eq(y)` compares elements.
    """

    base: SSAValue
    dtype: DType
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    flavor: Flavor = "torch"
    offset: Size = 0
    locate: Callable[[Index], Index] | None = None
    """From an index of this tensor to one of `base`. None if they are the same."""
    root: Tensor | None = None
    """`base` as a whole, if this is a view."""
    dispatch: ClassVar[Dispatcher]
    """The table of operators, which is built on this class, sets it."""

    @staticmethod
    def of(value: SSAValue, builder: Builder, known: Sequence[Size | None] = ()) -> Tensor:
        """The tensor that an SSA value holds. `known` gives those dynamic sizes that have a formula already."""
        info = aten.info_of(value)

        def read(kind: type[aten.DimensionOp], dimension: int) -> Expr:
            return symbol(builder.value(kind, (value,), INDEX.ir_type, dimension=dimension), INDEX, SIZE_RANGE)

        shape = []
        for dimension, size in enumerate(info.shape):
            found = known[dimension] if size is None and known else size
            shape.append(read(aten.SizeOp, dimension) if found is None else found)
        if info.strides is None:
            strides = layout.dense_strides(shape, info.order)
        else:
            strides = tuple(read(aten.StrideOp, d) if s is None else s for d, s in enumerate(info.strides))
        return Tensor(value, info.dtype, tuple(shape), strides, info.flavor)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype.name}, {list(self.shape)})"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_view(self) -> bool:
        return self.root is not None

    @property
    def count(self) -> Size:
        return product(self.shape)

    @cached_property
    def order(self) -> tuple[int, ...] | None:
        """The dimensions from outermost to innermost, if the elements are provably dense."""
        return aten.info_of(self.base).order if self.locate is None else layout.dense_order(self.shape, self.strides)

    @property
    def has_known_strides(self) -> bool:
        return None not in (aten.info_of(self.base).strides or ())

    @property
    def is_reversed(self) -> bool:
        """Whether a stride is negative, as after NumPy's `x[::-1]`. At run time, only a result can be like that."""
        return any(s < 0 if isinstance(s, int) else s.low < 0 and s.high <= 0 for s in self.strides)

    @property
    def info(self) -> TensorInfo:
        strides = _static(self.strides) if self.order is None else None
        return TensorInfo(self.dtype, _static(self.shape), self.order, strides, self.flavor)

    def position(self, index: Index) -> list[Expr]:
        """Where an element of this tensor lies in `base`."""
        assert len(index) == self.rank, f"{self} indexed by {index}"
        return [cast(i, INDEX) for i in (index if self.locate is None else self.locate(index))]

    def at(self, index: Index, mask: Operand = True, other: Operand | None = 0) -> Expr:
        """An element, in the type that it is computed in. Where `mask` is false it is `other`, and is not read.

        None stands for the padding of a convolution: a zero whose products a sum may leave out.
        """
        _reader().note_read(self.base)
        if 0 in aten.info_of(self.base).shape or any(same(size, 0) for size in self.shape):
            # No iteration of a loop gets here, but a load that is the same in all of them would be moved ahead of it.
            mask = False
        read = partial(load, tensor_symbol(self.base, self.dtype), self.position(index), mask)
        if other is None:
            element = read(ABSENT if self.dtype is ABSENT.dtype else 0)
        elif (fill := cast(other, self.dtype)) is ABSENT or (fill.dtype is ABSENT.dtype and fill.free):
            # As the fill of a load, a number that is -0.0, or turns out to be, would pass for such padding.
            element = select(mask, read(), fill)
        else:
            element = read(fill)
        return cast(element, self.dtype.computed_as)

    def remap(
        self, shape: Sequence[Size], strides: Sequence[Size], locate: Callable[[Index], Index], offset: Size = 0
    ) -> Tensor:
        """A view. `locate` takes its indices to this tensor's, and `strides` and `offset` must say the same."""
        inner = self.locate
        return Tensor(
            self.base,
            self.dtype,
            tuple([as_size(size) for size in shape]),
            tuple([plain(stride) for stride in strides]),
            self.flavor,
            plain(self.offset + offset),
            locate if inner is None else lambda index: inner(locate(index)),
            self.root or self,
        )

    def with_flavor(self, flavor: Flavor) -> Tensor:
        return self if flavor == self.flavor else replace(self, flavor=flavor)

    def alias(self) -> Tensor:
        """Another object for the same elements and the same history."""
        return replace(self, root=self.root or self)

    def detached(self, own_version: bool = False) -> Tensor:
        """Another object for the same elements, which does not require grad."""
        if not self.dtype.is_floating_point:
            return self.alias()
        base = _reader().builder.value(aten.DetachOp, (self.base,), self.base.type)
        if own_version and isinstance(base.owner, aten.DetachOp):
            base.owner.own_version = UnitAttr()
        return replace(self, base=base, root=None if self.root is None else replace(self.root, base=base))

    def materialize(self) -> SSAValue:
        """An SSA value for this very view, to leave the code that knows how to locate its elements."""
        if not self.is_view:
            return self.base
        numbers = [as_index(number) for number in (self.offset, *self.shape, *self.strides)]
        first = [tensor_symbol(self.base, self.dtype)]
        return aten.ViewOp.emit(_reader().builder, (), numbers, [aten.TensorType(self.info)], first).results[0]

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        """Any method that gives one tensor. For one that gives several, use `call_for_tuple`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(Tensor.dispatch, f"tensor.{name}", self)

    def item(self) -> Number:
        return typing.cast(Number, Tensor.dispatch("tensor.item", self))

    def __getitem__(self, key: Subscript) -> Tensor:
        return Tensor.dispatch("getitem", self, key)

    def __setitem__(self, key: Subscript, value: Value) -> None:
        Tensor.dispatch("setitem", self, key, value)

    def __neg__(self) -> Tensor:
        return Tensor.dispatch("neg", self)

    def __invert__(self) -> Tensor:
        return Tensor.dispatch("bitwise_not", self)

    __iter__ = None
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __and__, __or__, __matmul__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("matmul")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")


Value: TypeAlias = Tensor | Number
Subscript: TypeAlias = Value | slice | EllipsisType | Sequence["Subscript"] | None
