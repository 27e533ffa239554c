"""The shape of a product's register tile: `rows` by some vectors of accumulators."""

from __future__ import annotations

from dataclasses import replace

from tensorscript.dialects.formula import Expr, Op
from tensorscript.dialects.target import Target
from tensorscript.passes.analysis.nests import Contraction, divided_up

BUSY_ACCUMULATORS = 8
"""Two units of four cycles' latency each need this many independent sums."""
ANY_HEIGHT = 840
"""A number of rows that tiles of every height up to 8 divide."""
TALLEST_TILE = 14
"""Two vectors of so many rows fill 32 registers."""
POINTER_REGISTERS = 8
"""Rows that do not lie a constant apart need a register each for their address, and so many are free."""
PANEL_VECTORS = (1, 2, 3, 4, 6, 8)
"""The widths to try for a panel. With 5 or 7 vectors, it would seldom divide the columns."""
LOAD_COST = 0.3
"""What a load adds to the time of the inner loop even if it is not the bottleneck, where a product takes 1."""
TILE_OVERHEAD = 2
"""Starting a tile costs about as much as so many of its points."""
PANEL_CACHE_SHARE, SPILLED_PANEL_SPEED = 0.7, 0.8
"""A panel is read again for each tile of rows. If it takes more than this share of the second-level cache, the product
runs at this share of its speed."""
RAGGED_SPEED = 0.98
"""If the last panel is not full, every tile loads and stores under masks."""
DOT_TEMPORARIES = {Op.DOT4: 2, Op.CENTRED_DOT4: 1, Op.DOT2: 1}
"""Without VNNI or `i8mm`, these take several instructions, which need so many registers."""
DECODING_TEMPORARIES = 2
"""For a product of codes: the words that they are taken from, and a product on its way to the sum."""


def left_by(target: Target, total: Expr) -> Target:
    """The target with the registers that a sum leaves to its tile."""
    if Contraction.of_groups(total) is not None:
        return replace(target, registers=target.registers - DECODING_TEMPORARIES)
    temporaries = 0 if target.has_dot4 else DOT_TEMPORARIES.get(total.body.op, 0)
    return replace(target, registers=target.registers - temporaries)


def most_rows(target: Target, vectors: int) -> int:
    """One register for each vector of weights, and one for the broadcast number; the rest accumulate."""
    return max((target.registers - vectors - 1) // vectors, 1)


def _efficiency(rows: int, vectors: int) -> float:
    """The share of peak that the inner loop can reach, by its latency, its loads and its overhead."""
    products, loads = rows * vectors, rows + vectors
    return products / (max(products, BUSY_ACCUMULATORS, loads) + LOAD_COST * loads)


def _used(count: int, size: int) -> float:
    """The share of the work that is not repeated: tiles of 4 compute 12 points to cover 10."""
    return count / (divided_up(count, size) * size) if count else 1.0


def tile_rows(target: Target, count: int, vectors: int, limit: int = TALLEST_TILE) -> int:
    """How many of `count` rows a tile takes. The last tile overlaps the one before it."""
    options = range(1, min(most_rows(target, vectors), limit, max(count, 1)) + 1)
    return max(options, key=lambda rows: _efficiency(rows, vectors) * _used(max(count, 1), rows))


def panels_abreast(target: Target, panels: int, rows: int, vectors: int) -> int:
    """How many panels a tile takes, if all its rows together are too few to keep the multipliers busy with one."""
    if rows * vectors >= BUSY_ACCUMULATORS:
        return 1
    options = [n for n in range(1, panels + 1) if n == 1 or (rows + 1) * n * vectors <= target.registers]
    return max(options, key=lambda n: min(rows * n * vectors, BUSY_ACCUMULATORS) * _used(panels, n), default=1)


def panel_width(target: Target, columns: int, rows: int, depth: int, itemsize: int) -> int:
    """How many columns a tile takes."""
    lanes = target.lanes(itemsize)

    def speed(vectors: int) -> float:
        height = tile_rows(target, rows, vectors, limit=POINTER_REGISTERS)
        fits = rows <= height or depth * vectors * lanes * itemsize <= target.l2_bytes * PANEL_CACHE_SHARE
        used = _used(columns, vectors * lanes) * _used(max(rows, 1), height)
        used *= RAGGED_SPEED if columns % (vectors * lanes) else 1
        return _efficiency(height, vectors) * used * (1 if fits else SPILLED_PANEL_SPEED)

    # Each vector needs a register for its weights, and at least one for its sums.
    return lanes * max((vectors for vectors in PANEL_VECTORS if 2 * vectors <= target.registers), key=speed)
