"""Which of a kernel's tensors lie beyond the caches of one core, so that its tiles had better fetch them early."""

from __future__ import annotations

from tensorscript.dialects.formula import Expr, Op
from tensorscript.dialects.formula.rewrite import slope
from tensorscript.dialects.kernel import Fetch
from tensorscript.dialects.target import Target
from tensorscript.passes.analysis.nests import Nest, guess, is_indirect

NEAR_CACHES, NEAR_FOR_SPARSE = 3, 1 / 4
"""In second-level caches. A smaller tensor arrives in time without help."""
UNBOUNDED = 1 << 36
"""An address that may be larger depends on a size that is not known yet."""


def _moving_places(nest: Nest, lanes: Expr) -> list[tuple[Expr, Expr]]:
    """The tensor and the address of the store, and of each load outside of reductions, if they move with the lanes."""
    loads = (access for access, within in nest.usual().accesses() if not within and not is_indirect(access))
    places = [(nest.target, nest.position[0]), *((access.tensor, access.address) for access in loads)]
    return [(tensor, address) for tensor, address in places if lanes in address.free]


def distant_places(nest: Nest, lanes: Expr, target: Target, is_sparse: bool = False) -> list[tuple[Expr, Expr]]:
    """A sparse tile turns to each row only when the one before is done, so nothing but the nearest cache is in time."""

    def is_distant(tensor: Expr, address: Expr) -> bool:
        # The step of a group touches one block, but its addresses range over all.
        is_static = all(loop.extent.op is Op.CONST for loop in nest.loops) and address.high < UNBOUNDED
        span = address.high - address.low if is_static else guess(address)
        return span * tensor.dtype.itemsize > (NEAR_FOR_SPARSE if is_sparse else NEAR_CACHES) * target.l2_bytes

    return [place for place in _moving_places(nest, lanes) if is_distant(*place)]


def fetch_of_next_tile(nest: Nest, lanes: Expr, target: Target) -> Fetch | None:
    """For one of Winograd's transforms. Its tiles jump about an image, which a CPU does not foresee."""
    addresses = [address for _, address in distant_places(nest, lanes, target)]
    jumping = [at for at, loop in enumerate(nest.loops) if any(slope(address, loop) is None for address in addresses)]
    unrolled = set(nest.choosing_loops())
    return next((Fetch(at, 1) for at in jumping if nest.loops[at] not in unrolled), None)
