"""Conversion of `kernel.convert`."""

from __future__ import annotations

from xdsl.dialects.builtin import BFloat16Type, Float16Type, IntegerType, f16, f32, i16, i32, i64
from xdsl.ir import SSAValue

from tensorscript.dialects import kernel
from tensorscript.passes.llvm.converter import Converter, converts, lanes_like, llvm_type

_CONVERSIONS = {"extsi": "sext", "extui": "zext", "trunci": "trunc", "extf": "fpext", "truncf": "fptrunc"}


def _to_bfloat16(c: Converter, value: SSAValue) -> SSAValue:
    """Rounds to nearest, ties to even. LLVM would call a routine of compiler-rt, which is not there."""
    bits = c.convert("bitcast", value, lanes_like(value, i32))
    rounded = c.binary("add", bits, c.binary("add", c.binary("and", c.binary("lshr", bits, 16), 1), 0x7FFF))
    kept = c.select(c.compare("uno", value, value), c.constant(0x7FC00000, bits.type), rounded)
    return c.convert("trunc", c.binary("lshr", kept, 16), lanes_like(value, i16))


@converts(kernel.ConvertOp)
def _convert(c: Converter, op: kernel.ConvertOp, operands: list[SSAValue]) -> SSAValue:
    (value,), name, wanted = operands, op.conversion.data, llvm_type(op.result.type)
    source, result = kernel.element_of(op.value.type), kernel.element_of(op.result.type)
    if name in ("bitcast", "index_cast"):
        return c.convert("bitcast", value, wanted)
    if isinstance(source, BFloat16Type):
        return c.convert("bitcast", c.binary("shl", c.convert("zext", value, lanes_like(value, i32)), 16), wanted)
    if isinstance(result, BFloat16Type):
        return _to_bfloat16(c, value)
    if isinstance(source, Float16Type):
        return c.convert("fpext", c.convert("bitcast", value, lanes_like(value, f16)), wanted)
    if isinstance(result, Float16Type):
        return c.convert("bitcast", c.convert("fptrunc", value, lanes_like(value, f16)), wanted)
    if name in ("fptosi", "fptoui"):
        # Through a wide signed integer, so that what is out of range wraps, as it does in PyTorch.
        narrow = kernel.element_of(wanted)
        assert isinstance(narrow, IntegerType)
        bits = narrow.width.data
        through = i64 if bits == 64 or (bits == 32 and name == "fptoui") or source != f32 else i32
        whole = c.convert(name if bits == 64 else "fptosi", value, lanes_like(value, through))
        return c.convert("trunc", c.convert("freeze", whole, whole.type), wanted)
    return c.convert(_CONVERSIONS.get(name) or name, value, wanted)
