"""The types of the runtime's language in the `llvm` dialect. A process that compiles nothing does not load this."""

from __future__ import annotations

from xdsl.dialects.builtin import f64, i1, i64
from xdsl.ir import Attribute

from tensorscript.backend.native.layout import BOOL, FLOAT, INT, NONE, VALUE, Plain, Type
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.llvm import POINTER, TAGGED, VOID

_IR_TYPES: dict[Plain, Attribute] = {INT: i64, FLOAT: f64, BOOL: i1, VALUE: TAGGED, NONE: VOID}


def ir_type(type_: Type) -> Attribute:
    if isinstance(type_, DType):
        return type_.ir_type
    return _IR_TYPES[type_] if isinstance(type_, Plain) else POINTER
