"""The shape of a product's register tile: `rows` by some vectors of accumulators."""

from __future__ import annotations

from dataclasses import replace

from tensorscript.dialects.formula import Expr, Op
from tensorscript.dialects.target import Target

BUSY_ACCUMULATORS = 8
"""Two units of four cycles' latency each need this many independent sums."""
ANY_HEIGHT = 840
"""A number of rows that tiles of every height divide."""


def left_by(target: Target, total: Expr) -> Target:
    """The target with the registers that a sum leaves to its tile. Without VNNI, `dot4` needs two of its own."""
    is_in_steps = total.args[0].op is Op.DOT4 and not any("vnni" in feature for feature in target.features)
    return replace(target, registers=target.registers - 2) if is_in_steps else target


def most_rows(target: Target, vectors: int) -> int:
    """One register for each vector of weights, and one for the broadcast number; the rest accumulate."""
    return max((target.registers - vectors - 1) // vectors, 1)


def _efficiency(rows: int, vectors: int) -> float:
    """The share of peak that the inner loop can reach, by its latency, its loads and its overhead."""
    products = rows * vectors
    return products / (max(products, BUSY_ACCUMULATORS, rows + vectors) + 0.3 * (rows + vectors))


def _used(count: int, size: int) -> float:
    return count / (-(-count // size) * size) if count else 1.0


def tile_rows(target: Target, count: int, vectors: int, limit: int = 14) -> int:
    """How many of `count` rows a tile takes. The last tile overlaps the one before it."""
    options = range(1, min(most_rows(target, vectors), limit, max(count, 1)) + 1)
    return max(options, key=lambda rows: _efficiency(rows, vectors) * _used(max(count, 1), rows))


def panels_abreast(target: Target, panels: int, rows: int, vectors: int) -> int:
    """How many panels a tile takes, if all its rows together are too few to keep the multipliers busy with one."""
    if rows * vectors >= BUSY_ACCUMULATORS:
        return 1
    options = [n for n in range(1, panels + 1) if n == 1 or (rows + 1) * n * vectors <= target.registers]
    return max(options, key=lambda n: min(rows * n * vectors, BUSY_ACCUMULATORS) * _used(panels, n))


def panel_width(target: Target, columns: int, rows: int, depth: int, itemsize: int) -> int:
    lanes = target.lanes(itemsize)

    def score(vectors: int) -> float:
        height = tile_rows(target, rows, vectors, limit=8)
        # A panel is read again for each tile of rows, so it should stay in the second-level cache.
        fits = rows <= height or depth * vectors * lanes * itemsize <= target.l2_bytes * 0.7
        used = _used(columns, vectors * lanes) * _used(max(rows, 1), height)
        return _efficiency(height, vectors) * used * (1 if fits else 0.8)

    return lanes * max((1, 2, 3, 4, 6, 8), key=lambda vectors: score(vectors) if 2 * vectors <= target.registers else 0)
