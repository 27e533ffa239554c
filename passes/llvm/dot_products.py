"""`dot4`, by the best instructions that the CPU has."""

from __future__ import annotations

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


def _portable(code: Converter, unsigned: SSAValue, signed: SSAValue, total: SSAValue) -> SSAValue:
    for shift in range(0, 32, 8):
        left = code.binary("and", code.binary("lshr", unsigned, shift), 255)
        right = code.binary("ashr", code.binary("shl", signed, 24 - shift), 24)
        total = code.binary("add", total, code.binary("mul", left, right))
    return total


def dot4(code: Converter, unsigned: SSAValue, signed: SSAValue, total: SSAValue | None = None) -> SSAValue:
    """`total`, plus the four products of the bytes of two words."""
    features, lanes, type_ = code.output.target.features, kernel.lanes_of(signed.type) or 1, signed.type
    total = code.constant(0, type_) if total is None else total
    available = {count: steps for count, steps in _BY_LANES.items() if steps.feature in features}
    if lanes > max(available, default=lanes):
        # LLVM splits its own operations on wide vectors, but not a CPU's intrinsics.
        halves = (range(lanes // 2), range(lanes // 2, lanes))
        first, second = (dot4(code, *[code.shuffle(v, v, half) for v in (unsigned, signed, total)]) for half in halves)
        return code.shuffle(first, second, range(lanes))
    if lanes not in available:
        return _portable(code, unsigned, signed, total)
    factors = [code.convert("bitcast", words, vector_type(i8, 4 * lanes)) for words in (unsigned, signed)]
    if "avx512vnni" in features or ("avxvnni" in features and lanes < 16):
        return code.intrinsic(f"x86.avx512.vpdpbusd.{32 * lanes}", (total, *factors), type_).results[0]
    _, on_bytes, on_pairs = available[lanes]
    pairs = code.intrinsic(on_bytes, factors, vector_type(i16, 2 * lanes)).results[0]
    return code.binary("add", total, code.intrinsic(on_pairs, (pairs, code.constant(1, pairs.type)), type_).results[0])
