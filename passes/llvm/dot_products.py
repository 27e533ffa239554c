"""`dot4`, `centred_dot4` and `dot2`, by the best instructions that the CPU has."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from xdsl.dialects.builtin import i8, i16
from xdsl.ir import SSAValue

from tensorscript.dialects import kernel
from tensorscript.dialects.kernel import vector_type
from tensorscript.passes.llvm.converter import Converter


class _TwoSteps(NamedTuple):
    """Two instructions of x86: one multiplies bytes and adds them in pairs, and one adds pairs of those sums."""

    feature: str
    on_bytes: str
    on_pairs: str


_BY_LANES = {
    4: _TwoSteps("avx2", "x86.ssse3.pmadd.ub.sw.128", "x86.sse2.pmadd.wd"),
    8: _TwoSteps("avx2", "x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"),
    16: _TwoSteps("avx512bw", "x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"),
}
_ARM_LANES = 4
_TOP_BITS = -0x7F7F7F80
"""Of each byte of a word."""


def _portable(code: Converter, unsigned: SSAValue, signed: SSAValue, total: SSAValue) -> SSAValue:
    for shift in range(0, 32, 8):
        left = code.binary("and", code.binary("lshr", unsigned, shift), 255)
        right = code.binary("ashr", code.binary("shl", signed, 24 - shift), 24)
        total = code.binary("add", total, code.binary("mul", left, right))
    return total


def _portable_signed(code: Converter, bits: int, left: SSAValue, right: SSAValue, total: SSAValue) -> SSAValue:
    """For words whose parts have so many bits."""
    for shift in range(32 - bits, -1, -bits):
        a, b = (code.binary("ashr", code.binary("shl", words, shift), 32 - bits) for words in (left, right))
        total = code.binary("add", total, code.binary("mul", a, b))
    return total


def _steps_by_lanes(code: Converter) -> dict[int, _TwoSteps]:
    return {count: steps for count, steps in _BY_LANES.items() if steps.feature in code.output.target.features}


def _has_vnni(code: Converter, lanes: int) -> bool:
    features = code.output.target.features
    return "avx512vnni" in features or ("avxvnni" in features and lanes < 16)


def in_two_parts(code: Converter, dot: Callable[..., SSAValue], *operands: SSAValue) -> SSAValue:
    """LLVM splits its own operations on wide vectors, but not a CPU's intrinsics."""
    lanes = kernel.lanes_of(operands[0].type) or 1
    halves = (range(lanes // 2), range(lanes // 2, lanes))
    first, second = (dot(code, *[code.shuffle(each, each, half) for each in operands]) for half in halves)
    return code.shuffle(first, second, range(lanes))


def _on_arm(code: Converter, instruction: str, left: SSAValue, right: SSAValue, total: SSAValue) -> SSAValue:
    if kernel.lanes_of(total.type) != _ARM_LANES:
        return in_two_parts(code, lambda _, *parts: _on_arm(code, instruction, *parts), left, right, total)
    factors = [code.convert("bitcast", words, vector_type(i8, 4 * _ARM_LANES)) for words in (left, right)]
    return code.intrinsic(f"aarch64.neon.{instruction}", (total, *factors), total.type).results[0]


def _fills_arm_vectors(code: Converter, feature: str, words: SSAValue) -> bool:
    return feature in code.output.target.features and (kernel.lanes_of(words.type) or 1) >= _ARM_LANES


def centred_dot4(code: Converter, unsigned: SSAValue, signed: SSAValue, total: SSAValue | None = None) -> SSAValue:
    total = code.constant(0, signed.type) if total is None else total
    centred = code.binary("xor", unsigned, _TOP_BITS)
    if _fills_arm_vectors(code, "dotprod", signed):
        return _on_arm(code, "sdot", signed, centred, total)
    return _portable_signed(code, 8, centred, signed, total)


def dot4(code: Converter, unsigned: SSAValue, signed: SSAValue, total: SSAValue | None = None) -> SSAValue:
    """`total`, plus the four products of the bytes of two words."""
    lanes, type_, available = kernel.lanes_of(signed.type) or 1, signed.type, _steps_by_lanes(code)
    total = code.constant(0, type_) if total is None else total
    if _fills_arm_vectors(code, "i8mm", signed):
        return _on_arm(code, "usdot", unsigned, signed, total)
    if lanes > max(available, default=lanes):
        return in_two_parts(code, dot4, unsigned, signed, total)
    if lanes not in available:
        return _portable(code, unsigned, signed, total)
    factors = [code.convert("bitcast", words, vector_type(i8, 4 * lanes)) for words in (unsigned, signed)]
    if _has_vnni(code, lanes):
        return code.intrinsic(f"x86.avx512.vpdpbusd.{32 * lanes}", (total, *factors), type_).results[0]
    _, on_bytes, on_pairs = available[lanes]
    pairs = code.intrinsic(on_bytes, factors, vector_type(i16, 2 * lanes)).results[0]
    return code.binary("add", total, code.intrinsic(on_pairs, (pairs, code.constant(1, pairs.type)), type_).results[0])


def _halves(code: Converter, words: SSAValue) -> SSAValue:
    return code.convert("bitcast", words, vector_type(i16, 2 * (kernel.lanes_of(words.type) or 1)))


def dot2(code: Converter, left: SSAValue, right: SSAValue, total: SSAValue | None = None) -> SSAValue:
    """`total`, plus the two products of the halves of two words. With VNNI, LLVM makes that one instruction."""
    lanes, type_, available = kernel.lanes_of(right.type) or 1, right.type, _steps_by_lanes(code)
    total = code.constant(0, type_) if total is None else total
    if lanes > max(available, default=lanes):
        return in_two_parts(code, dot2, left, right, total)
    if lanes in available:
        factors = [_halves(code, words) for words in (left, right)]
        return code.binary("add", total, code.intrinsic(available[lanes].on_pairs, factors, type_).results[0])
    return _portable_signed(code, 16, left, right, total)


def shift_halves(code: Converter, instruction: str, words: SSAValue, count: SSAValue) -> SSAValue:
    in_both = code.binary("mul", code.binary("and", count, 15), 0x10001)
    return code.convert("bitcast", code.binary(instruction, _halves(code, words), _halves(code, in_both)), words.type)
