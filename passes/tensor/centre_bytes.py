"""The `centre-bytes` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import Op, apply, reduce
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.origins import Role
from tensorscript.dialects.target import target_of
from tensorscript.passes.analysis.functions import host_blocks
from tensorscript.passes.analysis.nests import Contraction
from tensorscript.passes.analysis.statements import Statement, read, rewrite, stash, statements

_CENTRE = 128
_ONES = 0x01010101


def _centre(op: Statement) -> None:
    nest = read(op)
    if (found := Contraction.within(nest)) is None or found.total.body.op is not Op.DOT4:
        return
    total, (unsigned, signed) = found.total, found.total.body.args
    sums = reduce(Op.ADD, apply(Op.DOT4, _ONES, signed), total.taps) * _CENTRE
    columns = [loop for loop in nest.loops if loop in sums.free]
    lost = stash(Builder.at(op), columns, sums, op.origins.data.helper(Role.PACK))
    centred = reduce(Op.ADD, apply(Op.CENTRED_DOT4, unsigned, signed), total.taps) + lost
    rewrite(op, nest.replacing(total, centred))


@dataclass(frozen=True)
class CentreBytes(ModulePass):
    """Makes both sides of an int8 product signed, for an Arm CPU that has `sdot` and not the `usdot` of `i8mm`.

        sum([k < 64], dot4(a0[row, k], a1[column, k]))

    becomes

        sum([k < 64], centred_dot4(a0[row, k], a1[column, k])) + lost[column]

    where `lost` is 128 times the sum of a column's weights. `hoist-frozen` computes that only once.
    """

    name = "centre-bytes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        features = target_of(op).features
        if "dotprod" in features and "i8mm" not in features:
            for statement in [each for block in host_blocks(op) for each in statements(block)]:
                _centre(statement)
