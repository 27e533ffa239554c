"""Weights that are kept as codes of 8 or 4 bits, with a scale for each group of them.

A matrix of `rows` x `depth` has `codes` of `rows` x `groups` x `bytes` and `scales` of `rows` x `groups`. An element is
its code times its group's scale. The last group is filled up with zeros.

| Bits | `codes` | Code `k` of a group |
|---|---|---|
| 8 | int8 | byte `k` |
| 4 | uint8 | in two's complement, the low half of byte `k // 2` for an even `k`, and the high half for an odd one |

A scale is a bfloat16, held as the int16 with its bits. It has the range of a float32, and NumPy can hold it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorscript.dialects.dtypes import BFLOAT16, BY_NAME, FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, DType
from tensorscript.dialects.formula import Expr, Size, as_expr, bitcast, cast
from tensorscript.dialects.operators.core import Index, Tensor, compute, operator, require
from tensorscript.dialects.operators.core.stage import in_role
from tensorscript.dialects.origins import Role

CODED_DTYPES = (FLOAT32, BFLOAT16, FLOAT16)
CODE_BITS: dict[DType, int] = {INT8: 8, UINT8: 4}
"""By the dtype of the codes."""
SMALLEST_GROUP, LARGEST_GROUP = 8, 512
"""A group fills whole words of 32 bits, and the sum of its products with 16-bit numbers fits one."""

Read = Callable[[Sequence[Size]], Expr]


def code_at(codes: Read, bits: int, row: Size, group: Size, position: Size) -> Expr:
    """As an i32."""
    if bits == 8:
        return cast(codes([row, group, position]), INT32)
    byte = cast(codes([row, group, position // 2]), INT32)
    return byte << cast(as_expr(28 - position % 2 * 4), INT32) >> 28


def scale_at(scales: Read, row: Size, group: Size) -> Expr:
    return bitcast(cast(scales([row, group]), INT32) << 16, FLOAT32)


def element_at(codes: Read, scales: Read, bits: int, group_size: int, index: Index) -> Expr:
    row, group, position = index[0], index[1] // group_size, index[1] % group_size
    return cast(code_at(codes, bits, row, group, position), FLOAT32) * scale_at(scales, row, group)


@operator("quant.decode")
def decode(codes: Tensor, scales: Tensor, coding: Sequence[int | str | bool]) -> Tensor:
    """`coding` has the depth, the name of the weight's dtype, and whether the weight is the matrix's transpose."""
    require(len(coding) == 3 and type(coding[0]) is int, f"expected how a weight is coded, not {coding}")
    depth, dtype, is_transposed = int(coding[0]), str(coding[1]), coding[2]
    require(codes.dtype in CODE_BITS and codes.rank == 3, f"expected groups of codes, not {codes!r}")
    require(scales.dtype is INT16 and scales.rank == 2, f"expected the scales of groups, not {scales!r}")
    require(BY_NAME.get(dtype) in CODED_DTYPES, f"a weight of {dtype} cannot be kept as codes")
    (rows, groups, size), bits = map(int, codes.shape), CODE_BITS[codes.dtype]
    group_size = size * 8 // bits
    require(group_size % SMALLEST_GROUP == 0 and 0 < group_size <= LARGEST_GROUP, f"no group has {group_size} codes")
    require((scales.shape[0] == rows) & (scales.shape[1] == groups), "expected a scale for each group")
    require(-(-depth // group_size) == groups, f"{groups} groups of {group_size} do not make a row of {depth}")
    with in_role(Role.DECODE):
        matrix = compute([rows, depth], BY_NAME[dtype], lambda i: element_at(codes.at, scales.at, bits, group_size, i))
    return matrix.t() if is_transposed else matrix
