"""How IR that cannot be lowered faithfully is refused."""

from __future__ import annotations

from xdsl.ir import Attribute, Operation

from tensorscript.dialects import dtypes
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.errors import CompileError, Place


def refusal(op: Operation, reason: str) -> CompileError:
    """An error at the line of `op`, or else at that of the nearest operation around it that has one."""
    located = op
    while (place := Place.of(located.location)) is None and (parent := located.parent_op()) is not None:
        located = parent
    return CompileError(f"{op.name} {reason}", [] if place is None else [place])


def scalar_dtype(op: Operation, type_: Attribute) -> DType:
    """The dtype of a type that `op` uses. Integers are taken as signed."""
    try:
        return dtypes.from_ir_type(type_)
    except KeyError:
        raise refusal(op, f"uses the type {type_}, which a kernel cannot compute with") from None
