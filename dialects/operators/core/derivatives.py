"""For the few operators whose derivative is not that of their formula. All others need nothing from here."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorscript.dialects.formula import Expr, Op, Operand, apply, derived, select
from tensorscript.dialects.operators.core.stage import stage
from tensorscript.dialects.operators.core.tensor import Tensor


def with_derivative(value: Expr, *pairs: tuple[Expr, Operand]) -> Expr:
    """Inside a formula: `value`, with the given derivative by each of some operands.

    Use it where eager picks one slope at a kink, or where the formula's own derivative would overflow.
    """
    return derived(value, *pairs) if stage().is_recording() else value


def root_of(square: Expr) -> Expr:
    """The square root in a norm or a deviation, whose slope at 0 eager takes to be 0."""
    root = apply(Op.SQRT, square)
    return with_derivative(root, (square, select(root == 0, 0, 0.5 / root)))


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
