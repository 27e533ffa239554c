"""Emits reductions: the loops of a register tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xdsl.dialects import vector
from xdsl.ir import SSAValue

from tensorscript.dialects import kernel
from tensorscript.dialects.dtypes import FLOAT32, FLOAT64
from tensorscript.dialects.formula import (
    Expr,
    Op,
    Size,
    Substitution,
    as_expr,
    condition_of,
    maximum,
    minimum,
    nodes,
    select,
    substitute,
    variable,
)
from tensorscript.dialects.formula.build import identity_of
from tensorscript.dialects.formula.index import ZERO, opaque
from tensorscript.dialects.formula.ops import DOTS
from tensorscript.dialects.formula.rewrite import masked
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.target import Target
from tensorscript.passes import scalars
from tensorscript.passes.analysis.nests import Contraction, reductions_in
from tensorscript.passes.analysis.stepping import best_tap
from tensorscript.passes.analysis.windows import LONGEST_WINDOW
from tensorscript.passes.loops.emitter import Emitter
from tensorscript.passes.loops.kernels import flat_address
from tensorscript.passes.loops.vectorize import native_lanes
from tensorscript.passes.loops.windows import by_input, skip_of

UNROLLED_STEPS = 56
"""The innermost loops of a reduction are unrolled while they take no more accumulating steps than this."""
UNROLLED_NODES = 40 * UNROLLED_STEPS
"""The most nodes that unrolling may make, since large terms gain little by it and take long to compile."""
INDEPENDENT_SUMS = 4
"""So many vectors of partial sums hide the latency of an addition."""
SUM_BLOCKS = (16, 32, 64)
"""A running total loses more of each term as it grows. So, as in eager, a sum of floats adds so many terms, then so
many of those sums, and so on."""
PRODUCT_BLOCKS = (256,)
"""The same for a matrix product, which has no registers to spare for a second set of sums."""
_FUSED_STEPS = {(Op.ADD, Op.MUL, True): Op.FMA, **{(Op.ADD, dot, False): dot for dot in DOTS}}
"""By the combiner, the kind of term and whether it is a float: one instruction that computes a term and adds it."""
Sums = Sequence[SSAValue]
Body = Callable[[Expr, Sums], Sums]


def _across_lanes(reduction: Expr) -> vector.CombiningKindAttr:
    """How `vector.reduction` combines the lanes of a partial result."""
    kind: str = scalars.combiner_of(reduction)
    if kind in (Op.MAXIMUM, Op.MINIMUM):
        if reduction.dtype.is_floating_point:
            kind += "f"
        else:
            kind = kind.removesuffix("imum") + ("si" if reduction.dtype.is_signed else "ui")
    return vector.CombiningKindAttr(vector.CombiningKindFlag(kind))


def _width_along(tap: Expr, lanes: int, members: int) -> int:
    """How many lanes run along a tap: a power of two, and several registers if there are few reductions to overlap."""
    if tap.extent.op is not Op.CONST:
        return 2 * lanes if members == 1 else lanes
    count: int = tap.extent.data
    if count < lanes:
        return 1 << (count - 1).bit_length()
    registers = max(min(INDEPENDENT_SUMS // members, count // (2 * lanes)), 1)
    return lanes << (registers.bit_length() - 1)


def _blocks_of(total: Expr) -> tuple[int, ...]:
    """The sizes of the blocks in which a sum is added up; none where rounding errors cannot grow large."""
    term = total.body
    is_widened = term.op is Op.CAST and term.dtype is FLOAT64 and term.args[0].dtype is FLOAT32
    is_window = not all(tap.extent.is_uniform for tap in total.taps)
    if not total.dtype.is_floating_point or is_widened or is_window:
        return ()
    product = Contraction.of(total) or Contraction.of_groups(total)
    is_product = product is not None and product.left.variables != product.right.variables
    return PRODUCT_BLOCKS if is_product else SUM_BLOCKS


def _counts_shifts(tap: Expr, total: Expr) -> bool:
    """Whether a variable picks one of the few fields of a word. Only a shift by a constant is quick."""
    return any(part.op is Op.SHL_HALVES and tap in part.args[1].free for part in nodes(total.body))


class ReducingEmitter(Emitter):
    def __init__(self, builder: Builder, leaf: Callable[[Expr], SSAValue], target: Target) -> None:
        super().__init__(builder, leaf)
        self.target = target
        self.each_step: Callable[[Substitution], None] | None = None
        """Called in the innermost loop of a reduction, with the values that its variables have there."""
        self.terms = 1
        """As in a `Schedule`."""
        self.skips_padding = False
        self.has_windows = False
        """Whether a tile is of neighbouring windows of a depthwise or grouped convolution."""

    def together(self, *formulas: Expr) -> None:
        """Emit the reductions in some formulas, with one set of loops for those that run over the same variables."""
        groups: dict[tuple[object, ...], list[Expr]] = {}
        for reduction in reductions_in(*formulas):
            depth = self.depth_of(reduction)
            if self.find(reduction) is None:
                key = (depth, id(self.lane_of(reduction)), *map(id, reduction.taps))
                groups.setdefault(key, []).append(reduction)
        for group in groups.values():
            self.reductions(group)

    def reductions(self, nodes: Sequence[Expr]) -> None:
        depth = self.depth_of(nodes[0])
        group = [node for node in nodes if self.find(node) is None]
        if not group:
            return
        # The loops of a reduction go at its own level, outside any loops that it does not depend on.
        inner, hook = self.levels[depth + 1 :], self.each_step
        del self.levels[depth + 1 :]
        self.each_step = None if inner else hook  # It uses the variables of all loops.
        try:
            self.levels[depth].known.update(zip(group, _Group(self, group).emit()))
        finally:
            self.levels += inner
            self.each_step = hook


class _Group:
    """Reductions over the same variables, which share their loops."""

    def __init__(self, emitter: ReducingEmitter, members: Sequence[Expr]) -> None:
        self.emitter, self.members = emitter, members
        first = members[0]
        self.taps = list(first.taps)
        self.blocks = _blocks_of(first) if all(node.combiner is Op.ADD for node in members) else ()
        self.lane = emitter.lane_of(first)
        self.across: Expr | None = None
        """The variable that lanes run along, if the results are scalars."""
        if self.lane is None:
            lanes = native_lanes(emitter.target, first.body)
            self.across, _ = best_tap(first, lanes, flat_address)
            if self.across is not None:
                self.lane = emitter.new_lane(_width_along(self.across, lanes, len(members)))
                self.taps = [tap for tap in self.taps if tap is not self.across] + [self.across]

    def start(self) -> Sums:
        return [self.emitter.spread(identity_of(node.combiner, node.dtype), self.lane) for node in self.members]

    def emit(self) -> list[SSAValue]:
        emitter = self.emitter
        results = self.walk(self.taps, {}, self.start())
        if self.across is None:
            return list(results)
        return [
            emitter.builder.value(vector.ReductionOp, [lanes], node.dtype.ir_type, kind=_across_lanes(node))
            for lanes, node in zip(results, self.members)
        ]

    def is_unrolled(self, taps: Sequence[Expr]) -> bool:
        if len(taps) == 1 and taps[0].extent.op is Op.CONST and _counts_shifts(taps[0], self.members[0]):
            return True
        steps = len(self.members)
        for tap in taps:
            if tap.extent.op is not Op.CONST or tap.extent.data > LONGEST_WINDOW or tap is self.across:
                return False
            steps *= tap.extent.data
        return steps <= UNROLLED_STEPS and steps * sum(1 for _ in nodes(self.members[0].body)) <= UNROLLED_NODES

    def walk(self, taps: Sequence[Expr], bound: dict[Expr, Expr], sums: Sums, valid: Expr | None = None) -> Sums:
        """Emit the loops over `taps`. `bound` has the values of the outer taps, and `valid` the lanes that exist."""
        emitter = self.emitter
        if not taps:
            return self.step(Substitution(bound), sums, valid)
        skip = skip_of(self.members, bound, {*taps, *emitter.lanes}) if emitter.skips_padding else None
        if skip is None:
            return self.over(taps, bound, sums)
        return emitter.changed_if(skip.is_needed, sums, lambda: self.over(taps, {**bound, **skip.known}, sums))

    def over(self, taps: Sequence[Expr], bound: dict[Expr, Expr], sums: Sums) -> Sums:
        """Emit the loop over the first of `taps`."""
        emitter, tap, rest = self.emitter, taps[0], taps[1:]
        extent = Substitution(bound)(tap.extent)

        def at(position: Size, carried: Sums, valid: Expr | None = None) -> Sums:
            return self.walk(rest, {**bound, tap: as_expr(position)}, carried, valid)

        if (condition := condition_of(tap)) is not None and emitter.lane_of(condition) is not None:
            return self.where(substitute(condition, bound), at, sums)
        if tap is self.across:
            assert self.lane is not None
            lane, width = self.lane, self.lane.extent.data
            vectors = extent // width
            sums = self.in_blocks(
                vectors, lambda number, carried: at(number * width + lane, carried), sums, self.blocks
            )
            # A loop whose extent is negative has no last vector either.
            last = maximum(vectors, 0) * width + lane
            return sums if extent % width is ZERO else at(last, sums, last < extent)
        if self.is_unrolled(taps):
            if not rest and emitter.has_windows and self.across is None and all(map(Contraction.of, self.members)):
                return self.slide([Substitution({**bound, tap: as_expr(n)}) for n in range(extent.data)], sums)
            for position in range(extent.data):
                sums = at(position, sums)
            return sums
        terms = 1 if rest or not Contraction.of(self.members[0]) else emitter.terms
        if terms > 1 and extent % terms is ZERO:

            def several(number: Expr, carried: Sums) -> Sums:
                for offset in range(terms):
                    carried = at(number * terms + offset, carried)
                return carried

            return self.in_blocks(extent // terms, several, sums, [size // terms for size in self.blocks])
        return self.in_blocks(extent, at, sums, self.blocks, self.additions(rest))

    def slide(self, places: Sequence[Substitution], sums: Sums) -> Sums:
        sums = list(sums)
        if self.emitter.each_step is not None:
            for at in places:
                self.emitter.each_step(at)
        for number, term in by_input([[at(node.body) for at in places] for node in self.members]):
            sums[number] = self.combined(self.members[number], term, sums[number])
        return sums

    def additions(self, taps: Sequence[Expr]) -> int:
        """At most how many terms some loops add to one partial sum of a plain sum; a product counts each loop alone."""
        if self.blocks is not SUM_BLOCKS:
            return 1
        width = self.lane.extent.data if self.lane is not None else 1
        return math.prod(-(-tap.extent.high // width) if tap is self.across else tap.extent.high for tap in taps)

    def counted(self, count: Expr, body: Body, sums: Sums) -> Sums:
        if count.op is Op.CONST and count.data < 2:
            return body(ZERO, sums) if count.data == 1 else sums
        counter = variable(count)
        return self.emitter.loop(counter, sums, lambda values: body(counter, values))

    def in_blocks(self, count: Expr, body: Body, sums: Sums, blocks: Sequence[int], additions: int = 1) -> Sums:
        """A loop whose iterations each make some additions. A long one adds up blocks of them, each from zero."""
        if not blocks or count.high * additions <= 2 * blocks[0]:
            return self.counted(count, body, sums)
        size = max(blocks[0] // additions, 1)

        def block(number: Expr, carried: Sums) -> Sums:
            length = as_expr(size) if count % size is ZERO else opaque(minimum(size, count - number * size), (0, size))
            parts = self.counted(length, lambda offset, inner: body(number * size + offset, inner), self.start())
            pairs = zip(self.members, zip(carried, parts))
            return [scalars.emit_function(self.emitter.builder, Op.ADD, node.dtype, pair) for node, pair in pairs]

        return self.in_blocks((count + (size - 1)) // size, block, sums, blocks[1:])

    def where(self, condition: Expr, body: Body, sums: Sums) -> Sums:
        """An iteration that only some lanes take. It is skipped if none does."""
        emitter = self.emitter

        def iteration() -> Sums:
            pairs = zip(body(ZERO, sums), sums)
            test = emitter.value(condition)
            return [emitter.builder.value(kernel.SelectOp, (test, new, old), old.type) for new, old in pairs]

        return emitter.changed_if(emitter.in_any_lane(condition), sums, iteration)

    def step(self, substitution: Substitution, sums: Sums, valid: Expr | None) -> list[SSAValue]:
        """Combine one term into each sum."""
        emitter = self.emitter
        terms = [substitution(node.body) for node in self.members]
        if valid is not None:
            terms = [
                select(valid, masked(term, valid, within=emitter.lanes), identity_of(n.combiner, n.dtype))
                for term, n in zip(terms, self.members)
            ]
        hook, emitter.each_step = emitter.each_step, None
        emitter.together(*terms)
        emitter.each_step = hook
        if hook is not None:
            hook(substitution)
        return [self.combined(node, term, total) for node, term, total in zip(self.members, terms, sums)]

    def combined(self, node: Expr, term: Expr, total: SSAValue) -> SSAValue:
        emitter, lane = self.emitter, self.lane
        fused = _FUSED_STEPS.get((node.combiner, term.op, node.dtype.is_floating_point))
        if fused is not None:
            name, operands = fused, [*(emitter.spread(factor, lane) for factor in term.args), total]
        else:
            name, operands = scalars.combiner_of(node), [total, emitter.spread(term, lane)]
        return scalars.emit_function(emitter.builder, name, node.dtype, operands)
