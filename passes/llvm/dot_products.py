"""`dot4`, by the best instructions that the CPU has."""

from __future__ import annotations

from xdsl.dialects.builtin import i8, i16
from xdsl.ir import SSAValue

from tensorscript.dialects import kernel
from tensorscript.dialects.kernel import vector_type
from tensorscript.passes.llvm.converter import Converter

_IN_TWO_STEPS = {
    4: ("avx2", "x86.ssse3.pmadd.ub.sw.128", "x86.sse2.pmadd.wd"),
    8: ("avx2", "x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"),
    16: ("avx512bw", "x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"),
}
"""By the number of lanes: the feature, and the instructions that add pairs of bytes and pairs of those sums."""


def _portable(c: Converter, unsigned: SSAValue, signed: SSAValue, total: SSAValue) -> SSAValue:
    for shift in range(0, 32, 8):
        left = c.binary("and", c.binary("lshr", unsigned, shift), 255)
        right = c.binary("ashr", c.binary("shl", signed, 24 - shift), 24)
        total = c.binary("add", total, c.binary("mul", left, right))
    return total


def dot4(c: Converter, unsigned: SSAValue, signed: SSAValue, total: SSAValue | None = None) -> SSAValue:
    """`total`, plus the four products of the bytes of two words."""
    features, lanes, type_ = c.output.target.features, kernel.lanes_of(signed.type) or 1, signed.type
    total = c.constant(0, type_) if total is None else total
    if lanes > max((count for count, (needed, *_) in _IN_TWO_STEPS.items() if needed in features), default=lanes):
        # LLVM splits its own operations on wide vectors, but not a CPU's intrinsics.
        halves = (range(lanes // 2), range(lanes // 2, lanes))
        first, second = (dot4(c, *[c.shuffle(v, v, half) for v in (unsigned, signed, total)]) for half in halves)
        return c.shuffle(first, second, range(lanes))
    if lanes not in _IN_TWO_STEPS or _IN_TWO_STEPS[lanes][0] not in features:
        return _portable(c, unsigned, signed, total)
    factors = [c.convert("bitcast", words, vector_type(i8, 4 * lanes)) for words in (unsigned, signed)]
    if "avx512vnni" in features or ("avxvnni" in features and lanes < 16):
        return c.intrinsic(f"x86.avx512.vpdpbusd.{32 * lanes}", (total, *factors), type_).results[0]
    _, on_bytes, on_pairs = _IN_TWO_STEPS[lanes]
    pairs = c.intrinsic(on_bytes, factors, vector_type(i16, 2 * lanes)).results[0]
    return c.binary("add", total, c.intrinsic(on_pairs, (pairs, c.constant(1, pairs.type)), type_).results[0])
