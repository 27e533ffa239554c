"""The gradients so far, while one stretch of straight code is reversed.

The gradient of a tensor that the stretch makes is *local*: a sum of SSA values, which fusion sees through. That of any
other tensor is added to its shadow at once.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce as fold
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import aten
from tensorscript.dialects.formula import (
    FALSE,
    TRUE,
    Expr,
    Op,
    Size,
    any_of,
    as_expr,
    as_size,
    cast,
    linear_index,
    load,
    same,
    select,
    variable,
)
from tensorscript.dialects.formula.index import ZERO
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.operators.core import Tensor
from tensorscript.passes.analysis.nests import Nest
from tensorscript.passes.analysis.statements import (
    dimension_sizes,
    is_same_position,
    symbol_of,
    tensor_of,
    type_over,
    whole,
)
from tensorscript.passes.autodiff import transposition
from tensorscript.passes.autodiff.emitting import Emitter
from tensorscript.passes.autodiff.shadows import Shadows, describe, has_distinct_elements

Reach: TypeAlias = tuple[Expr, ...]
"""A gradient reaches a tensor if any of these conditions holds. Where none does, its elements mean nothing."""
ALWAYS: Reach = (TRUE,)


def either(first: Reach, second: Reach) -> Reach:
    both = tuple(dict.fromkeys(condition for condition in (*first, *second) if condition is not FALSE))
    return ALWAYS if TRUE in set(both) else both


def only_where(reach: Reach, condition: Expr) -> Reach:
    return reach if condition is TRUE else either((any_of(reach) & condition,), ())


class Adjoint(NamedTuple):
    tensor: SSAValue
    reach: Reach

    def at(self, position: Sequence[Expr], mask: Expr = TRUE) -> Expr:
        element = load(symbol_of(self.tensor), position, mask)
        return cast(element, element.dtype.computed_as)


@dataclass
class _Sum:
    parts: list[Adjoint] = field(default_factory=list)
    stores: list[tuple[Nest, Reach]] = field(default_factory=list)
    """Contributions to a part of the tensor. They wait for the sum of the others to add themselves to."""
    reach: Reach = ()
    is_own: bool = False
    """Whether nothing else reads its one part, which may then be changed in place."""


def _innermost(tensor: SSAValue) -> int | None:
    info = aten.info_of(tensor)
    return next((d for d in reversed(info.order or range(info.rank)) if info.shape[d] != 1), None)


class Adjoints:
    def __init__(
        self,
        emitter: Emitter,
        shadows: Shadows,
        local: Collection[SSAValue],
        shared: Collection[SSAValue],
        direct: Collection[SSAValue],
    ) -> None:
        """Other code adds to the shadows of those `local` tensors that are also `shared`."""
        self.emitter, self.shadows, self.local, self.direct = emitter, shadows, local, direct
        self._shared = shared
        self._sums: dict[SSAValue, _Sum] = {}
        self._apart: dict[SSAValue, _Sum] = {}
        self._taken: set[SSAValue] = set()
        self._settled: set[SSAValue] = set()
        self._handles: dict[SSAValue, SSAValue] = {}
        self.forward: Operation | None = None
        """The operation that is being reversed."""

    def handle(self, tensor: SSAValue) -> SSAValue:
        if tensor in self.direct:
            return self.shadows.handle_of_direct(tensor)
        if tensor not in self._handles:
            assert self.forward is not None
            self._handles[tensor] = describe(Builder.at(self.forward), tensor)
        return self._handles[tensor]

    def _sizes(self, tensor: SSAValue) -> list[Size]:
        return dimension_sizes(self.emitter.builder, tensor)

    def type_like(self, tensor: SSAValue, loops: Sequence[Expr]) -> aten.TensorType:
        info = aten.info_of(tensor)
        return type_over(loops, info.dtype, info.order)

    def add(self, nest: Nest, reach: Reach) -> None:
        tensor = tensor_of(nest.target)
        sizes, is_local = self._sizes(tensor), tensor in self.local
        nest = transposition.with_padded_gradient(nest, lambda access: self._sizes(tensor_of(access)))
        dense = None
        if not transposition.is_sparse(nest, sizes):
            dense = transposition.gathered(nest, sizes, _innermost(tensor), self.emitter.stash)
        if dense is not None and (apart := self._apart.get(tensor)) is not None:
            apart.reach = either(apart.reach, reach)
            apart.parts.append(Adjoint(self._tensor_of(tensor, *dense), reach))
            return
        if dense is not None and not is_local:
            loops, value = dense
            nest = Nest(nest.target, tuple(loops), value, whole(loops), combine=Op.ADD)
        if not is_local:
            self._add_to_shadow(nest, reach)
            return
        total = self._sums.setdefault(tensor, _Sum())
        total.reach = either(total.reach, reach)
        if dense is None:
            total.stores.append((nest, reach))
        else:
            total.parts.append(Adjoint(self._tensor_of(tensor, *dense), reach))
            total.is_own = False

    def add_whole(self, gradient: Adjoint, tensor: SSAValue) -> None:
        loops = tuple(variable(size) for size in self._sizes(tensor))
        self.add(
            Nest(symbol_of(tensor), loops, gradient.at(whole(loops)), whole(loops), combine=Op.ADD), gradient.reach
        )

    @contextmanager
    def summing_apart(self, tensors: Iterable[SSAValue]) -> Iterator[None]:
        """Sum what these tensors get meanwhile, and only then add it to their gradients."""
        self._apart = apart = {tensor: _Sum() for tensor in tensors}
        yield
        self._apart = {}
        for tensor, total in apart.items():
            if total.parts:
                self._settled.add(summed := self._summed(tensor, total))
                self.add_whole(Adjoint(summed, total.reach), tensor)

    def _tensor_of(self, like: SSAValue, loops: Sequence[Expr], value: Expr) -> SSAValue:
        value = cast(value, aten.info_of(like).dtype)
        if value.op is Op.LOAD and value.mask is TRUE and is_same_position(value.position, whole(loops)):
            # Only a gradient that has been settled stays as it is.
            if tensor_of(value) in self._settled and all(map(same, self._sizes(tensor_of(value)), self._sizes(like))):
                return tensor_of(value)
        return self.emitter.tensor(loops, value, self.type_like(like, loops))

    def _add_to_shadow(self, nest: Nest, reach: Reach) -> None:
        tensor, builder, is_reached = tensor_of(nest.target), self.emitter.builder, any_of(reach)
        shadow = self.shadows.view(builder, self.handle(tensor), tensor, is_reached)
        self.shadows.is_written = True
        nest, sizes = replace(nest, target=symbol_of(shadow), mask=nest.mask & is_reached), self._sizes(tensor)
        if has_distinct_elements(aten.info_of(tensor)):
            self.emitter.store(transposition.stored(nest, sizes, _innermost(tensor)))
            return
        # Several indices may name one element, as after `expand`. Only the place in memory shows that.
        strides = Tensor.of(shadow, builder, sizes).strides
        span = as_size(linear_index([size - 1 for size in sizes], strides) + 1)
        type_ = aten.TensorType(aten.TensorInfo(nest.target.dtype, (None,), (0,)))
        (flat,) = aten.ViewOp.emit(builder, (), [ZERO, as_expr(span), as_expr(1)], [type_], [nest.target]).results
        nest = replace(nest, target=symbol_of(flat), position=(linear_index(nest.position, strides),))
        self.emitter.store(transposition.stored(nest, [span], None, has_distinct_elements=False))

    def touch(self, tensor: SSAValue, reach: Reach) -> None:
        """A gradient reaches the tensor, though it may be zero."""
        if tensor in self.local:
            total = self._sums.setdefault(tensor, _Sum())
            total.reach = either(total.reach, reach)
        elif reach:
            self.shadows.view(self.emitter.builder, self.handle(tensor), tensor, any_of(reach))

    def _take_shadow(self, tensor: SSAValue) -> _Sum:
        total = self._sums.setdefault(tensor, _Sum())
        if (tensor in self._shared or tensor not in self.local) and tensor not in self._taken:
            self._taken.add(tensor)
            builder, handle = self.emitter.builder, self.handle(tensor)
            is_reached = self.shadows.has(builder, handle)
            taken = Adjoint(self.shadows.take(builder, handle, tensor), (is_reached,))
            self._settled.add(taken.tensor)
            total.parts.append(taken)
            total.reach, total.is_own = either(total.reach, taken.reach), False
        return total

    def shadow(self, tensor: SSAValue) -> Adjoint:
        builder, handle = self.emitter.builder, self.handle(tensor)
        is_reached = self.shadows.has(builder, handle)
        return Adjoint(self.shadows.view(builder, handle, tensor, FALSE), (is_reached,))

    def reach_of(self, tensor: SSAValue) -> Reach:
        if tensor in self.local:
            return self._take_shadow(tensor).reach
        return (self.shadows.has(self.emitter.builder, self.handle(tensor)),)

    def settle(self, tensor: SSAValue, to_change: bool = False) -> Adjoint | None:
        """All that has reached a local tensor so far, or any tensor at the place where it is made."""
        total = self._take_shadow(tensor)
        if not total.reach:
            return None
        is_single = len(total.parts) == 1 and set(total.parts[0].reach) == set(total.reach)
        if not is_single or ((to_change or total.stores) and not total.is_own):
            total.parts, total.is_own = [Adjoint(self._summed(tensor, total), total.reach)], True
        (result,) = total.parts
        for nest, reach in total.stores:
            mask = nest.mask if set(reach) == set(total.reach) else nest.mask & any_of(reach)
            nest = replace(nest, target=symbol_of(result.tensor), mask=mask)
            self.emitter.store(transposition.stored(nest, self._sizes(tensor), _innermost(tensor)))
        total.stores, total.is_own = [], total.is_own and to_change
        if not to_change:
            self._settled.add(result.tensor)
        return result

    def restrict(self, tensor: SSAValue, condition: Expr) -> None:
        """A gradient that has just been settled goes further only if a condition holds."""
        total = self._sums[tensor]
        total.reach = only_where(total.reach, condition)
        total.parts = [part._replace(reach=total.reach) for part in total.parts]

    def _summed(self, tensor: SSAValue, total: _Sum) -> SSAValue:
        loops, dtype = [variable(size) for size in self._sizes(tensor)], aten.info_of(tensor).dtype
        terms = []
        for part in total.parts:
            is_always = set(part.reach) == set(total.reach)
            terms.append(part.at(whole(loops)) if is_always else select(any_of(part.reach), part.at(whole(loops)), 0))
        value = fold(lambda a, b: a + b, terms) if terms else as_expr(0, dtype)
        result = self.emitter.tensor(loops, cast(value, dtype), self.type_like(tensor, loops))
        if self.emitter.is_recorded and 0 in aten.info_of(tensor).shape:
            # No formula is left of an empty tensor, and its gradient may yet be differentiated again.
            self.emitter.builder.op(aten.DependOp, [result, tensor])
        return result

    def copy_as(self, adjoint: Adjoint | None, like: SSAValue, type_: aten.TensorType | None = None) -> SSAValue:
        """A new tensor with a gradient, or with zeros where none has arrived."""
        loops, dtype = [variable(size) for size in self._sizes(like)], aten.info_of(like).dtype
        value = as_expr(0, dtype) if adjoint is None else select(any_of(adjoint.reach), adjoint.at(whole(loops)), 0)
        return self.emitter.tensor(loops, cast(value, dtype), type_ or self.type_like(like, loops))
