"""How a nest steps through memory, and which of its loops is therefore the one to vectorise."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorscript.dialects.dtypes import BOOL, INDEX
from tensorscript.dialects.formula import TRUE, Expr, Op, Size, linear_index, nodes, variable
from tensorscript.dialects.formula.index import ONE, ZERO, split_multiples
from tensorscript.dialects.formula.rewrite import slope, transform
from tensorscript.passes.analysis.nests import Nest, guess, points
from tensorscript.passes.analysis.statements import tensor_of, typical_strides

Address = Callable[[Expr, Sequence[Expr]], Expr]
"""From a tensor symbol and an index to the offset of the element."""
GATHER_COST, SCATTER_COST = 1.2, 2.0
"""For each element; a scalar access costs 1."""
_LOADS_BY_STRIDE = {0: 1, 1: 1, -1: 2, 2: 3}
"""What a vector costs that needs no gather."""
MOST_PIECES = 4
_BENDS: dict[Op, Callable[..., tuple[Expr, Expr, Expr]]] = {
    Op.SELECT: lambda test, a, b: (test, a, b),
    Op.MINIMUM: lambda a, b: (a < b, a, b),
    Op.MAXIMUM: lambda a, b: (a < b, b, a),
}


def typical_address(tensor: Expr, index: Sequence[Expr]) -> Expr:
    return linear_index(index, typical_strides(tensor_of(tensor)))


def step(access: Expr, loop: Expr, address: Address = typical_address) -> Expr | None:
    return slope(address(access.args[0], access.position), loop)


def _with_part(formula: Expr, old: Expr, new: Expr) -> Expr:
    return transform(lambda part: new if part is old else part, kept=formula.variables)(formula)


def straight_pieces(offset: Expr, loop: Expr) -> list[tuple[Expr, Expr]] | None:
    """An offset that is clamped, mirrored or wrapped along a loop, as the cases in which it steps by -1, 0 or 1.

    Each is a condition and an offset. None if it has no such cases, or too many.
    """
    if (stride := slope(offset, loop)) is not None:
        return [(TRUE, offset)] if stride.op is Op.CONST and abs(stride.data) <= 1 else None
    parts = [part for part in nodes(offset) if loop in part.free]
    bends = [part for part in parts if part.op in _BENDS and part.dtype is INDEX]
    if not 0 < len(bends) < MOST_PIECES or any(part.dtype not in (INDEX, BOOL) or part.op is Op.LOAD for part in parts):
        return None
    bend = next((part for part in bends if part.op is Op.SELECT), bends[-1])
    test, *sides = _BENDS[bend.op](*bend.args)
    pieces = []
    for condition, side in zip((test, ~test), sides):
        inner = straight_pieces(_with_part(offset, bend, side), loop)
        if inner is None:
            return None
        pieces += [(condition & rest, piece) for rest, piece in inner]
    return pieces if len(pieces) <= MOST_PIECES else None


def _cost(offset: Expr, loop: Expr | None, lanes: int, scattered: float) -> float:
    if loop is None:
        return 1.0
    stride = slope(offset, loop)
    loads = _LOADS_BY_STRIDE.get(stride.data) if stride is not None and stride.op is Op.CONST else None
    is_shuffled = loads is not None and (loads == 1 or scattered != SCATTER_COST)
    return (loads or 0) / max(min(lanes, guess(loop.extent)), 1) if is_shuffled else scattered


def best_tap(reduction: Expr, lanes: int, address: Address) -> tuple[Expr | None, float]:
    """The variable along which a reduction is best vectorised, if any, and the cost of a load then."""
    loads = [part for part in nodes(reduction.args[0], enter=lambda p: p.op is not Op.REDUCE) if part.op is Op.LOAD]
    offsets = [address(a.args[0], a.position) for a in loads if not a.free.isdisjoint(reduction.args[1:])]
    inner = [part for part in nodes(reduction.args[0]) if part.op is Op.VARIABLE]
    candidates = [tap for tap in reversed(reduction.args[1:]) if guess(tap.extent) >= 4]
    options: list[tuple[Expr | None, float]] = [(None, 1.0)]
    for tap in candidates:
        if not any(tap in other.extent.free for other in inner):
            costs = [_cost(offset, tap, lanes, GATHER_COST) for offset in offsets] or [1 / lanes]
            options.append((tap, sum(costs) / len(costs)))
    return min(options, key=lambda option: option[1])


def vector_cost(nest: Nest, loop: Expr | None, lanes: int, address: Address, counts_store: bool = True) -> float:
    """The cost of a nest's accesses if it is vectorised along `loop`."""
    outer = points(nest.loops)
    cost = outer * _cost(address(nest.target, nest.position), loop, lanes, SCATTER_COST) * counts_store
    # Arithmetic, which only vectors make cheaper.
    cost += outer / (1 if loop is None else max(min(lanes, guess(loop.extent)), 1))
    for access, within in nest.accesses():
        trips = points({*within[-1].variables, *within[-1].args[1:]}) if within else outer
        if within and (loop is None or loop not in within[-1].free):
            cost += trips * best_tap(within[-1], lanes, address)[1]
        else:
            is_reused = points(access.variables) * 8 <= trips and not counts_store
            offset, scattered = address(access.args[0], access.position), 1 / lanes if is_reused else GATHER_COST
            if loop is not None and not within and (pieces := straight_pieces(offset, loop)):
                scattered = min(scattered, len(pieces) * _LOADS_BY_STRIDE[-1] / max(min(lanes, guess(loop.extent)), 1))
            cost += trips * _cost(offset, loop, lanes, scattered)
    return cost


def vectorizable_loops(nest: Nest) -> list[Expr]:
    """Innermost first. The lanes of a vector must all reduce over the same extents."""
    choosing = set(nest.choosing_loops())
    extents = [part.extent for part in nodes(*nest.formulas) if part.op is Op.VARIABLE]
    loops = [loop for loop in nest.independent_loops() if loop.extent is not ONE and loop not in choosing]
    return [loop for loop in reversed(loops) if not any(loop in extent.free for extent in extents)]


def split_divided_loops(nest: Nest) -> Nest:
    """Split each loop whose index is divided, as for groups or by a reshape, into one for each part."""
    for part in nodes(*nest.formulas):
        if part.op in (Op.FLOORDIV, Op.MOD) and part.args[1].is_uniform and part.args[0] in set(nest.loops):
            loop, inner_size = part.args
            outer_size, rest = split_multiples(loop.extent, inner_size)
            if rest is ZERO and inner_size.low > 0:
                outer, inner = variable(outer_size), variable(inner_size)
                loops = [new for old in nest.loops for new in ((outer, inner) if old is loop else (old,))]
                index: Size = outer * inner_size + inner
                return split_divided_loops(nest.reindexed(loops, {loop: index}))
    return nest
