"""What the body of an operator may ask of the specialiser that runs it.

A body may branch on a run-time value with a plain `if`: it then runs once for each outcome. It may use one
as a Python int: it is then compiled for the values that calls meet. `require` and `likely` cost less than either.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol, TypeVar

from xdsl.ir import Operation, SSAValue

from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.formula import Expr, Op, Size
from tensorscript.dialects.formula.expr import ORACLE, Oracle
from tensorscript.dialects.operators.core.tensor import Number, Reader, Tensor, Value
from tensorscript.dialects.operators.core.values import Result
from tensorscript.dialects.origins import Origins, Role
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Opaque

Carried = TypeVar("Carried", bound=tuple[Value, ...])
"""What one iteration of a loop hands to the next."""


class Raise(Exception):
    """The program raises this builtin exception when it gets here."""

    def __init__(self, exception: str, message: str) -> None:
        super().__init__(message)
        self.exception, self.message = exception, message


class Unsupported(Exception):
    """The program is valid, but cannot be compiled."""

    def __init__(self, reason: str, operator: str = "") -> None:
        super().__init__(reason)
        self.operator = operator
        """Its name, if the reason is an operator that has no definition."""

    @staticmethod
    def of(opaque: Opaque) -> Unsupported:
        return Unsupported(opaque.description, opaque.operator)


class Stage(Oracle, Reader, Protocol):
    origins: Origins
    """The operator that is being run."""

    @property
    def default_dtype(self) -> DType:
        """torch's, for which the program is compiled."""

    def require(self, condition: Expr, message: str, exception: str) -> None: ...

    def likely(self, condition: Expr) -> bool: ...

    def must_share(self, condition: Expr, source: Tensor, copy: Tensor) -> bool:
        """Like `not likely(~condition)`, but false if the program cannot tell `copy` from a view of `source`."""

    def evaluate(self, formula: Expr) -> Expr:
        """The value that a formula has now, as a symbol."""

    def repeat(self, count: Size, body: Callable[..., Carried], /, *carried: Value) -> Carried:
        """`for i in range(count): carried = body(i, *carried)`, as a loop of the compiled program."""

    def collect(self, count: Size, make: Callable[[Size], Result], kind: str = "tuple") -> Result:
        """The tuple, or the list, of `make(i)` for each i up to `count`."""

    def routine(self, routine: Routine, *arguments: Tensor | Number) -> Expr | None:
        """Call a function of the native runtime, which may read and write the tensors it is given."""

    def rebind(self, tensor: Tensor, replacement: Tensor) -> None:
        """Make `tensor` stand for `replacement` from now on, as `unsqueeze_` does."""

    def reading(self) -> AbstractContextManager[Iterable[SSAValue]]:
        """Collects the tensors that are read."""

    def record(self, op: Operation, target: SSAValue, sources: Iterable[SSAValue]) -> None:
        """Tell autograd that `op` has computed elements of `target` from `sources`."""

    def no_grad(self) -> AbstractContextManager[None]:
        """For what an operator does that autograd does not record, such as updating running statistics."""

    def attach_rule(
        self, targets: Sequence[Tensor], sources: Sequence[Tensor], rule: Callable[..., Sequence[Tensor]]
    ) -> None:
        """See `derivatives.with_gradient`."""

    def is_recording(self) -> bool:
        """Whether grad is enabled, and any tensor may require it."""

    def requires_grad(self, tensor: Tensor) -> bool | Expr: ...

    def is_leaf(self, tensor: Tensor) -> Expr: ...

    def set_requires_grad(self, tensor: Tensor, flag: bool) -> None:
        """For the whole base of the tensor."""


def stage() -> Stage:
    return typing.cast(Stage, ORACLE.get())


@contextmanager
def in_role(role: Role) -> Iterator[None]:
    """The statements that are made meanwhile have this role for the operator that is being run."""
    outer = stage().origins
    stage().origins = outer.helper(role)
    try:
        yield
    finally:
        stage().origins = outer


def require(condition: Number, message: str, exception: str = "RuntimeError") -> None:
    """Raise unless `condition` holds. Sizes in the message may be run-time values."""
    if isinstance(condition, Expr) and condition.op is not Op.CONST:
        stage().require(condition, message, exception)
    elif not condition:
        raise Raise(exception, message)


def likely(condition: Number) -> bool:
    """Like `bool(condition)`, but the false case is compiled only once a call has met it."""
    if isinstance(condition, Expr) and condition.op is not Op.CONST:
        return stage().likely(condition)
    return bool(condition)
