"""Conversion of `kernel.convert`."""

from __future__ import annotations

from xdsl.dialects.builtin import BFloat16Type, Float16Type, IntegerType, bf16, f16, f32, i16, i32, i64
from xdsl.ir import Attribute, SSAValue

from tensorscript.dialects import kernel
from tensorscript.dialects.kernel import Conversion
from tensorscript.passes.llvm.converter import Converter, Rules, lanes_like, llvm_type

RULES = Rules[Converter]()

_INSTRUCTIONS = {
    **{Conversion.EXTSI: "sext", Conversion.EXTUI: "zext", Conversion.TRUNCI: "trunc"},
    **{
        Conversion.EXTF: "fpext",
        Conversion.TRUNCF: "fptrunc",
        Conversion.SITOFP: "sitofp",
        Conversion.UITOFP: "uitofp",
    },
}
_DROPPED_BITS = 16
"""A bfloat16 is the upper half of a float32."""
_UNDER_HALF = (1 << _DROPPED_BITS - 1) - 1
_FLOAT32_NAN = 0x7FC00000


def _to_bfloat16(code: Converter, value: SSAValue) -> SSAValue:
    """Rounds to nearest, ties to even. On most CPUs LLVM would call a routine of compiler-rt, which is not there."""
    if "bf16" in code.output.target.features:
        return code.convert("bitcast", code.convert("fptrunc", value, lanes_like(value, bf16)), lanes_like(value, i16))
    bits = code.convert("bitcast", value, lanes_like(value, i32))
    is_odd = code.binary("and", code.binary("lshr", bits, _DROPPED_BITS), 1)
    rounded = code.binary("add", bits, code.binary("add", is_odd, _UNDER_HALF))
    kept = code.select(code.compare("uno", value, value), code.constant(_FLOAT32_NAN, bits.type), rounded)
    return code.convert("trunc", code.binary("lshr", kept, _DROPPED_BITS), lanes_like(value, i16))


def _to_integer(code: Converter, value: SSAValue, wanted: Attribute, is_signed: bool) -> SSAValue:
    """Through a wide signed integer, so that what is out of range wraps, as it does in PyTorch."""
    narrow = kernel.element_of(wanted)
    assert isinstance(narrow, IntegerType)
    bits = narrow.width.data
    fits_i32 = bits < 32 or (bits == 32 and is_signed)
    through = i32 if fits_i32 and kernel.element_of(value.type) == f32 else i64
    instruction = "fptoui" if bits == 64 and not is_signed else "fptosi"
    whole = code.convert(instruction, value, lanes_like(value, through))
    return code.convert("trunc", code.freeze(whole), wanted)


@RULES.converts(kernel.ConvertOp)
def _convert(code: Converter, op: kernel.ConvertOp, operands: list[SSAValue]) -> SSAValue:
    (value,), conversion, wanted = operands, op.conversion.data, llvm_type(op.result.type)
    source, result = kernel.element_of(op.value.type), kernel.element_of(op.result.type)
    if conversion in (Conversion.BITCAST, Conversion.INDEX_CAST):
        return code.convert("bitcast", value, wanted)
    if isinstance(source, BFloat16Type):
        bits = code.convert("zext", value, lanes_like(value, i32))
        return code.convert("bitcast", code.binary("shl", bits, _DROPPED_BITS), wanted)
    if isinstance(result, BFloat16Type):
        return _to_bfloat16(code, value)
    if isinstance(source, Float16Type):
        return code.convert("fpext", code.convert("bitcast", value, lanes_like(value, f16)), wanted)
    if isinstance(result, Float16Type):
        return code.convert("bitcast", code.convert("fptrunc", value, lanes_like(value, f16)), wanted)
    if conversion in (Conversion.FPTOSI, Conversion.FPTOUI):
        return _to_integer(code, value, wanted, is_signed=conversion is Conversion.FPTOSI)
    return code.convert(_INSTRUCTIONS[conversion], value, wanted)
