"""Loads across the grain of memory: a square of them is read by rows, and transposed in registers."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscript.dialects.formula import Expr, Op, as_expr, load, nodes, substitute
from tensorscript.dialects.formula.index import ONE, ZERO, terms_of
from tensorscript.dialects.formula.rewrite import slope
from tensorscript.passes.analysis.nests import Nest, arithmetic_cost, guess, loads_in, reductions_in
from tensorscript.passes.loops.emitter import Emitter, shuffle

SIDE = 8
"""Of a square. A larger one would be no faster, as memory sets the pace, and would take longer to compile."""
LONGEST_FORMULA = 16
"""In instructions. A tile holds a copy for each row, and a longer formula hides the cost of a gather anyway."""


def _is_across(access: Expr, along: Expr) -> bool:
    step = slope(access.address, along)
    is_plain = access.other.op is Op.CONST and not (access.mask.reads_memory or access.address.reads_memory)
    return is_plain and step is not None and step is not ZERO and guess(step) >= SIDE


def crossing_loop(nest: Nest, position: int) -> int | None:
    """The loop along which a load is contiguous that lanes along the loop at `position` would have to gather.

    All loops of the nest must be independent.
    """
    along = nest.loops[position]
    if reductions_in(*nest.formulas) or nest.reads_target:
        return None
    if arithmetic_cost(nest.value) > LONGEST_FORMULA or guess(along.extent) < SIDE or nest.choosing_loops():
        return None
    for access in (access for access in loads_in(nest.value) if _is_across(access, along)):
        for other, loop in enumerate(nest.loops):
            if slope(access.address, loop) is ONE and loop.extent.low >= SIDE and loop not in access.mask.free:
                return other
    return None


def load_squares(emitter: Emitter, formulas: Sequence[Expr], lane: Expr) -> None:
    """Emit those loads of some formulas that lie side by side, as many as there are lanes."""
    runs: dict[tuple[Expr, ...], dict[int, Expr]] = {}
    for part in nodes(*formulas, enter=lambda part: part.op not in (Op.LOAD, Op.REDUCE)):
        if part.op is Op.LOAD and _is_across(part, lane):
            offset = terms_of(part.address).get(ONE, 0)
            runs.setdefault((part.tensor, part.mask, part.other, part.address - offset), {})[offset] = part
    side = lane.extent.data
    for run in runs.values():
        if sorted(run) != list(range(min(run), min(run) + side)):
            continue
        columns = [run[offset] for offset in sorted(run)]
        tensor, mask, other, address = columns[0].args
        places = ([substitute(part, {lane: as_expr(row)}) for part in (address, mask)] for row in range(side))
        vectors = [emitter.spread(load(tensor, [start + lane], valid, other), lane) for start, valid in places]
        level = emitter.levels[emitter.depth_of(columns[0])]
        # Each round splits pairs of vectors into their even and their odd lanes: [a0 a1], [b0 b1] -> [a0 b0], [a1 b1].
        for _ in range(side.bit_length() - 1):
            pairs = list(zip(vectors[::2], vectors[1::2]))
            vectors = [shuffle(level.builder, *pair, range(odd, 2 * side, 2)) for odd in (0, 1) for pair in pairs]
        level.known.update(zip(columns, vectors))
