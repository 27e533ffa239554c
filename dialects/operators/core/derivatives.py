"""For the few operators whose derivative is not that of their formula. All others need nothing from here."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import UnitAttr

from tensorscript.dialects import aten
from tensorscript.dialects.formula import Expr, Op, Operand, apply, derived, select
from tensorscript.dialects.operators.core.primitives import compute, write
from tensorscript.dialects.operators.core.stage import stage
from tensorscript.dialects.operators.core.tensor import Index, Tensor, Value


def with_derivative(value: Expr, *pairs: tuple[Expr, Operand]) -> Expr:
    """Inside a formula: `value`, with the given derivative by each of some operands.

    Use it where eager picks one slope at a kink, or where the formula's own derivative would overflow.
    """
    return derived(value, *pairs) if stage().is_recording() else value


def root_of(square: Expr) -> Expr:
    """The square root in a norm or a deviation, whose slope at 0 eager takes to be 0."""
    root = apply(Op.SQRT, square)
    return with_derivative(root, (square, select(root == 0, 0, 0.5 / root)))


def as_constant(value: Expr) -> Expr:
    """Inside a formula: `value`, with the slope 0 by everything."""
    return with_derivative(value)


def with_zero_gradient(result: Tensor, *sources: Tensor) -> Tensor:
    """For a new tensor that eager has depend on sources whose elements it does not read, as when they are empty."""
    if not stage().is_recording():
        return result

    def element(index: Index) -> Expr:
        for source in sources:
            stage().note_read(source.base)
        return result.at(index)

    return compute(result.shape, result.dtype, element, result.order)


def depend_on(target: Tensor, source: Value) -> None:
    """As `with_zero_gradient`, in place: a store of no elements."""
    if isinstance(source, Tensor) and stage().is_recording():
        write(target, [0], lambda _: source.at([0] * source.rank, False), lambda _: [0] * target.rank)


def with_no_gradient(result: Tensor, source: Tensor) -> Tensor:
    """A copy that requires grad if the source does, and yet leaves the source's gradient None."""
    if not stage().is_recording():
        return result
    return cut_off(result.clone(), source)


def cut_off(tensor: Tensor, source: Tensor) -> Tensor:
    """The same elements as a leaf, which requires grad if the source does."""
    cut = tensor.detached()
    if cut.dtype.is_floating_point and source.dtype.is_floating_point:
        stage().builder.op(aten.DependOp, (cut.base, source.base)).as_leaf = UnitAttr()
    return cut


def with_gradient(
    make: Callable[[], Tensor], sources: Sequence[Tensor], rule: Callable[[Tensor, Tensor], Sequence[Tensor]]
) -> Tensor:
    """The new tensor that `make` gives. `rule(gradient, result)` gives the gradient of each source.

    Use it around a routine of the runtime, which has no formula. The rule is written with operators, so it can be
    differentiated in turn.
    """
    sources = list(sources)
    if not stage().is_recording() or not all(source.dtype.is_floating_point for source in sources):
        return make()
    with stage().no_grad():
        result = make().clone()
    if result.dtype.is_floating_point:
        stage().attach_rule([result], sources, lambda gradient: rule(gradient, result))
    return result
