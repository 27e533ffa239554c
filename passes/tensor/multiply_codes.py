"""The `multiply-codes` pass. `operators.torch.coded_weights` says how a weight is kept as codes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from functools import reduce as fold
from operator import or_

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import BFLOAT16, FLOAT32, INT32
from tensorscript.dialects.formula import (
    TRUE,
    Expr,
    Op,
    Size,
    apply,
    as_expr,
    bitcast,
    cast,
    fma,
    load,
    maximum,
    reduce,
    substitute,
    variable,
)
from tensorscript.dialects.formula.rewrite import masked
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.operators.torch.coded_weights import CODE_BITS, code_at, element_at, scale_at
from tensorscript.dialects.origins import Role
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.aliasing import is_temporary
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.nests import Contraction, Nest, guess, inlined, loads_in
from tensorscript.passes.analysis.products import Panels, with_one_row_loop
from tensorscript.passes.analysis.repeats import Repeats
from tensorscript.passes.analysis.statements import (
    Statement,
    is_decoded,
    read,
    rewrite,
    stash,
    statements,
    symbol_of,
    tensor_of,
    whole,
)

PANEL_VECTORS = 2
"""Each code is decoded once for a tile, so that is narrow and tall. All numbers of rows share the panels."""
LARGEST_LEVEL = float((1 << 15) - 1)
SMALLEST_PEAK = 1e-33
"""The largest level divided by it still fits float32."""
_ROUNDER = float(3 << 22)
"""Adding it to a float of a smaller size rounds that, and leaves the integer's two's complement in the low bits."""
_HALF = 16
"""In bits, of a word."""


@dataclass(frozen=True, eq=False)
class _Weight:
    codes: Expr
    scales: Expr
    bits: int
    groups: int
    group_size: int

    @staticmethod
    def of(op: aten.ComputeOp) -> _Weight | None:
        """None unless the statement is just as `quant.decode` makes it for whole tensors."""
        if len(op.operands) != 2 or (info := aten.info_of(op.operands[0])).dtype not in CODE_BITS or info.rank != 3:
            return None
        (codes, scales), bits, nest = map(symbol_of, op.operands), CODE_BITS[info.dtype], read(op)
        found = _Weight(codes, scales, bits, info.shape[1] or 0, (info.shape[2] or 1) * 8 // bits)
        expected = element_at(partial(load, codes), partial(load, scales), bits, found.group_size, nest.position)
        return found if nest.value is cast(expected, nest.target.dtype) else None

    @property
    def fields(self) -> int:
        """How many codes each half of a word holds."""
        return _HALF // self.bits

    def word(self, row: Size, group: Size, number: Size) -> Expr:
        """The low half has codes of the first half of the group, and the high half those of the second."""
        codes = []
        for half, field in [(half, field) for half in range(2) for field in range(self.fields)]:
            position = half * self.group_size // 2 + number * self.fields + field
            code = code_at(partial(load, self.codes), self.bits, row, group, position)
            codes.append((code & ((1 << self.bits) - 1)) << (half * _HALF + field * self.bits))
        return fold(or_, codes)

    def field_of(self, word: Expr, field: Expr) -> Expr:
        """A pair of codes, widened to the halves of a word."""
        at_top = apply(Op.SHL_HALVES, word, cast(_HALF - self.bits * (field + 1), INT32))
        return apply(Op.SHR_HALVES, at_top, _HALF - self.bits)


@dataclass(frozen=True, eq=False)
class _Product:
    op: Statement
    weight: _Weight
    total: Expr
    input: Expr
    """The load of the side that is not the weight."""

    @property
    def depth(self) -> Expr:
        return self.total.taps[0]

    def _stash(self, loops: Sequence[Expr], value: Expr, role: Role) -> Expr:
        return stash(Builder.at(self.op), loops, value, self.op.origins.data.helper(role))

    def rounded_input(self, rows: Sequence[Expr], group: Expr, pair: Expr) -> tuple[Expr, Expr]:
        """The greatest size in each row, and words of two 16-bit levels, half a group apart, that cover that."""
        size = abs(cast(self.input, FLOAT32))
        peak = self._stash(rows, maximum(reduce(Op.MAXIMUM, size, [self.depth]), SMALLEST_PEAK), Role.ROW_LEVELS)

        def level(half: int) -> Expr:
            start, offset = whole([group, pair])
            position = as_expr(start * self.weight.group_size + half * self.weight.group_size // 2 + offset)
            value = masked(substitute(self.input, {self.depth: position}), position < self.depth.extent, within={pair})
            return bitcast(fma(cast(value, FLOAT32), LARGEST_LEVEL / peak, _ROUNDER), INT32)

        return peak, self._stash([*rows, group, pair], level(0) & 0xFFFF | level(1) << _HALF, Role.QUANTIZE)

    def by_groups(self, rows: Sequence[Expr], outer: Sequence[Expr], panels: Panels, row_of_weight: Expr) -> Expr:
        """The product's value at a lane of a panel. `outer` are other loops over columns, as over heads."""
        weight, group = self.weight, variable(self.weight.groups)
        pair, field = variable(weight.group_size // 2), variable(weight.fields)
        number = variable(weight.group_size // 2 // weight.fields)
        peak, levels = self.rounded_input(rows, group, pair)
        at, (group_at, number_at) = substitute(row_of_weight, {panels.column: panels.index}), whole([group, number])
        word = masked(weight.word(at, group_at, number_at), panels.exists)
        scale = masked(scale_at(partial(load, weight.scales), at, group_at), panels.exists)
        words = self._stash([*outer, panels.panel, group, number, panels.lane], word, Role.PACK)
        # A scale loses nothing as a bfloat16, which it came from.
        scales = self._stash([*outer, panels.panel, group, panels.lane], cast(scale, BFLOAT16), Role.PACK)
        terms = apply(
            Op.DOT2, substitute(levels, {pair: number_at * weight.fields + field}), weight.field_of(words, field)
        )
        of_group = cast(reduce(Op.ADD, terms, [number, field]), FLOAT32) * cast(scales, FLOAT32)
        return reduce(Op.ADD, of_group, [group]) * (peak * (1 / LARGEST_LEVEL))


def _sides(nest: Nest, decoded: Expr) -> tuple[Contraction, Expr, Expr] | None:
    """A product along the whole rows of a weight, with the load of its other side and that of the weight."""
    if (found := Contraction.within(nest)) is None or nest.combine is not None or found.total.dtype is not FLOAT32:
        return None
    other, weight = sorted((found.left, found.right), key=lambda side: side.tensor is decoded)
    if weight.tensor is not decoded or other.tensor is decoded or weight.mask is not TRUE or other.mask is not TRUE:
        return None
    if sum(access.tensor is decoded for access in loads_in(*nest.formulas)) > 1:
        return None
    row, depth = weight.position
    is_whole = (
        len(found.taps) == 1 and depth is found.depth and depth.extent.high == aten.info_of(tensor_of(decoded)).shape[1]
    )
    has_column = bool(row.variables) and row.variables.isdisjoint(other.free) and row.variables <= set(nest.loops)
    return (found, other, weight) if is_whole and depth.extent.op is Op.CONST and has_column else None


def _multiply(decoding: aten.ComputeOp, op: Statement, target: Target) -> None:
    nest, decoded = read(op), symbol_of(decoding.result)
    if Contraction.within(nest) is None:
        rewrite(op, inlined(read(decoding), nest))
        erase(decoding)
        return
    if (weight := _Weight.of(decoding)) is None or (found := _sides(nest, decoded)) is None:
        return
    nest = with_one_row_loop(nest, [loop for loop in nest.long_loops if loop in found[1].free])
    if (found := _sides(nest, decoded)) is None:
        return
    contraction, other, access = found
    *outer, column = sorted((loop for loop in nest.loops if loop in access.free), key=lambda loop: guess(loop.extent))
    panels = Panels.of(column, PANEL_VECTORS * target.lanes())
    rows = [loop for loop in nest.loops if loop in other.free]
    value = _Product(op, weight, contraction.total, other).by_groups(rows, outer, panels, access.position[0])
    nest = panels.split(nest.replacing(contraction.total, value))
    rewrite(op, nest)
    erase(decoding)


def _own_decoding(op: Statement) -> aten.ComputeOp | None:
    """The statement that decodes a weight for this one alone, just before it."""
    shared = next((operand.owner for operand in op.operands if is_decoded(operand)), None)
    if not isinstance(shared, aten.ComputeOp) or not is_temporary(shared.result):
        return None
    own = Builder.at(op).insert(shared.clone())
    assert isinstance(own, aten.ComputeOp)
    op.operands[op.operands.index(shared.result)] = own.result
    if not shared.result.uses:
        erase(shared)
    return own


@dataclass(frozen=True)
class MultiplyCodes(ModulePass):
    """Lets a product take its weight as codes, so that the weight's elements never come to exist.

        %w = aten.compute "quant.decode:decode", <"i0 < 64, i1 < 96; f32(a0[i0, i1 // 32, i1 % 32]) * ...">
        %y = aten.compute "linear", <"i0 < 5, i1 < 64; sum([i2 < 96], a0[i0, i2] * a1[i1, i2])"> (%x, %w)

    becomes, for each row, panel and lane,

        peak[row] / 32767 * sum([group < 3], scales[panel, group, lane] * f32(sum([word < 8, field < 2],
            dot2(levels[row, group, 2 * word + field], field_of(words[panel, group, word, lane], field)))))

    Each row of the input is rounded to 16 bits, whose error is 48 dB below that of an 8-bit weight. One instruction
    then multiplies twice as many numbers as it could floats. `hoist-frozen` packs the words and the scales only once.
    Whatever else reads a weight decodes the elements that it needs.
    """

    name = "multiply-codes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            repeats = Repeats()
            for user in [user for block in function.body.blocks for user in statements(block)]:
                if user.parent is not None and (decoding := _own_decoding(user)) is not None:
                    repeats.rewrite([decoding, user], partial(_multiply, decoding, user, target_of(op)))
