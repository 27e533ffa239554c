"""How a nest steps through memory, and which of its loops is therefore the one to vectorise."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorscript.dialects.dtypes import BOOL, INDEX
from tensorscript.dialects.formula import TRUE, Expr, Op, Size, linear_index, nodes, variable
from tensorscript.dialects.formula.index import ONE, ZERO, split_multiples
from tensorscript.dialects.formula.rewrite import slope, with_part
from tensorscript.passes.analysis.nests import Nest, guess, loads_in, points
from tensorscript.passes.analysis.statements import tensor_of, typical_strides

Address = Callable[[Expr, Sequence[Expr]], Expr]
"""From a tensor symbol and an index to the offset of the element."""
GATHER_COST, SCATTER_COST = 1.2, 2.0
"""For each element; a scalar access costs 1."""
_LOADS_BY_STRIDE = {0: 1, 1: 1, -1: 2, 2: 3}
"""What a vector costs that needs no gather."""
MOST_PIECES = 4
"""Each straight piece of an offset is one more load, so with more of them a gather is as quick."""
REUSE = 8
"""An operand whose elements are each read so many times is worth copying into a better order."""
SHORTEST_VECTOR = 4
"""A reduction over fewer terms is quicker without vectors."""
_BENDS: dict[Op, Callable[..., tuple[Expr, Expr, Expr]]] = {
    Op.SELECT: lambda test, a, b: (test, a, b),
    Op.MINIMUM: lambda a, b: (a < b, a, b),
    Op.MAXIMUM: lambda a, b: (a < b, b, a),
}
"""The operations that choose one of two offsets, each as a condition, the offset if it holds, and the other."""


def typical_address(tensor: Expr, index: Sequence[Expr]) -> Expr:
    return linear_index(index, typical_strides(tensor_of(tensor)))


def step(access: Expr, loop: Expr, address: Address = typical_address) -> Expr | None:
    """How many elements a load moves on in each iteration of a loop. None if that varies."""
    return slope(address(access.tensor, access.position), loop)


def straight_pieces(offset: Expr, loop: Expr) -> list[tuple[Expr, Expr]] | None:
    """An offset that is clamped, mirrored or wrapped along a loop, as the cases in which it steps by -1, 0 or 1.

    Each is a condition and an offset: `minimum(i, 7)` gives `(i < 7, i)` and `(not i < 7, 7)`. None if the offset has
    no such cases, or too many.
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
        inner = straight_pieces(with_part(offset, bend, side), loop)
        if inner is None:
            return None
        pieces += [(condition & rest, piece) for rest, piece in inner]
    return pieces if len(pieces) <= MOST_PIECES else None


def _used_lanes(loop: Expr | None, lanes: int) -> int:
    return 1 if loop is None else max(min(lanes, guess(loop.extent)), 1)


def _loads_per_vector(offset: Expr, loop: Expr) -> int | None:
    """None if it takes a gather."""
    stride = slope(offset, loop)
    return _LOADS_BY_STRIDE.get(stride.data) if stride is not None and stride.op is Op.CONST else None


def _load_cost(offset: Expr, loop: Expr | None, lanes: int, gathered: float = GATHER_COST) -> float:
    if loop is None:
        return 1.0
    loads = _loads_per_vector(offset, loop)
    return gathered if loads is None else loads / _used_lanes(loop, lanes)


def _store_cost(offset: Expr, loop: Expr | None, lanes: int) -> float:
    if loop is None:
        return 1.0
    return 1 / _used_lanes(loop, lanes) if _loads_per_vector(offset, loop) == 1 else SCATTER_COST


def best_tap(reduction: Expr, lanes: int, address: Address) -> tuple[Expr | None, float]:
    """The variable along which a reduction is best vectorised, if any, and the cost of a load then."""
    moving = [access for access in loads_in(reduction.body) if not access.free.isdisjoint(reduction.taps)]
    offsets = [address(access.tensor, access.position) for access in moving]
    inner = [part for part in nodes(reduction.body) if part.op is Op.VARIABLE]
    options: list[tuple[Expr | None, float]] = [(None, 1.0)]
    for tap in reversed(reduction.taps):
        if guess(tap.extent) >= SHORTEST_VECTOR and not any(tap in other.extent.free for other in inner):
            costs = [_load_cost(offset, tap, lanes) for offset in offsets]
            options.append((tap, sum(costs) / len(costs) if costs else 1 / lanes))
    return min(options, key=lambda option: option[1])


def vector_cost(nest: Nest, loop: Expr | None, lanes: int, address: Address, counts_store: bool = True) -> float:
    """The cost of a nest's accesses if it is vectorised along `loop`.

    Without `counts_store` the layouts are still open: the result's is free, and reused operands can be packed.
    """
    outer = points(nest.loops)
    cost = outer * _store_cost(address(nest.target, nest.position), loop, lanes) if counts_store else 0.0
    # Arithmetic, which only vectors make cheaper.
    cost += outer / _used_lanes(loop, lanes)
    for access, within in nest.accesses():
        reads = points({*within[-1].variables, *within[-1].taps}) if within else outer
        if within and (loop is None or loop not in within[-1].free):
            cost += reads * best_tap(within[-1], lanes, address)[1]
            continue
        offset = address(access.tensor, access.position)
        will_be_packed = not counts_store and points(access.variables) * REUSE <= reads
        gathered = 1 / lanes if will_be_packed else GATHER_COST
        if loop is not None and not within and (pieces := straight_pieces(offset, loop)):
            gathered = min(gathered, len(pieces) * _LOADS_BY_STRIDE[-1] / _used_lanes(loop, lanes))
        cost += reads * _load_cost(offset, loop, lanes, gathered)
    return cost


def vectorizable_loops(nest: Nest) -> list[Expr]:
    """Innermost first. The lanes of a vector must all reduce over the same extents."""
    choosing = set(nest.choosing_loops())
    extents = [part.extent for part in nodes(*nest.formulas) if part.op is Op.VARIABLE]
    loops = [loop for loop in nest.independent_loops() if loop.extent is not ONE and loop not in choosing]
    return [loop for loop in reversed(loops) if not any(loop in extent.free for extent in extents)]


def split_divided_loops(nest: Nest) -> Nest:
    """Split each loop whose index is divided, as for groups or by a reshape, into one for each part.

    `x[i // 4, i % 4]` over `i < 12` becomes `x[j, k]` over `j < 3, k < 4`.
    """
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
